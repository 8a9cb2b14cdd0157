"""Of columns that stand side by side, the one that serves each asset best."""

import re
from collections import defaultdict
from functools import cache

import numpy as np

from sbi_abm.data.bars import close_of_bars
from sbi_abm.data.headings import PREFERENCE, PRICED, is_crsp, is_crsp_return, names_adjusted_price, parse_heading
from sbi_abm.data.kinds import RETURNS, to_returns
from sbi_abm.data.numbers import is_missing, parse_numbers, parse_sample
from sbi_abm.data.table import Table

# How far a column's moves stray from the close's, as a share of the usual move.
SAME_BELOW, UNRELATED_ABOVE = 0.1, 0.5
PAIRS = 2000


def label(table: Table, column: int) -> str:
    return parse_heading(table.names[column]).asset


def field_of(table: Table, column: int) -> str:
    name = table.names[column]
    field = parse_heading(name).field
    return "total return" if name.lower() == "ret" and is_crsp_return(name, table.names) else field


def is_empty(table: Table, column: int) -> bool:
    return all(map(is_missing, table.samples[column])) and bool(np.isnan(parse_numbers(table.cells[column])[0]).all())


def side_by_side(table: Table, columns: list[int], rows: np.ndarray, kind: str | None) -> list[tuple[str, int]]:
    """Each asset's name and column. `rows` are those of one asset, on which columns can be compared."""
    fields = {i: field_of(table, i) for i in columns}
    if any(fields[i] not in ("market", "other") and not is_empty(table, i) for i in columns):
        columns = [i for i in columns if fields[i] != "market"]
    columns = _of_kind(table, {i: fields[i] for i in columns}, kind)
    filled = [i for i in columns if not is_empty(table, i)]
    if len(filled) == 1 and fields[filled[0]] != "other":
        return [(label(table, filled[0]), filled[0])]
    groups = defaultdict(list)
    for i in columns:
        if fields[i]:
            groups[label(table, i)].append(i)

    def best(group: list[int]) -> list[int]:
        ranks = {i: (is_empty(table, i), PREFERENCE.index(fields[i])) for i in group if fields[i] != "other"}
        return [i for i, rank in ranks.items() if rank == min(ranks.values())]

    def choose(group: list[int], outsiders: list[int]) -> list[int]:
        closes = best([i for i in group if fields[i] in PREFERENCE[2:5] and not is_empty(table, i)])
        if not closes:
            return best(group)
        rivals = [i for i in group if fields[i] in PREFERENCE[:2]] + outsiders
        better, unclear = _improvements(table, closes[0], rivals, rows)
        return best(better) or closes + unclear

    # A plain "Close" is the table's subject, and columns such as "SMA 20" are about it.
    plain = best(groups.get("", []))
    if plain and fields[plain[0]] != "return" and not _among_tickers(table, plain[0], filled):
        lone = [i for i in filled if fields[i] in PREFERENCE[:2] and len(groups[label(table, i)]) == 1]
        chosen = choose(groups[""], [i for i in lone if label(table, i)] + [i for i in filled if not fields[i]])
        return [(label(table, i) if len(chosen) == 1 else table.names[i], i) for i in chosen]
    assets = [(name, i) for name, group in groups.items() for i in choose(group, [])]
    if any(len(groups[name]) > 1 and fields[i] != "return" for name, i in assets):
        return assets
    if not assets and (close := close_of_bars(table, filled)) is not None:
        return [("", close)]
    # Among tickers, LOW and OPEN are tickers too.
    tickers = not all(name.isupper() for name in table.names if name)
    rest = [i for i in columns if not fields[i] or (tickers and fields[i] == "other" and table.names[i].isupper())]
    return sorted(assets + [(table.names[i], i) for i in rest], key=lambda asset: asset[1])


