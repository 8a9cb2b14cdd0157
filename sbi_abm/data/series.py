"""One asset's cells -> its series: select the period, put it in order, bridge the gaps, and say what was done."""

import re
from datetime import date
from typing import TypedDict

import numpy as np
import pandas as pd

from sbi_abm.data import kinds, pace
from sbi_abm.data.assets import Asset
from sbi_abm.data.evidence import COMPARED, EXPOSED, exposed_jumps, matches, suspect_jumps
from sbi_abm.data.headings import ADJUSTED, PRICED, is_crsp_return
from sbi_abm.data.numbers import parse_numbers, resembles_number
from sbi_abm.data.pace import show
from sbi_abm.errors import InputError, unknown

MISSING_CODES = (-99.99, -999, -9999)
CRSP_CODES = (-44, -55, -66, -77, -88, -99)
CHOICES = {"kind": kinds.KINDS, "jumps": ("keep", "drop"), "decimal": (".", ",")}
STRETCH = 21  # rows over which a spacing must hold to be a frequency, and not a holiday
IDLE_ROWS = 20  # so many zeros in a row are volume that was not recorded
OTHER_PERIOD = "choose a period with start= and end= (--start, --end)"


class Options(TypedDict, total=False):
    """The keyword options that every reader takes.

    Attributes:
        start: The first date to use, such as "2020-01-31" or "2020".
        end: The last.
        dayfirst: Whether 01/02/2020 is in February, where the dates do not settle it.
        decimal: "." or ",", where the numbers do not settle it.
        jumps: "keep" or "drop" a suspected split or slip of units, which is otherwise an error.
        encoding: Of a text with no byte-order mark, if it is not UTF-8.
    """

    start: str | int | date | None
    end: str | int | date | None
    dayfirst: bool | None
    decimal: str | None
    jumps: str | None
    encoding: str | None


