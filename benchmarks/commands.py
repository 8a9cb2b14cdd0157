"""Whole commands as a user runs them, interpreter start included, and every model at every size through Python."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sbi_abm as sa
from benchmarks.reference import TASK, record, timed
from sbi_abm.simulation.shipped import shipped_checkpoints

OWN_MODEL = """
import math, sbi_abm as sa

@sa.step_model(state=1, shocks=2, burn_in=500,
               level=sa.Uniform(-1.5, 1), decay=sa.LogUniform(0.003, 0.3), swing=sa.Uniform(0, 1))
def volatility(theta, state, shocks):
    level, decay, swing = theta
    h = (1 - decay) * state[0] + swing * math.sqrt(decay * (2 - decay)) * shocks[0]
    return (h,), math.exp(level + h) * shocks[1]
"""
COMMANDS = [
    "--help",
    "facts sp500",
    "fit sp500",
    "fit sp500 --report fit.html",
    "fit sp500 --window 1000 --csv",  # 4,031 windows
    "forecast sp500",
    "fit sp500 --model franke_westerhoff --method msm",
    "fit sp500 --model own.py:volatility",
    "check market",
    "rank sp500",
    "facts million.csv",
]
BESIDE_BUSY = [COMMANDS[place] for place in (2, 4, 7, 8, 9)]  # timed again beside a busy process for each core
LENGTHS = (250, 5000, 30_000)


def command_times(folder):
    (folder / "own.py").write_text(OWN_MODEL)
    prices = 100 * np.exp(np.random.default_rng(0).normal(0, 1e-3, 10**6).cumsum())
    pd.DataFrame({"Close": prices}, pd.date_range("2020", periods=10**6, freq="min", name="Date")).to_csv(
        folder / "million.csv"
    )

    def run(line, **settings):
        command = [sys.executable, "-m", "sbi_abm", *line.split()]
        options = {"cwd": folder, "env": os.environ | settings, "capture_output": True, "check": True}
        return timed(lambda: subprocess.run(command, **options))[0]

    figures = {"fit sp500, with nothing compiled": run("fit sp500", NUMBA_CACHE_DIR=str(folder / "empty"))}
    for name in shipped_checkpoints():
        sa.simulate(sa.Task(name), 1)
    run("forecast sp500")  # compiles what only it needs
    for line in COMMANDS:
        figures[line] = run(line, **({"NUMBA_CACHE_DIR": str(folder / "empty")} if "own.py" in line else {}))
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        figures |= {f"{line}, on a busy machine": run(line) for line in BESIDE_BUSY}
    finally:
        for process in busy:
            process.kill()
    figures["read_returns of a million rows"] = timed(lambda: sa.read_returns(folder / "million.csv"))[0]
    return figures


def model_times(name):
    posterior, figures = sa.load(name), {}
    for length in LENGTHS:
        task = sa.Task(name, length=length)
        rows = (1_000_000 if name in ("market", "alfarano_lux_wagner") else 30_000_000) // (length + 500)
        series = task.paths()[0]
        figures[length] = {
            "rows_a_second": rows / timed(lambda task=task, rows=rows: sa.simulate(task, rows))[0],
            "seconds_for_100_rows": timed(lambda task=task: sa.simulate(task, 100))[0],
            "seconds_for_a_fit": timed(lambda series=series: posterior.fit(series))[0],
        }
    return figures


def main():
    with tempfile.TemporaryDirectory() as folder:
        figures = {"commands": command_times(Path(folder))}
    figures["models"] = {name: model_times(name) for name in shipped_checkpoints()}
    figures["fit_msm_on_the_reference_task"] = timed(lambda: sa.fit_msm(TASK, TASK.paths()[0]))[0]
    record("commands", figures)


if __name__ == "__main__":
    main()
