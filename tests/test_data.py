"""What the reader makes of a table: the column, the kind, the rows that it drops and the ones that it refuses."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sbi_abm.data import read_assets, read_returns, sources, table
from sbi_abm.errors import InputError

DAYS = pd.bdate_range("2021-01-04", periods=120, name="Date")


def walk(seed, level=100, sd=0.01):
    steps = np.random.default_rng(seed).normal(0, sd, len(DAYS))
    return pd.Series(level * np.exp(steps.cumsum()), DAYS)


def log_returns(prices):
    return 100 * np.log(prices).diff().iloc[1:]


def bars(close):
    first = close.shift().bfill() * 1.001
    high, low = np.maximum(first, close) * 1.004, np.minimum(first, close) * 0.996
    volume = np.random.default_rng(9).integers(10**5, 10**7, len(close))
    return pd.DataFrame({"Open": first, "High": high, "Low": low, "Close": close, "Volume": volume})


A, B = walk(1), walk(2, level=40)
R = log_returns(A)
SIMPLE = np.expm1(R / 100)


def same(got, prices=A):
    assert_allclose(got, log_returns(prices), atol=1e-9)
    assert got.index.tolist() == prices.index[1:].tolist()


@pytest.fixture
def save(tmp_path):
    def save(content, **options):
        path = tmp_path / "acme.csv"
        path.write_text(content if isinstance(content, str) else content.to_csv(**options), encoding="utf-8")
        return path

    return save


@pytest.fixture(params=["file", "frame"])
def source(request, save):
    return save if request.param == "file" else lambda frame: frame


def with_cell(value, row=50):
    cells = A.astype(object).rename("Close")
    cells.iloc[row] = value
    return cells


def test_says_what_it_read(save):
    path = save(bars(A).assign(Close=with_cell("null"))[::-1])
    got = read_returns(path)
    same(got, A.drop(DAYS[50]))
    assert (got.name, got.dtype) == ("acme", np.float64)
    assert got.attrs["read"] == (
        f"Read column 'Close' of {path} as price (inferred): 118 daily returns, 2021-01-05 to 2021-06-18.\n"
        "Dropped 1 row with no value."
    )


@pytest.mark.parametrize(
    ("best", "other"),
    [
        ("Adj Close", "Close"),
        ("adjClose", "close"),
        ("5. adjusted close", "4. close"),
        ("Adj Close**", "Close*"),
        ("Close Price", "Prev Close"),
        ("Close Price", "Average Price"),
        ("Close (USD)", "Open (USD)"),
        ("Zamknięcie", "Otwarcie"),
        ("Close", "SMA 20"),
        ("<CLOSE>", "<OPEN>"),
        ("GOLD", "Volume"),
    ],
)
def test_best_column(source, best, other):
    same(read_returns(source(pd.DataFrame({other: B, best: A}))))


def test_empty_adjusted_close_yields_to_close(source):
    same(read_returns(source(bars(A).assign(**{"Adj Close": np.nan}))))


def test_column_by_name_or_position(save):
    same(read_returns(save(bars(A)), "open"), bars(A).Open)
    same(read_returns(save(pd.DataFrame({"a": A, "b": B}), header=False), 3), B)
    same(read_returns(save(pd.DataFrame({0: A, 1: B})), 1), B)
    assert_allclose(read_returns(save(pd.DataFrame(np.c_[B, A])), 1), R)
    assert_allclose(read_returns(np.c_[A, B], 1), R)
    with pytest.raises(InputError, match="Did you mean 'Close'"):
        read_returns(save(bars(A)), "Clsoe")
    with pytest.raises(InputError, match=r"No column holds closing prices.*Open, High"):
        read_returns(save(bars(A).drop(columns="Close")))


def test_bars_are_known_by_their_behaviour(save):
    same(read_returns(save(bars(A), header=False)))
    same(read_returns(save(bars(A).set_axis(["Avaus", "Ylin", "Alin", "Päätös", "Vaihto"], axis=1))))
    adjusted = bars(A)
    adjusted.insert(4, "Adj Close", A * np.where(np.arange(len(A)) < 60, 0.98, 1))
    with pytest.raises(InputError, match="2 series: 5, 6"):
        read_returns(save(adjusted, header=False))
    same(read_returns(save(adjusted, header=False), 6), adjusted["Adj Close"])


def test_four_assets_in_the_order_of_bars_are_not_bars(source):
    frame = pd.DataFrame(
        {name: walk(i, level, 0.001) for i, (name, level) in enumerate(zip("WXYZ", (100, 130, 80, 110), strict=True))}
    )
    with pytest.raises(InputError, match="4 series: W, X, Y, Z"):
        read_returns(source(frame))


def layouts():
    by_ticker = pd.concat({"AAA": bars(A), "LOW": bars(B)}, axis=1, names=["Ticker", "Price"])
    stacked = pd.concat({"AAA": bars(A), "LOW": bars(B)}, names=["Symbol"])
    return {
        "closes": pd.DataFrame({"AAA": A, "LOW": B}),
        "ticker, then field": by_ticker,
        "field, then ticker": by_ticker.swaplevel(axis=1).sort_index(axis=1),
        "joined names": by_ticker.set_axis([f"{t}.{f}" for t, f in by_ticker.columns], axis=1),
        "stacked": stacked,
        "stacked, in mixed case": stacked.reset_index("Symbol").assign(Symbol=["AAA", "aaa "] * 60 + ["LOW"] * 120),
        "interleaved": stacked.swaplevel().sort_index(),
        "stacked under any name": stacked.rename_axis(["Firma", "Date"]),
    }


@pytest.mark.parametrize("layout", layouts())
def test_several_assets(source, layout):
    data = source(layouts()[layout])
    with pytest.raises(InputError, match=r"2 series: AAA, LOW.*--column all"):
        read_assets(data, None)
    assets = read_assets(data)
    assert list(assets) == ["AAA", "LOW"] == [series.name for series in assets.values()]
    same(assets["AAA"])
    same(assets["LOW"], B)
    same(read_returns(data, "aaa"))
    same(read_assets(data, ["LOW"])["LOW"], B)


def test_one_column_of_a_stacked_asset(source):
    data = source(layouts()["stacked"])
    same(read_returns(data, "LOW Open"), bars(B).Open)
    same(read_assets(data, ["Open"])["AAA"], bars(A).Open)


def test_one_ticker_names_the_series(source):
    for frame in (
        pd.concat({"AAA": bars(A)}, axis=1, names=["Ticker", "Price"]).swaplevel(axis=1),
        bars(A).assign(Symbol="AAA"),
    ):
        for column in None, "AAA", "Close":
            got = read_returns(source(frame), column)
            same(got)
            assert got.name == "AAA"


def test_assets_pasted_with_dates_of_their_own(save):
    frame = pd.concat([A.rename("AAA").reset_index(), B.rename("BBB")[:29:-1].reset_index()], axis=1)
    assets = read_assets(save(frame, index=False))
    same(assets["AAA"])
    same(assets["BBB"], B[30:])


def test_a_bad_asset_spoils_no_other(source):
    data = source(pd.DataFrame({"AAA": A, "BAD": with_cell("oops"), "NONE": np.nan}))
    assets = read_assets(data)
    same(assets["AAA"])
    assert "'oops'" in str(assets["BAD"]) and "no values" in str(assets["NONE"])
    with pytest.raises(InputError, match="oops"):
        read_assets(data, ["AAA", "BAD"])


def test_crsp(save):
    codes = SIMPLE.astype(object).reindex(DAYS)
    codes.iloc[[0, 7]] = "C", -99.0
    frame = pd.DataFrame({"PERMNO": 10001, "PRC": A * np.resize([1, 1, -1], len(A)), "RET": codes, "VOL": 5})
    path = save(frame, date_format="%Y%m%d")
    assert_allclose(read_returns(path), R.drop(DAYS[7]))
    same(read_returns(path, "PRC"))


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("log-return", R / 100),
        ("log-return-percent", R),
        ("simple-return", SIMPLE),
        ("simple-return-percent", 100 * SIMPLE),
    ],
)
def test_given_kind(kind, values):
    assert_allclose(read_returns(values, kind=kind), R)


@pytest.mark.parametrize(
    "values",
    [
        R.rename("SPY"),
        R.rename("log return"),
        (R / 100).rename("logret"),
        SIMPLE.rename("simple_return"),
        (100 * SIMPLE).rename("Change %"),
        (100 * SIMPLE).map("{:.12f}%".format).rename("SPY"),
    ],
)
def test_inferred_kind(source, values):
    assert_allclose(read_returns(source(values)), R)


@pytest.mark.parametrize(
    "values",
    [
        SIMPLE.rename("Close"),
        SIMPLE.rename("return"),
        (100 * SIMPLE).rename("return"),
        R / 10,
        1 + SIMPLE,
        (1 + SIMPLE).rename("Close"),
        A - A.median(),
        np.log(A).rename("log price"),
        R.abs(),
    ],
)
def test_unclear_kind_is_asked_for(source, values):
    with pytest.raises(InputError, match="--kind"):
        read_returns(source(values))


def test_a_unit_is_no_asset(save):
    assert read_returns(save(R.rename("log_return_percent"))).name == "acme"
    assert read_returns(save(R.rename("SPY log return (in percent)"))).name == "SPY"


def test_minus_after_the_number(save):
    cells = R.map(lambda value: f"{-value:.12f}-" if value < 0 else f"{value:.12f}")
    assert_allclose(read_returns(save(cells), kind="log-return-percent"), R)


def test_an_identifier_in_two_spellings(save):
    stacked = pd.DataFrame({"Ticker": ["Ore\u0301al", *["Or\u00e9al"] * 119], "Close": A})
    same(read_returns(save(stacked)))
    with pytest.raises(InputError, match="too few values for Total in column 'Close'"):
        read_returns(save(stacked.replace("Ore\u0301al", "Total")), "Total")


def test_published_returns(save):
    percent = (100 * SIMPLE).mask(SIMPLE.index == DAYS[9], -99.99).rename("Mom").rename_axis(None)
    rows = percent.to_csv(date_format="%Y%m%d")
    got = read_returns(save(f"Made-up daily returns, 2021.\n\n{rows}\n  Annual factors\n,Mom\n2021,3.5\n"))
    assert_allclose(got, R.drop(DAYS[9]))
    assert "second table" in got.attrs["read"]


def test_raw_is_unchanged(source):
    values = pd.Series([0, 3, -999, 40, 0, 2.5], name="infected").rename_axis("t")
    got = read_returns(source(values), kind="raw")
    assert got.tolist() == values.tolist() and got.index.equals(pd.RangeIndex(6))


def test_reads_its_own_output(save, tmp_path):
    for first in read_returns(A), read_returns(A.to_numpy()):
        pd.testing.assert_series_equal(read_returns(save(first)), first)
    np.savetxt(tmp_path / "path.txt", R)
    assert_allclose(read_returns(tmp_path / "path.txt"), R)
    assert_allclose(read_returns(save(R.rename(None), index=False)), R)


@pytest.mark.parametrize("form", [np.array, list, lambda a: a.to_numpy()[:, None], lambda a: a.reset_index(drop=True)])
def test_values_without_dates(form):
    got = read_returns(form(A))
    assert_allclose(got, R)
    assert got.index.equals(pd.RangeIndex(len(R)))


def test_leaves_its_input_alone():
    values = np.array([1.0, -999, 2, 3])
    assert read_returns(values, kind="log-return-percent").tolist() == [1, 2, 3]
    assert values.tolist() == [1, -999, 2, 3]


@pytest.mark.parametrize("mark", ["", ".", "null", "N/A", "#N/A", "NaN", "-"])
def test_gaps_are_bridged(save, mark):
    same(read_returns(save(with_cell(mark))), A.drop(DAYS[50]))


@pytest.mark.parametrize("row", [0, 50, 119])
@pytest.mark.parametrize("cell", ["about 100", "#DIV/0!", "inf", "1O0.5", "100,5", "1.2.3", 0, -3.5])
def test_bad_cell_is_named(save, cell, row):
    with pytest.raises(InputError, match=rf"Row {row + 2} \({DAYS[row].date()}\) holds '?{cell}"):
        read_returns(save(with_cell(cell, row)))


def test_bad_cell_elsewhere_is_harmless(save):
    same(read_returns(save(bars(A).assign(Open=with_cell("oops")))))
    same(read_returns(save(with_cell("oops")), start=DAYS[51]), A[51:])
    same(read_returns(save(with_cell(-3.5)), jumps="drop"), A.drop(DAYS[50]))


def test_duplicate_dates(save):
    same(read_returns(save(pd.concat([A[:60], A[50:]]))))
    with pytest.raises(InputError, match=r"Row 122 \(2021-01-07\).*earlier row has another value"):
        read_returns(save(pd.concat([A, A[3:4] + 1])))


def test_period():
    same(read_returns(A, start="2021-02", end="2021-03"), A["2021-02":"2021-03"])
    same(read_returns(A, start=DAYS[3].date(), end=DAYS[9]), A[3:10])
    for options, message in [({"start": 2022}, "run from 2021-01-04"), ({"end": "01/02/2021"}, "such as 2020-01-31")]:
        with pytest.raises(InputError, match=message):
            read_returns(A, **options)
    with pytest.raises(InputError, match="no dates"):
        read_returns(A.to_numpy(), start="2021")


def moved(ratio):
    return A * np.where(np.arange(len(A)) >= 50, ratio, 1)


@pytest.mark.parametrize("ratio", [2 / 3, 1 / 2, 1 / 3, 1 / 7, 1 / 20, 10, 100])
def test_split(ratio):
    with pytest.raises(InputError, match=r"2021-03-15.*--jumps drop.*--jumps keep"):
        read_returns(moved(ratio))
    assert_allclose(read_returns(moved(ratio), jumps="drop"), R.drop(DAYS[50]))
    same(read_returns(moved(ratio), jumps="keep"), moved(ratio))


def test_slip_for_one_day():
    slipped = with_cell(A.iloc[50] * 100)
    with pytest.raises(InputError, match="pence for pounds"):
        read_returns(slipped)
    assert_allclose(read_returns(slipped, jumps="drop"), R.drop(DAYS[50:52]))


def test_crashes_stay():
    for ratio in 0.78, 0.57, 0.4, 1.5:
        same(read_returns(moved(ratio)), moved(ratio))
    turmoil = moved(0.5)
    turmoil.iloc[51:] *= 1.5
    turmoil.iloc[52:] *= 1.1
    same(read_returns(turmoil), turmoil)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(A.to_csv().encode())))
    same(read_returns("-"))


def test_open_files(save):
    path = save(A.rename("Close"))
    stata = io.BytesIO()
    A.rename("close").to_frame().to_stata(stata)
    text = path.read_text()
    for file in io.StringIO(text), io.StringIO("\ufeff" + text), io.BytesIO(text.encode("utf-16")):
        same(read_returns(file))
    same(read_returns(io.BytesIO(stata.getvalue())))
    with path.open() as as_text, path.open("rb") as as_bytes:
        assets = read_assets([as_text, as_bytes])
        assert not as_text.closed
    assert list(assets) == ["acme", f"acme in {path}"]
    same(assets["acme"])
    with pytest.raises(InputError, match=r"Cannot read the StringIO.*is empty"):
        read_returns(io.StringIO())


def test_built_in_data(tmp_path, monkeypatch):
    assert {name: len(read_returns(name)) for name in sources.BUILT_IN} == {"sp500": 5030, "nasdaq": 5030, "wti": 8320}
    assert read_returns("wti").name == "wti"
    monkeypatch.chdir(tmp_path)
    A.to_csv("sp500")
    same(read_returns("sp500"))
    with pytest.raises(InputError, match=r"no such file\. Did you mean 'nasdaq'"):
        read_returns("nasdq")


def test_imports_nothing_slow():
    code = "import sys, sbi_abm.data as d; d.read_returns('wti');"
    code += "print({'arch', 'numba', 'scipy', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "wrong", [None, 3.5, [], {"a": 1}, [[1, 2], [3]], np.ones((2, 2, 2)), ["a", "b"], [100.0], "."]
)
def test_wrong_source(wrong):
    with pytest.raises(InputError):
        read_returns(wrong)


@pytest.mark.parametrize("options", [{"kind": "prices"}, {"jumps": "yes"}, {"decimal": ";"}])
def test_wrong_option(options):
    with pytest.raises(InputError, match=next(iter(options))):
        read_returns(A, **options)


@pytest.mark.parametrize(("module", "limit"), [(table, "MAX_ROWS"), (table, "MAX_COLUMNS"), (sources, "MAX_BYTES")])
def test_limits(save, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(InputError, match="limit"):
        read_returns(save(bars(A)))


def test_too_large_for_memory(save, monkeypatch):
    monkeypatch.setattr(sources, "MEMORY_PER_BYTE", 10**15)
    with pytest.raises(InputError, match="more than is free"):
        read_returns(save(A))


@pytest.fixture
def reference():
    if "SBI_ABM_REFERENCE_DATA" not in os.environ:
        pytest.skip("SBI_ABM_REFERENCE_DATA is not set")
    return Path(os.environ["SBI_ABM_REFERENCE_DATA"])


def test_real_files(reference):
    for row in pd.read_csv(reference / "expected.csv").itertuples():
        got = read_returns(reference / "prices" / row.file, row.column if "ecb" in row.file else None)
        assert f"column '{row.column}" in got.attrs["read"]
        assert (len(got), str(got.index[-1].date()), str(got.idxmin().date())) == (row.returns, row.last, row.worst_on)
        assert (round(got.std(), 4), round(got.min(), 2)) == (row.sd, row.worst)


def test_real_negative_oil_price(reference):
    path = reference / "prices" / "fred_empty_wti_negative.csv"
    with pytest.raises(InputError, match=r"2020-04-20.*--jumps drop"):
        read_returns(path)
    assert read_returns(path, jumps="drop").idxmin() == pd.Timestamp("2020-04-21")


def test_real_prices_beside_their_returns(reference):
    path = reference / "reference" / "sp500_1980_2022.csv"
    for column in "logret", "pct":
        assert_allclose(read_returns(path, column)[1:], read_returns(path), atol=1e-9)
    path = reference / "reference" / "bh_set1_obs.csv"
    assert read_returns(path, kind="raw").tolist() == np.loadtxt(path).tolist()


def test_layouts_of_real_files(reference):
    refused = {
        "turkish_cp1254_mangled_dates.csv": "21.052021",
        "netease_ex_rights.csv": "2021-04-19",
        "alpha_vantage.json": "JSON",
    }
    for row in pd.read_csv(reference / "misread" / "expected.csv").dropna(subset="returns").itertuples():
        if row.file in refused:
            with pytest.raises(InputError, match=refused[row.file]):
                read_returns(reference / "misread" / row.file)
        else:
            got = read_returns(reference / "misread" / row.file, "AAA" if "permno" in row.file else None)
            assert_allclose([len(got), got.std(), got.iloc[0]], [row.returns, row.sd, row.first_return], atol=1e-6)
