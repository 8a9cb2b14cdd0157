"""One asset's cells -> its series: select the period, put it in order, bridge the gaps, and say what was done."""

import re
from datetime import date
from typing import TypedDict

import numpy as np
import pandas as pd

from sbi_abm.data import kinds, pace
from sbi_abm.data.assets import Asset
from sbi_abm.data.evidence import COMPARED, matches
from sbi_abm.data.headings import ADJUSTED, PRICED, is_crsp_return
from sbi_abm.data.inference import Column, infer_kind
from sbi_abm.data.numbers import parse_numbers, resembles_number
from sbi_abm.data.pace import show
from sbi_abm.data.splits import EXPOSED, exposed_jumps, suspect_jumps
from sbi_abm.errors import InputError, unknown

MISSING_CODES = (-99.99, -999, -9999)
CRSP_CODES = (-44, -55, -66, -77, -88, -99)
CRSP_LETTERS = list("ABCDE")
CRSP_PRICE = "(?i)(?:alt|dly|mth)?prc"
FOOTER = r"(?i)total|average|mean|\D*$"  # in place of a date
CHOICES = {"kind": kinds.KINDS, "jumps": ("keep", "drop"), "decimal": (".", ",")}
STRETCH = 21  # rows over which a spacing must hold to be a frequency, and not a holiday
IDLE_ROWS = 20  # so many zeros in a row are volume that was not recorded
OTHER_PERIOD = "choose a period with start= and end= (--start, --end)"

