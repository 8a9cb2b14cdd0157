import re

import nbformat
import pytest

from notebooks.refresh import NOTEBOOKS, execute

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def figures(notebook):
    return sum("image/png" in output.get("data", ()) for output in outputs(notebook))


def complaints(notebook):
    return [output for output in outputs(notebook) if output.output_type == "error" or output.get("name") == "stderr"]


@each_notebook
def test_a_notebook_is_stored_small_and_clean_with_its_figures(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert figures(notebook) >= 2 and not complaints(notebook) and path.stat().st_size < 1e6
    texts = [output.get("text") or output.data.get("text/plain", "") for output in outputs(notebook)]
    assert not re.search(r"(?<![\w.])/\w+/\w+", " ".join(texts)), "a path of the machine that ran it"


@pytest.mark.notebooks
@each_notebook
def test_a_notebook_runs_without_warnings_and_leaves_no_files(path, tmp_path):
    notebook = execute(path, tmp_path)
    assert figures(notebook) == figures(nbformat.read(path, as_version=4))
    assert not complaints(notebook) and not list(tmp_path.iterdir())
