"""Tables that are easy to misread give the right returns, or a question."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sbi_abm.data import read_assets, read_returns
from sbi_abm.data.splits import suspect_jumps
from sbi_abm.errors import InputError

N = 300
DAYS = pd.bdate_range("1999-06-01", periods=N)
STEPS = np.arange(N)
P, Q = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, (2, N)).cumsum(axis=1))
R = 100 * np.diff(np.log(P))
LOG = np.r_[np.nan, R / 100]
SIMPLE = np.expm1(LOG)
MARKET = np.r_[0, np.diff(np.log(Q))]
UNADJUSTED = P * 0.99 ** (STEPS // 60)


def dated(columns):
    return pd.DataFrame({"Date": DAYS} | columns)


def right(source, **options):
    got = read_returns(source, **options)
    assert_allclose(got, R, atol=1e-8)
    return got


@pytest.fixture
def save(tmp_path):
    def save(frame, index=False):
        frame.to_csv(tmp_path / "acme.csv", index=index)
        return tmp_path / "acme.csv"

    return save


@pytest.mark.parametrize(
    "columns",
    [
        {"PERMNO": 1, "PRC": P, "vwretd": MARKET},
        {"PERMNO": 1, "PRC": P, "RETX": SIMPLE, "vwretd": MARKET, "ewretd": MARKET},
        {"PRC": UNADJUSTED, "RET": SIMPLE, "vwretd": MARKET},
        {"ticker": "AAA", "ret": SIMPLE, "sprtrn": MARKET},
        {"vwretd": SIMPLE},
        {"prc": P, "ret": LOG},
        {"prc": P.round(2), "ret": 100 * LOG},
        {"prc": P.round(2), "ret": SIMPLE},
    ],
    ids=",".join,
)
def test_crsp_stock_and_not_the_market(columns):
    right(dated(columns))
    right(dated(columns)[::-1])


@pytest.mark.parametrize(
    "name",
    [
        *("Split Adjusted Close", "Dividend Adjusted Close", "Close (split-adjusted)", "closeadj", "adj_prc"),
        *("Adj. Last", "PX_ADJ", "Close (adjusted for splits and dividends)", "Cierre ajustado"),
        *("TotalReturnIndex", "S&P Total Return", "TOT_RETURN_INDEX_GROSS_DVDS"),
    ],
)
def test_adjusted_wins(name):
    right(dated({"Close": UNADJUSTED.round(2), name: P}))


def test_adjusted_wins_under_a_ticker():
    assert right(dated({"SPY.Close": UNADJUSTED, "SPY.Adjusted": P})).name == "SPY"


def test_total_return_for_each_day_wins():
    right(dated({"Close": UNADJUSTED, "Total Return (%)": 100 * SIMPLE})[::-1])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Close (not adjusted)", UNADJUSTED),
        ("Non-adjusted Close", UNADJUSTED),
        ("Adjusted Factor", UNADJUSTED / P),
        ("Adj", UNADJUSTED / P),
        ("Adjusted Shares", 1e6 + STEPS),
        ("CPI (seasonally adjusted)", 250 + STEPS / 100),
        ("Benchmark Total Return Index", Q),
        ("Total Return", 100 * (P / P[0] - 1)),
        ("Total Return (%)", 100 * (P / P.min() - 1) + 1),
        ("Close EUR", 0.9 * P),
        ("Value", 30 * P),
        ("Regime", np.repeat(["calm", "wild"], N // 2)),
        ("Quarter", 1 + STEPS // 75),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_close_stays(name, values):
    right(dated({"Close": P, name: values}))


@pytest.mark.parametrize(
    "columns",
    [
        {"Close": UNADJUSTED, "TRI": P},
        {"Close": P**0.75 * Q**0.25, "Index Total Return": P},
        {"Close": P, "Adj Close": np.where(STEPS > 280, P, np.nan)},
        {"AAPL": Q, "MSFT": 2 * Q, "NAV": P},
    ],
    ids=",".join,
)
def test_unclear_column_is_asked_for(columns):
    with pytest.raises(InputError, match=f"series: {', '.join(columns)}. Pick one"):
        read_returns(dated(columns))
    assert list(read_assets(dated(columns))) == list(columns)


def test_four_identical_columns_are_four_assets():
    tickers = ["AAA", "BBB", "CCC", "DDD"]
    assert list(read_assets(dated(dict.fromkeys(tickers, P)))) == tickers


def test_kind_chooses_the_column():
    both = dated({"Close": Q, "Return": 100 * LOG})
    right(both, kind="log-return-percent")
    right(dated({"PRC": P, "RET": MARKET}), kind="price")
    assert_allclose(read_returns(both[["Date", "Close"]], kind="log-return-percent"), Q)


@pytest.mark.parametrize("name", ["logp", "lnP", "LogClose", "log_close"])
def test_log_prices(name):
    with pytest.raises(InputError, match=r"--kind.*log-price"):
        read_returns(dated({name: np.log(P)}))
    right(dated({name: np.log(P)}), kind="log-price")


@pytest.mark.parametrize("name", ["LOGI", "LNG", "VOD LN Equity"])
def test_tickers_are_not_logs(name):
    right(dated({name: P}))


def test_small_undated_returns_may_be_percent():
    with pytest.raises(InputError, match="percent or not"):
        read_returns(pd.Series(0.04 * R, name="log_return"))


@pytest.mark.parametrize("spelling", ["%d%m%Y", "%m%d%Y", "%d%m%y", "%y%m%d", "%d %m %Y", "%Y_%m_%d"])
@pytest.mark.parametrize("name", ["Date", "Handelstag"])
def test_compact_dates(save, name, spelling):
    got = right(save(pd.DataFrame({name: DAYS.strftime(spelling), "Close": P})[::-1]))
    assert got.index.tolist() == DAYS[1:].tolist()


MONTHS = pd.date_range("1950-01", periods=N, freq="MS")
WEEKS = pd.date_range("2001-01-01", periods=N, freq="7D")
QUARTERS = pd.date_range("1940-01", periods=N, freq="3MS")
TIMES = {
    "ts": (DAYS.as_unit("ms").asi8, DAYS),
    "open_ts": (DAYS.as_unit("s").asi8, DAYS),
    "Tag": ((DAYS - pd.Timestamp("1899-12-30")).days, DAYS),
    "Woche": (WEEKS.strftime("%G-W%V"), WEEKS),
    "Period": ([f"Q{day.quarter} {day.year}" for day in QUARTERS], QUARTERS),
    "Date": (np.round(MONTHS.year + MONTHS.month / 100, 2), MONTHS),
    "time": (np.round(DAYS.year + (DAYS.day_of_year - 1) / (365 + DAYS.is_leap_year), 4), DAYS),
}


@pytest.mark.parametrize("name", TIMES)
@pytest.mark.parametrize("row_labels", [False, True])
def test_newest_first(save, name, row_labels):
    cells, times = TIMES[name]
    frame = pd.DataFrame({name: cells, "Close": P})[::-1].reset_index(drop=True)
    assert right(save(frame, row_labels)).index.tolist() == times[1:].tolist()


@pytest.mark.parametrize("cells", [DAYS.strftime("day %j of %Y"), [f"Week {i}" for i in STEPS], STEPS + 1])
def test_unreadable_times_must_run_forwards(save, cells):
    frame = pd.DataFrame({"When": cells, "Close": P})
    right(save(frame))
    with pytest.raises(InputError, match=r"'When'.*oldest first"):
        read_returns(save(frame[::-1]))


def test_index_of_years():
    prices = pd.Series(P, 1700 + STEPS)[::-1]
    with pytest.raises(InputError, match="rename_axis"):
        read_returns(prices)
    assert right(prices.rename_axis("date")).index[0] == pd.Timestamp("1701")


def test_large_steps_are_not_dates():
    assert right(pd.DataFrame({"time": 100_100 + STEPS, "Close": P})).index[0] == 100_101
    with pytest.raises(InputError, match="neither dates nor steps"):
        read_returns(pd.DataFrame({"Date": np.random.default_rng(0).permutation(STEPS) + 737_000, "Close": P}))


def test_dates_are_no_series():
    with pytest.raises(InputError, match=r"column 'Date'.*not a number"):
        read_returns(dated({"Close": P}), "Date")
    with pytest.raises(InputError, match="not a number"):
        read_returns(dated({"Close": P, "Settled": DAYS}), "Settled")


@pytest.mark.parametrize("names", [["A", "B"], [0, 1]])
@pytest.mark.parametrize("dates", [{}, {"Date": pd.bdate_range("2001", periods=2 * N)}], ids=len)
def test_stacked_with_no_repeated_dates(names, dates):
    frame = pd.DataFrame(dates | {"Which": np.repeat(names, N), "Close": np.r_[1.3 * Q * P[0] / Q[-1], P]})
    assert list(read_assets(frame)) == list(map(str, names))
    right(frame, column=names[1])


def test_a_sheet_for_each_asset(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Notes")
        dated({"Close": Q})[:30].to_excel(book, sheet_name="AAA", index=False)
        dated({"Close": P}).to_excel(book, sheet_name="BBB", index=False)
    with pytest.raises(InputError, match="2 series: AAA, BBB"):
        read_returns(path)
    assert "sheet 'BBB'" in right(path, column="bbb").attrs["read"]
    assert right(path, column="BBB Close").name == "BBB"
    assert list(read_assets(path)) == ["AAA", "BBB"]
    with pytest.raises(InputError, match=r"Choose from: AAA, .*BBB"):
        read_returns(path, "CCC")


def test_several_sources(save):
    assert list(read_assets(["wti", save(dated({"Close": P}))])) == ["wti", "acme"]
    with pytest.raises(InputError, match="read_assets"):
        read_returns(["sp500", "wti"])


def test_weekends_filled_forward():
    prices = pd.Series(P, DAYS)
    assert "weekend rows filled forward" in right(prices.asfreq("D").ffill()).attrs["read"]
    right(pd.Series(R, DAYS[1:]).asfreq("D", fill_value=0))
    assert "\n" not in right(prices.set_axis(pd.date_range("2001", periods=N))).attrs["read"]


def test_uneven_rows_are_named():
    gap = DAYS[:100].append(DAYS[100:] + pd.Timedelta(weeks=52))
    assert "gap of 365 days from 1999-10-18" in right(pd.Series(P, gap)).attrs["read"]
    mixed = pd.Series(P, MONTHS[:90].append(pd.bdate_range("1957-07", periods=N - 90)))
    with pytest.raises(InputError, match=r"from monthly to daily.*--start"):
        read_returns(mixed)
    right(mixed, jumps="keep")


@pytest.mark.parametrize(("ratio", "missed"), [(2, 0.01), (3, 0.005), (5, 0), (10, 0), (1 / 10, 0)])
def test_splits_on_any_day(ratio, missed):
    oil = read_returns("wti").to_numpy()
    split = np.arange(len(oil)) % 13 == 0
    assert np.mean(~suspect_jumps(oil - 100 * np.log(ratio) * split)[split]) <= missed
