"""One asset's cells -> its returns: select the period, put it in order, bridge the gaps, and say what was done."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sbi_abm.data import kinds, pace
from sbi_abm.data.assets import Asset
from sbi_abm.data.dates import is_date
from sbi_abm.data.headings import PRICED, is_crsp_return, parse_heading, words
from sbi_abm.data.jumps import suspect_jumps
from sbi_abm.data.numbers import parse_numbers, resembles_number
from sbi_abm.data.table import Table
from sbi_abm.data.timeline import Timeline, show
from sbi_abm.errors import InputError

COMPARED = 5000  # rows on which returns are held against prices


@dataclass(frozen=True)
class Options:
    kind: str | None
    start: np.datetime64 | None
    end: np.datetime64 | None
    decimal: str | None
    jumps: str | None


@dataclass
class Rows:
    """The rows still in play, and notes on those that have gone."""

    row: np.ndarray
    when: np.ndarray
    value: np.ndarray
    dated: bool
    notes: list[str] = field(default_factory=list)

    def take(self, which: np.ndarray | slice) -> None:
        self.row, self.when, self.value = self.row[which], self.when[which], self.value[which]

    def drop(self, mask: np.ndarray, what: str) -> None:
        if mask.any():
            self.notes.append(f"dropped {_count(mask, what)}")
            self.take(~mask)

    def place(self, i: int) -> str:
        return f"row {self.row[i]}" + (f" ({show(self.when[i])})" if self.dated else "")


def extract(
    table: Table, timeline: Timeline | None, asset: Asset, options: Options, usual_mark: str | None
) -> tuple[pd.Series, str]:
    """The asset's series, and the words that describe it."""
    cells, name = table.cells[asset.column].iloc[asset.rows], table.names[asset.column]
    key = words(name)
    if timeline and timeline.dated and asset.column in timeline.columns and options.kind != "raw":
        raise InputError("It holds the dates. Give column= (--column) the prices or returns, or leave it out.")
    crsp = is_crsp_return(name, table.names)
    values, bad = parse_numbers(cells, options.decimal, usual_mark)
    if crsp and bad.any():
        bad &= ~cells.str.strip().str.fullmatch("[A-E]").fillna(False).to_numpy(dtype=bool)
    if options.kind != "raw":
        values[np.isin(values, kinds.MISSING_CODES + (kinds.CRSP_CODES if crsp else ()))] = np.nan
        values = np.abs(values) if key in kinds.CRSP_PRICES else values
    values[bad] = np.inf  # carried along, so that only a bad cell within the period counts
    when = timeline.when[asset.rows] if timeline else cells.index.to_numpy(dtype=float)
    rows = Rows(cells.index.to_numpy(), when, values, bool(timeline and timeline.dated), list(table.notes))

    _drop_other_lines(rows, table, timeline, cells)
    _select_period(rows, options)
    if len(wrong := np.flatnonzero(np.isinf(rows.value))):
        raise InputError(
            f"{rows.place(wrong[0]).capitalize()} holds {str(cells[rows.row[wrong[0]]])[:60]!r}, which is not a "
            f"number{_others(len(wrong))}. Correct the cell, or empty it to leave the row out."
        )
    rows.drop(np.isnan(rows.value), "row(s) with no value")
    if not len(rows.value):
        raise InputError("It holds no values.")
    _put_in_order(rows)

    days = pace.spacing(rows.when)
    signs = cells.dtype.kind not in "iuf" and str(cells[rows.row[0]]).strip().endswith("%")
    kind = options.kind or _kind_from_prices(table, name, rows, options.decimal)
    kind = kind or ("simple-return" if crsp and not signs and rows.value.min() >= -1 else None)
    kind = kind or kinds.infer_kind(
        rows.value, name, title=table.title, percent_signs=signs, days=days, dated=rows.dated
    )
    if signs and kind.endswith("return"):
        kind += "-percent"  # 1.5% is 0.015, however it is asked for
    if rows.dated and kind != "raw":
        _drop_closed_days(rows, kind)
    if rows.dated:
        rows.notes += pace.unevenness(rows.when)
    _convert(rows, kind, options.jumps)

    index = pd.DatetimeIndex(rows.when, name="date") if rows.dated else pd.RangeIndex(len(rows.value))
    count = f"{len(index):,}{f' {pace.frequency(days)}' * rows.dated} {'value' if kind == 'raw' else 'return'}"
    period = f"{show(rows.when[0])} to {show(rows.when[-1])}" if rows.dated else "no dates"
    said = f"as {kind}{' (inferred)' * (options.kind is None)}: {count}{'s' * (len(index) > 1)}, {period}."
    notes = "; ".join(rows.notes)
    return pd.Series(rows.value, index=index), said + (f"\n{notes[0].upper()}{notes[1:]}." if notes else "")


def _kind_from_prices(table: Table, name: str, rows: Rows, decimal: str | None) -> str | None:
    field, asset = parse_heading(name)
    column = table.prices.get(asset, table.prices.get(""))
    if column is None or field in PRICED or not (rows.value < 0).any():
        return None
    prices = parse_numbers(table.cells[column].loc[rows.row[:COMPARED]], decimal)[0]
    return kinds.kind_from_prices(rows.value[:COMPARED], prices)


