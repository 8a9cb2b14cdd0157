"""The shipped checkpoints on real series, on blemished simulations, and on series from models that they do not have.

python -m benchmarks.real_markets [real | blemishes | halves | cost | wrong_models | weekly] [MODEL ...]

The blemishes are written again here, plainly, so that the product's own are not their own judge.
"""

import os
import sys
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import sbi_abm as sa
from benchmarks.reference import record
from sbi_abm.diagnostics.calibration import coverage
from sbi_abm.methods.npe.halves import compare_halves
from sbi_abm.simulation.shipped import shipped_checkpoints

LENGTH = 2500


def real(posterior: sa.Posterior) -> dict:
    """A series passes if it is "consistent" and no fact is missed by 3 standard deviations."""
    outcomes = {}
    for path in sorted((Path(os.environ["SBI_ABM_REFERENCE_DATA"]) / "returns").glob("*.csv")):
        fit = posterior.fit(pd.read_csv(path, index_col=0, parse_dates=True).iloc[:, 0], threads=1)
        misses = fit.predictive()["miss"].round(1)
        outcomes[path.stem] = {
            "verdict": " ".join([fit.verdict.status, *fit.verdict.failed]),
            "missed": misses[misses.abs() >= 3].to_dict(),
            "blemishes": sum(finding.kind == "blemish" for finding in fit.found),
            "halves_disagree": any(finding.kind == "halves" for finding in fit.found),
        }
    passed = sum(one["verdict"] == "consistent" and not one["missed"] for one in outcomes.values())
    return {"passed": passed, "series": outcomes}


def drift(returns, rng):
    return returns + 0.3 * returns.std()


def crash(returns, rng):
    return np.where(np.arange(len(returns)) == rng.integers(len(returns)), -22, returns)


