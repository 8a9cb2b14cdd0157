"""Of columns that stand side by side, the one that serves each asset best."""

from collections import defaultdict
from typing import Literal

import numpy as np

from sbi_abm.data.evidence import SAME_MOVES, Bars, matches
from sbi_abm.data.headings import ADJUSTED, CLOSES, PREFERENCE, PRICED, Heading, is_crsp_return, parse_heading
from sbi_abm.data.kinds import RETURNS
from sbi_abm.data.table import Table

Fields = dict[int, str]  # what each column holds, or "" where that is unknown


def fields_of(table: Table, columns: list[int], bars: Bars | None) -> Fields:
    """What the columns hold, going by their names, by the names around them, and by the values of bars."""
    fields = {column: table.fields[column] for column in columns}
    for column in columns:
        name = table.names[column]
        if name.lower() == "ret" and is_crsp_return(name, table.names):
            fields[column] = "total return"
    if bars and not any(field in PRICED for field in fields.values()):
        return fields | dict.fromkeys(bars, "bar") | {bars.close: "close"}
    if _are_all_tickers(table, fields):
        return dict.fromkeys(columns, "")
    for column in bars or ():
        fields[column] = fields[column] or "bar"
    return fields


def _are_all_tickers(table: Table, fields: Fields) -> bool:
    """Among tickers, LOW and NAV are tickers too."""
    known = [table.names[column] for column, field in fields.items() if field]
    tickers = [column for column, field in fields.items() if not field and table.names[column].isupper()]
    like_tickers = all(name.isupper() and len(name) <= 4 and name != "PRC" for name in known)
    return like_tickers and len(tickers) >= len(known)


def best_columns(table: Table, fields: Fields, rows: np.ndarray, kind: str | None) -> dict[int, str]:
    """Each asset's column, with its name. Columns are compared on `rows`, which are one asset's, oldest first."""
    fields = _without_indices(_of_kind(table, fields, rows, kind))
    filled = [column for column in fields if table.samples[column]]
    unknown = [column for column, field in fields.items() if not field]
    # An empty column with a name is an asset with no values, unless it stands beside a lone series.
    unknown = [column for column in unknown if column in filled or (table.names[column] and len(filled) != 1)]
    groups = _by_asset(table, [column for column in filled if fields[column]])

    # A plain "Close" is the table's subject, and columns such as "SMA 20" are about it.
    plain = groups.get("", [])
    if any(fields[column] in (*CLOSES, *ADJUSTED) for column in plain):
        lone = [group[0] for name, group in groups.items() if name and len(group) == 1]
        outsiders = [column for column in lone if fields[column] in ADJUSTED] + unknown
        return dict.fromkeys(_choose(table, fields, rows, plain, outsiders), "")

    assets = {column: name for name, group in groups.items() for column in _choose(table, fields, rows, group, [])}
    # Where an asset has several columns, one of unknown name is about it. Elsewhere it is an asset itself.
    has_several = any(len(groups[name]) > 1 and fields[column] != "return" for column, name in assets.items())
    if not has_several:
        assets |= {column: table.names[column] for column in unknown}
    return dict(sorted(assets.items()))


def _of_kind(table: Table, fields: Fields, rows: np.ndarray, kind: str | None) -> Fields:
    """Where prices stand beside returns, `kind` says which are meant."""
    if kind != "price" and kind not in RETURNS:
        return fields
    named = [column for column, field in fields.items() if "return" in field]
    returns = {column: fields[column] for column in named if (table.numbers(column, rows) < 0).any()}
    if returns and kind in RETURNS:
        return returns
    return {column: field for column, field in fields.items() if column not in returns}


def _without_indices(fields: Fields) -> Fields:
    """CRSP's market indices count only where nothing else could be read."""
    others = {column: field for column, field in fields.items() if field != "market"}
    readable = any(not field or field in PREFERENCE for field in others.values())
    return others if readable else fields


def _by_asset(table: Table, columns: list[int]) -> dict[str, list[int]]:
    """The columns under the asset that they name: "SPY" for "SPY.Close", and "" for "Close"."""
    groups = defaultdict(list)
    for column in columns:
        field, asset = parse_heading(table.names[column])
        groups[asset if field else ""].append(column)  # with no field in its name, its values showed it to be a bar
    return dict(groups)


def _choose(table: Table, fields: Fields, rows: np.ndarray, group: list[int], outsiders: list[int]) -> list[int]:
    """The best of one asset's columns, or of outsiders that may be its adjusted close. Several if it is not clear."""
    closes = _preferred(fields, [column for column in group if fields[column] in CLOSES])
    rivals = [column for column in group if fields[column] in ADJUSTED] + outsiders
    if not closes:
        return _preferred(fields, rivals) or _preferred(fields, group)
    verdicts = {rival: _improves_on(table, rival, closes[0], rows) for rival in rivals}
    better = [rival for rival in rivals if verdicts[rival] == "yes"]
    doubtful = [rival for rival in rivals if verdicts[rival] == "perhaps"]
    return _preferred(fields, better) or closes + doubtful


def _preferred(fields: Fields, columns: list[int]) -> list[int]:
    """Those of the columns that hold the best field among them."""
    for field in PREFERENCE:
        if found := [column for column in columns if fields[column] == field]:
            return found
    return []


def _improves_on(table: Table, rival: int, close: int, rows: np.ndarray) -> Literal["yes", "perhaps", "no"]:
    """Whether the rival is the close with dividends or splits put back."""
    name = table.names[rival]
    mostly_filled = 2 * len(table.samples[rival]) > len(table.samples[close])
    asset = parse_heading(table.names[close]).asset
    if parse_heading(name) == Heading("adjusted", asset) or is_crsp_return(name, table.names):
        return "yes" if mostly_filled else "perhaps"

    prices = table.numbers(close, rows)
    values = table.numbers(rival, rows)
    match = matches(prices, values)[0]
    is_cumulative_return = match.meaning == "price" and "%" in name
    if table.fields[rival] and not is_cumulative_return:
        if mostly_filled and match.error < 0.1:
            return "yes"
        return "perhaps" if match.error < 0.5 else "no"

    # Under an unknown name, it must move as the close does, and yet drift away from it.
    if match.meaning != "price" or match.error >= SAME_MOVES:
        return "no"
    both = values * prices > 0
    ratios = values[both] / prices[both]
    drift = abs(ratios[-1] / ratios[0] - 1)
    return "perhaps" if drift > 0.005 else "no"
