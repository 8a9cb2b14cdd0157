"""The manual's examples run, its links lead somewhere, and its reference holds all that the package exports."""

import re

import pytest

import sbi_abm as sa
from docs.refresh import DOCS, PAGES, renewed

TEXTS = {page: page.read_text(encoding="utf-8") for page in [*PAGES, DOCS.parent / "CONTRIBUTING.md"]}


@pytest.mark.parametrize("page", [page for page in TEXTS if "```python" in TEXTS[page]], ids=lambda page: page.name)
def test_examples_run_and_print_where_an_output_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not re.search(r'title="Output"\n\s*```', renewed(page, commands=False))


def test_only_the_shown_outputs_are_renewed(tmp_path):
    page = tmp_path / "page.md"
    text = "```python\nx = 6\n```\n\n<!-- needs -->\n```python\nx = 0\n```\n\n```python\nprint(7 * x)\n```\n\n"
    page.write_text(text + '```text title="Output"\nstale\n```\n')
    assert renewed(page) == text + '```text title="Output"\n42\n```\n'


def test_links_lead_to_files():
    links = [(page, link) for page in TEXTS for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", TEXTS[page])]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_the_reference_holds_every_export():
    listed = re.findall(r"^::: sbi_abm\.(\w+)$", "\n".join(TEXTS.values()), re.MULTILINE)
    assert sorted(listed) == sa.__all__
