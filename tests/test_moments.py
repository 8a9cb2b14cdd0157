import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import sbi_abm as sa
from sbi_abm.moments.covariance import bootstrap
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.scaling import Scaling


def acf(x, lag):
    x = x - x.mean()
    return x[lag:] @ x[:-lag] / (x @ x)


def hill(x):
    logs = np.log(np.sort(abs(x))[::-1][: len(x) // 20 + 1])
    return logs[:-1].mean() - logs[-1]


def hurst(x):
    profile, sizes, fluctuations = np.cumsum(x - x.mean()), np.array([8, 16, 32, 64]), []
    for size in sizes:
        windows = profile[: len(x) // size * size].reshape(-1, size)
        fluctuations.append(np.mean(signal.detrend(windows) ** 2) / (1 - 4 / size**2))
    return np.polyfit(np.log(sizes), np.log(fluctuations) / 2, 1)[0]


def variance_ratio(x, q):
    n, sums = len(x), np.convolve(x - x.mean(), np.ones(q), "valid")
    return sums @ sums / (q * (n - q + 1) * (1 - q / n)) / x.var(ddof=1)


PLAIN = {
    "mean": np.mean,
    "mean_change": lambda x: np.diff(x).mean(),
    "variance": np.var,
    "mean_abs": lambda x: abs(x).mean(),
    "mean_sq": lambda x: np.mean(x**2),
    "mean_fourth": lambda x: np.mean(x**4),
    "kurtosis": stats.kurtosis,
    "skewness": stats.skew,
    "hill": hill,
    "hurst": hurst,
    "hurst_abs": lambda x: hurst(abs(x)),
    "leverage": lambda x: (x - x.mean())[:-1] @ (abs(x) - abs(x).mean())[1:] / (len(x) * x.std() * abs(x).std()),
    "acf_1": lambda x: acf(x, 1),
    "acf_abs_17": lambda x: acf(abs(x), 17),
    "acf_sq_3": lambda x: acf(x**2, 3),
    "acf_abs_4to6": lambda x: np.mean([acf(abs(x), lag) for lag in (4, 5, 6)]),
    "cross_1": lambda x: np.mean(x[1:] * x[:-1]),
    "cross_abs_5": lambda x: np.mean(abs(x[5:] * x[:-5])),
    "cross_sq_5": lambda x: np.mean((x[5:] * x[:-5]) ** 2),
    "variance_ratio_10": lambda x: variance_ratio(x, 10),
}


@given(st.integers(0, 1000), st.sampled_from([128, 251, 1000, 20_001]), st.sampled_from([1e-4, 1, 1e4]), st.booleans())
def test_each_moment_matches_its_plain_version(seed, length, scale, ties):
    x = 0.3 + signal.lfilter([1], [1, -0.3], np.random.default_rng(seed).standard_t(4, length))
    x = scale * (x.round(1) if ties else x)
    measured = Moments(list(PLAIN))(x)
    for name, plain in PLAIN.items():
        unit_free = name.startswith(("acf", "skew", "lev"))
        assert measured[name] == pytest.approx(
            plain(x), rel=5e-5, abs=2e-6 * (1 if unit_free else min(scale, 1) ** 4)
        ), name


@pytest.mark.parametrize("length", [250, 5000])
def test_hurst_is_one_half_on_white_noise(length):
    measured = Moments(["hurst", "hurst_abs", "variance_ratio_5"])(np.random.default_rng(0).normal(size=(1000, length)))
    assert measured.mean().tolist() == pytest.approx([0.5, 0.5, 1], abs=0.02 if length == 250 else 0.005)


def test_hurst_sees_long_memory():
    rng, frequencies = np.random.default_rng(0), np.fft.rfftfreq(8192)[1:]
    spectrum = frequencies**-0.3 * (rng.normal(size=(50, 4096)) + 1j * rng.normal(size=(50, 4096)))
    assert Moments("hurst")(np.fft.irfft(np.pad(spectrum, ((0, 0), (1, 0))))).mean().item() == pytest.approx(
        0.8, abs=0.03
    )


def test_published_sp500_moments(reference_data):
    returns = 100 * np.expm1(pd.read_csv(reference_data / "reference/sp500_1980_2022.csv")["logret"][:6866])
    published = [-0.008, 0.301, 0.713, 0.193, 0.187, 0.159, 0.128, 0.112, 0.074]
    assert Moments("franke_westerhoff")(returns).tolist() == pytest.approx(published, abs=0.001)


def test_one_bad_series_does_not_spoil_a_batch():
    paths = np.random.default_rng(0).normal(size=(4, 300))
    paths[1, 7], paths[2] = np.nan, 3.0
    table = Moments("stylized")(paths)
    assert table.iloc[1].isna().all() and np.isnan(table.loc[2, "kurtosis"])
    assert table.iloc[3].tolist() == Moments("stylized")(paths[3]).tolist()


def test_a_users_moment_joins_the_built_in_ones():
    def worst(x):
        return x.min()

    assert Moments(["variance", worst])([1.0, -3.0, 2.0]).to_dict() == pytest.approx({"variance": 14 / 3, "worst": -3})
    with pytest.raises(sa.ModelError, match="'str' must turn a series into one number"):
        Moments([str])([1.0, 2.0])


@pytest.mark.parametrize(
    ("chosen", "series", "message"),
    [
        ("stylized", np.arange(100.0), "too short: these moments need 202.*acf_abs_100"),
        ("basic", np.full(300, 0.1), "constant"),
        ("basic", np.r_[np.arange(300.0), np.nan], "NaN.*position 300"),
        ("basic", ["a"] * 300, "Expected numbers"),
        (["kurtosys"], None, "Did you mean 'kurtosis'"),
        (["acf_0"], None, "at least 1"),
        (["basic", {"variance": np.var}], None, "Two different moments are called 'variance'"),
        ([], None, "No moments"),
    ],
)
def test_wrong_input_is_named(chosen, series, message):
    with pytest.raises(sa.InputError, match=message):
        Moments(chosen)(series)


def test_the_bootstrap_gives_the_variance_of_a_mean():
    x = signal.lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=20_010))
    means = bootstrap(Moments("mean"), x, 100, 2000, np.random.default_rng(0))
    assert means.var() * len(x) == pytest.approx(1 / (1 - 0.5) ** 2, rel=0.25)


def test_scaling_ignores_units_and_an_exploded_row():
    rows = np.random.default_rng(0).lognormal(size=(1000, 2)) - [0, 1]
    exploded = np.vstack([rows, [1e30, 1e30]]) * [1e-4, 1e4]
    np.testing.assert_allclose(Scaling.fit(exploded)(exploded[:-1]), Scaling.fit(rows)(rows), atol=0.01)
    np.testing.assert_allclose(Scaling.fit(rows).inverse(Scaling.fit(rows)(rows)), rows)


@pytest.mark.parametrize(
    "label", [lambda i: i, lambda i: i.date, lambda i: i.strftime("%Y-%m-%d"), lambda i: i.to_period("D")]
)
def test_a_dated_series_is_taken_oldest_first(sp500, label):
    moments, backwards = Moments("leverage"), sp500.set_axis(label(sp500.index))[::-1]
    assert moments(backwards).item() == moments(backwards.to_frame()).iat[0, 0] == moments(sp500).item() < -0.1


def test_stacked_assets_are_not_one_series_and_a_bare_frame_holds_paths(sp500):
    for stacked in (pd.concat({"a": sp500, "b": sp500}), pd.concat([sp500, sp500])):
        with pytest.raises(sa.InputError, match="stacked assets"):
            Moments("basic")(stacked)
    assert Moments("mean")(pd.DataFrame(np.arange(6.0).reshape(2, 3)))["mean"].tolist() == [1, 4]


@pytest.mark.parametrize("spoil", [np.round, np.tanh, np.exp, lambda x: x + 50, lambda x: 1e-20 * x**3])
def test_hill_finds_its_quantile_among_ties_and_in_tails_unlike_those_of_returns(spoil):
    paths = spoil(3 * np.random.default_rng(0).normal(size=(20, 1000))).astype(np.float32)
    largest = np.log(np.sort(abs(paths).astype(float))[:, -51:])
    expected = largest[:, 1:].mean(axis=1) - largest[:, 0]
    assert Moments("hill").compute(paths)[:, 0] == pytest.approx(expected, rel=1e-4, abs=1e-6)