def _drop_closed_days(rows: Rows, kind: str) -> None:
    """Weekends that were filled forward are gaps. A filled holiday cannot be told from a day with no move."""
    still = np.append(False, np.diff(rows.value) == 0) if kind in kinds.LEVELS else rows.value == 0
    closed = pace.closed_days(rows.when, still)
    rows.drop(closed, "weekend row(s) filled forward")
    if closed.any() and (others := still & ~closed).any():
        rows.notes.append(f"kept {_count(others, 'other row(s)')} with no move, which may be filled holidays")


def _others(count: int) -> str:
    return f" (the first of {count:,})" if count > 1 else ""


def _drop_other_lines(rows: Rows, table: Table, timeline: Timeline | None, cells: pd.Series) -> None:
    """Blank lines, repeated headers and footers go. A value whose date cannot be read is an error."""
    if timeline is None:
        filled = np.flatnonzero(np.isfinite(rows.value))
        end = filled[-1] + 1 if len(filled) else len(cells)
        footer = np.isinf(rows.value) & (np.arange(len(cells)) >= end)
        footer[footer] = [not resembles_number(str(cell)) for cell in cells[footer]]
        blank = np.isnan(rows.value) & (np.arange(len(cells)) >= end)
        rows.take(~blank)
        rows.drop(footer[~blank], "line(s) of text")
        return
    labels, timeless = table.cells[timeline.columns[0]], pd.isna(rows.when)
    last = np.flatnonzero(~timeless)[-1] if not timeless.all() else len(timeless)
    for i in np.flatnonzero(timeless & np.isfinite(rows.value)):
        label = str(labels[rows.row[i]]).strip()
        if i < last or is_date(label) or label[:1].isdigit():
            raise InputError(
                f"Row {rows.row[i]} has a value, but {label[:60]!r} in column {table.heading(timeline.columns[0])!r} "
                "is not a date. Write it as 2020-01-31, or check dayfirst= (--dayfirst, --monthfirst)."
            )
    blank = timeless & np.isnan(rows.value)
    rows.take(~blank)
    rows.drop(timeless[~blank], "line(s) of text or totals")


def _select_period(rows: Rows, options: Options) -> None:
    if options.start is None and options.end is None:
        return
    if not rows.dated:
        raise InputError("start= and end= (--start, --end) select by date, but there are no dates.")
    first, last = rows.when.min(), rows.when.max()
    start = first if options.start is None else options.start
    end = last if options.end is None else options.end
    rows.take((start <= rows.when) & (rows.when <= end))
    if not len(rows.when):
        raise InputError(f"No row lies between start and end. The dates run from {show(first)} to {show(last)}.")


def _put_in_order(rows: Rows) -> None:
    later, earlier = rows.when[1:] > rows.when[:-1], rows.when[1:] < rows.when[:-1]
    if earlier.any():
        rows.notes += ["sorted the rows, which were out of order"] * bool(later.any())
        rows.take(np.argsort(rows.when, kind="stable"))
    repeated = np.append(False, rows.when[1:] == rows.when[:-1])
    if len(clash := np.flatnonzero(repeated[1:] & (rows.value[1:] != rows.value[:-1]))):
        i = clash[0]
        raise InputError(
            f"Rows {rows.row[i]} and {rows.row[i + 1]} give different values for {show(rows.when[i])}, "
            f"{rows.value[i]:.10g} and {rows.value[i + 1]:.10g}{_others(len(clash))}. Keep one row for each time."
        )
    rows.drop(repeated, "repeated row(s)")


def _convert(rows: Rows, kind: str, jumps: str | None) -> None:
    what = "price(s) of zero or less" if kind == "price" else "return(s) of -100% or less"
    lost = rows.value <= kinds.lower_bound(kind)
    if lost.any() and jumps != "drop":
        i = int(lost.argmax())
        raise InputError(
            f"{rows.place(i).capitalize()} holds {rows.value[i]:.10g}{_others(lost.sum())}, and a "
            f"{what.replace('(s)', '')} has no log return. Leave such rows out with jumps='drop' (--jumps drop), "
            "choose a period with start= and end= (--start, --end), or give another kind= (--kind)."
        )
    rows.drop(lost, what)
    if kind not in kinds.LEVELS:
        rows.value = kinds.to_returns(rows.value, kind)
    else:
        prices = rows.value
        rows.take(slice(1, None))
        rows.value = kinds.to_returns(prices, kind)
        _settle_jumps(rows, prices, jumps)
    if not len(rows.value):
        raise InputError("It holds too few values to make a return.")


def _settle_jumps(rows: Rows, prices: np.ndarray, jumps: str | None) -> None:
    suspect = suspect_jumps(rows.value)
    if not suspect.any():
        return
    i = int(suspect.argmax())
    if jumps is None:
        cause = "a change of units, such as pence for pounds" if abs(rows.value[i]) > 430 else "an unadjusted split"
        raise InputError(
            f"In {rows.place(i)} the price goes from {prices[i]:.10g} to {prices[i + 1]:.10g}{_others(suspect.sum())}, "
            f"which looks like {cause}. Use adjusted prices, leave that return out with jumps='drop' (--jumps drop), "
            "or, if the move is real, give jumps='keep' (--jumps keep)."
        )
    what = f"suspected split(s) or unit slip(s), starting in {rows.place(i)}"
    if jumps == "drop":
        rows.drop(suspect, what)
    else:
        rows.notes.append(f"kept {_count(suspect, what)}")


def _count(mask: np.ndarray, what: str) -> str:
    return f"{mask.sum():,} {what.replace('(s)', 's' * int(mask.sum() > 1))}"
