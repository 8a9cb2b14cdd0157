"""Runs the notebooks and stores their output: `python notebooks/refresh.py [NOTEBOOK ...]`."""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))


def execute(path: Path, folder: Path) -> nbformat.NotebookNode:
    """The notebook as run in `folder`, without what means nothing once the kernel is gone."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, record_timing=False).execute(cwd=folder)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _transient(output)]
    return notebook


def _transient(output: nbformat.NotebookNode) -> bool:
    progress_bar = output.get("name") == "stderr" and re.search(r"\r|\x1b\[A|\A\s*\Z", output.text)
    return bool(progress_bar) or "application/vnd.jupyter.widget-view+json" in output.get("data", ())


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        nbformat.write(execute(path, path.parent), path)
