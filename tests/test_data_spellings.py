"""One series, saved and typed in many ways, reads back the same."""

import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sbi_abm.data import read_returns
from sbi_abm.errors import InputError

DAYS = pd.bdate_range("1999-11-15", periods=60, name="Date")
PRICES = pd.Series(990 * np.exp(np.random.default_rng(0).normal(0, 0.01, 60).cumsum()), DAYS, name="Close").round(2)
CLEAN = PRICES.to_csv(lineterminator="\n")
EPOCH = pd.Timestamp("1970-01-01")

DATES = {
    spelling: lambda day, spelling=spelling: day.strftime(spelling)
    for spelling in [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"),
        *("%y-%m-%d", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%d%b%Y", "%Y-%m-%d 00:00:00"),
        *("%Y-%m-%dT00:00:00Z", "%Y-%m-%d 00:00:00+09:00", "%m/%d/%Y 12:00:00 AM"),
    ]
} | {
    "unpadded": lambda day: f"{day.month}/{day.day}/{day.year}",
    "serial": lambda day: str((day - pd.Timestamp("1899-12-30")).days),
    "seconds": lambda day: str((day - EPOCH).days * 86_400),
    "milliseconds, then microseconds": lambda day: str((day - EPOCH).days * 86_400 * 1000 ** (day.year - 1998)),
}
NUMBERS = {
    "plain": str,
    "exponent": "{:.8E}".format,
    "thousands": "{:,.2f}".format,
    "dollars": "${:,.2f}".format,
    "swiss": lambda x: f"{x:,.2f}".replace(",", "'"),
    "comma": lambda x: str(x).replace(".", ","),
    "german": lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")),
    "french": lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", "\xa0,")),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("spellings") / "prices.csv"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_returns(path, **options)

    return read


def same(got, days=DAYS):
    assert_allclose(got, 100 * np.diff(np.log(PRICES[: len(days)])), atol=1e-9)
    assert got.index.tolist() == days[1:].tolist()


def lines(labels):
    return "Date,Close\n" + "".join(f"{label},{price}\n" for label, price in zip(labels, PRICES, strict=False))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    date=st.sampled_from(list(DATES)),
    number=st.sampled_from(list(NUMBERS)),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    header=st.sampled_from([None, ["Date", "Close"], ["DATE", " CLOSE "], ["Datum", "Schlusskurs"], ["", "ACME"]]),
    title=st.sampled_from([[], [["Prices of Acme, Inc."], []], [["Exported", "2024-05-01"], ["Rows", "60"], []]]),
    footer=st.sampled_from([[], [[], ["", ""]], [["Source: made up, 2024"]], [["Total", "59000"]]]),
    newest_first=st.booleans(),
    trailing=st.booleans(),
)
def test_spellings(
    read, date, number, separator, quoting, ending, encoding, header, title, footer, newest_first, trailing
):
    rows = [[DATES[date](day), NUMBERS[number](price)] for day, price in PRICES.items()][:: -1 if newest_first else 1]
    rows = [*title, header, *rows, *footer] if header else [*rows, *footer]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerows(row + [""] * trailing for row in rows)
    same(read(text.getvalue().encode(encoding)))


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("header", ["", "Close\n"])
def test_one_bare_column(read, number, header):
    assert_allclose(read(header + "\n".join(map(NUMBERS[number], PRICES))), 100 * np.diff(np.log(PRICES)))


@pytest.mark.parametrize(
    "text",
    [
        f"sep=,\n{CLEAN}",
        f"```csv\n{CLEAN}```\n",
        f"# {CLEAN}",
        CLEAN.replace("Close\n", "Close\n,USD\n"),
        CLEAN.replace("\n2000-01-03", "\n\n  \n,\nDate,Close\n2000-01-03"),
        CLEAN.replace("\n2000-01-03", "\n2000-01-01\n2000-01-03"),
        CLEAN.replace(",", "    "),
        CLEAN.replace(",", ', "').replace("\n", '"\n'),
        CLEAN.replace(",99", ",\uff19\uff19"),
        CLEAN + '"A note\non two lines"\n',
        PRICES.sample(frac=1, random_state=0).to_csv(date_format="%d/%m/%Y"),
        PRICES.reset_index().to_csv(),
        PRICES.rename("ACME").reset_index().to_csv(quoting=csv.QUOTE_NONNUMERIC),
        PRICES.reset_index().iloc[:, ::-1].to_csv(index=False),
        pd.DataFrame({"Year": DAYS.year, "Month": DAYS.month, "Day": DAYS.day, "Close": PRICES}).to_csv(index=False),
    ],
    ids=lambda text: "",
)
def test_edited_by_hand(read, text):
    same(read(text))


@pytest.mark.parametrize("cell", ["about 100", "inf", "#DIV/0!", "99O.5"])
def test_bad_cell_at_the_edge_of_a_bare_column(read, cell):
    column = PRICES.to_csv(index=False, header=False)
    for text, row in (f"Close\n{cell}\n{column}", 2), (f"Close\n{column}{cell}\n", 62):
        with pytest.raises(InputError, match=f"Row {row} holds '{cell}'"):
            read(text)
    assert len(read(f"Close\nUSD\n{column}Source: made up\n")) == 59


def test_containers(read):
    same(read(gzip.compress(CLEAN.encode())))
    same(read(PRICES.to_frame().to_parquet()))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("prices.csv", CLEAN)
    same(read(buffer.getvalue()))
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Notes")
        PRICES.to_excel(book, sheet_name="Daily", startrow=2, startcol=1)
    same(got := read(buffer.getvalue()))
    assert "sheet 'Daily'" in got.attrs["read"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Date,Close\n", "no numbers"),
        ("<!DOCTYPE html>\n<p>Too many requests</p>", "begins '<!DOCTYPE"),
        (gzip.compress(CLEAN.encode())[:-20], "cannot be read"),
        (PRICES.to_frame().to_parquet()[:-20], "damaged"),
        (b"\xd0\xcf\x11\xe0 and no more", "damaged"),
        (CLEAN.replace("2000-01-03", "2000-02-30"), "Row 37 .*'2000-02-30'"),
        (CLEAN.replace("1999-11-15", "first day"), "Row 2 .*'first day'"),
        (CLEAN.replace("2000-01-03", "2000-01-03 25:61"), "Row 37 .*25:61"),
        (CLEAN.replace("2000-01-03", ""), "Row 37 has a value"),
        (CLEAN.replace("2000-01-03,", "2000-01-03,1,"), "Row 37 has 3 cells"),
        (CLEAN.replace("2000-01-03,", '2000-01-03,"'), "quote in row 37"),
        (PRICES.to_frame().assign(Volume=500).to_csv()[:-8], "Row 61 has 2 cells"),
        (lines(f"{day.date()},1" for day in DAYS), "2 names, but the rows have 3"),
        (lines(DAYS.strftime("%d Xyz %Y")), "Row 2 .* is not a date"),
        (lines(day.strftime("%Y-%d-%m" if day.day <= 12 else "%d/%m/%Y") for day in DAYS), "swapped day and month"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_refusal_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_day_first_or_month_first(read):
    text = lines(f"{i:02}/03/2020" for i in range(2, 7))
    with pytest.raises(InputError, match=r"'02/03/2020'.*--dayfirst.*--monthfirst"):
        read(text)
    same(read(text, dayfirst=True), pd.date_range("2020-03-02", periods=5))
    assert read(text, dayfirst=False).index[-1] == pd.Timestamp("2020-06-03")
    with pytest.raises(InputError, match="'15/11/1999'"):
        read(lines(DAYS.strftime("%d/%m/%Y")), dayfirst=False)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%Y-%m", "%Y%m", "%b %Y", "%b-%y", "%YM%m"])
def test_monthly(read, spelling):
    months = pd.date_range("1966-01-01", periods=60, freq="MS")
    same(got := read(lines(months.strftime(spelling))), months)
    assert "59 monthly returns" in got.attrs["read"]


@pytest.mark.parametrize("unit", [1, 1000])
def test_epoch_times_around_1970(read, unit):
    weeks = pd.date_range("1962-01-01", periods=60, freq="90D")
    same(read(lines((weeks - EPOCH).days.astype("int64") * 86_400 * unit)), weeks)


def test_clocks_going_back(read):
    hours = pd.date_range("2021-11-06", periods=60, freq="h", tz="America/New_York", name="Date")
    same(got := read(lines(hours)), hours.tz_convert(None))
    same(read_returns(PRICES.set_axis(hours)), hours.tz_convert(None))
    assert "59 1-hour returns" in got.attrs["read"]
    same(read_returns(PRICES.tz_localize("Asia/Tokyo")))


@pytest.mark.parametrize("spelling", ["%Y.%m.%d,%H:%M", "%Y%m%d,%H%M%S", "%m/%d/%Y,%I:%M %p"])
def test_time_in_a_column_of_its_own(read, spelling):
    times = pd.date_range("2021-03-15 09:30", periods=60, freq="30min")
    same(read(lines(times.strftime(spelling)).replace("Date", "Date,Time")), times)


def test_decimal_mark(read):
    text = "Date;Close\n2020-01-01;998\n2020-01-02;1,002\n2020-01-03;1,010\n"
    for ambiguous in text, text.replace(",", "."), text.replace(";", "\t"):
        with pytest.raises(InputError, match=r"row 3.*--decimal"):
            read(ambiguous)
    assert read(text, decimal=".", kind="raw").tolist() == [998, 1002, 1010]
    assert read(text, decimal=",", kind="raw").tolist() == [998, 1.002, 1.01]
    settled = "Date;Close;Open\n2020-01-01;998;997,5\n2020-01-02;1.002;998\n"
    assert read(settled, kind="raw").tolist() == [998, 1002]


def test_signs(read):
    assert read("x\n(1.5)\n\u22122.5\n+3\n-$4.25\n.5\n", kind="raw").tolist() == [-1.5, -2.5, 3, -4.25, 0.5]
