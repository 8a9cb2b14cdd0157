"""Every method on few paths, beside black-it and estimagic, on series whose truths are drawn from the prior.

Errors are root mean squares over the parameters, as a share of the prior. The peers are handed W, the inverse
covariance of the moments at the true parameters, while our methods learn their own and also pay for their checks.
`stepwise` is by far the slowest. Name parts to run only those: `python -m benchmarks.search garch 2400 msm estimagic`.
"""

import argparse
import json
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import sbi_abm as sa
from benchmarks.peers.exchange import ask, version
from benchmarks.reference import TASK
from sbi_abm.kernels import seeding
from sbi_abm.methods.distance import inverse
from sbi_abm.moments.covariance import covariance
from sbi_abm.results.tables import plain
from sbi_abm.simulation.runner import Runner
from tests.toys import NORMAL, exact_normal

TASKS = {
    "reference": TASK,
    "garch": sa.Task("garch", "stylized", length=2000),
    "brock_hommes": sa.Task("brock_hommes", length=500),
    "normal": NORMAL,
}
BUDGETS = ("300", "600")
PEERS = ("black_it", "estimagic")
METHODS = ("surrogate", "abc", "smc", "msm", "npe", "sequential", "stepwise", *PEERS)
PATHS_FOR_W = 500
WILD = 4.0  # posterior standard deviations between the estimate and the truth
RESULTS = Path(__file__).parent / "results" / "search.json"


@dataclass(frozen=True)
class Answer:
    """In the prior's unit cube. A peer has no draws, and a fit that declined is given the centre of the prior."""

    point: np.ndarray
    draws: np.ndarray | None = None


def ours(method: str, task: sa.Task, paths: np.ndarray, budget: int) -> list[Answer]:
    answers = []
    network = None
    for seed, path in enumerate(paths):
        if network:  # as in use, one network serves every series
            fit = network.fit(path, seed=seed, threads=1)
        else:
            fit = sa.fit(task, path, method, budget=budget, seed=seed, threads=1)
            network = fit.learnt if method == "npe" else None
        point = np.nan_to_num(task.prior.to_unit(fit.estimate.to_numpy()), nan=0.5)
        answers.append(Answer(point, task.prior.to_unit(fit.draws.to_numpy()) if len(fit.draws) else None))
    return answers


def peer(name: str, task: sa.Task, paths: np.ndarray, budget: int, truths: np.ndarray) -> list[Answer]:
    runner = Runner(task, threads=1)

    def simulate(point: list[float], seed: int, n: int = 1) -> np.ndarray:
        theta = task.prior.from_unit(np.tile(point, (n, 1)))
        return runner.moments(theta, seeding.keys(seed, f"search {n}", n)).squeeze()

    jobs = [
        {"observed": moments, "weights": inverse(covariance(simulate(truth, seed, PATHS_FOR_W))), "seed": seed}
        for seed, (truth, moments) in enumerate(zip(truths, task.moments(paths).to_numpy(), strict=True))
    ]
    answers = ask(name, [job | {"parameters": len(task.prior), "paths": budget} for job in jobs], simulate)
    return [Answer(np.array(answer["point"])) for answer in answers]


def score(answers: list[Answer], truths: np.ndarray) -> dict:
    errors = np.sqrt((([answer.point for answer in answers] - truths) ** 2).mean(axis=1))
    figures = {"error": errors.mean(), "error_by_series": " ".join(f"{error:.4f}" for error in errors)}
    answered = [(one.draws, truth) for one, truth in zip(answers, truths, strict=True) if one.draws is not None]
    if answered:
        low, high = np.stack([np.quantile(draws, [0.05, 0.95], axis=0) for draws, _ in answered], axis=1)
        truth = np.array([truth for _, truth in answered])
        misses = [(abs(np.median(draws, axis=0) - one) / (draws.std(axis=0) + 1e-12)).max() for draws, one in answered]
        figures |= {
            "declined": len(answers) - len(answered),
            "coverage": ((low <= truth) & (truth <= high)).sum() / truths.size,
            "width": (high - low).mean(),
            "wild_misses": np.greater(misses, WILD).sum(),
        }
    return figures


def against_exact(answers: list[Answer], paths: np.ndarray) -> dict:
    """Medians, since the formula ignores the prior's bounds."""
    shifts = []
    widths = []
    for answer, path in zip(answers, paths, strict=True):
        centre, spread = exact_normal(path)
        shifts.append(abs(NORMAL.prior.from_unit(answer.point) - centre) / spread)
        if answer.draws is not None:
            widths.append(NORMAL.prior.from_unit(answer.draws).std(axis=0) / spread)
    return {"shift_from_exact": np.median(shifts), "width_over_exact": np.median(widths) if widths else None}


def against_first(figures: dict, first: dict) -> dict:
    """How much larger the error is than the surrogate's, on the series that both were given."""
    pairs = zip(figures["error_by_series"].split(), first["error_by_series"].split(), strict=False)
    excess = [float(own) - float(other) for own, other in pairs]
    return {"excess": np.mean(excess), "excess_standard_error": np.std(excess, ddof=1) / np.sqrt(len(excess))}


def measure(name: str, budget: int, method: str, series: int) -> dict:
    task = TASKS[name]
    truths = seeding.generator(0, "true parameters").random((series, len(task.prior)))
    paths = task.paths(task.prior.from_unit(truths), seed=1, threads=1)
    started = time.process_time()
    try:
        answers = peer(method, task, paths, budget, truths) if method in PEERS else ours(method, task, paths, budget)
    except sa.InputError as error:
        return {"refused": str(error)}
    cost = (
        {"version": version(method)} if method in PEERS else {"cpu_seconds": (time.process_time() - started) / series}
    )
    return score(answers, truths) | cost | (against_exact(answers, paths) if task is NORMAL else {})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join([*TASKS, *BUDGETS, *METHODS]))
    parser.add_argument("--series", type=int, default=24)
    given = parser.parse_args()
    threadpool_limits(1)
    budgets = [part for part in given.parts if part.isdigit()] or BUDGETS
    tasks, methods = ([one for one in every if one in given.parts] or every for every in (TASKS, METHODS))
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name, budget, method in product(tasks, budgets, methods):
        cell = results.setdefault(f"{name} {budget}", {})
        cell[method] = measure(name, int(budget), method, given.series)
        for other in METHODS[1:]:
            if METHODS[0] in cell and "error" in cell.get(other, {}):
                cell[other] |= against_first(cell[other], cell[METHODS[0]])
        shown = {key: value for key, value in cell[method].items() if key != "error_by_series"}
        print(name, budget, method, json.dumps(plain(shown)), flush=True)
        RESULTS.write_text(json.dumps(plain(results), indent=1) + "\n")


if __name__ == "__main__":
    main()
