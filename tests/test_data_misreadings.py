"""Files in other encodings and languages, with mangled dates or hidden splits: the right returns, or a question."""

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date
from numpy.testing import assert_allclose

from sbi_abm.data import read_returns
from sbi_abm.errors import InputError

N = 80
RNG = np.random.default_rng(1)
DAYS = pd.bdate_range("2021-03-01", periods=N, unit="us")
CLOSE = (1500 * np.exp(RNG.normal(0, 0.01, N).cumsum())).round(2)
PREVIOUS = np.r_[1500, CLOSE[:-1]]
OPEN = (PREVIOUS * np.exp(RNG.normal(0, 0.003, N))).round(2)
BARS = {"O": OPEN, "H": np.maximum(OPEN, CLOSE) + 4, "L": np.minimum(OPEN, CLOSE) - 3, "C": CLOSE}
R = 100 * np.diff(np.log(CLOSE))


@pytest.fixture
def save(tmp_path):
    def save(columns, order=-1, **options):
        pd.DataFrame(columns)[::order].to_csv(tmp_path / "acme.csv", index=False, **options)
        return tmp_path / "acme.csv"

    return save


def right(source, *column, **options):
    got = read_returns(source, *column, **options)
    assert_allclose(got, R, atol=1e-8)
    return got


@pytest.mark.parametrize("order", ["OHLC", "COHL", "CHLO", "HLCO"])
@pytest.mark.parametrize("encoding", ["shift_jis", "gb18030", "utf-16"])
def test_values_find_the_close_under_garbled_names(save, order, encoding):
    names = {"O": "始値", "H": "高値", "L": "安値", "C": "終値"}
    path = save({"日付": DAYS} | {names[key]: BARS[key] for key in order}, encoding=encoding)
    right(path)
    right(path, "終値", encoding=encoding)


def test_what_needs_the_encoding_names_it(save):
    path = save({"日期": DAYS, "收盘": CLOSE, "成交量": RNG.integers(1, 10**6, N)}, encoding="gb18030")
    with pytest.raises(InputError, match="encoding="):
        read_returns(path)
    right(path, encoding="gb18030")
    with pytest.raises(InputError, match="unknown encoding"):
        read_returns(path, encoding="klingon")


@pytest.mark.parametrize("spelling", ["£{:.2f}", "{:.2f} €", "{:_.2f}\xa0€"])
def test_currencies_in_windows_1252(save, spelling):
    right(save({"Date": DAYS, "Clôture": [spelling.format(x).replace("_", "\xa0") for x in CLOSE]}, encoding="cp1252"))


def test_a_garbled_minus_is_not_lost(save):
    path = save({"Date": DAYS[1:], "x": [f"{x:.4f}".replace("-", "\u2013") for x in R]}, encoding="cp1252")
    with pytest.raises(InputError, match="encoding="):
        read_returns(path, kind="log-return-percent")


@pytest.mark.parametrize("language", ["de", "es", "fi", "fr", "hr", "it", "pl", "pt", "ru", "tr"])
@pytest.mark.parametrize("spelling", ["long", "MMM y"])
def test_month_names(save, language, spelling):
    months = pd.date_range("2010-01", periods=N, freq="MS")
    got = right(save({"x": [format_date(month, spelling, language) for month in months], "Close": CLOSE}))
    assert got.index.tolist() == months[1:].tolist()


@pytest.mark.parametrize("name", ["Date", "Gün"])
@pytest.mark.parametrize("spelling", ["%d.%m%Y", "%d.%m", "%b %d", "%d-%b", "%d Þ%m %Y", "####"])
def test_mangled_dates_are_not_read_backwards(save, name, spelling):
    with pytest.raises(InputError, match=r"(?i)dates?"):
        read_returns(
            save({name: DAYS.strftime(spelling), "Open": OPEN, "Hi": BARS["H"], "Lo": BARS["L"], "Close": CLOSE})
        )


def test_bars_show_that_undated_rows_run_backwards(save):
    bars = dict(zip(["Open", "High", "Low", "Close"], BARS.values(), strict=True))
    right(save(bars, order=1))
    for header in True, False:
        with pytest.raises(InputError, match="newest row may be first"):
            read_returns(save(bars, header=header))


@pytest.mark.parametrize("spelling", ["%b %d, %Y,", "%B %d,%Y,", "%d %b %Y ", "%Y,%m,%d,", "%d;%m;%Y;", "%b %d;%Y;"])
def test_a_year_is_never_a_price(tmp_path, spelling):
    path = tmp_path / "acme.csv"
    path.write_text("\n".join(f"{day:{spelling}}{price}" for day, price in zip(DAYS[::-1], CLOSE[::-1], strict=True)))
    if "," in spelling and "%m" not in spelling:
        assert right(path).index.equals(DAYS[1:])
    else:
        with pytest.raises(InputError, match=r"(?i)dates"):
            read_returns(path)


