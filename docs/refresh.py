"""Runs the manual's examples and renews the outputs and figures that it shows: `python docs/refresh.py [PAGE ...]`.

An example is a `python` block, or a `sh` block with one command of ours and its output. The output is the block
`text title="Output"` that follows. A comment on the line before an example says what it needs, and skips it.
"""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
EXAMPLE = re.compile(
    r"(?<!-->\n)```(?P<language>python|sh)\n(?P<code>(?s:.*?))```"
    r'(?:\n\n```text title="Output"\n(?P<output>(?s:.*?))```)?'
)
WIDTH = 100


def renewed(page: Path, commands: bool = True) -> str:
    """The page's text after its examples have run, in order, in the working directory."""
    scope = {"__name__": "example"}

    def renew(example: re.Match) -> str:
        if example["language"] == "python":
            with redirect_stdout(StringIO()) as printed:
                exec(compile(example["code"], page.name, "exec"), scope)
            output = printed.getvalue()
        elif commands and example["output"] is not None:
            command = [sys.executable, "-m", "sbi_abm", *shlex.split(example["code"])[1:]]
            output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
        else:
            return example[0]
        if example["output"] is None:
            return example[0]
        return example.string[example.start() : example.start("output")] + _wrapped(output) + "```"

    with pd.option_context("display.width", WIDTH, "display.max_columns", 20, "display.precision", 3):
        return EXAMPLE.sub(renew, page.read_text(encoding="utf-8"))


def _wrapped(output: str) -> str:
    """Sentences are broken at WIDTH, and the rows of tables are not."""
    lines = [line.rstrip() for line in output.rstrip().splitlines()]
    return "".join((line if re.search("  |──", line) else textwrap.fill(line, WIDTH)) + "\n" for line in lines)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with TemporaryDirectory() as folder, chdir(folder):
            page.write_text(renewed(page), encoding="utf-8")
            for figure in Path().glob("*.png"):
                if f"images/{figure})" in page.read_text(encoding="utf-8"):
                    shutil.copy(figure, DOCS / "images")
