"""estimagic's method of simulated moments, with multistart and common random numbers, stopped at a cap on its paths."""

import contextlib

import estimagic
import numpy as np
import optimagic

from benchmarks import baseline
from benchmarks.peers.exchange import serve

LOW, HIGH = np.array(list(baseline.BOUNDS.values())).T
FAR = 1e3  # stands in for the moments of a path that diverged


class Spent(SystemExit):
    """estimagic would catch an ordinary exception and carry on."""


def search(observed: list, weights: list, paths: int, seed: int, algorithm: str, ensemble: int, step: float) -> dict:
    """It searches the unit cube. At the cap, its answer is the best point that it has evaluated."""
    tried = []

    def simulate_moments(point: np.ndarray) -> np.ndarray:
        if (len(tried) + 1) * ensemble > paths:
            raise Spent
        theta, rng = LOW + point * (HIGH - LOW), np.random.default_rng(seed)
        moments = np.mean([baseline.moments(baseline.path(theta, baseline.LENGTH, rng)) for _ in range(ensemble)], 0)
        moments = np.nan_to_num(moments, nan=FAR, posinf=FAR)
        tried.append(((moments - observed) @ weights @ (moments - observed), theta))
        return moments

    with contextlib.suppress(Spent):
        estimagic.estimate_msm(
            simulate_moments,
            np.array(observed),
            np.linalg.inv(weights),
            np.full(len(LOW), 0.5),
            weights="optimal",
            bounds=optimagic.Bounds(lower=np.zeros(len(LOW)), upper=np.ones(len(LOW))),
            optimize_options={
                "algorithm": algorithm,
                "numdiff_options": optimagic.NumdiffOptions(method="forward", step_size=step),
                "multistart": optimagic.MultistartOptions(n_samples=100, convergence_max_discoveries=10, seed=seed),
            },
        )
    estimate = min(tried, key=lambda pair: pair[0])[1]
    return {"estimate": estimate, "paths": len(tried) * ensemble}


if __name__ == "__main__":
    serve(search)