@pytest.mark.parametrize("ratio", [1.05, 1.25, 2.4])
@pytest.mark.parametrize("witness", ["Prev Close", "Change", "Change %", "x", "Market Cap", "Split Factor"])
def test_other_columns_expose_a_split(save, witness, ratio):
    scale = np.where(np.arange(N) < 40, ratio, 1)
    values = {
        "Prev Close": PREVIOUS * scale,
        "Change": (CLOSE - PREVIOUS) * scale,
        "Change %": 100 * (CLOSE / PREVIOUS - 1),
        "x": PREVIOUS * scale,
        "Market Cap": 1e6 * CLOSE,
        "Split Factor": np.where(np.arange(N) == 40, ratio, 1),
    }
    path = save({"Date": DAYS, "Close": (CLOSE * scale).round(2), witness: values[witness].round(2)})
    with pytest.raises(InputError, match=f"{DAYS[40].date()}.*going by column '{witness}'"):
        read_returns(path)
    assert_allclose(read_returns(path, jumps="drop"), np.delete(R, 39), atol=2e-3)


def test_a_fall_that_the_other_columns_share_stays(save):
    close = CLOSE * np.where(np.arange(N) < 40, 1, 0.75)
    previous = np.r_[1500, close[:-1]]
    path = save({"Date": DAYS, "Close": close, "Prev": previous, "Change %": 100 * (close / previous - 1)})
    assert_allclose(read_returns(path), 100 * np.diff(np.log(close)))


@pytest.mark.parametrize(("step", "fall", "rebound"), [("D", 0.655, 1.04), ("D", 0.52, 1.06), ("B", 0.66, 1.09)])
def test_a_crash_has_an_aftershock(step, fall, rebound):
    prices = pd.Series(CLOSE, pd.date_range("2020", periods=N, freq=step), copy=True)
    prices.iloc[40:] *= fall
    with pytest.raises(InputError, match="split"):
        read_returns(prices)
    prices.iloc[41:] *= rebound
    assert len(read_returns(prices)) == N - 1


@pytest.mark.parametrize("sd", [0.02, 0.03, 0.17, 0.3])
@pytest.mark.parametrize("dates", [DAYS[1:], range(N - 1)])
def test_percent_or_decimal_is_asked(sd, dates):
    with pytest.raises(InputError, match="percent or not"):
        read_returns(pd.Series(R * sd / R.std(), dates, name="log_return"))


FORMULAS = {
    "log": lambda prices: np.log(prices).diff(),
    "log of the ratio": lambda prices: np.log(prices / prices.shift()),
    "simple": lambda prices: prices.pct_change(),
}


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("calm", [1, 0.01], ids=["share", "peg"])
def test_unrounded_returns_show_their_unit_and_sort(save, formula, scale, calm):
    prices = pd.Series(7.45 * (CLOSE / CLOSE[0]) ** calm)
    returns = scale * FORMULAS[formula](prices)[1:]
    name = formula.split()[0] + " return"
    for columns in {"Date": DAYS[1:], "DKK": returns}, {"Date": DAYS[1:], name: returns}, {"DKK": returns}:
        assert_allclose(read_returns(save(columns, order=1)), calm * R, atol=1e-10)


def test_returns_whose_digits_say_nothing_are_read_as_they_are_usually_saved():
    near_one = read_returns(pd.Series(1.1 * (CLOSE / CLOSE[0]) ** 0.5, DAYS, name="Close")).rename("EURUSD")
    assert_allclose(read_returns(near_one), R / 2, atol=1e-10)
    small = pd.Series(R / 100, DAYS[1:], name="log_return")
    for values in small.round(8), small.astype(np.float32):
        assert_allclose(read_returns(values), R, atol=1e-5)
    assert_allclose(read_returns(small.round(8).rename("log return (%)")), R / 100, atol=1e-8)
    assert_allclose(read_returns((3 * small).round(8).rename("log return (decimal)")), 3 * R, atol=1e-5)


def test_returns_of_cash_are_not_prices(tmp_path):
    cash = pd.Series(CLOSE / 1e5, DAYS, name="RF")
    (path := tmp_path / "cash.csv").write_text("Daily returns of bills\n\n" + cash.to_csv())
    with pytest.raises(InputError, match="--kind"):
        read_returns(path)
    assert_allclose(read_returns(path, kind="simple-return-percent"), 100 * np.log1p(cash / 100))


def test_other_guesses_are_questions():
    with pytest.raises(InputError, match="simple-return-percent"):
        read_returns(pd.Series(R.round(2), DAYS[1:], name="SPY"))
    with pytest.raises(InputError, match="differences of prices"):
        read_returns(pd.Series(np.diff(CLOSE), name="Change"))
    with pytest.raises(InputError, match="mean or sum"):
        read_returns(np.r_[CLOSE, CLOSE.mean()])


def test_a_ticker_beside_a_number(save):
    codes = {"PERMNO": np.repeat([1, 2], N), "date": DAYS.append(DAYS), "TICKER": np.repeat(["AAA", "BBB"], N)}
    path = save(codes | {"PRC": np.r_[OPEN, CLOSE]})
    right(path, "BBB")
    right(path, 2)


def test_stata_and_json(tmp_path):
    frame = pd.DataFrame({"date": DAYS, "close": CLOSE})
    frame.to_stata(tmp_path / "acme.dta", write_index=False)
    right(tmp_path / "acme.dta")
    frame.to_json(tmp_path / "acme.json", date_format="iso")
    with pytest.raises(InputError, match="It is JSON"):
        read_returns(tmp_path / "acme.json")