Bound = str | int | date | None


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
    """One column, read step by step.

    Attributes:
        rows: By time or step, the `value` and the number of the `row` in the source, for those still in play.
        empty: By time or step, the numbers of the rows that had no value.
        kind: What the column held.
        notes: What was done to it, for the user.
    """

    def __init__(self, asset: Asset, kind: str | None, options: Options) -> None:
        _check_options(kind, options)
        self.asset = asset
        self.table = asset.table
        self.name = asset.table.names[asset.column]
        self.field = asset.table.fields[asset.column]
        self.dated = pace.is_dated(asset.when)
        self.inferred = kind is None
        self.notes = list(asset.table.notes)

        self.rows = self._parse(kind, options.get("decimal") or self.table.decimal(asset.column))
        self._drop_other_lines()
        self._select(options.get("start"), options.get("end"))
        self.refuse(self.rows.row[np.isinf(self.values)], "which is not a number. Correct the cell, or empty it.")
        self.empty = self._drop_empty()
        self._put_in_order()
        self.kind = self._settle_kind(kind)
        if self.kind == "volume":
            self._to_relative_volume()
        elif self.kind != "raw":
            self._to_returns(options.get("jumps"))

    @property
    def values(self) -> np.ndarray:
        return self.rows.value.to_numpy()

    def refuse(self, rows: pd.Series, problem: str) -> None:
        """Raises for the first of these rows, if there are any. `problem` ends the sentence."""
        if rows.empty:
            return
        first = rows.iloc[0]
        when = f" ({show(rows.index[0])})" if self.dated else ""
        others = f" (the first of {len(rows):,})" if len(rows) > 1 else ""
        cell = self._cell(first)[:60]
        raise InputError(f"Row {first}{when} holds {cell!r} for {self.asset.place}{others}, {problem}")

    def _cell(self, row: int) -> str:
        return str(self.table.cells.at[row, self.asset.column]).strip()

    def _drop(self, mask: np.ndarray, what: str = "") -> None:
        """Drops rows, and notes it if they have a name such as "repeated row(s)"."""
        count = mask.sum()
        if what and count:
            ending = "s" if count > 1 else ""
            self.notes.append(f"dropped {count:,} {what.replace('(s)', ending)}")
        self.rows = self.rows[~mask]

    def _parse(self, kind: str | None, decimal: str) -> pd.DataFrame:
        """The first `rows`: NaN for a gap, and infinite for a cell that is no number."""
        cells = self.table.cells[self.asset.column].loc[self.asset.when.index]
        if not decimal:
            _check_unambiguous(cells, self.table.separator)
        codes: tuple[float, ...] = MISSING_CODES
        if is_crsp_return(self.name, self.table.names):
            cells = cells.replace(CRSP_LETTERS, "")
            codes += CRSP_CODES
        values = parse_numbers(cells, decimal or ".")
        if kind != "raw":
            values[np.isin(values, codes)] = np.nan
            if re.fullmatch(CRSP_PRICE, self.name):  # negated where it is the midpoint of bid and ask
                values = np.abs(values)
        return pd.DataFrame({"value": values, "row": cells.index}, self.asset.when.to_numpy())

    def _drop_other_lines(self) -> None:
        """Blank lines, repeated headers and footers go."""
        if self.asset.time_column is None:
            self._refuse_a_total()
            other = self._below_the_values()
        else:
            other = self.rows.index.isna()
            self._refuse_bad_dates(other)
        blank = other & np.isnan(self.values)
        self._drop(blank)
        self._drop(other[~blank], "line(s) of text or totals")

    def _below_the_values(self) -> np.ndarray:
        """A mask of the rows after the last number, but for any that were meant as one."""
        numbers_from_here_on = np.isfinite(self.values)[::-1].cumsum()[::-1]
        below = numbers_from_here_on == 0
        below[below] = [not resembles_number(self._cell(row)) for row in self.rows.row[below]]
        return below

    def _refuse_a_total(self) -> None:
        """With no dates, only its value tells a sum or a mean at the foot from data."""
        numbers = self.rows[np.isfinite(self.values)]
        above = numbers.value.iloc[:-1]
        if above.nunique() <= 20:
            return
        if np.isclose(numbers.value.iloc[-1], [above.mean(), above.sum()], rtol=1e-6, atol=0).any():
            self.refuse(numbers.row.tail(1), "the mean or sum of those above. Delete it.")

    def _refuse_bad_dates(self, undated: np.ndarray) -> None:
        """A number needs a date, unless it is in a footer."""
        last_dated = self.rows.row[~undated].max()
        for row in self.rows.row[undated & np.isfinite(self.values)]:
            label = str(self.table.cells.at[row, self.asset.time_column]).strip()
            in_footer = row > last_dated and re.match(FOOTER, label)
            if not in_footer:
                raise InputError(f"Row {row} has a value, but {label[:60]!r} is not a date like 2020-01-31.")

    def _select(self, start: Bound, end: Bound) -> None:
        if not start and not end:
            return
        if not self.dated:
            raise InputError("start= and end= (--start, --end) select by date, but there are no dates.")
        self.rows = self.rows.sort_index(kind="stable").loc[_as_label(start) : _as_label(end)]
        if self.rows.empty:
            span = f"{show(self.asset.when.min())} to {show(self.asset.when.max())}"
            raise InputError(f"No row lies between start and end. The dates run from {span}.")

    def _drop_empty(self) -> pd.Series:
        """Drops the rows with no value, and gives those whose time has none in another row either."""
        gaps = np.isnan(self.values)
        empty = self.rows.row[gaps]
        self._drop(gaps, "row(s) with no value")
        if self.rows.empty:
            raise InputError(f"Its {self.asset.place} holds no values.")
        return empty[~empty.index.isin(self.rows.index)] if gaps.any() else empty

    def _put_in_order(self) -> None:
        """Oldest first, with one value for each time."""
        if not (self.rows.index.is_monotonic_increasing or self.rows.index.is_monotonic_decreasing):
            self.notes.append("sorted the rows, which were out of order")
        self.rows = self.rows.sort_index(kind="stable")
        repeated = self.rows.index.duplicated()
        clashes = self.rows.row[repeated & (self.rows.value.diff() != 0)]
        self.refuse(clashes, "but an earlier row has another value for that time. Keep only one.")
        self._drop(repeated, "repeated row(s)")

    def _settle_kind(self, given: str | None) -> str:
        """The kind that was given, or that the prices beside it show, or that its name and values suggest."""
        has_percent_signs = self._cell(self.rows.row.iloc[0]).endswith("%")
        if given in ("log-return", "simple-return") and has_percent_signs:
            return f"{given}-percent"  # 1.5% is 0.015
        if kind := given or self._kind_by_prices():
            return kind
        if is_crsp_return(self.name, self.table.names) and not has_percent_signs and self.values.min() >= -1:
            return "simple-return"
        return infer_kind(Column(self.rows.value, self.name, self.table.title, has_percent_signs))

    def _kind_by_prices(self) -> str | None:
        """The one kind of returns under which the values agree with prices beside them."""
        if self.field in PRICED or not (self.values < 0).any():
            return None
        for column in self.asset.beside:
            if self.table.fields[column] in PRICED:
                prices = self.table.numbers(column, self.rows.row.to_numpy()[:COMPARED])
                best, runner_up, *_ = matches(prices, self.values[:COMPARED])
                if best.meaning in kinds.RETURNS and best.error < min(0.05, runner_up.error / 2):
                    return best.meaning
        return None

    def _to_relative_volume(self) -> None:
        self.refuse(self.rows.row[self.values < 0], "and volume is never negative. If it is no volume, give a kind.")
        self._drop(self.values.cumsum() == 0, "row(s) before the first volume")
        largest_ahead = self.rows.value.rolling(IDLE_ROWS).max().shift(1 - IDLE_ROWS)
        idle = self.rows.row[largest_ahead == 0]
        self.refuse(idle, f"and no volume is recorded for {IDLE_ROWS} rows on, so {OTHER_PERIOD}.")
        self.notes.append(f"took the log of volume over its trailing mean of about {kinds.VOLUME_SPAN} rows")
        if zeros := np.count_nonzero(self.values == 0):
            self.notes.append(f"in {zeros:,} of the rows a zero counts as the lowest volume of that span")
        self.rows["value"] = kinds.relative_volume(self.rows.value)

    def _to_returns(self, jumps: str | None) -> None:
        if self.dated:
            self._drop_filled_weekends()
            self._check_pace(may_change=jumps == "keep")
        lost = self.values <= kinds.TOTAL_LOSS.get(self.kind, -np.inf)
        if jumps != "drop":
            self.refuse(self.rows.row[lost], "which has no log return. Give jumps='drop' (--jumps drop), or start=.")
        self._drop(lost, "row(s) with no log return")
        as_written = self.values
        self.rows = self.rows.assign(value=kinds.to_returns(as_written, self.kind))
        if self.kind in kinds.PRICES:
            self._settle_jumps(as_written, jumps)
            self._drop(np.isnan(self.values))  # the first price has no return

    def _drop_filled_weekends(self) -> None:
        moves = np.diff(self.values, prepend=np.nan) if self.kind in kinds.PRICES else self.values
        still = moves == 0
        weekend = self.rows.index.day_of_week > 4
        has_weekends = 0.2 < weekend.mean() < 0.4
        if has_weekends and still[weekend].mean() > 0.9 and still[~weekend].mean() < 0.5:
            self._drop(still & weekend, "weekend row(s) filled forward")

    def _check_pace(self, may_change: bool) -> None:
        """Refuses rows that begin at one frequency and end at another, and notes a long gap."""
        times = self.rows.index
        ends = [times[:STRETCH], times[-STRETCH:]]
        shorter, longer = sorted(map(pace.spacing, ends))
        changes = longer > 4 * shorter and longer > pace.INTRADAY  # ticks come at any pace within a day
        if changes and not may_change:
            change = " to ".join(map(pace.period_of, ends))
            raise InputError(f"The rows change from {change}. Give jumps='keep' (--jumps keep), or {OTHER_PERIOD}.")
        gaps = pace.gaps_of(times)
        if gaps.max(initial=0) > max(5 * longer, pace.LONGEST_HOLIDAY):
            self.notes.append(f"bridged a gap of {gaps.max():.0f} days from {show(times[gaps.argmax()])}")

    def _settle_jumps(self, prices: np.ndarray, jumps: str | None) -> None:
        """Refuses, keeps or drops the returns that look like splits."""
        if jumps == "keep":
            return
        suspect = suspect_jumps(self.values, pace.never_closes(self.rows.index))
        cause = "an unadjusted split, or a change of units such as pence for pounds"
        for column, exposed in self._exposed_jumps(prices).items():
            suspect |= exposed
            cause = f"an unadjusted split or an ex-rights day, going by column {self.table.heading(column)!r}"
        if jumps is None:
            before = prices[suspect.argmax() - 1]
            remedy = "Use adjusted prices, or give jumps='drop' (--jumps drop) or, if real, jumps='keep' (--jumps keep)"
            self.refuse(self.rows.row[suspect], f"a jump from {before:g} like {cause}. {remedy}.")
        self._drop(suspect, "suspected split(s) or slip(s) of units")

    def _exposed_jumps(self, prices: np.ndarray) -> dict[int, np.ndarray]:
        """For each column beside the prices that shows some returns to be unreal, a mask of those."""
        large = np.abs(self.values) > EXPOSED
        # Another column speaks of one row at a time, so not of a return that bridges an empty one.
        after_a_gap = self.rows.index.searchsorted(self.empty.index)
        large[after_a_gap[after_a_gap < len(large)]] = False
        if self.field in ADJUSTED or not large.any():
            return {}
        found = {}
        for column in self.asset.beside:
            other = self.table.numbers(column, self.rows.row.to_numpy())
            exposed = large & exposed_jumps(prices, self.values, other, self.table.names[column])
            if exposed.any():
                found[column] = exposed
        return found


