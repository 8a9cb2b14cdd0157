"""The manual's examples run, its links lead somewhere, and it names all that the package exports."""

import re
from pathlib import Path

import pytest

import sbi_abm as sa

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """A comment on the line before an example says what it needs that a test does not have."""
    return re.findall(r"(?<!-->\n)```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    exec(compile("\n".join(examples(page)), page.name, "exec"), scope)
    assert scope["sa"] is sa


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_the_reference_names_every_export():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert all(getattr(sa, name) for name in sa.__all__) and set(sa.__all__) <= words