def _of_kind(table: Table, fields: dict[int, str], kind: str | None) -> list[int]:
    """Where prices stand beside returns, `kind` says which are meant."""
    prices = [i for i, field in fields.items() if field in PRICED]
    if kind not in ("price", *RETURNS) or not prices:
        return list(fields)
    returns = [
        i
        for i, field in fields.items()
        if field not in (*PRICED, "other") and (parse_sample(table.samples[i]) < 0).mean() > 0.1
    ]
    levels = [i for i, field in fields.items() if field in (*PRICED, "total return") and i not in returns]
    unwanted = set(returns if kind == "price" else levels if returns else [])
    return [i for i in fields if i not in unwanted]


def _among_tickers(table: Table, column: int, filled: list[int]) -> bool:
    """Whether a short name such as NAV has only other prices with short names beside it, and so may be a ticker."""
    others = [i for i in filled if i != column]
    return (
        len(table.names[column]) <= 4
        and table.names[column].isupper()
        and field_of(table, column) in PRICED
        and not is_crsp(table.names, besides="prc")
        and not any(field_of(table, i) and not table.names[i].isupper() for i in others)
        and sum(bool(field_of(table, i)) for i in others) < 2
        and any(
            re.fullmatch(r"[A-Z^][A-Z.\-]{0,5}", table.names[i])
            and not field_of(table, i)
            and not (parse_sample(table.samples[i]) <= 0).any()
            for i in others
        )
    )


def _improvements(table: Table, close: int, rivals: list[int], rows: np.ndarray) -> tuple[list[int], list[int]]:
    """The rivals that are the close with dividends or splits put back, and those that may be."""
    if not rivals or len(rows) < 3:
        return [i for i in rivals if field_of(table, i)], []
    first = np.unique(np.linspace(0, len(rows) - 2, PAIRS).astype(int))

    @cache
    def pairs(column: int) -> np.ndarray:
        cells = table.cells[column].iloc[rows[np.r_[first, first + 1]]]
        return parse_numbers(cells)[0].reshape(2, -1)

    better, unclear = [], []
    with np.errstate(all="ignore"):
        moves = to_returns(np.abs(pairs(close).T), "price")[:, 0]
        for i in rivals:
            name, field, values = table.names[i], field_of(table, i), pairs(i)
            if np.isnan(values).all():
                continue
            level = not (values <= 0).any() and "%" not in name  # a cumulative return is no index
            own = to_returns(values.T, "price")[:, 0]
            if not field:
                unclear += [i] * (level and _adds_dividends(own, moves))
                continue
            # A return belongs to the later row of a pair, which may be either.
            readings = [sign * values[row] * unit for row, sign in ((1, 1), (0, -1)) for unit in (1, 100)]
            stray = min(_stray(reading, moves) for reading in readings + [own] * level)
            named = names_adjusted_price(name) and label(table, i) == label(table, close)
            explicit = named or is_crsp_return(name, table.names)
            covers = 2 * np.isfinite(values).sum() > np.isfinite(pairs(close)).sum()
            if covers and (explicit or stray < SAME_BELOW):
                better.append(i)
            elif explicit or stray < UNRELATED_ABOVE:
                unclear.append(i)
    return better, unclear


def _stray(own: np.ndarray, moves: np.ndarray) -> float:
    """The usual difference between two columns' moves, a steady yield aside, over the usual move."""
    both = np.isfinite(own - moves) & (moves != 0)
    if not both.any():
        return np.inf
    extra = (own - moves)[both]
    return float(np.median(np.abs(extra - np.median(extra))) / np.median(np.abs(moves[both])))


def _adds_dividends(own: np.ndarray, moves: np.ndarray) -> bool:
    """Whether a column moves as the close does, but for a few steps that all go one way."""
    stray = _stray(own, moves)
    if stray > SAME_BELOW / 2:
        return False
    steps = (own - moves)[np.abs(own - moves) > max(10 * stray, 0.1) * np.nanmedian(np.abs(moves))]
    return bool(1 < len(steps) == abs(np.sign(steps).sum()))
