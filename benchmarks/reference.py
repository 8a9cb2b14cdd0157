"""The reference task, and what every benchmark shares."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sbi_abm as sa
from benchmarks.baseline import BOUNDS, LENGTH
from sbi_abm.results.tables import plain

TASK = sa.Task(
    "franke_westerhoff",
    moments="franke_westerhoff",
    length=LENGTH,
    prior={name: sa.Uniform(*bounds) for name, bounds in BOUNDS.items()},
)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def record(name: str, figures: dict) -> None:
    """Prints the figures, and keeps them in results/NAME.json."""
    text = json.dumps(plain(figures), indent=1)
    print(text)
    folder = Path(__file__).parent / "results"
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.json").write_text(text + "\n")
