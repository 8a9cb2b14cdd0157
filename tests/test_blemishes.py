"""Blemishes of real prices: how they are simulated, seen, allowed for and named."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbi_abm as sa
from benchmarks import real_markets
from benchmarks.real_markets import cents, crash, drift, holidays, stale
from sbi_abm.kernels import seeding
from sbi_abm.moments.pipeline import Moments
from sbi_abm.simulation.blemishes import Blemishes
from sbi_abm.simulation.runner import Runner

TASK = sa.Task("garch", length=2500)
CALM = {"sigma": 0.8, "decay": 0.05, "reaction": 0.05, "nu": 12}
NAMED = [(stale, "stale prices"), (holidays, "holidays"), (cents, "tick"), (crash, "wild day"), (drift, "drift")]


@pytest.fixture(scope="module")
def garch():
    return sa.load("garch")


def measured(blemishes, paths):
    plans = blemishes.plans(seeding.keys(0, "test", len(paths)))
    return blemishes.apply(paths.copy(), plans, np.full(len(paths), paths.shape[2]))


def spoilt(blemish):
    return blemish(TASK.paths(CALM)[0], np.random.default_rng(0))


@given(seed=st.integers(0, 1000), length=st.integers(20, 300))
def test_the_signs_equal_their_definitions(seed, length):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, length) * (rng.random(length) > 0.2)
    sizes = abs(x) / abs(x).mean()
    moving = sizes[sizes > 0]
    resumed = sizes[1:][(sizes[:-1] == 0) & (sizes[1:] > 0)]
    *rest, second, largest = np.sort(sizes)
    around = sizes[max(0, sizes.argmax() - 15) : sizes.argmax() + 16]
    squares = np.square(rest)
    expected = [x.mean() / abs(x).mean(), np.mean(x == 0), np.mean(moving < 0.15)]
    expected += [(resumed.sum() / moving.mean() + 3) / (len(resumed) + 3), largest, second]
    expected += [largest * len(around) / (around.sum() - largest + 1), squares.sum() / length]
    expected += [length * np.square(squares).sum() / squares.sum() ** 2]
    np.testing.assert_allclose(Moments("blemishes")(x), expected, rtol=1e-3, atol=1e-5)


def test_banks_are_blemished_by_default_and_paths_never():
    assert 0.3 < (sa.simulate(TASK, 500).moments["blemish_zeros"] > 0).mean() < 0.6
    assert (TASK.paths(n=200) != 0).all()
    assert not sa.simulate(TASK.replace(blemishes=False), 500).moments["blemish_zeros"].any()
    assert not sa.Task("garch", "stylized").blemishes and sa.Task("garch", "stylized", blemishes=True).blemishes
    with pytest.raises(sa.InputError, match="those of returns"):
        sa.Task("brock_hommes", blemishes=True)


def test_measured_paths_are_those_of_a_bank():
    runner = Runner(TASK)
    theta = np.tile(TASK.defaults, (100, 1))
    keys = seeding.keys(0, "test", 100)
    paths = runner.paths(theta, keys, 2500, measured=True)
    np.testing.assert_allclose(TASK.moments.compute(paths), runner.moments(theta, keys), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("share", [0.03, 0.1, 0.4])
def test_fresh_paths_get_as_many_days_with_no_move_as_the_data(share):
    clean = TASK.paths(n=90)[:, None]
    paths = measured(Blemishes((0,), (share,)), clean)
    np.testing.assert_allclose((paths == 0).mean(axis=2), share, rtol=0.45)
    # Stale and rounded prices catch up, so two thirds of the paths end where they did.
    assert 0.5 < np.mean(abs((paths - clean).sum(axis=2)) < 2 * share * 2.5) < 0.9


def test_a_failed_path_stays_failed():
    paths = np.random.default_rng(0).standard_normal((300, 1, 50))
    paths[:, 0, 30] = np.nan
    blemished = measured(Blemishes((0,)), paths)
    assert np.isnan(blemished).any(axis=2).all()


@pytest.mark.parametrize(("blemish", "name"), NAMED)
def test_npe_allows_for_each_and_names_it(garch, blemish, name):
    fit = garch.fit(spoilt(blemish))
    (found,) = [finding for finding in fit.found if finding.kind == "blemish"]
    assert fit.verdict.status == "consistent" and name in found.text and found.severity == "note"
    assert fit.predictive()["miss"].abs().max() < 3
    assert real_markets.scored(garch, *blemished_from_the_prior(garch, blemish))["coverage"][0] > 0.82


def blemished_from_the_prior(posterior, blemish):
    truth, paths = real_markets.from_the_prior(posterior, 300)
    rng = np.random.default_rng(0)
    return truth, np.array([blemish(path, rng) for path in paths])


def test_clean_data_show_none(garch):
    assert not [finding for finding in garch.fit(TASK.paths(CALM)[0]).found if finding.kind == "blemish"]


@pytest.mark.parametrize(("blemish", "name"), NAMED)
def test_a_fit_that_does_not_allow_for_one_is_not_consistent(blemish, name):
    fit = sa.fit_abc(TASK, spoilt(blemish), budget=5000)
    assert fit.verdict.status != "consistent"
    assert fit.verdict.status == "rejected" or name in fit.verdict.explanation


def test_without_its_signs_npe_does_not_claim_to_allow_for_them(garch):
    assert garch.fit(spoilt(holidays), without=["blemish_zeros"]).verdict.status == "partial"


def test_a_partial_fit_widens_its_ranges_towards_the_truth(garch):
    figures = real_markets.wrong_models(garch, 40, [real_markets.bounce])["bounce"]
    assert figures["verdicts"]["partial"] > 20 and figures["coverage_of_partial"]["mean"] > 0.8
    assert figures["unwidened"]["coverage_of_partial"]["mean"] < 0.7


def test_halves_that_disagree_are_named(garch):
    (returns,) = TASK.paths(CALM)
    doubled = returns * np.repeat([1, 2], 1250)
    assert "halves disagree" in garch.fit(doubled).verdict.explanation
    assert "halves" not in garch.fit(returns).verdict.explanation
    table = garch.fit_many(pd.DataFrame({"steady": returns, "doubled": doubled}))
    assert table["findings"].str.contains("sigma is .* in the first").tolist() == [False, True]


@pytest.mark.parametrize("moments", [None, "basic"])
def test_simulations_made_elsewhere_do_not_call_stale_prices_consistent(moments):
    task = sa.Task("garch", moments, 500)
    theta = task.prior.from_unit(np.random.default_rng(0).random((2000, 5)))
    bank = sa.Bank.from_arrays(task, theta, paths=task.paths(theta))
    (returns,) = task.paths(CALM)
    assert sa.fit_abc(bank, returns).verdict.status == "consistent"
    assert sa.fit_abc(bank, holidays(returns, np.random.default_rng(0))).verdict.status == "partial"
