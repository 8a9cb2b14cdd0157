"""A result's table as text, HTML, LaTeX, CSV or JSON. In each, what users wrote stays text."""

import html
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

PERCENTAGES = ("narrowed", "coverage", "share", "diverged", "acceptance", "consistent")
LATEX = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}", "\n": " "}
)


def cell(value: Any, column: Any = "") -> str:
    """Three significant digits, or a percentage where the column holds shares."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        if str(column).startswith(PERCENTAGES):
            return f"{value:.0%}" if column == "narrowed" else f"{value:.1%}"
        return (
            f"{value:,.0f}" if 1000 <= abs(round(value)) < 1e9 else f"{value:.3g}" if np.isfinite(value) else str(value)
        )
    return str(value).removesuffix(" 00:00:00")


def told_apart(*values: float) -> list[str]:
    """As `cell` writes them, but with as many digits, up to seven, as it takes to show that they differ."""
    texts = [cell(value) for value in values]
    for digits in range(4, 8):
        if len(set(texts)) >= len(set(values)) or not np.isfinite(values).all():
            break
        texts = [f"{value:.{digits}g}" for value in values]
    return texts


def span(low: float, high: float) -> str:
    return "" if pd.isna(low) else " to ".join(told_apart(low, high))


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Every value as text. The two ends of an interval never read alike."""
    columns = [[cell(value, name) for value in column] for name, column in table.items()]
    cells = pd.DataFrame(np.array(columns, object).T.reshape(table.shape), index=table.index, columns=table.columns)
    if {"low", "high"} <= set(table.columns) and len(table):
        points = [name for name in ("estimate", "median", "low", "high") if name in table]
        for row in np.flatnonzero(cells["low"] == cells["high"]):
            cells.iloc[row, cells.columns.get_indexer(points)] = told_apart(*table[points].iloc[row])
    return cells


def to_html(heading: str, table: pd.DataFrame, sentences: Iterable[str] = ()) -> str:
    paragraphs = "".join(f"<p>{html.escape(sentence)}</p>" for sentence in sentences)
    # Notebooks would read text between dollar signs as mathematics.
    body = f"<p><b>{html.escape(heading)}</b></p>{formatted(table).to_html(border=0)}{paragraphs}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def to_latex(table: pd.DataFrame, caption: str = "", sentences: Iterable[str] = ()) -> str:
    """A booktabs table, with `sentences` in small print below it."""
    rows = [["", *table.columns], *([name, *row] for name, row in formatted(table).iterrows())]
    lines = [" & ".join(str(text).translate(LATEX) for text in row) + r" \\" for row in rows]
    alignment = "l" + "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
    opening = [r"\begin{table}", rf"\caption{{{caption.translate(LATEX)}}}", rf"\begin{{tabular}}{{{alignment}}}"]
    body = [r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"]
    notes = [rf"\par{{\footnotesize {sentence.translate(LATEX)}}}" for sentence in sentences]
    return "\n".join([*opening, *body, r"\end{tabular}", *notes, r"\end{table}", ""])


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    return table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def plain(value: Any) -> Any:
    """Nested values as JSON holds them, with None for NaN."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, pd.Timestamp):
        return cell(value)
    value = value.item() if isinstance(value, np.generic) else value
    return None if pd.isna(value) or value in (np.inf, -np.inf) else value
