"""Moments of several series and of inputs, against plain numpy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from sbi_abm.moments.covariance import bootstrap
from sbi_abm.moments.pipeline import Moments

LEVELS = dict.fromkeys("abc", "levels")


def economy(seed, length=300, persistence=0.5):
    """Three linked series (3, length), and the input that drives the first."""
    rng = np.random.default_rng(seed)
    rate, *shocks = rng.normal(size=(4, length))
    a = signal.lfilter([1], [1, -persistence], shocks[0] + 0.5 * rate)
    b = 0.7 * a + 0.4 * np.roll(a, 1) + shocks[1]
    return np.array([a, b, a - b + 0.1 * shocks[2]]), pd.DataFrame({"rate": rate})


def least_squares(variables, inputs, lags):
    """The recursive VAR by the name of each moment."""
    start, found = lags, {}
    for place, (target, y) in enumerate(variables.items()):
        terms = [(name, lag) for name in variables for lag in range(1, lags + 1)]
        terms += [(name, 0) for name in list(variables)[:place]]
        terms += [(name, lag) for name in inputs for lag in range(lags + 1)]
        table = np.column_stack([np.roll((variables | inputs)[name], lag)[start:] for name, lag in terms])
        table, y = table - table.mean(axis=0), y[start:] - y[start:].mean()
        slopes = np.linalg.lstsq(table / table.std(axis=0), y)[0] / table.std(axis=0)
        found |= {f"var_{lag}[{target}~{name}]": slope for (name, lag), slope in zip(terms, slopes, strict=True)}
        found[f"var_noise[{target}]"] = (y - table @ slopes).std()
    return pd.Series(found)


def as_stored(values):
    return np.asarray(values, np.float32).astype(float)


@given(st.integers(0, 999), st.sampled_from([60, 3000]), st.sampled_from([0, 1e4]), st.sampled_from([0.5, 1.0]))
def test_the_var_is_least_squares_at_any_level_and_persistence(seed, length, level, persistence):
    paths, inputs = economy(seed, length, persistence)
    paths = as_stored((paths + level) * [[1e-3], [1], [1e5]])
    expected = least_squares(dict(zip("abc", paths, strict=True)), {"rate": as_stored(inputs["rate"])}, 3)
    measured = Moments("var", LEVELS, inputs)(paths.T)
    assert set(measured.index) == set(expected.index)
    np.testing.assert_allclose(measured[expected.index], expected, rtol=1e-5)


def test_returns_enter_the_var_with_their_size():
    rng = np.random.default_rng(0)
    returns = as_stored(rng.standard_t(5, 4000))
    volume = as_stored(2 * abs(returns) + rng.normal(size=4000))
    measured = Moments(["var", "corr_0"], {"r": "returns", "volume": "levels"})({"r": returns, "volume": volume})
    expected = least_squares({"r": returns, "r.abs": abs(returns), "volume": volume}, {}, 3)
    np.testing.assert_allclose(measured[expected.index], expected, rtol=1e-6)
    assert measured["var_0[volume~r.abs]"] == pytest.approx(2, abs=0.05)
    assert abs(measured["corr_0[volume~r]"]) < 0.1 < 0.8 < measured["corr_0[volume~r.abs]"]


def test_correlations_say_which_series_leads():
    paths, inputs = economy(0)
    z = (paths - paths.mean(axis=1, keepdims=True)) / paths.std(axis=1, keepdims=True)
    measured = Moments(["correlations", "corr_1to2[b~a]"], LEVELS, inputs)(paths.T)
    lagged = [z[1, lag:] @ z[0, :-lag] / 300 for lag in (1, 2)]
    assert measured["corr_1[b~a]"] == pytest.approx(lagged[0], abs=1e-6)
    assert measured["corr_1[a~b]"] == pytest.approx(z[0, 1:] @ z[1, :-1] / 300, abs=1e-6)
    assert measured["corr_1to2[b~a]"] == pytest.approx(np.mean(lagged), abs=1e-6)
    assert measured["corr_0[a~rate]"] == pytest.approx(np.corrcoef(paths[0], inputs["rate"])[0, 1], abs=1e-6)


def test_the_response_to_the_others_sums_standardised_slopes():
    paths, _ = economy(0)
    measured = Moments(["var", "var_others_1"], LEVELS)(paths.T)
    lagged = paths[:, 2:-1].std(axis=1)
    total = measured["var_1[b~a]"] * lagged[0] + measured["var_1[b~c]"] * lagged[2]
    assert measured["var_others_1[b]"] == pytest.approx(total / paths[1, 3:].std(), rel=1e-5)


@pytest.mark.parametrize("level", [0, 1000])
def test_an_identity_is_found_and_spoils_no_other_equation(level):
    (a, b, _), _ = economy(0)
    paths = np.array([a + level, b + level, a - 2 * b])
    measured = Moments("var", LEVELS)(paths.T)
    alone = Moments("var", {"a": "levels", "b": "levels"})(paths[:2].T)
    np.testing.assert_allclose(measured[alone.index], alone, atol=1e-9)
    rest = measured.drop(alone.index)
    assert rest[rest != 0].to_dict() == pytest.approx({"var_0[c~a]": 1, "var_0[c~b]": -2}, abs=1e-4)
    # Published data are rounded, so the identity holds only roughly.
    rounded = Moments("var", LEVELS)(paths.T.round(2))
    np.testing.assert_allclose(rounded, measured, atol=0.01)


@pytest.mark.parametrize(
    "rate", [np.full(300, 0.1), np.zeros(300), np.arange(300) >= 150, np.arange(300) == 99, np.arange(300)]
)
def test_constant_step_dummy_and_trend_inputs_give_finite_responses(rate):
    noise = 0.01 * np.random.default_rng(0).normal(size=300)
    measured = Moments(None, {"gap": "levels"}, pd.DataFrame({"rate": rate.astype(float)}))(3 * rate + noise)
    assert np.isfinite(measured).all()
    assert measured["var_0[gap~rate]"] == (pytest.approx(3, rel=0.3) if np.ptp(rate * 1.0) else 0)


def test_each_path_counts_up_to_its_length_and_fails_alone():
    (first, inputs), (second, _) = economy(0), economy(1)
    paths = np.array([first, second, second])
    paths[1, :, 200:] = np.nan
    paths[2, 2, 7] = np.inf
    moments = Moments(None, LEVELS, inputs)
    values = moments.compute(paths, np.array([300, 200, 300]))
    np.testing.assert_array_equal(values[:2], [moments(first.T), moments(second.T[:200])])
    assert np.isnan(values[2]).all()


def test_the_bootstrap_keeps_series_and_inputs_together():
    paths, inputs = economy(0, 2000)
    moments = Moments("var_0[a~rate]", LEVELS, inputs)
    responses = bootstrap(moments, paths.T, 100, 200, np.random.default_rng(0))
    assert responses.mean() == pytest.approx(moments(paths.T).item(), abs=0.01)
    assert responses.std() == pytest.approx(1 / np.sqrt(2000), rel=0.35)


def test_slopes_are_a_regression_without_lags():
    paths, inputs = economy(0)
    expected = least_squares(dict(zip("abc", as_stored(paths), strict=True)), {"rate": as_stored(inputs["rate"])}, 0)
    measured = Moments("slope", LEVELS, inputs)(paths.T)
    np.testing.assert_allclose(measured, expected.filter(like="var_0")[measured.index.str.replace("slope", "var_0")])


def test_switching_is_seen_where_large_moves_are_followed_and_not_in_a_linear_series():
    shocks = np.random.default_rng(0).normal(size=(2, 5000))
    linear, switching = signal.lfilter([1], [1, -0.8, 0.3], shocks[0]), shocks[1].copy()
    for t in range(2, 5000):
        trend = switching[t - 1] - switching[t - 2]
        switching[t] += 0.5 * switching[t - 1] + 0.5 * trend * (abs(trend) > 1.5)
    moments = Moments(["switch_level", "switch_trend", "switch_turn"], {"a": "levels", "b": "levels"})
    measured = moments({"a": linear, "b": switching})
    assert abs(measured.filter(like="[a]")).max() < 0.03 < 0.07 < measured["switch_trend[b]"]


@pytest.mark.parametrize("chosen", ["levels", "dynamics", "default", lambda x: x.std(axis=0)])
def test_small_changes_on_a_large_level_are_not_rounded_away(chosen):
    paths, inputs = economy(0)
    moments = Moments(chosen, LEVELS, inputs)
    near = moments(0.01 * paths.T)
    far = moments(0.01 * paths.T + [1e6, 0, -3e7])
    moved = near.index.str.match(r"(mean|first_.|last_.|minimum|maximum)\[[ac]")
    np.testing.assert_allclose(far[~moved], near[~moved], rtol=1e-3, atol=1e-5)
    assert (abs(far[moved]) > 0.999e6).all()
