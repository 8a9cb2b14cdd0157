"""One self-contained HTML page: the verdict, then tables and figures, then what is needed to repeat the run."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from types import UnionType
from typing import TypeAlias

import jinja2
import pandas as pd

from sbi_abm.analysis.checking import Check
from sbi_abm.analysis.outlook import Outlook
from sbi_abm.analysis.ranking import Ranking
from sbi_abm.errors import InputError
from sbi_abm.files.writing import PathLike, replacing, writable
from sbi_abm.reporting import contents, provenance
from sbi_abm.results.fit import Fit

Subject: TypeAlias = Fit | Outlook | Sequence[Fit] | Mapping[str, Fit] | Ranking | Check | pd.DataFrame

PAGES: dict[type | UnionType, Callable] = {
    Fit: contents.of_fit,
    Outlook: contents.of_outlook,
    list | tuple | Mapping: contents.of_comparison,
    Ranking: contents.of_ranking,
    Check: contents.of_check,
    pd.DataFrame: contents.of_table,
}


def is_report(path: Path) -> bool:
    """Whether the file is a page that `report` wrote, in this release or an earlier one."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2000))
        return b"<dt>versions</dt><dd>sbi_abm " in file.read()


def report(subject: Subject, path: PathLike, *, command: str | None = None, level: float = 0.9) -> None:
    """Writes the page of a fit, a list or dict of fits, a ranking, a check or a table.

    Args:
        subject: What the page is about.
        path: The HTML file.
        command: Quoted in the page, for repeating the run.
        level: Of a single fit's intervals.

    Example:
        >>> sa.report(fit.summary(), "table.html")
        >>> sa.report(fit, "fit.html")  # doctest: +SKIP
    """
    describe = next((describe for kind, describe in PAGES.items() if isinstance(subject, kind)), None)
    if describe is None:
        raise InputError(
            f"Expected a fit, a list or dict of fits, a ranking, a check or a table, but got {type(subject).__name__}."
        )
    writable(path)
    if isinstance(subject, Fit):
        describe = partial(describe, level=level)
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    text = template.render(page=describe(subject), command=command, software=provenance.software())
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))  # a file's name need not be valid Unicode
