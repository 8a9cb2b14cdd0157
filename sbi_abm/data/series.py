"""One asset's cells -> its series: select the period, put it in order, bridge the gaps, and say what was done."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbi_abm.data import kinds, pace
from sbi_abm.data.agreement import COMPARED, kind_beside
from sbi_abm.data.assets import Asset
from sbi_abm.data.headings import ADJUSTED_FIELDS, PRICED, is_crsp_return, parse_heading, words
from sbi_abm.data.jumps import EXPOSED, exposed_jumps, suspect_jumps
from sbi_abm.data.numbers import parse_numbers, resembles_number
from sbi_abm.data.options import Options
from sbi_abm.data.pace import show
from sbi_abm.errors import InputError

MISSING_CODES = (-99.99, -999, -9999)
CRSP_CODES = (-44, -55, -66, -77, -88, -99)
CRSP_PRICES = ("prc", "altprc", "dlyprc", "mthprc")  # negated where they are the midpoint of bid and ask
IDLE_ROWS = 20  # more zeros in a row than this are volume that was not recorded


@dataclass
class Reading:
    """A column on its way to a series."""

    asset: Asset
    rows: pd.DataFrame  # the `value` and `row` of each time still in play; without dates, of each step
    notes: list[str]
    kind: str = ""
    empty: pd.Series = None  # the row of each time that has no value

    @property
    def dated(self) -> bool:
        return self.rows.index.dtype.kind == "M"

    @property
    def values(self) -> np.ndarray:
        return self.rows.value.to_numpy()

    def drop(self, mask: np.ndarray, what: str = "") -> None:
        if mask.any():
            self.notes += [f"dropped {_count(mask, what)}"] if what else []
            self.rows = self.rows[~mask]

    def refuse(self, mask: np.ndarray, problem: str) -> None:
        """Raise for the first of the masked rows, if there are any."""
        if mask.any():
            row = self.rows.row[mask]
            date = f" ({show(row.index[0])})" if self.dated else ""
            cell = str(self.asset.table.cells.at[row.iloc[0], self.asset.column]).strip()
            others = f" (the first of {len(row):,})" if len(row) > 1 else ""
            raise InputError(f"Row {row.iloc[0]}{date} holds {cell[:60]!r}{others}, {problem}")


def extract(asset: Asset, kind: str | None, options: Options) -> Reading:
    """The asset's series, of the given kind or of the one that it appears to be."""
    table = asset.table
    name = table.names[asset.column]
    if asset.timeline and asset.column in asset.timeline.columns and kind != "raw":
        raise InputError("It holds the dates. Give column= (--column) the prices or returns, or leave it out.")
    cells = table.cells[asset.column].iloc[asset.rows]
    crsp = is_crsp_return(name, table.names)
    values = parse_numbers(cells.replace(list("ABCDE"), "") if crsp else cells, options.decimal, table.decimal)
    if kind != "raw":
        values[np.isin(values, MISSING_CODES + CRSP_CODES * crsp)] = np.nan
        values = np.abs(values) if words(name) in CRSP_PRICES else values
    when = asset.timeline.when[asset.rows] if asset.timeline else np.arange(len(cells))
    reading = Reading(asset, pd.DataFrame({"value": values, "row": cells.index}, when), list(table.notes))

    _drop_other_lines(reading, cells)
    reading.rows = options.select(reading.rows)
    reading.refuse(np.isinf(reading.values), "which is not a number. Correct the cell, or empty it.")
    _put_in_order(reading)
    signs = str(cells[reading.rows.row.iloc[0]]).strip().endswith("%")
    reading.kind = kind or _kind_from_context(reading, crsp and not signs) or ""
    reading.kind = reading.kind or kinds.infer_kind(reading.rows.value, name, table.title, signs)
    if signs and reading.kind.endswith("return"):
        reading.kind += "-percent"  # 1.5% is 0.015, however it is asked for
    if reading.kind == "volume":
        _to_relative_volume(reading)
    elif reading.kind != "raw":
        _to_returns(reading, options.jumps)
    return reading


def _drop_other_lines(reading: Reading, cells: pd.Series) -> None:
    """Blank lines, repeated headers and footers go. A value whose date cannot be read is an error."""
    timeline = reading.asset.timeline
    valued = np.isfinite(reading.values)
    if timeline is None:
        footer = ~np.logical_or.accumulate(valued[::-1])[::-1]
        footer[footer] = [not resembles_number(str(cell)) for cell in cells[footer]]
        values = reading.values[valued]
        if (
            len(values) > 20
            and values.std()
            and np.isclose(values[-1], [values[:-1].mean(), values[:-1].sum()], 1e-6, 0).any()
        ):
            reading.refuse(valued & (valued.cumsum() == len(values)), "the mean or sum of those above. Delete it.")
    else:
        footer = reading.rows.index.isna()
        below = ~np.logical_or.accumulate(~footer[::-1])[::-1]
        for i in np.flatnonzero(footer & valued):
            label = str(reading.asset.table.cells.at[cells.index[i], timeline.columns[0]]).strip()
            if not below[i] or (re.search(r"\d", label) and not re.match("(?i)total|average|mean|sum", label)):
                raise InputError(
                    f"Row {cells.index[i]} has a value, but {label[:60]!r} is not a date. "
                    "Write the dates as 2020-01-31, or check dayfirst= (--dayfirst, --monthfirst)."
                )
    blank = footer & np.isnan(reading.values)
    reading.drop(blank)
    reading.drop(footer[~blank], "line(s) of text or totals")


