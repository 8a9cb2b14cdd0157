import numpy as np
import pytest
from scipy import stats

import sbi_abm as sa
from sbi_abm.methods.sequential.likelihood import contrast
from sbi_abm.methods.sequential.region import Region
from sbi_abm.models.priors import Prior
from tests.autoregression import ar, assert_near_exact, fragile
from tests.toys import NORMAL

TASK = sa.Task(ar, ["acf_1", "variance", "mean"], 400)
SERIES = TASK.paths({"phi": 0.4})[0]


def test_it_finds_the_exact_posterior_within_its_budget():
    fit = sa.fit_sequential(TASK, SERIES, budget=3000, rounds=3, members=1, without=["mean"])
    assert_near_exact(fit)
    assert (fit.method, fit.verdict.status, fit.simulations) == ("sequential", "consistent", 3000)
    assert fit.used == fit.learnt.task.moments.names == ("acf_1", "variance")
    assert fit.tables["rounds"]["prior_kept"].is_monotonic_decreasing
    assert fit.details["prior_kept"] < 0.5
    assert fit.learnt.task.prior["phi"].low < 0.4 < fit.learnt.task.prior["phi"].high
    assert_near_exact(fit.learnt.fit(SERIES))
    other = TASK.paths({"phi": 0.2})[0]
    for ask in (fit.learnt.fit, lambda series: fit.learnt.sample(TASK.moments(series))):
        with pytest.raises(sa.InputError, match="trained for one series"):
            ask(other)


def test_it_keeps_out_of_where_paths_fail_and_repeats_from_its_seed():
    task = TASK.replace(model=fragile)
    fit, again = (sa.fit_sequential(task, SERIES, budget=900, rounds=2, members=1) for _ in range(2))
    assert_near_exact(fit, high=0.5, shift=0.7, ratio=1.5)
    assert fit.draws.equals(again.draws)
    assert sum("diverges" in note for note in fit.notes) == 1


def test_a_rejected_series_gets_no_draws_and_no_further_rounds():
    fit = sa.fit_sequential(TASK, SERIES * 30, budget=4000)
    assert fit.verdict.status == "rejected"
    assert fit.draws.empty
    assert fit.simulations <= 1000


@pytest.mark.parametrize("options", [{"budget": 100}, {"rounds": 0}, {"members": 1.5}])
def test_wrong_settings_are_refused(options):
    with pytest.raises(sa.InputError, match=next(iter(options))):
        sa.fit_sequential(TASK, SERIES, **options)


def two_modes(scores):
    """The log ratio to the prior of normals of sd 0.05 at (1, 1) and (-1, -1), up to a constant."""
    squares = np.minimum(((scores - 1) ** 2).sum(axis=1), ((scores + 1) ** 2).sum(axis=1))
    return (scores**2).sum(axis=1) / 2 - squares / 2 / 0.05**2


def test_a_region_parts_modes_holds_their_mass_and_only_shrinks():
    rng = np.random.default_rng(0)
    draws = rng.choice([-1, 1], (20_000, 1)) + 0.05 * rng.standard_normal((20_000, 2))
    region = Region().around(two_modes, draws[:10_000], rng)
    assert region.holds(draws[10_000:]).mean() > 0.999 and not region.holds(np.zeros((1, 2))).any()
    from_the_prior = rng.standard_normal((1_000_000, 2))
    inside = from_the_prior[region.holds(from_the_prior)]
    assert region.share == pytest.approx(len(inside) / 1e6, rel=0.05) and region.share < 0.05
    assert stats.ks_2samp(region.sample(3000, rng)[:, 0], inside[:, 0]).pvalue > 0.01
    shifted = region.around(lambda scores: two_modes(scores - 0.1), draws + 0.1, rng)
    assert region.holds(shifted.sample(1000, rng)).all()


def test_the_box_keeps_each_kind_of_prior_and_leaves_shares_whole():
    prior = Prior({"a": sa.LogUniform(1, 10_000), "b": stats.norm(), "c": sa.Share(), "d": sa.Share()})
    box = Region(points=stats.norm.ppf([[0.5, 0.5, 0.5, 0.5], [0.75, 0.999, 0.75, 0.75]])).box(prior)
    assert list(box) == ["a", "b"]
    assert box["a"].from_unit(np.array([0, 0.5, 1])) == pytest.approx(10 ** (4 * np.array([0.475, 0.625, 0.775])))
    assert (box["b"].low, box["b"].high) == pytest.approx((stats.norm.ppf(0.4501), np.inf))


def test_the_contest_prefers_the_true_likelihood_to_a_blurred_or_a_sharpened_one():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (300, 1))
    moments = rng.normal(theta, 0.1)
    scores = {
        sd: contrast(lambda a, b, sd=sd: -(((a - b)[:, 0] / sd) ** 2) / 2, theta, moments).mean()
        for sd in (0.05, 0.1, 0.2)
    }
    assert max(scores, key=scores.get) == 0.1


def test_the_smallest_budget_is_spent_in_one_round():
    fit = sa.fit_sequential(NORMAL, NORMAL.paths()[0], budget=300, members=1)
    assert fit.details["rounds"] == 1 and len(fit.draws)
