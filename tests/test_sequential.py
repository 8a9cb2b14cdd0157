import numpy as np
import pytest

import sbi_abm as sa
from sbi_abm.methods.sequential.region import Region
from sbi_abm.models.priors import Prior
from tests.autoregression import ar, assert_near_exact, fragile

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


def test_a_region_follows_a_ridge_holds_its_mass_and_only_shrinks():
    rng = np.random.default_rng(0)
    ridge = rng.multivariate_normal([0.5, 0.5], [[0.01, 0.0099], [0.0099, 0.01]], 20_000)
    region = Region.whole(2).around(ridge[:10_000], rng)
    assert region.holds(ridge[10_000:]).mean() > 0.999
    assert region.share(rng) == pytest.approx(region.holds(rng.random((100_000, 2))).mean(), rel=0.05)
    assert region.share(rng) < 0.1
    assert region.holds(region.around(ridge + 0.03, rng).sample(1000, rng)).all()


def test_narrowing_keeps_each_kind_of_prior_and_leaves_shares_whole():
    prior = Prior({"a": sa.LogUniform(1, 10_000), "b": sa.TruncatedNormal(0, 1), "c": sa.Share(), "d": sa.Share()})
    region = Region(np.full(4, 0.5), np.full(4, 0.75), np.empty((4, 0)), np.empty((2, 0)))
    narrowed = region.narrow(prior)
    assert list(narrowed) == ["a", "b"]
    assert narrowed["a"].from_unit(np.array([0, 0.5, 1])) == pytest.approx([100, 1000 / 10**0.5, 1000])
    assert (narrowed["b"].low, narrowed["b"].high) == pytest.approx((0, 0.6745), abs=1e-4)
