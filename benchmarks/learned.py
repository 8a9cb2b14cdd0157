"""What learned summaries are worth, on four tasks with something exact or hand-made to compare with.

python -m benchmarks.learned [macro | assets | reference | market]
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import sbi_abm as sa
from benchmarks.brock_hommes import wasserstein
from benchmarks.reference import TASK, record
from sbi_abm.diagnostics.calibration import coverage

# Maximum likelihood's 95% range over 3.92, on 300 series of behavioural_nk.
LIKELIHOOD_ERRORS = np.array([0.027, 0.017, 0.009, 0.010, 0.070, 0.099, 0.047, 0.30])
LOADINGS = np.array([[0.5, 0.1, 0], [0, 0.1, 0.3], [0, 0, 0.2]])
CORRECTIONS = np.array([0.125, 0.01, 0.065])


@sa.model(observes="levels", series=("x", "y", "z"), **dict.fromkeys(("b1", "b2", "b3"), sa.Uniform(-1, 1)))
def three_assets(theta, length, rng):
    """Three geometric Brownian motions, as in Dyer et al. (2022). The first row is the start."""
    steps = (theta - CORRECTIONS) / 99 + rng.standard_normal((length - 1, 3)) @ LOADINGS.T / np.sqrt(99)
    return 10 * np.exp(np.vstack([np.zeros(3), steps.cumsum(axis=0)]))


def trained(task: sa.Task, rows: int, seed: int = 0, fresh: int = 3000) -> tuple[sa.Posterior, dict]:
    """With its cost on one thread, and its information gain and coverage on fresh simulations."""
    started = time.process_time()
    posterior = sa.train(sa.simulate(task, rows, seed, threads=1), seed)
    seconds = time.process_time() - started
    test = sa.simulate(posterior.task, fresh, seed + 1000, threads=1)
    test = test.take(~test.failed)
    gains = posterior.log_prob(test.theta, test.moments) - task.prior.log_prob(test.theta)
    summaries = posterior.task.moments.summaries
    return posterior, {
        "rows": rows,
        "cpu_seconds": seconds,
        "fitted_moments": posterior.task.fitted.sum(),
        "kept": summaries and vars(summaries.choice),
        "information_gain": gains.mean(),
        "information_gain_error": gains.std() / np.sqrt(len(gains)),
        "coverage_90": coverage(posterior.sample(test.moments, 200), test.theta.to_numpy()).round(3),
    }


def macro(rows: int = 100_000) -> dict:
    posterior, figures = trained(sa.Task("behavioural_nk", "learned", 500), rows)
    task = posterior.task
    estimates = posterior.sample(task.moments(task.paths(n=1000, seed=1, threads=1)), 200).mean(axis=1)
    errors = np.sqrt(np.nanmean((estimates - task.defaults[list(task.prior)].to_numpy()) ** 2, axis=0))
    return figures | {"errors": errors.round(4), "over_maximum_likelihood": (errors / LIKELIHOOD_ERRORS).round(2)}


def assets(rows: int = 1000) -> dict:
    """On the published series and on four fresh ones, for each of five seeds."""
    published = np.loadtxt(Path(os.environ["SBI_ABM_REFERENCE_DATA"]) / "reference" / "gbm_obs.txt")
    rng = np.random.default_rng(0)
    series = [published, *(three_assets(rng.uniform(-1, 1, 3), len(published), rng) for _ in range(4))]
    runs = {}
    for seed in range(5):
        posterior, runs[seed] = trained(sa.Task(three_assets, "learned", len(published)), rows, seed, fresh=1500)
        draws = posterior.sample(posterior.task.moments(np.array(series)), 1000)
        runs[seed]["distances"] = [wasserstein(ours, exact(one, rng)) for ours, one in zip(draws, series, strict=True)]
    return runs | {"between_exact_samples": [wasserstein(exact(one, rng), exact(one, rng)) for one in series]}


def exact(prices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """1,000 draws from the posterior, which is a normal cut to the prior's box."""
    steps = len(prices) - 1
    mean = CORRECTIONS + 99 / steps * np.log(prices[-1] / prices[0])
    draws = rng.multivariate_normal(mean, 99 / steps * LOADINGS @ LOADINGS.T, 500_000)
    return draws[(abs(draws) < 1).all(axis=1)][:1000]


def reference(rows: int = 300_000) -> dict:
    return trained(TASK.replace(moments="learned"), rows)[1]


def market(rows: int = 50_000) -> dict:
    return {moments: trained(sa.Task("market", moments, 2500), rows)[1] for moments in ("learned", "rich")}


if __name__ == "__main__":
    modes = {"macro": macro, "assets": assets, "reference": reference, "market": market}
    for mode in sys.argv[1:] or modes:
        record(f"learned_{mode}", modes[mode]())
