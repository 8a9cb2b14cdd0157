"""How a peer is installed and asked: jobs go to it in one JSON file, and its answers come back in another.

Peers import this module too, so it needs only the standard library.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE

HERE = Path(__file__).resolve().parent
REQUEST = "simulate:"  # sets a request apart from whatever else the peer prints
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")


def interpreter(peer: str) -> Path:
    """The peer's own Python. Its environment is made on first use, and again when its requirements change."""
    if peer in ("sbi", "sbi_abm"):  # these are installed here already
        return Path(sys.executable)
    folder, requirements = HERE.parent / ".envs" / peer, HERE / f"{peer}.txt"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {peer}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


def version(peer: str) -> str:
    """Its pin, which heads its requirements."""
    return (HERE / f"{peer}.txt").read_text().splitlines()[0]


def ask(peer: str, jobs: list[dict], simulate: Callable[..., object] | None = None) -> list[dict]:
    """Runs in a temporary folder, since peers leave logs and databases where they run.

    `simulate` answers the peer's calls of `simulated`, so that it can be run on a model that it cannot import.
    """
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "jobs.json").write_text(_text(jobs))
        environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(HERE.parents[1])}
        command = [interpreter(peer), "-m", f"benchmarks.peers.run_{peer}"]
        with subprocess.Popen(command, cwd=folder, env=environment, stdin=PIPE, stdout=PIPE, text=True) as process:
            for line in process.stdout:
                if line.startswith(REQUEST):
                    print(_text(simulate(*json.loads(line.removeprefix(REQUEST)))), file=process.stdin, flush=True)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return json.loads((Path(folder) / "answers.json").read_text())


def serve(answer: Callable[..., dict]) -> None:
    """The peer's side of `ask`: each job is the keyword arguments of one call."""
    answers = [answer(**job) for job in json.loads(Path("jobs.json").read_text())]
    Path("answers.json").write_text(_text(answers))


def simulated(*arguments: object) -> list:
    """The peer's side of `simulate`."""
    print("\n" + REQUEST + _text(arguments), flush=True)
    return json.loads(sys.stdin.readline())


def _text(value: object) -> str:
    return json.dumps(value, default=lambda array: array.tolist())


def warm_seconds(work: Callable[[], object]) -> float:
    """The CPU time of a second call."""
    work()
    started = time.process_time()
    work()
    return time.process_time() - started
