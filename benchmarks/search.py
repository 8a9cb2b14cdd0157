"""The searches for a point estimate, against black-it and estimagic at equal numbers of paths. About 5 minutes.

They are judged by their error in the parameters, as a share of the prior. Each series has one W, the inverse covariance
of the moments at its true parameters. Every search is given it, except `fit_surrogate`, which has to learn its own.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

import sbi_abm as sa
from benchmarks.contest import Contest, series
from benchmarks.peers.exchange import ask
from benchmarks.reference import TASK
from sbi_abm.kernels import seeding
from sbi_abm.methods.distance import evaluate, inverse
from sbi_abm.moments.covariance import covariance
from sbi_abm.simulation.runner import Runner

SERIES = 12
FRESH = 2000  # paths for W, and again for the distance at each estimate
# black-it's forest and the surrogate's process grow too slow for the largest number of paths.
ENTRANTS = {
    640: ("fit_msm", "fit_surrogate", "estimagic", "black_it"),
    2560: ("fit_msm", "fit_surrogate", "estimagic", "black_it"),
    20_000: ("fit_msm", "estimagic"),
}
RUNNER = Runner(TASK, threads=1)


def simulate(theta: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    return RUNNER.moments(np.tile(theta, (FRESH, 1)), seeding.keys(seed, purpose, FRESH))


def ours(fit: Callable[..., sa.Fit], jobs: list[dict], paths: int, *given: str) -> list[dict]:
    """Our paths include those for the verdict, the intervals and the checks, which the peers do without."""
    answers = []
    for job in jobs:
        observed = sa.Observed(job["observed"], TASK.length)
        found = fit(TASK, observed, **{name: job[name] for name in given}, budget=paths, seed=job["seed"], threads=1)
        answers.append({"estimate": found.estimate.to_numpy(), "paths": found.simulations})
    return answers


def estimagic(jobs: list[dict], paths: int) -> list[dict]:
    """The paths at each point are scaled so that its multistart always has about 640 evaluations."""
    settings = {"algorithm": "scipy_ls_trf", "ensemble": paths // 640, "step": 0.03, "paths": paths}
    return ask("estimagic", [job | settings for job in jobs])


SEARCHES: dict[str, Callable[[list[dict], int], list[dict]]] = {
    "fit_msm": lambda jobs, paths: ours(sa.fit_msm, jobs, paths, "weights"),
    "fit_surrogate": partial(ours, sa.fit_surrogate),
    "estimagic": estimagic,
    "black_it": lambda jobs, paths: ask("black_it", [job | {"paths": paths} for job in jobs]),
}


def score(answers: list[dict], truths: np.ndarray, jobs: list[dict]) -> dict:
    estimates = np.array([answer["estimate"] for answer in answers])
    errors = np.sqrt(((TASK.prior.to_unit(estimates) - TASK.prior.to_unit(truths)) ** 2).mean(axis=1))
    distances = [
        evaluate(simulate(estimate, job["seed"], "again"), job["observed"], job["weights"]).distance
        for estimate, job in zip(estimates, jobs, strict=True)
    ]
    return {
        "paths": np.mean([answer["paths"] for answer in answers]),
        "error": errors.mean(),
        "standard_error": errors.std(ddof=1) / np.sqrt(len(errors)),
        "median_distance": np.median(distances),
        "error_by_series": errors.round(3).tolist(),
    }


def main() -> None:
    contest = Contest.begin("search", __doc__, ["black_it", "estimagic"])
    theta, returns = series(2 if contest.smoke else SERIES)
    truths = theta.to_numpy()
    jobs = [
        {"observed": moments, "weights": inverse(covariance(simulate(truth, seed, "W"))), "seed": seed}
        for seed, (truth, moments) in enumerate(zip(truths, TASK.moments(returns).to_numpy(), strict=True))
    ]
    centre = {"estimate": TASK.prior.from_unit(np.full(len(TASK.prior), 0.5)), "paths": 0}
    contest.keep(centre_of_the_prior=score([centre] * len(jobs), truths, jobs))
    for paths, entrants in list(ENTRANTS.items())[: 1 if contest.smoke else None]:
        for name in entrants:
            contest.keep(**{f"{name}_{paths}": score(SEARCHES[name](jobs, paths), truths, jobs)})


if __name__ == "__main__":
    main()