def holidays(returns, rng):
    return np.insert(returns, rng.integers(len(returns), size=9 * len(returns) // 252), 0)[: len(returns)]


def cents(returns, rng):
    prices = np.exp(np.cumsum(np.append(0, returns)) / 100)
    return 100 * np.diff(np.log(np.maximum(prices.round(2), 0.01)))


def stale(returns, rng):
    log_prices = pd.Series(np.cumsum(returns)).mask(rng.random(len(returns)) < 0.1).ffill().fillna(0)
    return np.diff(log_prices, prepend=0)


BLEMISHES = (drift, crash, holidays, cents, stale)


def from_the_prior(posterior: sa.Posterior, n: int, length: int = LENGTH) -> tuple[np.ndarray, np.ndarray]:
    prior = posterior.task.prior
    truth = prior.from_unit(np.random.default_rng(length).random((n, len(prior))))
    return truth, posterior.task.paths(truth, length=length, seed=7, threads=1)


def scored(posterior: sa.Posterior, truth: np.ndarray, paths: np.ndarray) -> dict:
    moments = posterior.task.moments(paths)
    defined = moments.notna().all(axis=1).to_numpy()
    truth, moments, length = truth[defined], moments[defined], paths.shape[1]
    covered = coverage(posterior.sample(moments, 300, length=length), truth)
    gains = posterior.log_prob(truth, moments, length=length) - posterior.task.prior.log_prob(truth)
    return {"series": defined.sum(), "coverage": [covered.min(), covered.max()], "information_gain": gains.mean()}


def blemishes(posterior: sa.Posterior, n: int = 500, fitted: int = 60) -> dict:
    """Coverage on `n` series of each blemish and pair, and the verdicts of whole fits of the first `fitted`."""
    truth, paths = from_the_prior(posterior, n)
    rng = np.random.default_rng(0)
    figures = {}
    for chosen in [(), *combinations(BLEMISHES, 1), *combinations(BLEMISHES, 2)]:
        spoilt = paths
        for blemish in chosen:
            spoilt = np.array([blemish(path, rng) for path in spoilt])
        table = posterior.fit_many(list(spoilt[:fitted]), threads=1)
        figures[" and ".join(one.__name__ for one in chosen) or "clean"] = scored(posterior, truth, spoilt) | {
            "consistent": (table["verdict"] == "consistent").mean(),
            "blemish_named": table["findings"].str.contains("The data show").mean(),
        }
    for length in (250, 2500, 20_000):
        figures[f"clean, {length} days"] = scored(posterior, *from_the_prior(posterior, 2000, length))
    return figures


def halves(posterior: sa.Posterior, n: int = 1000) -> dict:
    """How often the halves are called different: as they are, and with the second doubled."""
    figures = {}
    for length in (1000, 5000):
        for name, paths in (
            ("prior", from_the_prior(posterior, n, length)[1]),
            ("defaults", posterior.task.paths(n=n, length=length, threads=1)),
        ):
            used = np.tile(posterior.task.fitted, (n, 1))
            found = [
                compare_halves(posterior, paths[:, None] * np.repeat([1, k], length // 2), used, 0) for k in (1, 2)
            ]
            figures[f"{name}, {length} days"] = [np.mean([bool(one) for one in each]) for each in found]
    return figures


def cost(posterior: sa.Posterior, rows: int = 60_000) -> dict:
    """The information gain on clean series of two networks that differ only in whether their banks had blemishes."""
    truth, paths = from_the_prior(posterior, 3000)
    gains = {}
    for name, blemished in (("blemished", True), ("clean", False)):
        task = sa.Task(posterior.task.model, length=LENGTH, blemishes=blemished)
        gains[name] = scored(sa.train(sa.simulate(task, rows, threads=1)), truth, paths)["information_gain"]
    return gains


def bounce(returns, rng):
    """Prices jump between bid and ask."""
    return returns + np.diff(0.5 * returns.std() * rng.choice([-1, 1], len(returns) + 1))


def smoothing(returns, rng):
    """As of an index whose members trade at different times."""
    return lfilter([0.75, 0.45], 1, returns)


def weekdays(returns, rng):
    """Volatility depends on the day of the week."""
    return returns * np.resize([1.6, 0.8, 0.6, 0.7, 1.0], len(returns))


def limits(returns, rng):
    """An exchange caps the day's move."""
    return returns.clip(*np.quantile(returns, [0.02, 0.98]))


def seasons(returns, rng):
    """Volatility follows a cycle of 100 days."""
    return returns * np.exp(0.5 * np.sin(2 * np.pi * np.arange(len(returns)) / 100) - 0.12)


def wrong_models(
    posterior: sa.Posterior, n: int = 100, distortions=(bounce, smoothing, weekdays, limits, seasons)
) -> dict:
    """How often the ranges of partial fits hold the parameters of the model that was then distorted."""
    truth, paths = from_the_prior(posterior, n)
    rng = np.random.default_rng(0)
    unwidened = replace(posterior, density=replace(posterior.density, blurring=False))
    figures = {}
    for distort in distortions:
        distorted = [distort(path, rng) for path in paths]
        figures[distort.__name__] = partial_fits(posterior, truth, distorted)
        figures[distort.__name__]["unwidened"] = partial_fits(unwidened, truth, distorted)
    return figures


def partial_fits(posterior: sa.Posterior, truth: np.ndarray, paths: list) -> dict:
    prior = posterior.task.prior
    table = posterior.fit_many(paths, threads=1)
    low, high = (table[[name + end for name in prior]].to_numpy() for end in ("_low", "_high"))
    partial = (table["verdict"] == "partial").to_numpy()
    covered = ((low <= truth) & (truth <= high))[partial].mean(axis=0)
    return {
        "verdicts": table["verdict"].value_counts().to_dict(),
        "coverage_of_partial": {"lowest": covered.min(), "mean": covered.mean()},
        "width_of_partial": (prior.to_unit(high) - prior.to_unit(low))[partial].mean(),
    }


def weekly(posterior: sa.Posterior, n: int = 1000) -> dict:
    """Series of 5,000 days, and the same summed to weeks under a posterior that is trained for those."""
    truth, paths = from_the_prior(posterior, n, 5000)
    weeks = paths.reshape(n, -1, 5).sum(axis=2)
    trained = sa.train(sa.simulate(sa.Task(posterior.task.model, length=1000, period="weekly"), 25_000, threads=1))
    draws = [
        one.sample(one.task.moments(x), 300, length=x.shape[1]) for one, x in ((posterior, paths), (trained, weeks))
    ]
    (low, high), (other_low, other_high) = (np.quantile(one, [0.05, 0.95], axis=1) for one in draws)
    overlapping = (low <= other_high) & (other_low <= high)
    return scored(trained, truth, weeks) | {"least_overlap": overlapping.mean(axis=0).min()}


if __name__ == "__main__":
    modes = {
        "real": real,
        "blemishes": blemishes,
        "halves": halves,
        "cost": cost,
        "wrong_models": wrong_models,
        "weekly": weekly,
    }
    for mode in [word for word in sys.argv[1:] if word in modes] or modes:
        usual = shipped_checkpoints() if mode == "real" else ("market", "garch")
        models = [word for word in sys.argv[1:] if word not in modes] or usual
        record(f"real_markets_{mode}", {name: modes[mode](sa.load(name)) for name in models})