def _put_in_order(reading: Reading) -> None:
    """Oldest first, with one value for each time."""
    empty = reading.rows.row[np.isnan(reading.values)]
    reading.drop(np.isnan(reading.values), "row(s) with no value")
    if reading.rows.empty:
        raise InputError("It holds no values.")
    if not (reading.rows.index.is_monotonic_increasing or reading.rows.index.is_monotonic_decreasing):
        reading.notes.append("sorted the rows, which were out of order")
    rows = reading.rows = reading.rows.sort_index(kind="stable")
    repeated = np.append(False, rows.index[1:] == rows.index[:-1])
    for i in np.flatnonzero(repeated & (rows.value.diff() != 0)):
        raise InputError(
            f"Rows {rows.row.iloc[i - 1]} and {rows.row.iloc[i]} give different values for {show(rows.index[i])}, "
            f"{rows.value.iloc[i - 1]:.10g} and {rows.value.iloc[i]:.10g}. Keep one row for each time."
        )
    reading.drop(repeated, "repeated row(s)")
    reading.empty = empty[~empty.index.isin(rows.index)] if len(empty) else empty


def _kind_from_context(reading: Reading, crsp: bool) -> str | None:
    """The kind of returns that stand beside their prices, or that are CRSP's."""
    table = reading.asset.table
    if parse_heading(table.names[reading.asset.column]).field not in PRICED and (reading.values < 0).any():
        rows = reading.rows.row.to_numpy()[:COMPARED]
        for column in (i for i in reading.asset.beside if parse_heading(table.names[i]).field in PRICED):
            if kind := kind_beside(table.numbers(column, rows), reading.values[:COMPARED]):
                return kind
    return "simple-return" if crsp and reading.values.min() >= -1 else None


def _to_relative_volume(reading: Reading) -> None:
    reading.refuse(reading.values < 0, "and volume is never negative. To take it as it stands, give the kind 'raw'.")
    reading.drop(reading.values.cumsum() == 0, "row(s) before the first volume")
    zero = reading.rows.value == 0
    idle = (zero.rolling(IDLE_ROWS + 1).min() == 1).to_numpy()
    reading.refuse(
        idle, f"as do the {IDLE_ROWS} before it. Choose a period with volume by start= and end= (--start, --end)."
    )
    reading.rows = reading.rows.assign(value=kinds.relative_volume(reading.rows.value))
    reading.notes.append(f"took the log of volume over its trailing mean, weighted over about {kinds.VOLUME_SPAN} rows")
    if zero.any():
        reading.notes.append(f"counted {_count(zero, 'zero(s)')} as the least volume of the rows before")


def _to_returns(reading: Reading, jumps: str | None) -> None:
    kind = reading.kind
    if reading.dated:
        still = np.diff(reading.values, prepend=np.nan) == 0 if kind in kinds.PRICES else reading.values == 0
        reading.drop(pace.filled_weekends(reading.rows.index, still), "weekend row(s) filled forward")
        if jumps != "keep" and (change := pace.change_of_period(reading.rows.index)):
            raise InputError(f"{change} Choose one part with start= or end= (--start, --end), or give jumps='keep'.")
        reading.notes += pace.long_gaps(reading.rows.index)
    lost = reading.values <= kinds.TOTAL_LOSS.get(kind, -np.inf)
    if jumps != "drop":
        reading.refuse(
            lost,
            "which has no log return. Leave such rows out with jumps='drop' (--jumps drop), choose a period with "
            "start= and end= (--start, --end), or give another kind= (--kind).",
        )
    reading.drop(lost, "price(s) of zero or less" if kind == "price" else "return(s) of -100% or less")
    prices = reading.values
    reading.rows = reading.rows.assign(value=kinds.to_returns(prices, kind))
    if kind in kinds.PRICES:
        _settle_jumps(reading, prices, jumps)
        reading.drop(np.isnan(reading.values))


def _settle_jumps(reading: Reading, prices: np.ndarray, jumps: str | None) -> None:
    table = reading.asset.table
    suspect = suspect_jumps(reading.values, pace.never_closes(reading.rows.index))
    cause = "an unadjusted split, or a change of units such as pence for pounds"
    # Another column speaks of one row at a time, so not of a return that bridges an empty one.
    bridges = np.isin(np.arange(len(prices)), reading.rows.index.searchsorted(reading.empty.index))
    large = (np.abs(reading.values) > EXPOSED) & ~bridges
    if large.any() and parse_heading(table.names[reading.asset.column]).field not in ADJUSTED_FIELDS:
        for column in reading.asset.beside:
            other = table.numbers(column, reading.rows.row.to_numpy())
            if (exposed := large & exposed_jumps(prices, reading.values, other, table.names[column])).any():
                suspect |= exposed
                cause = f"an unadjusted split or an ex-rights day, going by column {table.heading(column)!r}"
    if jumps is None:
        reading.refuse(
            suspect,
            f"after {prices[suspect.argmax() - 1]:.10g}, which looks like {cause}. Use adjusted prices, leave that "
            "return out with jumps='drop' (--jumps drop), or, if the move is real, give jumps='keep' (--jumps keep).",
        )
    elif suspect.any():
        what = f"suspected split(s) or unit slip(s), starting in row {reading.rows.row[suspect].iloc[0]}"
        reading.notes += [f"kept {_count(suspect, what)}"] * (jumps == "keep")
        reading.drop(suspect & (jumps == "drop"), what)


def _count(mask: np.ndarray, what: str) -> str:
    return f"{mask.sum():,} {what.replace('(s)', 's' * int(mask.sum() > 1))}"
