"""The parts of a page, ready for its template. All their text is plain: the template escapes it."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sbi_abm.errors import InputError
from sbi_abm.reporting.provenance import Record
from sbi_abm.results import tables

NUMBER = re.compile(r"-?[\d,.]+(e[-+]\d+)?")
DOTS_PER_INCH = 170


@dataclass(frozen=True)
class Table:
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]


@dataclass(frozen=True)
class Image:
    png: str  # base64
    inches: float


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: Table | None = None
    image: Image | None = None
    folded: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    status: str = ""  # a verdict's, which colours the opening
    headline: str = ""
    sentences: Sequence[str] = ()
    sections: Sequence[Section] = ()
    records: dict[str, Record] = field(default_factory=dict)  # how to repeat it, under headings


def table(title: str, text: str, frame: pd.DataFrame, *, index: bool = True, folded: bool = False) -> Section:
    headings = [str(name) for name in frame.columns]
    cells = tables.formatted(frame)
    numeric = [
        pd.api.types.is_numeric_dtype(kind) or all(NUMBER.fullmatch(text) for text in texts)
        for kind, texts in zip(frame.dtypes, cells.to_numpy().T, strict=True)
    ]
    rows = cells.to_numpy().tolist()
    if index:
        headings, numeric = [str(frame.index.name or ""), *headings], [False, *numeric]
        rows = [[tables.cell(name), *row] for name, row in zip(frame.index, rows, strict=True)]
    return Section(title, text, Table(headings, numeric, rows), folded=folded)


def figure(title: str, text: str, draw: Callable[[Figure], object]) -> Section:
    """A figure that cannot be drawn gives its reason instead, and the rest of the page is still written."""
    sheet, png = Figure(dpi=DOTS_PER_INCH), io.BytesIO()
    FigureCanvasAgg(sheet)
    try:
        draw(sheet)
    except InputError as error:
        return Section(title, f"Not drawn. {error}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's own text still has the name
        if layout := sheet.get_layout_engine():  # saving would draw the whole figure once more for it
            layout.execute(sheet)
            sheet.set_layout_engine(None)
        sheet.savefig(png, format="png", dpi=DOTS_PER_INCH, facecolor="white")
    return Section(title, text, image=Image(base64.b64encode(png.getvalue()).decode(), sheet.get_figwidth()))
