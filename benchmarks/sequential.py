"""`fit_sequential` with 10,000 simulations, against exact posteriors: its distance, and how much its region cuts off.

python -m benchmarks.sequential [TASK ...]
"""

import json
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import sbi_abm as sa
from benchmarks import brock_hommes, sbibm
from benchmarks.reference import record
from sbi_abm.methods.sequential.region import Region

BUDGET = 10_000


def fit_and_loss(task: sa.Task, data, exact: np.ndarray, seed: int = 0) -> tuple[sa.Fit, dict]:
    regions = []
    around = Region.around

    def recorded(*arguments):
        regions.append(around(*arguments))
        return regions[-1]

    started = time.process_time()
    with patch.object(Region, "around", recorded):
        fit = sa.fit_sequential(task, data, budget=BUDGET, seed=seed, threads=1)
    seconds = time.process_time() - started
    lost = 1 - regions[-1].holds(task.prior.to_normal(exact)).mean()
    return fit, {"exact_draws_lost": lost, "cpu_seconds": seconds, "verdict": fit.verdict.status} | fit.details


def runs(name: str):
    if name in sbibm.MODELS:
        for number in sbibm.OBSERVATIONS:
            observation, exact = sbibm.published(name, number)
            fit, figures = fit_and_loss(sa.Task(sbibm.MODELS[name]), observation, exact)
            yield {"c2st": sbibm.c2st(fit.draws.to_numpy(), exact)} | figures
    else:
        number = int(name[-1])
        series, exact = brock_hommes.published(number)
        task = (
            brock_hommes.TASKS[number].replace(moments="learned") if "learned" in name else brock_hommes.TASKS[number]
        )
        for seed in range(3):
            fit, figures = fit_and_loss(task, series, exact, seed)
            ratios = (fit.draws.std() / exact.std(axis=0)).tolist()
            yield {"distance": brock_hommes.wasserstein(fit.draws.to_numpy(), exact), "sd_ratios": ratios} | figures


if __name__ == "__main__":
    recorded = Path(__file__).parent / "results" / "sequential.json"
    figures = json.loads(recorded.read_text()) if recorded.exists() else {}
    for name in sys.argv[1:] or [*sbibm.MODELS, "brock_hommes_1", "learned_brock_hommes_1", "brock_hommes_2"]:
        figures[name] = list(runs(name))
        record("sequential", figures)
