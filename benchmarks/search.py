"""The searches for a point estimate, against black-it and estimagic. It takes about 5 minutes.

Each series has one W, the inverse covariance of the moments at its true parameters. Every estimate is judged by that
W on the same fresh shocks, and every search is given it, except `fit_surrogate`, which has to learn its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import sbi_abm as sa
from benchmarks.contest import Contest, series
from benchmarks.peers.exchange import ask
from benchmarks.reference import TASK, timed
from sbi_abm.methods.distance import distance, evaluate, inverse
from sbi_abm.methods.surrogate.process import Process
from sbi_abm.methods.surrogate.search import minimise
from sbi_abm.moments.covariance import covariance
from sbi_abm.simulation import seeding
from sbi_abm.simulation.runner import Runner

ESTIMAGIC_SETTINGS = {"algorithm": "scipy_ls_trf", "ensemble": 30, "step": 0.03}
RUNNER = Runner(TASK, threads=1)


@dataclass(frozen=True)
class Size:
    series: int = 8
    fresh: int = 4000  # paths for W, and again for each re-evaluation
    msm: int | None = None  # the rest are caps on paths
    surrogate: int = 600
    black_it: int = 2400
    estimagic: int = 40_000


SMOKE = Size(series=1, fresh=100, msm=2000, surrogate=150, black_it=240, estimagic=300)


def simulate(theta: np.ndarray, paths: int, seed: int, purpose: str) -> np.ndarray:
    """A path for each row, or that many at one point."""
    return RUNNER.moments(np.broadcast_to(theta, (paths, len(TASK.prior))), seeding.keys(seed, purpose, paths))


def emulating_the_distance(observed: np.ndarray, weights: np.ndarray, paths: int, seed: int) -> dict:
    """Our own Gaussian process on the log distance, with batches chosen by a lower confidence bound."""
    rng, dimension, batch = np.random.default_rng(seed), len(TASK.prior), paths // 15
    points, heights, process = np.empty((0, dimension)), np.empty(0), None
    chosen = rng.random((3 * batch, dimension))

    def bound(points: np.ndarray, boldness: float | np.ndarray = 0.0) -> np.ndarray:
        return process.means(points)[:, 0] - boldness * np.sqrt(process.predict(points)[1][:, 0]) / abs(
            process.rotation[0]
        )

    while len(points) + len(chosen) <= paths:
        moments = simulate(TASK.prior.from_unit(chosen), len(chosen), seed, f"emulating the distance {len(points)}")
        found = np.log(np.nan_to_num(distance(moments, observed, weights), nan=1e6).clip(max=1e6))
        points, heights = np.vstack([points, chosen]), np.append(heights, found)
        process = Process.fit(points, heights[:, None] - heights.mean(), start=process)
        near = np.repeat(points[np.argsort(bound(points))[:batch]], 50, axis=0)
        pool = np.vstack([rng.normal(near, 0.1).clip(0, 1), rng.random(near.shape)])
        chosen = pool[np.argsort(bound(pool, 2 * (1 - len(points) / paths)))[:batch]]
    return {"estimate": TASK.prior.from_unit(minimise(bound, points, rng)), "paths": len(points)}


def main() -> None:
    contest = Contest.begin("search", __doc__, ["black_it", "estimagic"])
    size = SMOKE if contest.smoke else Size()
    truths, returns = series(size.series)
    jobs = [
        {"observed": moments, "weights": inverse(covariance(simulate(truth, size.fresh, seed, "W"))), "seed": seed}
        for seed, (truth, moments) in enumerate(zip(truths.to_numpy(), TASK.moments(returns).to_numpy(), strict=True))
    ]

    def msm(weights: np.ndarray, seed: int, **_: object) -> dict:
        fit = sa.fit_msm(TASK, returns[seed], weights, budget=size.msm, seed=seed, threads=1)
        return {"estimate": fit.estimate.to_numpy(), "paths": fit.simulations}

    def surrogate(seed: int, **_: object) -> dict:
        fit = sa.fit_surrogate(TASK, returns[seed], budget=size.surrogate, seed=seed, threads=1)
        return {"estimate": fit.estimate.to_numpy(), "paths": fit.simulations}

    def here(search: Callable[..., dict], **options: object) -> list[dict]:
        runs = [timed(lambda job=job: search(**job, **options)) for job in jobs]
        return [answer | {"seconds": seconds} for seconds, answer in runs]

    sa.fit_abc(TASK, returns[0], budget=3000, threads=1)  # compiles and imports, outside the timing
    searches = {
        "true_parameters": lambda: [{"estimate": truth} for truth in truths.to_numpy()],
        "fit_msm": lambda: here(msm),
        "fit_surrogate": lambda: here(surrogate),
        "emulating_the_distance": lambda: here(emulating_the_distance, paths=size.surrogate),
        "estimagic": lambda: ask("estimagic", [job | ESTIMAGIC_SETTINGS | {"paths": size.estimagic} for job in jobs]),
        "black_it": lambda: ask("black_it", [job | {"paths": size.black_it} for job in jobs]),
    }
    contest.keep(caps=vars(size), estimagic_settings=ESTIMAGIC_SETTINGS)
    for name, search in searches.items():
        answers = search()
        for job, answer in zip(jobs, answers, strict=True):
            fresh = simulate(np.array(answer.pop("estimate")), size.fresh, job["seed"], "re-evaluation")
            result = evaluate(fresh, job["observed"], job["weights"])
            answer |= {"distance": result.distance, "distance_error": result.error}
        table = pd.DataFrame(answers)
        summary = {"median": table.median().to_dict(), "mean": table.mean().to_dict()}
        contest.keep(**{name: summary | {"by_series": table.to_dict("list")}})


if __name__ == "__main__":
    main()
