"""estimagic's method of simulated moments, with multistart and common random numbers, stopped at a cap on its paths."""

import contextlib

import estimagic
import numpy as np
import optimagic

from benchmarks.peers.exchange import serve, simulated

EVALUATIONS = 600  # the paths at each point are scaled so that its multistart has about so many
STEP = 0.03  # of its finite differences
FAR = 1e3  # stands in for the moments of a path that diverged


class Spent(SystemExit):
    """estimagic would catch an ordinary exception and carry on."""


def search(observed: list, weights: list, parameters: int, paths: int, seed: int) -> dict:
    """It searches the unit cube. At the cap, its answer is the best point that it has evaluated."""
    ensemble = max(1, paths // EVALUATIONS)
    tried = []

    def simulate_moments(point: np.ndarray) -> np.ndarray:
        if (len(tried) + 1) * ensemble > paths:
            raise Spent
        moments = np.mean([simulated(point, seed * ensemble + path) for path in range(ensemble)], axis=0)
        moments = np.nan_to_num(moments, nan=FAR, posinf=FAR)
        tried.append(((moments - observed) @ weights @ (moments - observed), point.copy()))
        return moments

    with contextlib.suppress(Spent):
        estimagic.estimate_msm(
            simulate_moments,
            np.array(observed),
            np.linalg.inv(weights),
            np.full(parameters, 0.5),
            weights="optimal",
            bounds=optimagic.Bounds(lower=np.zeros(parameters), upper=np.ones(parameters)),
            optimize_options={
                "algorithm": "scipy_ls_trf",
                "numdiff_options": optimagic.NumdiffOptions(method="forward", step_size=STEP),
                "multistart": optimagic.MultistartOptions(n_samples=100, convergence_max_discoveries=10, seed=seed),
            },
        )
    best = min(tried, key=lambda pair: pair[0])[1]
    return {"point": best, "paths": len(tried) * ensemble}


if __name__ == "__main__":
    serve(search)
