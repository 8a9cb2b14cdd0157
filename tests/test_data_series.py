"""Several series from one table: their columns, their kinds, the form of volume, and holes among levels."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sbi_abm as sa
from sbi_abm.data import read_returns, read_series
from sbi_abm.data.pace import find_hole, period_of
from sbi_abm.errors import InputError

N = 400
RNG = np.random.default_rng(0)
DAYS = pd.bdate_range("2019-01-02", periods=N, name="Date", unit="us")
BARS = pd.DataFrame(
    {"Close": 100 * np.exp(RNG.normal(0, 0.01, N).cumsum()), "Volume": RNG.integers(10**5, 10**6, N) * 1.0}, DAYS
)
MACRO = pd.DataFrame(RNG.normal(size=(N, 2)), columns=["Gap", "Rate"])


@pytest.fixture
def save(tmp_path):
    def save(frame, **options):
        frame.to_csv(tmp_path / "data.csv", **options)
        return tmp_path / "data.csv"

    return save


def without(frame, row, *columns):
    frame = frame.copy()
    frame.loc[frame.index[row], list(columns or frame)] = np.nan
    return frame


def test_returns_and_volume_of_the_built_in_data():
    got = sa.read_series("sp500", {"returns": "Adj Close", "volume": "Volume"})
    assert_allclose(got.returns, read_returns("sp500"))
    assert "log of volume over its trailing mean" in got.attrs["read"]
    # Volume itself grew about fourfold.
    assert got.volume.groupby(got.index.year // 5).mean().abs().max() < 0.2
    pd.testing.assert_frame_equal(read_series("sp500", ["returns", "volume"]), got)


def test_volume_follows_its_formula_and_uses_no_later_row():
    weights = np.tril((1 - 2 / 251) ** np.subtract.outer(np.arange(N), np.arange(N)))
    expected = np.log(BARS.Volume / (weights @ BARS.Volume / weights.sum(axis=1)))
    assert_allclose(read_series(BARS, ["volume"]).volume, expected, atol=1e-12)
    assert_allclose(read_series(BARS[:99], ["volume"]).volume, expected[:99], atol=1e-12)


def test_zero_volumes():
    volume = BARS.Volume.to_numpy().copy()
    volume[[0, 1, 200]] = 0
    got = read_series(BARS.assign(Volume=volume), ["volume"]).volume
    assert got.index.equals(DAYS[2:])
    assert_allclose(got[DAYS[200]], got.min(), atol=0.2)
    volume[200:230] = 0
    with pytest.raises(InputError, match=f"{DAYS[200].date()}.*no volume is recorded"):
        read_series(BARS.assign(Volume=volume), ["volume"])


def test_volume_in_millions_under_another_name(save):
    text = (BARS.Volume / 1e6).map("{:.6f}M".format)
    got = read_series(save(BARS[["Close"]].assign(**{"Vol.": text})[::-1]), ["returns", "volume"])
    assert_allclose(got, read_series(BARS, ["returns", "volume"]), atol=1e-9)


def test_its_own_output_is_not_transformed_again(save):
    first = read_series(BARS, ["returns", "volume"])
    assert_allclose(read_series(save(first), kinds={"returns": "log-return-percent"}), first)


def test_columns_by_name_or_all(save):
    path = save(MACRO.assign(Note="made up"), index=False)
    pd.testing.assert_frame_equal(read_series(path), MACRO)
    assert_allclose(read_series(path, ["rate", "GAP"]), MACRO[["Rate", "Gap"]])
    with pytest.raises(InputError, match="Unknown column 'prices'"):
        read_series(path, ["gap", "prices"])
    with pytest.raises(InputError, match="Unknown series in kinds= 'gaps'"):
        read_series(path, ["gap"], kinds={"gaps": "raw"})
    with pytest.raises(InputError, match="Unknown column 'rate'"):
        read_series(BARS, ["rate"], kinds={"rate": "raw"})


def test_prices_under_another_name_are_asked_about():
    with pytest.raises(InputError, match=r"kinds=\{'r': 'price'\}"):
        read_series(BARS, {"r": "Close"})
    for column, kind in ("Close", "price"), ("Close", "returns"), (None, "returns"):
        assert_allclose(read_series(BARS, {"r": column}, kinds={"r": kind}).r, read_returns(BARS))
    assert_allclose(read_series(BARS, {"price": "Close"}).price, BARS.Close)


def test_year_and_quarter():
    path = files("statsmodels.datasets.macrodata") / "macrodata.csv"
    got = read_series(path)
    assert_allclose(got, pd.read_csv(path).iloc[:, 2:])
    assert got.index.tolist() == pd.date_range("1959-01", "2009-07", freq="QS").tolist()
    pd.testing.assert_frame_equal(read_series(pd.read_csv(path).astype(float)[::-1]), got)


def test_ends_are_trimmed():
    ragged = without(without(without(MACRO, slice(0, 9), "Gap"), 4, "Rate"), -1, "Rate")
    assert_allclose(read_series(ragged), MACRO[9:-1])
    assert read_series(without(BARS, 0, "Volume"), ["returns", "volume"]).index.equals(DAYS[1:])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(step=st.sampled_from(["YS", "QE", "MS", "BME", "W", "D", "h"]), row=st.integers(2, 20))
def test_a_skipped_row_is_refused(step, row):
    frame = MACRO[:60].set_axis(pd.date_range("1950-01-01", periods=60, freq=step))
    assert_allclose(read_series(frame), frame)
    with pytest.raises(InputError, match=f"No row lies between {frame.index[row - 1].date()}.*fill it in"):
        read_series(frame.drop(frame.index[row]))
    with pytest.raises(InputError, match=f"Row {row + 1} .*'Gap'.*missing"):
        read_returns(without(frame, row), "Gap", "raw")


def test_holes_without_dates(save):
    with pytest.raises(InputError, match=r"Row 52 .*'Rate'"):
        read_series(save(without(MACRO, 50, "Rate"), index=False))
    with pytest.raises(InputError, match="between step 49 and step 51"):
        read_series(MACRO.rename_axis("t").drop(50))


def test_holidays_are_no_holes():
    assert len(read_series(BARS.drop(DAYS[50:55]), ["returns", "volume"])) == N - 6
    assert len(read_series(without(BARS, 50), ["returns", "volume"])) == N - 2
    assert len(read_returns("wti", kind="raw")) == 8321
    rate = MACRO[["Rate"]].set_axis(DAYS)
    for hole in without(BARS, 50, "Volume"), without(rate, 50), BARS.drop(DAYS[50:70]):
        with pytest.raises(InputError, match="shift every later row"):
            read_series(hole)


def test_nights_and_lunch_are_no_holes():
    minutes = pd.date_range("2021-03-01", "2021-03-13", freq="5min")
    session = minutes[(minutes.day_of_week < 5) & minutes.hour.isin([9, 10, 13, 14])]
    assert find_hole(session) is None
    assert "between 2021-03-01 09:20:00 and 2021-03-01 09:30:00" in find_hole(session.delete(5))
    assert [period_of(index) for index in (session, DAYS, MACRO.index)] == ["5-minute", "daily", ""]


def test_stacked_series_line_up_by_date():
    months = MACRO.set_axis(pd.date_range("1980", periods=N, freq="MS", name="date"))
    stacked = pd.concat({"GAP": months.Gap[5:], "RATE": months.Rate[::-1][3:]}, names=["series"]).rename("value")
    assert_allclose(read_series(stacked, ["gap", "rate"]), months[5:-3])


def test_a_day_that_one_stacked_series_lacks_is_a_hole():
    daily = MACRO.set_axis(DAYS)
    stacked = pd.concat({"GAP": daily.Gap, "RATE": daily.Rate.drop(DAYS[50])}, names=["series"]).rename("value")
    with pytest.raises(InputError, match=f"{DAYS[50].date()}.*RATE .* has no row"):
        read_series(stacked, ["gap", "rate"])
