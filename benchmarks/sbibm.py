"""Default NPE, ours and the peers', on four tasks of the benchmark by Lueckmann et al. (2021).

The score is C2ST, the accuracy of a classifier that tells a posterior's draws from exact ones, so 0.5 is best. Each run
adds its figures to those recorded. Everything takes about 20 minutes, half of it BayesFlow at 10,000 rows.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import sbi_abm as sa
from benchmarks.peers.exchange import ask
from benchmarks.reference import record

SIDES = ("sbi_abm", "sbi", "bayesflow")
ROWS = (1000, 10_000, 100_000)
MOST_FOR_PEERS = 10_000  # rows
OBSERVATIONS = (1, 2, 3)
DRAWS = 10_000


def benchmark_model(parameters: int, bound: float, moments: int):
    """Each task has uniform priors between -bound and bound, and gives a vector in place of a series."""
    prior = {f"theta_{i + 1}": sa.Uniform(-bound, bound) for i in range(parameters)}
    return sa.model(observes="moments", moments=[f"data_{i + 1}" for i in range(moments)], **prior)


@benchmark_model(parameters=2, bound=1, moments=2)
def two_moons(theta, rng):
    angle = rng.uniform(-np.pi / 2, np.pi / 2)
    radius = rng.normal(0.1, 0.01)
    moon = np.array([radius * np.cos(angle) + 0.25, radius * np.sin(angle)])
    return moon + np.array([-abs(theta[0] + theta[1]), theta[1] - theta[0]]) / np.sqrt(2)


@benchmark_model(parameters=2, bound=10, moments=2)
def gaussian_mixture(theta, rng):
    return rng.normal(theta, 1.0 if rng.random() < 0.5 else 0.1)


@benchmark_model(parameters=10, bound=1, moments=10)
def gaussian_linear_uniform(theta, rng):
    return rng.normal(theta, np.sqrt(0.1))


@benchmark_model(parameters=5, bound=3, moments=8)
def slcp(theta, rng):
    correlation = np.tanh(theta[4])
    first, other = rng.normal(size=(2, 4))
    second = correlation * first + np.sqrt(1 - correlation**2) * other
    return np.column_stack([theta[0] + theta[2] ** 2 * first, theta[1] + theta[3] ** 2 * second]).ravel()


MODELS = {model.name: model for model in (two_moons, gaussian_mixture, gaussian_linear_uniform, slcp)}


def published(task: str, number: int) -> tuple[np.ndarray, np.ndarray]:
    """One of a task's observations, and draws from its exact posterior."""
    if "SBI_ABM_REFERENCE_DATA" not in os.environ:
        sys.exit("Set SBI_ABM_REFERENCE_DATA to the folder that holds sbibm/TASK/observation_1.csv and its kin.")
    folder = Path(os.environ["SBI_ABM_REFERENCE_DATA"]) / "sbibm" / task
    observation = pd.read_csv(folder / f"observation_{number}.csv").to_numpy()[0]
    return observation, pd.read_csv(folder / f"reference_{number}.csv.bz2").to_numpy()


def c2st(draws: np.ndarray, exact: np.ndarray) -> float:
    """The benchmark's classifier, but stopped early and on three folds in place of five, which is far quicker."""
    points = (np.concatenate([draws, exact[: len(draws)]]) - exact.mean(axis=0)) / exact.std(axis=0)
    labels = np.repeat([0, 1], len(draws))
    layers = (10 * exact.shape[1],) * 2
    classifier = MLPClassifier(layers, max_iter=1000, early_stopping=True, n_iter_no_change=20, random_state=1)
    folds = KFold(3, shuffle=True, random_state=1)
    return cross_val_score(classifier, points.astype(np.float32), labels, cv=folds).mean()


def train_and_draw(side: str, bank: sa.Bank, observations: np.ndarray) -> dict:
    """The CPU `seconds` of one side's default training, and its `draws` for each observation."""
    if side == "sbi_abm":
        started = time.process_time()
        posterior = sa.train(bank)
        return {"seconds": time.process_time() - started, "draws": posterior.sample(observations, DRAWS)}
    prior = bank.task.prior
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder) / "rows.npz"
        np.savez(
            rows, theta=bank.theta, moments=bank.moments, low=prior.low, high=prior.high, observations=observations
        )
        return ask(side, [{"work": "defaults", "rows": str(rows), "draws": DRAWS}])[0]


def score(side: str, task: str, rows: int) -> dict:
    bank = sa.simulate(sa.Task(MODELS[task]), rows, seed=0, threads=1)
    observations, references = zip(*(published(task, number) for number in OBSERVATIONS), strict=True)
    answer = train_and_draw(side, bank, np.array(observations))
    scores = [c2st(np.array(draws), exact) for draws, exact in zip(answer["draws"], references, strict=True)]
    return {"c2st": np.mean(scores), "by_observation": scores, "seconds": answer["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sbibm", description=__doc__)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS)
    parser.add_argument("--tasks", nargs="+", choices=MODELS, default=MODELS)
    chosen = parser.parse_args()
    threadpool_limits(1)
    recorded = Path(__file__).parent / "results" / "sbibm.json"
    figures = json.loads(recorded.read_text()) if recorded.exists() else {}
    for rows in chosen.rows:
        for side in chosen.sides:
            for task in chosen.tasks if side == "sbi_abm" or rows <= MOST_FOR_PEERS else ():
                figures.setdefault(task, {}).setdefault(str(rows), {})[side] = score(side, task, rows)
                record("sbibm", figures)


if __name__ == "__main__":
    main()