class Reading:
    """A column on its way to a series. `rows` holds the `value` and the `row` of each time or step still in play."""

    def __init__(self, asset: Asset, kind: str | None, options: Options) -> None:
        for name, value in {"kind": kind, **options}.items():
            if name not in ("kind", *Options.__annotations__):
                raise unknown("option", name, Options.__annotations__)
            if name in CHOICES and value not in (None, *CHOICES[name]):
                raise unknown(name, value, CHOICES[name])
        self.asset = asset
        self.table = asset.table
        self.name = asset.table.names[asset.column]
        self.notes = list(asset.table.notes)
        self.dated = asset.when.dtype.kind == "M"
        self.rows = self._parse(kind, options.get("decimal") or self.table.decimal(asset.column))
        self._drop_other_lines()
        if options.get("start") or options.get("end"):
            self._select(options.get("start"), options.get("end"))
        self.refuse(self.rows.row[np.isinf(self.values)], "which is not a number. Correct the cell, or empty it.")
        self._put_in_order()
        self.inferred = kind is None
        self.kind = self._settle_kind(kind)
        if self.kind == "volume":
            self._to_relative_volume()
        elif self.kind != "raw":
            self._to_returns(options.get("jumps"))

    @property
    def values(self) -> np.ndarray:
        return self.rows.value.to_numpy()

    def _cell(self, row: int) -> str:
        return str(self.table.cells.at[row, self.asset.column]).strip()

    def _drop(self, mask: np.ndarray, what: str = "") -> None:
        if what and (count := mask.sum()):
            self.notes.append(f"dropped {count:,} {what.replace('(s)', 's' if count > 1 else '')}")
        self.rows = self.rows[~mask]

    def refuse(self, rows: pd.Series, problem: str) -> None:
        """Raise for the first of the rows, if there are any."""
        if len(rows):
            row = f"Row {rows.iloc[0]} ({show(rows.index[0])})" if self.dated else f"Row {rows.iloc[0]}"
            others = f" (the first of {len(rows):,})" if len(rows) > 1 else ""
            raise InputError(f"{row} holds {self._cell(rows.iloc[0])[:60]!r} for {self.asset.place}{others}, {problem}")

    def _parse(self, kind: str | None, decimal: str) -> pd.DataFrame:
        """The first `rows`: NaN for a gap, and infinite for a cell that is no number."""
        cells = self.table.cells[self.asset.column].loc[self.asset.when.index]
        mark = "[.,]" if self.table.separator == ";" else ","
        if not decimal and len(unclear := cells[cells.astype("str").str.contains(rf"\d{mark}\d{{3}}")]):
            raise InputError(f"{unclear.iloc[0]!r} in row {unclear.index[0]} is ambiguous. Give decimal= (--decimal).")
        crsp = is_crsp_return(self.name, self.table.names)
        values = parse_numbers(cells.replace(list("ABCDE"), "") if crsp else cells, decimal or ".")
        if kind != "raw":
            values[np.isin(values, MISSING_CODES + CRSP_CODES if crsp else MISSING_CODES)] = np.nan
            if re.fullmatch("(?i)(?:alt|dly|mth)?prc", self.name):  # CRSP negates the midpoint of bid and ask
                values = np.abs(values)
        return pd.DataFrame({"value": values, "row": cells.index}, self.asset.when.to_numpy())

    def _drop_other_lines(self) -> None:
        """Blank lines, repeated headers and footers go. A value whose date cannot be read is an error."""
        valued = np.isfinite(self.values)
        if self.asset.dates is None:
            other = valued[::-1].cumsum()[::-1] == 0
            other[other] = [not resembles_number(self._cell(row)) for row in self.rows.row[other]]
            above = self.rows.value[valued].iloc[:-1]
            if above.nunique() > 20 and np.isclose(self.values[valued][-1], above.agg(["mean", "sum"]), 1e-6, 0).any():
                self.refuse(self.rows.row[valued].tail(1), "the mean or sum of those above. Delete it.")
        else:
            other = self.rows.index.isna()
            last = self.rows.row[~other].max()
            for row in self.rows.row[other & valued]:
                label = str(self.table.cells.at[row, self.asset.dates]).strip()
                if not (row > last and re.match(r"(?i)total|average|mean|\D*$", label)):
                    raise InputError(f"Row {row} has a value, but {label[:60]!r} is not a date like 2020-01-31.")
        blank = other & np.isnan(self.values)
        self._drop(blank)
        self._drop(other[~blank], "line(s) of text or totals")

    def _select(self, start: object, end: object) -> None:
        if not self.dated:
            raise InputError("start= and end= (--start, --end) select by date, but there are no dates.")
        bounds = [re.sub(r" 00:00:00|[-+]\d\d:\d\d$", "", str(bound)) if bound else None for bound in (start, end)]
        # 01/02/2020 is ambiguous. pandas takes "2020" for all of that year.
        for bound in filter(None, bounds):
            if not re.match(r"\d{4}|.*[A-Za-z]{3}", bound) or pd.isna(pd.to_datetime(bound, errors="coerce")):
                raise InputError(f"start= and end= take a date such as 2020-01-31 or 2020, not {bound!r}.")
        self.rows = self.rows.sort_index(kind="stable").loc[slice(*bounds)]
        if self.rows.empty:
            span = f"{show(self.asset.when.min())} to {show(self.asset.when.max())}"
            raise InputError(f"No row lies between start and end. The dates run from {span}.")

    def _put_in_order(self) -> None:
        """Oldest first, with one value for each time."""
        empty = self.rows.row[np.isnan(self.values)]
        self._drop(np.isnan(self.values), "row(s) with no value")
        if self.rows.empty:
            raise InputError(f"Its {self.asset.place} holds no values.")
        if not (self.rows.index.is_monotonic_increasing or self.rows.index.is_monotonic_decreasing):
            self.notes.append("sorted the rows, which were out of order")
        self.rows = self.rows.sort_index(kind="stable")
        repeated = self.rows.index.duplicated()
        clashes = self.rows.row[repeated & (self.rows.value.diff() != 0)]
        self.refuse(clashes, "but an earlier row has another value for that time. Keep only one.")
        self._drop(repeated, "repeated row(s)")
        self.empty = empty.drop(self.rows.index, errors="ignore") if len(empty) else empty

    def _settle_kind(self, kind: str | None) -> str:
        """The kind that was given, or that the prices beside it show, or that its name and values suggest."""
        signs = self._cell(self.rows.row.iloc[0]).endswith("%")
        if kind:
            return kind + "-percent" if signs and kind.endswith("return") else kind  # 1.5% is 0.015
        if self.table.fields[self.asset.column] not in PRICED and (self.values < 0).any():
            for column in (i for i in self.asset.beside if self.table.fields[i] in PRICED):
                prices = self.table.numbers(column, self.rows.row.to_numpy()[:COMPARED])
                (error, meaning, _), (next_error, _, _), *_ = matches(prices, self.values[:COMPARED])
                if meaning in kinds.RETURNS and error < min(0.05, next_error / 2):
                    return meaning
        if is_crsp_return(self.name, self.table.names) and not signs and self.values.min() >= -1:
            return "simple-return"
        return kinds.infer_kind(self.rows.value, self.name, self.table.title, signs)

    def _to_relative_volume(self) -> None:
        self.refuse(self.rows.row[self.values < 0], "and volume is never negative. If it is no volume, give a kind.")
        self._drop(self.values.cumsum() == 0, "row(s) before the first volume")
        idle = self.rows.value.rolling(IDLE_ROWS).max().shift(1 - IDLE_ROWS) == 0
        self.refuse(self.rows.row[idle], f"and no volume is recorded for {IDLE_ROWS} rows on, so {OTHER_PERIOD}.")
        self.notes.append(f"took the log of volume over its trailing mean of about {kinds.VOLUME_SPAN} rows")
        if zeros := np.count_nonzero(self.values == 0):
            self.notes.append(f"in {zeros:,} of the rows a zero counts as the lowest volume of that span")
        self.rows["value"] = kinds.relative_volume(self.rows.value)

    def _to_returns(self, jumps: str | None) -> None:
        if self.dated:
            still = np.diff(self.values, prepend=np.nan) == 0 if self.kind in kinds.PRICES else self.values == 0
            weekend = self.rows.index.day_of_week > 4
            if 0.2 < weekend.mean() < 0.4 and still[weekend].mean() > 0.9 and still[~weekend].mean() < 0.5:
                self._drop(still & weekend, "weekend row(s) filled forward")
            days = self.rows.index
            ends = days[:STRETCH], days[-STRETCH:]
            paces = sorted(map(pace.spacing, ends))
            if jumps != "keep" and paces[1] > max(4 * paces[0], 0.9):  # ticks come at any pace within a day
                change = " to ".join(map(pace.period_of, ends))
                raise InputError(f"The rows change from {change}. Give jumps='keep' (--jumps keep), or {OTHER_PERIOD}.")
            gaps = pace.gaps_of(days)
            if gaps.max(initial=0) > max(5 * paces[1], pace.LONGEST_HOLIDAY):
                self.notes.append(f"bridged a gap of {gaps.max():.0f} days from {show(days[gaps.argmax()])}")
        lost = self.values <= kinds.TOTAL_LOSS.get(self.kind, -np.inf)
        if jumps != "drop":
            self.refuse(self.rows.row[lost], "which has no log return. Give jumps='drop' (--jumps drop), or start=.")
        self._drop(lost, "row(s) with no log return")
        prices = self.values
        self.rows = self.rows.assign(value=kinds.to_returns(prices, self.kind))
        if self.kind in kinds.PRICES:
            self._settle_jumps(prices, jumps)
            self._drop(np.isnan(self.values))

    def _settle_jumps(self, prices: np.ndarray, jumps: str | None) -> None:
        """Refuses, keeps or drops the returns that look like splits."""
        suspect = suspect_jumps(self.values, pace.never_closes(self.rows.index))
        cause = "an unadjusted split, or a change of units such as pence for pounds"
        # Another column speaks of one row at a time, so not of a return that bridges an empty one.
        large = (np.abs(self.values) > EXPOSED) & (self.table.fields[self.asset.column] not in ADJUSTED)
        large &= ~np.isin(np.arange(len(large)), self.rows.index.searchsorted(self.empty.index))
        for column in self.asset.beside if large.any() else ():
            other = self.table.numbers(column, self.rows.row.to_numpy())
            if (exposed := large & exposed_jumps(prices, self.values, other, self.table.names[column])).any():
                suspect |= exposed
                cause = f"an unadjusted split or an ex-rights day, going by column {self.table.heading(column)!r}"
        remedy = "Use adjusted prices, or give jumps='drop' (--jumps drop) or, if real, jumps='keep' (--jumps keep)"
        if jumps is None:
            self.refuse(self.rows.row[suspect], f"a jump from {prices[suspect.argmax() - 1]:g} like {cause}. {remedy}.")
        self._drop(suspect & (jumps == "drop"), "suspected split(s) or slip(s) of units")
