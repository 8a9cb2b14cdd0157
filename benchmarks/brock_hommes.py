"""Stepwise fits of Brock-Hommes, against its exact posterior, on the series of Dyer et al. (2022).

python -m benchmarks.brock_hommes

The exact likelihood appears here only to score the fits.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax

import sbi_abm as sa
from benchmarks.reference import record
from sbi_abm.methods.tempering import temper
from sbi_abm.models.brock_hommes import G4, SIGMA, R

NAMES = ("g2", "b2", "g3", "b3")
SEEDS, DRAWS, LENGTH = range(2), 1000, 97


def published_task(beta: float, lows: tuple) -> sa.Task:
    prior = {name: sa.Uniform(low, low + 1) for name, low in zip(NAMES, lows, strict=True)}
    return sa.Task("brock_hommes", length=LENGTH, prior=prior, fixed={"beta": beta})


TASKS = {1: published_task(120, (0, 0, 0, -1)), 2: published_task(10, (-1, -1, 0, 0))}
TRUTHS = {1: np.array([0.9, 0.2, 0.9, -0.2]), 2: np.array([-0.7, -0.4, 0.5, 0.3])}


def published(number: int) -> tuple[np.ndarray, np.ndarray]:
    """A set's series, and draws from its exact posterior."""
    if "SBI_ABM_REFERENCE_DATA" not in os.environ:
        sys.exit("Set SBI_ABM_REFERENCE_DATA to the folder that holds reference/bh_set1_obs.csv and its kin.")
    folder = Path(os.environ["SBI_ABM_REFERENCE_DATA"]) / "reference"
    series, draws = (folder / f"bh_set{number}_{part}.csv" for part in ("obs", "reference_posterior"))
    return np.loadtxt(series), np.loadtxt(draws, delimiter=",")


def exact_draws(task: sa.Task, series: np.ndarray) -> np.ndarray:
    padded = np.concatenate([np.zeros(3), series])
    x, x_1, x_2 = padded[2:-1], padded[1:-2], padded[:-3]

    def log_likelihood(scores: np.ndarray) -> np.ndarray:
        g2, b2, g3, b3 = task.prior.from_normal(scores).T[..., None]
        g, b = np.stack([0 * g2, g2, g3, 0 * g2 + G4]), np.stack([0 * b2, b2, b3, 0 * b2])
        shares = softmax(task.fixed["beta"] * (x - R * x_1) * (g * x_2 + b - R * x_1), axis=0)
        return -(((R * series - (shares * (g * x + b)).sum(axis=0)) / SIGMA) ** 2).sum(axis=1) / 2

    return task.prior.from_normal(temper(log_likelihood, len(NAMES), DRAWS, 10, np.random.default_rng(0)))


def wasserstein(draws: np.ndarray, exact: np.ndarray) -> float:
    cost = cdist(draws[:DRAWS], exact)
    return float(cost[linear_sum_assignment(cost)].mean())


def score(method: Callable[..., sa.Fit], exact: np.ndarray, *arguments, **options) -> dict:
    """A fit that gives no draws is infinitely far."""
    started = time.process_time()
    fit = method(*arguments, **options)
    seconds, draws = time.process_time() - started, fit.draws.to_numpy()
    row = {"distance": wasserstein(draws, exact) if len(draws) else np.inf, "cpu_seconds": seconds}
    row |= {f"sd_ratio_{name}": ratio for name, ratio in (fit.draws.std() / exact.std(axis=0)).items()}
    row |= {"simulations": fit.simulations, "verdict": fit.verdict.status}
    print(row, file=sys.stderr, flush=True)
    return row | {"fit": fit}


def summarise(rows: list[dict]) -> dict:
    table = pd.DataFrame(rows).drop(columns="fit")
    return {"median": table.median(numeric_only=True).to_dict(), "runs": table.to_dict("list")}


def run() -> dict:
    """Each seed on the published series, then its network on a fresh series at the same truth."""
    figures = {}
    options = {"budget": 10_000, "threads": 1}
    for number, task in TASKS.items():
        series, exact = published(number)
        seeds = [score(sa.fit_stepwise, exact, task, series, seed=seed, **options) for seed in SEEDS]
        fresh = [
            score(seeds[seed]["fit"].learnt.fit, exact_draws(task, path), path, seed=seed, **options)
            for seed, path in enumerate(task.paths(TRUTHS[number], len(SEEDS), seed=100))
        ]
        floor = wasserstein(exact_draws(task, series), exact)
        figures[f"set {number}"] = {"published": summarise(seeds), "fresh": summarise(fresh), "exact_again": floor}
    return figures


if __name__ == "__main__":
    record("brock_hommes_stepwise", run())
