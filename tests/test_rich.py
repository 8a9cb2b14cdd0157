"""The auxiliary models behind the sets `rich` and `dynamics`, against plain numpy and against known answers."""

import numpy as np
import pandas as pd
import pytest

import sbi_abm as sa
from sbi_abm.diagnostics.reach import Reach
from sbi_abm.moments.anchor import ANCHOR
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.volatility import SPANS, VOLATILITY

RICH, DYNAMICS = Moments("rich"), Moments("dynamics")
GARCH = sa.Task("garch", "rich", 250)


def anchored(rng, anchor, n=40_000):
    """The price is pulled to `anchor` at 0.004 a day, and is twice as volatile within 10 of it."""
    price, returns = 0.0, np.zeros(n)
    for t, shock in enumerate(rng.standard_normal(n)):
        returns[t] = 0.004 * (anchor - price) + 0.1 * returns[t - 1] + shock * (2 if abs(price - anchor) < 10 else 1)
        price += returns[t]
    return returns


def test_volatility_regression_matches_plain_least_squares():
    series = GARCH.paths(length=3001)[0]
    days = (series / abs(series).mean())[1:].reshape(-1, 4)
    sizes = abs(days).mean(axis=1)

    def before(values, span, start):
        return pd.Series([start, *values[:-1]]).ewm(alpha=1 / span, adjust=False).mean().to_numpy()

    averages = [before(sizes, span, 1.0) for span in SPANS]
    design = np.column_stack([np.ones(len(days)), *averages, before(days.mean(axis=1), SPANS[1], 0.0)])
    weights = 2 / (averages[1] + averages[2] + 0.1)
    slopes = np.linalg.lstsq(design * weights[:, None], sizes * weights)[0]
    measured = RICH(series)
    np.testing.assert_allclose(measured[list(VOLATILITY.meanings)[:6]], slopes, atol=0.01)
    assert measured["vol_spread"] == pytest.approx(np.log(design @ slopes).std(), rel=0.01)
    assert measured["shock_sd"] == pytest.approx(np.sqrt(((days.T / (design @ slopes)) ** 2).mean()), rel=0.01)


def test_anchor_model_recovers_a_known_profile_pull_and_momentum():
    measured = RICH(anchored(np.random.default_rng(0), anchor=30))
    assert measured["anchor_offset"] < 0.2
    assert np.exp(measured["anchor_vol_8"] - measured["anchor_vol_90"]) == pytest.approx(2, rel=0.1)
    assert measured["anchor_pull"] == pytest.approx(0.004, rel=0.3)
    assert measured["anchor_momentum"] == pytest.approx(0.1, abs=0.02)


def test_white_noise_shows_nothing():
    measured = RICH(np.random.default_rng(0).standard_normal((100, 5000))).mean()
    for name in ("shock_tails", "shock_acf", "vol_trend", "anchor_shape", "anchor_vol_48"):
        assert abs(measured[name]) < 0.02, name


def test_fitted_moments_ignore_units_and_what_lies_beyond_a_length():
    fitted, paths = Moments([*VOLATILITY.meanings, *ANCHOR.meanings]), GARCH.paths(n=4, length=700)
    np.testing.assert_allclose(fitted(paths * 1024), fitted(paths), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(fitted.compute(paths, np.full(4, 333)), fitted(paths[:, :333]), rtol=1e-4, atol=1e-6)
    assert Moments(["anchor_pull", "variance"])(paths[0]).equals(RICH(paths[0])[["anchor_pull", "variance"]])


@pytest.mark.parametrize("moments", [RICH, DYNAMICS], ids=["rich", "dynamics"])
def test_awkward_paths_give_numbers_and_failed_ones_do_not(moments):
    paths = np.random.default_rng(0).standard_normal((6, 250))
    paths[0, 100], paths[1, ::3], paths[2] = 1e4, 0, paths[2] + 50
    paths[3, -1], paths[4, 7], paths[5] = np.nan, np.inf, 0
    measured = moments.compute(paths)
    assert np.isfinite(measured[:3]).all()
    assert np.isnan(measured[3:5]).all()
    assert np.isnan(measured[5]).any()


def test_a_short_series_is_refused():
    with pytest.raises(sa.InputError, match="need 250"):
        RICH(GARCH.paths()[0, :249])


def test_dynamics_matches_plain_least_squares():
    x = sa.Task("brock_hommes", length=200).paths()[0]
    design = np.column_stack([x[2:-1], x[1:-2], x[:-3], np.ones(197)])
    slopes, residual = np.linalg.lstsq(design, x[3:])[:2]
    measured = DYNAMICS(x)
    np.testing.assert_allclose(measured[["ar_1", "ar_2", "ar_3"]], slopes[:3], atol=2e-3)
    assert measured["ar_noise"] == pytest.approx(np.sqrt(residual[0] / 197), rel=2e-3)
    np.testing.assert_allclose(measured[["first_1", "last_1", "last_3", "maximum"]], [*x[[0, -1, -3]], x.max()])


def test_verdicts_pass_the_model_and_fail_other_series():
    bank = sa.simulate(GARCH, 6300)
    assert bank.n_failed == 0
    values = bank.moments.to_numpy()
    reach = Reach.fit(RICH, values[300:], bank.lengths[300:])

    def statuses(rows):
        return [verdict.status for verdict in reach.judge(rows, 250, RICH.mask())]

    assert statuses(values[:300]).count("consistent") >= 0.96 * 300
    assert statuses(RICH.compute(GARCH.paths() / 100)) == ["rejected"]
    assert "consistent" not in statuses(RICH.compute(GARCH.paths() + np.sin(np.arange(250) / 2) * 2))
