"""Stepwise fits of `behavioural_nk` against its exact posterior, on 30 series of 500 quarters at the published values.

python -m benchmarks.stepwise_nk [FRESH]

FRESH of the series (by default all) get a `fit_stepwise` of their own, and its network serves those that follow: the
next through `fit.learnt.fit`, and any others with the same sampler but no check, which takes most of the time.
The model is written out again here, with its exact likelihood, only to make the series and to score the fits.
"""

import sys
import time

import numpy as np
import pandas as pd
from numba import njit

import sbi_abm as sa
from benchmarks.reference import record
from sbi_abm.methods.stepwise.method import PARTICLES, Stepwise
from sbi_abm.methods.stepwise.sampling import Normal, sample
from sbi_abm.methods.tempering import temper

SERIES = 30
LENGTH = 500
BURN_IN = 1000
FORGOTTEN = 40  # periods after which the adaptive rule's start no longer shows, near the published values
TRUTH = np.array([0.371, 0.213, 0.709, 1.914, 0.65, 0.85, 0.5, 1.0])
SHOCK_SDS = np.array([0.543, 0.240, 0.151])
TASK = sa.Task("behavioural_nk", length=LENGTH)


@njit
def expectation(theta: np.ndarray, rules: np.ndarray, last: float, before: float, mean: float) -> float:
    """The weighted forecast of one variable. `rules` holds the three rules' last forecasts, and is updated."""
    eta, iota, mu, gamma = theta[4:]
    misses = ((rules[0] - last) ** 2, (rules[1] - last) ** 2, (rules[2] - last) ** 2)
    rules[0] = eta * last + (1 - eta) * rules[0]
    rules[1] = last + iota * (last - before)
    rules[2] = mu * (mean + last) + last - before
    weighted = total = 0.0
    for rule in range(3):
        weight = np.exp(gamma * (min(misses) - misses[rule]))
        weighted += weight * rules[rule]
        total += weight
    return weighted / total


def simulate(seed: int) -> np.ndarray:
    """Gap, inflation and rate at the published values, burn-in included: (3, BURN_IN + LENGTH)."""
    tau, kappa, phi_y, phi_pi = TRUTH[:4]
    structure = np.array([[1, 0, tau], [-kappa, 1, 0], [-phi_y, -phi_pi, 1]])
    shocks = SHOCK_SDS * np.random.default_rng(seed).standard_normal((BURN_IN + LENGTH, 3))
    path = np.zeros((3, len(shocks)))  # the first two periods look back to the far end, which is still zero
    rules = np.zeros((2, 3))
    for t, shock in enumerate(shocks):
        means = path[:, :t].sum(axis=1) / max(t, 1)
        gap, inflation = (expectation(TRUTH, rules[j], path[j, t - 1], path[j, t - 2], means[j]) for j in range(2))
        path[:, t] = np.linalg.solve(structure, shock + np.array([gap + tau * inflation, 0.99 * inflation, 0]))
    return path


@njit
def log_likelihood(thetas: np.ndarray, path: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Of the periods after the burn-in, given the burn-in, which a stepwise fit does not get to see."""
    totals = np.zeros(len(thetas))
    for row, theta in enumerate(thetas):
        tau, kappa, phi_y, phi_pi = theta[:4]
        gap_rules = np.zeros(3)
        inflation_rules = np.zeros(3)
        for t in range(BURN_IN - FORGOTTEN, BURN_IN + LENGTH):
            expected_gap = expectation(theta, gap_rules, path[0, t - 1], path[0, t - 2], means[0, t - 1])
            expected = expectation(theta, inflation_rules, path[1, t - 1], path[1, t - 2], means[1, t - 1])
            if t >= BURN_IN:
                gap, inflation, rate = path[0, t], path[1, t], path[2, t]
                totals[row] -= ((gap - expected_gap + tau * (rate - expected)) / SHOCK_SDS[0]) ** 2 / 2
                totals[row] -= ((inflation - 0.99 * expected - kappa * gap) / SHOCK_SDS[1]) ** 2 / 2
                totals[row] -= ((rate - phi_y * gap - phi_pi * inflation) / SHOCK_SDS[2]) ** 2 / 2
        totals[row] += LENGTH * np.log(1 + tau * (phi_y + phi_pi * kappa))  # from the shocks to the series
    return totals


def exact_draws(path: np.ndarray) -> pd.DataFrame:
    means = path.cumsum(axis=1) / np.arange(1, path.shape[1] + 1)
    to_theta = TASK.prior.from_normal
    scores = temper(lambda z: log_likelihood(to_theta(z), path, means), len(TRUTH), 1000, 6, np.random.default_rng(0))
    return pd.DataFrame(to_theta(scores), columns=list(TASK.prior))


def observed(path: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(path[:, BURN_IN:].T, columns=list(TASK.series))


def unchecked_draws(learnt: Stepwise, data: pd.DataFrame, seed: int) -> pd.DataFrame:
    (rows,) = learnt.likelihood.next_step.past(data.to_numpy().T[None], np.empty((0, LENGTH)))
    scores = sample(learnt.likelihood.given(rows), Normal.prior(len(TRUTH)), PARTICLES, np.random.default_rng(seed))
    return pd.DataFrame(TASK.prior.from_normal(scores), columns=list(TASK.prior))


def run(fresh: int) -> dict:
    learnt_draws = []
    exact = []
    fits = {}
    for numbers in np.array_split(np.arange(SERIES), fresh):
        for place, number in enumerate(numbers.tolist()):
            path = simulate(number)
            started = time.process_time()
            if place == 0:
                fit = sa.fit_stepwise(TASK, observed(path), threads=1)
            elif place == 1:
                fit = fit.learnt.fit(observed(path), threads=1)
            if place < 2:
                seconds = time.process_time() - started
                fits[number] = {"fresh": place == 0, "cpu_seconds": seconds, "answered": len(fit.draws) > 0}
                fits[number] |= {"verdict": fit.verdict.status, **fit.details}
            learnt_draws.append(fit.draws if place < 2 else unchecked_draws(fit.learnt, observed(path), number))
            exact.append(exact_draws(path))
            print(number, fits.get(number, ""), file=sys.stderr, flush=True)
    return {"parameters": compare(learnt_draws, exact).to_dict("index"), "checked_fits": fits}


def compare(learnt: list[pd.DataFrame], exact: list[pd.DataFrame]) -> pd.DataFrame:
    """A row for each parameter. Estimates are medians, and a fit that gave no draws makes every figure NaN."""
    estimates = pd.DataFrame([draws.median() for draws in learnt])
    medians = pd.DataFrame([draws.median() for draws in exact])
    exact_sds = pd.DataFrame([draws.std() for draws in exact])
    table = pd.DataFrame({"rmse": _root_mean_square(estimates - TRUTH), "exact": _root_mean_square(medians - TRUTH)})
    table["ratio"] = table["rmse"] / table["exact"]
    table["sds_from_exact"] = _root_mean_square((estimates - medians) / exact_sds)
    table["sd_ratio"] = (pd.DataFrame([draws.std() for draws in learnt]) / exact_sds).mean(skipna=False)
    return table


def _root_mean_square(errors: pd.DataFrame) -> pd.Series:
    return (errors**2).mean(skipna=False) ** 0.5


if __name__ == "__main__":
    record("stepwise_nk", run(int(sys.argv[1]) if sys.argv[1:] else SERIES))
