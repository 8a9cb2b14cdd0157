"""Training and sampling against sbi and BayesFlow, like for like. It takes about 7 minutes.

Every side runs in a new process on the same core, on the same rows, and is scored on the same fresh test rows.
docs/benchmarks.md gives the method.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import norm

import sbi_abm as sa
from benchmarks.contest import Contest
from benchmarks.peers.exchange import ask
from benchmarks.reference import TASK
from sbi_abm.moments.scaling import Scaling

TUNED = {
    "sbi_abm": {"width": 48, "masking": False},
    "bayesflow": {"batch": 512, "rate": 1.2e-2, "depth": 3, "width": 64},
    "sbi": {"batch": 512, "rates": (6e-3, 3e-3, 1e-3, 2e-4), "width": 48},
}
WARM_UP_ROWS = 500


@dataclass(frozen=True)
class Size:
    rows: int = 100_000
    default_rows: int = 20_000  # sbi's defaults would take many minutes on all the rows
    test_rows: int = 10_000
    goal: float = 4.4  # nats
    ladder: tuple[int, ...] = (2, 3, 4, 5, 6, 8, 10, 12, 16)  # epochs
    series: int = 200
    draws: int = 1000
    epochs: int | None = None  # a cap on the defaults


SMOKE = Size(rows=2000, default_rows=1000, test_rows=200, goal=-np.inf, ladder=(1,), series=2, draws=20, epochs=1)


class Rows:
    """One bank and one test set, in files that every side reads: as they are, and through our transforms."""

    def __init__(self, size: Size, folder: Path) -> None:
        self.folder = folder
        self.bank = usable(sa.simulate(TASK, size.rows, seed=0, threads=1))
        self.test = usable(sa.simulate(TASK, size.test_rows, seed=1, threads=1))

    def write(self, count: int) -> dict[str, str]:
        """The paths of the first `count` rows, as arrays and as a bank."""
        bank = self.bank.take(slice(count))
        scaling = Scaling.fit(bank.moments.to_numpy())
        arrays = {"low": TASK.prior.low, "high": TASK.prior.high}
        for prefix, part in (("", bank), ("test_", self.test)):
            arrays[f"{prefix}theta"] = part.theta.to_numpy()
            arrays[f"{prefix}moments"] = part.moments.to_numpy()
            arrays[f"{prefix}scores"] = TASK.prior.to_normal(part.theta.to_numpy()).astype(np.float32)
            arrays[f"{prefix}features"] = scaling(part.moments.to_numpy()).clip(-10, 10).astype(np.float32)
        paths = {"rows": str(self.folder / f"{count}.npz"), "bank": str(self.folder / f"{count}.bank")}
        np.savez(paths["rows"], **arrays)
        bank.save(paths["bank"])
        return paths

    def scored(self, answer: dict, over_scores: bool = False) -> dict:
        """The answer, with its log densities as a gain over the prior, which is the same in any coordinates."""
        theta = self.test.theta.to_numpy()
        prior = norm.logpdf(TASK.prior.to_normal(theta)).sum(axis=1) if over_scores else TASK.prior.log_prob(theta)
        gain = np.mean(answer.pop("log_densities") - prior)
        return answer | {"gain": gain}


def usable(bank: sa.Bank) -> sa.Bank:
    return bank.take(np.flatnonzero(~bank.failed))


def cold_and_warm(side: str, job: dict) -> dict:
    """The job twice in one process. Cold is all from the process's start to the end of the first training."""
    first, second = ask(side, [job, job])
    cold = first["since_start"]
    del second["since_start"]
    return {"cold": cold, "warm": second.pop("seconds")} | second


def until_goal(side: str, rows: Rows, path: str, size: Size) -> dict:
    """The shortest whole run on the ladder that reaches the goal, or else the longest."""
    job = {"work": "tuned", "rows": path, "series": 0, "draws": size.draws} | TUNED[side]
    gains = {}
    for epochs in size.ladder:
        (answer,) = ask(side, [job | {"epochs": epochs}])
        gains[str(epochs)] = rows.scored(answer, over_scores=True)["gain"]
        if gains[str(epochs)] >= size.goal:
            break
    timed = rows.scored(cold_and_warm(side, job | {"epochs": epochs, "series": size.series}), over_scores=True)
    return timed | {"epochs": epochs, "reached": timed["gain"] >= size.goal, "gains_by_epochs": gains}


def ratios(peer: dict, ours: dict) -> dict:
    """How many times sooner we are. Where a peer fell short of the goal, these are lower bounds."""
    return {state: peer[state] / ours[state] if ours["reached"] else None for state in ("warm", "cold")}


def tuned_against_tuned(contest: Contest, rows: Rows, files: dict, size: Size) -> dict:
    runs = {side: until_goal(side, rows, files["rows"], size) for side in TUNED}
    job = {"work": "whole_call", "epochs": runs["sbi_abm"]["epochs"]} | files | TUNED["sbi_abm"]
    whole = rows.scored(cold_and_warm("sbi_abm", job))
    whole["reached"] = whole["gain"] >= size.goal
    speed_up = {
        peer: {"network_alone": ratios(runs[peer], runs["sbi_abm"]), "whole_call": ratios(runs[peer], whole)}
        for peer in ("bayesflow", "sbi")
    }
    contest.keep(goal=size.goal, settings=TUNED, until_goal=runs | {"sbi_abm_whole_call": whole}, speed_up=speed_up)
    return runs


def by_default(side: str, rows: Rows, warm_up: dict, job: dict) -> dict:
    """A warm run that ends by its own rule."""
    _, answer = ask(side, [job | warm_up | {"epochs": 1, "series": 0}, job])
    answer.pop("since_start", None)
    return rows.scored(answer)


def run(contest: Contest, rows: Rows, size: Size) -> None:
    whole = rows.write(size.rows)
    part = rows.write(size.default_rows)
    few = rows.write(WARM_UP_ROWS)
    contest.keep(rows=len(rows.bank), default_rows=size.default_rows, test_rows=len(rows.test))
    tuned = tuned_against_tuned(contest, rows, whole, size)

    job = {"epochs": size.epochs, "series": size.series, "draws": size.draws}
    ours = by_default("sbi_abm", rows, few, job | part | {"work": "whole_call"})
    ours_on_all = by_default("sbi_abm", rows, few, job | whole | {"work": "whole_call"})
    theirs = by_default("sbi", rows, {"rows": few["rows"]}, job | {"work": "defaults", "rows": part["rows"]})
    contest.keep(
        defaults={"sbi_abm": ours, "sbi": theirs, "sbi_abm_on_all_rows": ours_on_all},
        defaults_speed_up=theirs["seconds"] / ours["seconds"],
        sampling_speed_up={
            "sbi_defaults": theirs["sampling"] / ours["sampling"],
            "bayesflow_network_alone": tuned["bayesflow"]["sampling"] / tuned["sbi_abm"]["sampling"],
            "bayesflow_whole_call": tuned["bayesflow"]["sampling"] / ours_on_all["sampling"],
        },
    )


def main() -> None:
    contest = Contest.begin("training", __doc__, ["bayesflow"])
    size = SMOKE if contest.smoke else Size()
    with tempfile.TemporaryDirectory() as folder:
        run(contest, Rows(size, Path(folder)), size)


if __name__ == "__main__":
    main()
