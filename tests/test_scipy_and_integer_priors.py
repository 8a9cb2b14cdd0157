import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import sbi_abm as sa
from sbi_abm.models.priors import Prior

LAWS = [
    stats.beta(2, 5),
    stats.beta(b=0.3, a=0.4, loc=-1, scale=2),
    stats.gamma(2, 1, 3),
    stats.lognorm(0.5, scale=2),
    stats.norm(),
    stats.cauchy(scale=10),
    stats.t(df=np.float32(1.5)),
    stats.truncnorm(0, np.inf),
    stats.exponnorm(1.5, loc=3),  # this and the next are tabulated
    stats.foldcauchy(2),
]
UNIT = np.linspace(0.001, 0.999, 41)[:, None]


def stored(prior):
    return Prior.from_record(json.loads(json.dumps(prior.to_record())))


@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.dist.name)
def test_a_scipy_prior_is_its_distribution_after_being_stored(law):
    prior = pickle.loads(pickle.dumps(stored(Prior({"x": law}))))
    theta = prior.from_unit(UNIT)
    assert prior == Prior({"x": law})
    np.testing.assert_allclose(theta, law.ppf(UNIT), rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(prior.to_unit(theta), UNIT, atol=1e-6)
    np.testing.assert_allclose(prior.log_prob(theta), law.logpdf(theta[:, 0]))
    ends = prior.from_normal(np.array([[-40.0], [40.0]]))
    assert np.isfinite([ends[:, 0], prior.log_prob(ends), prior.to_normal(ends)[:, 0]]).all()


def test_slow_quantiles_are_searched_for_once(monkeypatch):
    prior = Prior({"x": stats.foldnorm(1.5)})
    first = prior.from_unit(UNIT)
    monkeypatch.setattr(type(stats.foldnorm), "_cdf", None)
    assert np.array_equal(prior.from_unit(np.tile(UNIT, (10_000, 1)))[: len(UNIT)], first)


@pytest.mark.parametrize("whole", [stats.t(3), stats.gamma(2), sa.Uniform(0, 9), sa.TruncatedNormal(0, 1)])
def test_a_cut_prior_is_the_whole_one_given_the_range(whole):
    whole = sa.as_marginal(whole, meaning="drift")
    cut = stored(Prior({"x": replace(whole.cut(0.5, 2), default=1)}))["x"]
    below, up_to = whole.to_unit(np.array([0.5, 2]))
    np.testing.assert_allclose(whole.to_unit(cut.from_unit(UNIT)), below + UNIT * (up_to - below))
    assert integrate.quad(lambda x: np.exp(cut.log_density(x)), 0.5, 2)[0] == pytest.approx(1)
    assert (cut.meaning, cut.default) == ("drift", 1) and cut.cut(-np.inf, np.inf) == cut


@given(st.integers(-50, 50), st.integers(1, 30))
def test_every_integer_is_equally_likely_ends_included(low, span):
    prior = stored(Prior({"k": sa.Integer(low, low + span)}))
    values = np.arange(low, low + span + 1.0)[:, None]
    unit = (np.arange(7 * len(values))[:, None] + 0.5) / (7 * len(values))
    assert np.array_equal(prior.from_unit(unit), values.repeat(7, axis=0))
    assert prior.from_unit(np.array([[0.0], [1.0]])).ravel().tolist() == [low, low + span]
    assert np.exp(prior.log_prob(values)).sum() == pytest.approx(1)
    assert (prior.log_prob(np.array([[low - 1], [low + 0.5], [low + span + 1]])) == -np.inf).all()
    for rng in (None, np.random.default_rng(0)):
        assert np.array_equal(prior.from_normal(prior.to_normal(values, rng)), values)
    for value in values[[0, -1], 0]:
        narrow = prior["k"].cut(value, value)
        assert low <= narrow.low <= value <= narrow.high <= low + span and narrow.count == 2


@sa.step_model(k=sa.Integer(1, 3), scale=stats.lognorm(0.5))
def stepped(theta, state, shocks):
    return (), theta[0] + theta[1] * shocks[0]


def test_integers_spread_over_their_cells_are_uniform_and_banks_are_held_to_them(tmp_path):
    task = sa.Task(stepped, ["mean", "variance"], 50, prior={"scale": stats.halfcauchy()})
    sa.simulate(task, 3000).save(tmp_path / "a.bank")
    bank = sa.Bank.load(tmp_path / "a.bank")
    assert bank.task.prior == task.prior and task.prior.discrete.tolist() == [True, False]
    assert stats.kstest(task.prior.to_unit(bank.theta, np.random.default_rng(0)), "uniform").pvalue.min() > 0.001
    assert sa.Bank.from_arrays(task, bank.theta, moments=bank.moments).theta.equals(bank.theta)
    for wrong, message in ((bank.theta["k"].clip(upper=2), "not draws"), (bank.theta["k"] * 0.9 + 0.2, "outside")):
        with pytest.raises(sa.InputError, match=message):
            sa.Bank.from_arrays(task, bank.theta.assign(k=wrong), moments=bank.moments)


class Impostor(type(stats.norm)):
    def _ppf(self, q):
        return q


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (stats.beta, r"its arguments, as in beta\(a, b"),
        (stats.poisson(3), "discrete.*sa.Integer"),
        (stats.multivariate_normal([0, 0]), "of one number"),
        (stats.Normal(), "of one number"),
        (stats.norm([0, 1]), "must be one number"),
        (stats.beta(-1, 2), "not defined at a=-1"),
        (stats.norm(0, 0), "not defined"),
        (stats.norm(np.inf), "not defined"),
        (Impostor(name="norm")(), "your own making"),
        (stats.rv_histogram(([1, 2], [0, 1, 2]))(), "your own making"),
    ],
)
def test_other_distributions_are_refused(prior, message):
    with pytest.raises(sa.InputError, match=f"prior of 'x'.*{message}"):
        Prior({"x": prior})


@pytest.mark.parametrize("bounds", [(1.5, 3), (0, np.inf), (3, 3), (4, 2), ("1", 2), (None, 2)])
def test_wrong_bounds_of_an_integer_are_refused(bounds):
    with pytest.raises(sa.InputError, match=r"number|empty"):
        sa.Integer(*bounds)


@pytest.mark.parametrize("name", ["describe", "poisson", "rv_continuous", "os.system"])
def test_a_file_can_name_nothing_but_a_distribution(name):
    with pytest.raises(sa.InputError, match="no continuous distribution"):
        Prior.from_record({"x": {"kind": "Scipy", "settings": {"name": name, "arguments": [0, 1]}}})


def test_the_other_priors_do_without_scipy_stats():
    code = "import sys, sbi_abm as sa; sa.Task(prior={'memory': sa.Integer(3, 9)})"
    code += "; print('scipy.stats' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