def _check_options(kind: str | None, options: Options) -> None:
    for name, value in {"kind": kind, **options}.items():
        if name != "kind" and name not in Options.__annotations__:
            raise unknown("option", name, Options.__annotations__)
        if name in CHOICES and value not in (None, *CHOICES[name]):
            raise unknown(name, value, CHOICES[name])


def _check_unambiguous(cells: pd.Series, separator: str) -> None:
    """Where nothing settles the decimal mark, 1,234 has two readings. Between semicolons, so has 1.234."""
    mark = "[.,]" if separator == ";" else ","
    unclear = cells[cells.astype("str").str.contains(rf"\d{mark}\d{{3}}")]
    if len(unclear):
        raise InputError(f"{unclear.iloc[0]!r} in row {unclear.index[0]} is ambiguous. Give decimal= (--decimal).")


def _as_label(bound: Bound) -> str | None:
    """A start or an end as text, in which pandas takes "2020" for all of that year."""
    if not bound:
        return None
    midnight_or_zone = r" 00:00:00|[-+]\d\d:\d\d$"
    label = re.sub(midnight_or_zone, "", str(bound))
    unambiguous = re.match(r"\d{4}|.*[A-Za-z]{3}", label)  # the year comes first, or the month has a name
    if not unambiguous or pd.isna(pd.to_datetime(label, errors="coerce")):
        raise InputError(f"start= and end= take a date such as 2020-01-31 or 2020, not {label!r}.")
    return label
