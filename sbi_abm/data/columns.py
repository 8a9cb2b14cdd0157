"""Of columns that stand side by side, the one that serves each asset best."""

from collections import defaultdict

import numpy as np

from sbi_abm.data.evidence import matches
from sbi_abm.data.headings import ADJUSTED, CLOSES, PREFERENCE, PRICED, is_crsp_return, parse_heading
from sbi_abm.data.kinds import RETURNS
from sbi_abm.data.table import Table


def fields_of(table: Table, columns: list[int], bars: dict[str, int]) -> dict[int, str]:
    """What the columns hold, going by their names, by the names around them, and by the values of bars."""
    names = table.names
    fields = {i: table.fields[i] for i in columns}
    fields |= {i: "total return" for i in columns if names[i].lower() == "ret" and is_crsp_return(names[i], names)}
    if bars and not set(fields.values()) & set(PRICED):
        return fields | dict.fromkeys(bars.values(), "bar") | {bars["close"]: "close"}
    # Among tickers, LOW and NAV are tickers too.
    known = [names[i] for i in columns if fields[i]]
    tickers = [i for i in columns if not fields[i] and names[i].isupper()]
    if len(tickers) >= len(known) and all(name.isupper() and len(name) <= 4 and name != "PRC" for name in known):
        return dict.fromkeys(columns, "")
    return fields | dict.fromkeys(set(bars.values()) - {i for i in columns if fields[i]}, "bar")


def best_columns(table: Table, fields: dict[int, str], rows: np.ndarray, kind: str | None) -> dict[int, str]:
    """Each asset's column, with its name. Columns are compared on `rows`, which are one asset's, oldest first."""
    # Where prices stand beside returns, `kind` says which are meant. CRSP's indices count only on their own.
    returns = [i for i in fields if kind and "return" in fields[i] and (table.numbers(i, rows) < 0).any()]
    if returns and kind in ("price", *RETURNS):
        fields = {i: field for i, field in fields.items() if (i in returns) == (kind in RETURNS)}
    if any(field in ("", *PREFERENCE[:-1]) for field in fields.values()):
        fields = {i: field for i, field in fields.items() if field != "market"}
    filled = [i for i in fields if table.samples[i]]
    unknown = [i for i in fields if not fields[i] and (i in filled or (table.names[i] and len(filled) != 1))]
    groups = defaultdict(list)
    for i in filled:
        if fields[i]:
            groups[parse_heading(table.names[i]).asset if table.fields[i] else ""].append(i)

    def best(group: list[int]) -> list[int]:
        first = next((field for field in PREFERENCE if any(fields[i] == field for i in group)), None)
        return [i for i in group if fields[i] == first]

    def choose(group: list[int], outsiders: list[int]) -> list[int]:
        closes = best([i for i in group if fields[i] in CLOSES])
        rivals = [i for i in group if fields[i] in ADJUSTED] + outsiders
        verdicts = {i: _improves_on(table, i, closes[0], rows) if closes else "yes" for i in rivals}
        better = [i for i in rivals if verdicts[i] == "yes"]
        return best(better) or closes + [i for i in rivals if verdicts[i] == "perhaps"] or best(group)

    # A plain "Close" is the table's subject, and columns such as "SMA 20" are about it.
    if any(fields[i] in (*PRICED, "total return") for i in groups[""]):
        lone = [group[0] for name, group in groups.items() if name and len(group) == 1 and fields[group[0]] in ADJUSTED]
        return dict.fromkeys(choose(groups[""], lone + unknown), "")
    assets = {i: name for name, group in groups.items() for i in choose(group, [])}
    if not any(len(groups[name]) > 1 and fields[i] != "return" for i, name in assets.items()):
        assets |= {i: table.names[i] for i in unknown}
    return dict(sorted(assets.items()))


def _improves_on(table: Table, rival: int, close: int, rows: np.ndarray) -> str:
    """Whether the rival is the close with dividends or splits put back: "yes", "perhaps" or "no"."""
    name = table.names[rival]
    covers = 2 * len(table.samples[rival]) > len(table.samples[close])
    adjusted_close = parse_heading(name) == ("adjusted", parse_heading(table.names[close]).asset)
    if adjusted_close or is_crsp_return(name, table.names):
        return "yes" if covers else "perhaps"
    prices = table.numbers(close, rows)
    values = table.numbers(rival, rows)
    error, meaning, _ = matches(prices, values)[0]
    if table.fields[rival] and not (meaning == "price" and "%" in name):  # a cumulative return is no index
        return "yes" if covers and error < 0.1 else "perhaps" if error < 0.5 else "no"
    # Under an unknown name, it moves as the close does, and yet drifts away from it.
    ratios = values[values * prices > 0] / prices[values * prices > 0]
    return "perhaps" if meaning == "price" and error < 0.02 and abs(ratios[-1] / ratios[0] - 1) > 0.005 else "no"
