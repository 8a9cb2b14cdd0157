"""Of columns that stand side by side, the one that serves each asset best."""

from collections import defaultdict

import numpy as np

from sbi_abm.data.agreement import matches
from sbi_abm.data.bars import Bars
from sbi_abm.data.headings import (
    ADJUSTED_FIELDS,
    PREFERENCE,
    PRICED,
    is_crsp_return,
    names_adjusted_price,
    parse_heading,
)
from sbi_abm.data.kinds import RETURNS
from sbi_abm.data.table import Table

# How far a column's moves stray from the close's.
SAME_BELOW = 0.1
UNRELATED_ABOVE = 0.5


def best_columns(table: Table, columns: list[int], rows: np.ndarray, bars: Bars | None, kind: str | None) -> dict:
    """Each asset's column, with its name. Columns are compared on `rows`, which are one asset's, oldest first."""
    fields = _fields(table, columns, rows, kind)
    unknown = [i for i, field in fields.items() if not field]
    filled = [i for i in fields if table.samples[i]]
    groups = defaultdict(list)
    for i in filled if any(fields[i] in PREFERENCE for i in filled) or bars else fields:
        if fields[i]:
            groups[parse_heading(table.names[i]).asset].append(i)

    def best(group: list[int]) -> list[int]:
        first = next((field for field in PREFERENCE if any(fields[i] == field for i in group)), None)
        return [i for i in group if fields[i] == first]

    def choose(group: list[int], outsiders: list[int]) -> list[int]:
        closes = best([i for i in group if fields[i] in ("close", "last", "price")])
        if not closes:
            return best(group)
        rivals = [i for i in group if fields[i] in ADJUSTED_FIELDS] + outsiders
        verdicts = {i: _improves_on(table, i, closes[0], rows) for i in rivals if table.samples[i]}
        better = [i for i, verdict in verdicts.items() if verdict == "yes"]
        return best(better) or closes + [i for i, verdict in verdicts.items() if verdict == "perhaps"]

    # A plain "Close" is the table's subject, and columns such as "SMA 20" are about it.
    if any(fields[i] in (*PRICED, "total return") for i in groups[""]):
        lone = [group[0] for name, group in groups.items() if name and len(group) == 1]
        chosen = choose(groups[""], [i for i in lone if fields[i] in ADJUSTED_FIELDS] + unknown)
        return {i: parse_heading(table.names[i]).asset if len(chosen) == 1 else table.names[i] for i in chosen}
    assets = {i: name for name, group in groups.items() for i in choose(group, [])}
    if any(len(groups[name]) > 1 and fields[i] != "return" for i, name in assets.items()):
        return assets
    if bars and kind not in RETURNS and all(fields[i] == "return" for i in assets):
        after = [i for i in unknown if i == bars.columns[-1] + 1]  # where an adjusted close would stand
        fits = {i: matches(table.numbers(bars.close, rows), table.numbers(i, rows))[0] for i in after}
        return {next((i for i in after if fits[i].meaning == "price" and fits[i].error < 0.02), bars.close): ""}
    assets |= {i: table.names[i] for i in unknown}
    return {i: assets[i] for i in sorted(assets) if table.samples[i] or len(filled) != 1}


def _fields(table: Table, columns: list[int], rows: np.ndarray, kind: str | None) -> dict[int, str]:
    """The columns that come into question, and what their names say that they hold."""
    names = table.names
    fields = {i: parse_heading(names[i]).field for i in columns}
    fields |= {i: "total return" for i in columns if names[i].lower() == "ret" and is_crsp_return(names[i], names)}
    # Among tickers, LOW and NAV are tickers too.
    known = [names[i] for i in columns if fields[i]]
    tickers = [i for i in columns if not fields[i] and names[i].isupper()]
    if len(tickers) >= len(known) and all(name.isupper() and len(name) <= 4 and name != "PRC" for name in known):
        return dict.fromkeys(columns, "")
    if any(table.samples[i] and field in ("", *PREFERENCE[:-1]) for i, field in fields.items()):
        fields = {i: field for i, field in fields.items() if field != "market"}
    # Where prices stand beside returns, `kind` says which are meant.
    if kind in ("price", *RETURNS) and set(fields.values()) & set(PRICED):
        others = [i for i, field in fields.items() if field in ("", "return", "total return")]
        returns = [i for i in others if (table.numbers(i, rows) < 0).mean() > 0.1]
        if returns:
            return {i: field for i, field in fields.items() if (i in returns) == (kind in RETURNS)}
    return fields


def _improves_on(table: Table, rival: int, close: int, rows: np.ndarray) -> str:
    """Whether the rival is the close with dividends or splits put back: "yes", "perhaps" or "no"."""
    name = table.names[rival]
    field, asset = parse_heading(name)
    covers = 2 * len(table.samples[rival]) > len(table.samples[close])
    same_asset = asset == parse_heading(table.names[close]).asset
    if (names_adjusted_price(name) and same_asset) or is_crsp_return(name, table.names):
        return "yes" if covers else "perhaps"
    prices = table.numbers(close, rows)
    values = table.numbers(rival, rows)
    match = matches(prices, values)[0]
    if match.meaning == "price" and ("%" in name or (values <= 0).any()):  # a cumulative return is no index
        return "no"
    if field:
        return "yes" if covers and match.error < SAME_BELOW else "perhaps" if match.error < UNRELATED_ABOVE else "no"
    # Under an unknown name, it moves as the close does, and yet drifts away from it.
    ratios = (values / np.where(prices > 0, prices, np.nan))[(prices > 0) & (values > 0)]
    drifts = match.meaning == "price" and match.error < 0.02 and abs(ratios[-1] / ratios[0] - 1) > 0.005
    return "perhaps" if drifts else "no"
