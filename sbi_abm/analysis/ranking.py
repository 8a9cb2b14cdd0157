"""Which model made this series?

Every model simulates equally many paths from its prior at the data's length, and a classifier learns which model a row
of moments came from. Its output at the data is the posterior probability of each model. A failed path teaches it
nothing, so a model pays for the share of its prior that diverges, as it does for a needlessly wide prior.
"""

import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.reach import FEWEST_ROWS
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods.run import judge, wanted_moments
from sbi_abm.methods.simulator import usual_budget
from sbi_abm.methods.survey import Survey
from sbi_abm.models.registry import BUILT_IN
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.moments.scaling import Scaling
from sbi_abm.progress import progress
from sbi_abm.results import tables
from sbi_abm.simulation.bank import draw_bank
from sbi_abm.simulation.observed import Data, observe
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task, as_task

CLASSIFIERS = 5  # each sees its own bootstrap sample, and their spread is the Monte Carlo error
STEPS = 1500
MODELS = tuple(name for name, model in BUILT_IN.items() if model.observes == "returns")


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    table: pd.DataFrame  # by model, best first: probability, error, verdict, failed, diverged
    best: str | None  # None means none of these
    confusion: pd.DataFrame  # on held-out simulations: the true model by row, the share given to each by column
    tasks: dict[str, Task]
    verdicts: dict[str, Verdict]
    observed: Data
    seed: int
    budget: int  # for each model
    seconds: float

    @property
    def conclusion(self) -> str:
        if self.best is None:
            cause = next((verdict.cause for verdict in self.verdicts.values() if verdict.cause), "")
            return f"None of these models can produce this data. {cause}".strip()
        probability, error = self.table.loc[self.best, ["probability", "error"]]
        close = bool(
            probability - self.table["probability"].iloc[1] < 4 * error
        )  # two errors, each counted on both sides
        return (
            f"{self.best} is the most probable of these models, at {probability:.0%} (Monte Carlo error {error:.0%})."
            + (f" Its lead over {self.table.index[1]} is within that error; a larger budget may settle it." * close)
        )

    def __repr__(self) -> str:
        return f"{self.conclusion}\n{tables.formatted(self.table).to_string()}"

    def _repr_html_(self) -> str:
        return tables.to_html(self.conclusion, self.table)


def rank(
    tasks: Iterable | Mapping | None,
    returns: Any,
    *,
    moments: MomentsLike | None = None,
    budget: int | None = None,
    seed: int = 0,
    without: Iterable[str] = (),
    strict: bool = False,
    threads: int | None = None,
    client: Any = None,
) -> Ranking:
    """Each model's probability, given the data and equal chances beforehand.

    Args:
        tasks: Tasks, models or their names, as a list or by label; None for the built-in models of returns.
        returns: The data: a series, a frame of several, or an `Observed`.
        moments: Those that all are judged on; by default the first task's.
        budget: Paths for each model.
        seed: As for every fit, like `without`, `strict`, `threads` and `client`.

    Returns:
        The ranking, with each model's verdict.
    """
    started = time.perf_counter()
    named = _labelled(MODELS if tasks is None else tasks)
    first = next(iter(named.values()))
    for label, task in named.items():
        same_series = set(task.series) == set(first.series)
        if same_series and task.series != first.series:
            named[label] = task.replace(series=first.series)
        if task.model.inputs != first.model.inputs or not (same_series or len(task.series) == len(first.series) == 1):
            raise InputError(f"{label} has other series or inputs than the first model. Rank tasks that share them.")
    common = moments or first.moments
    if budget is None:
        budget = min(usual_budget(task, 80_000) for task in named.values())
    budget = whole_number("budget", budget, 2 * FEWEST_ROWS)
    verdicts = {}
    diverged = []
    rows: list[np.ndarray] = []
    for label, task in named.items():
        task, data = observe(task.replace(moments=common), returns)
        named[label] = task
        wanted = wanted_moments(task, data, without)
        bank = draw_bank(Runner(task, budget, threads, client), budget, seed, f"rank {len(rows)}")
        if bank.n_failed < len(bank):
            verdicts[label] = judge(Survey.of(bank), task, data, wanted, strict)
        else:
            verdicts[label] = Verdict("rejected", task.moments.names)
        rows.append(bank.moments.to_numpy()[~bank.failed][:, wanted])
        diverged.append(bank.n_failed / len(bank))
    chances, confusion = _classify(rows, data.moments.to_numpy()[wanted], seed)

    statuses = np.array([verdict.status for verdict in verdicts.values()])
    any_fits = np.isin(statuses, ["consistent", "unchecked"]).any()
    chances = (chances + 1e-12) * (statuses != "rejected") if any_fits else chances * np.nan
    chances /= chances.sum(axis=1, keepdims=True)
    columns = {
        "probability": chances.mean(axis=0),
        "error": chances.std(axis=0, ddof=1),
        "verdict": statuses,
        "failed": [" ".join(verdict.failed) for verdict in verdicts.values()],
        "diverged": diverged,
    }
    table = pd.DataFrame(columns, index=pd.Index(named, name="model")).sort_values("probability", ascending=False)
    return Ranking(
        table=table,
        best=table.index[0] if any_fits else None,
        confusion=pd.DataFrame(confusion, list(named), list(named)),
        tasks=named,
        verdicts=verdicts,
        observed=data,
        seed=seed,
        budget=budget,
        seconds=time.perf_counter() - started,
    )


def _labelled(tasks: Iterable | Mapping) -> dict[str, Task]:
    named = {label: as_task(task) for label, task in tasks.items()} if isinstance(tasks, Mapping) else {}
    for task in map(as_task, [] if isinstance(tasks, Mapping | str) else tasks):
        fixed = [f"{name}={value:g}" for name, value in task.fixed.items() if name not in task.model.held]
        label = " ".join([task.model.name, *fixed])
        named[label if label not in named else f"{label} {len(named) + 1}"] = task
    if len(named) < 2:
        raise InputError("Ranking needs a list of at least two models or tasks.")
    return named


def _classify(rows: list[np.ndarray], values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each classifier's probabilities at the data, and the confusion matrix of their average."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    rng, models = seeding.generator(seed, "classifier"), len(rows)
    labels = np.repeat(np.arange(models), [len(block) for block in rows])
    if len(set(labels)) < 2:
        raise InputError("All simulations failed for all models but at most one, so there is nothing to rank.")
    order = rng.permutation(len(labels))
    moments, labels, held = np.concatenate(rows)[order], labels[order], len(labels) // 10
    scaling = Scaling.fit(moments)
    features = scaling(np.vstack([values, moments]))
    # Models differ in how moments move together, which whitening brings out.
    spreads, axes = np.linalg.eigh(np.atleast_2d(np.cov(features[1:].T)))
    features = np.clip((features - features[1:].mean(axis=0)) @ axes / np.sqrt(spreads + 1e-4), -10, 10).astype(
        np.float32
    )
    chances = np.zeros((CLASSIFIERS, 1 + held, models))
    with (
        progress("ranking", CLASSIFIERS, " classifiers") as bar,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for member in chances:
            sample = rng.integers(held, len(labels), len(labels) - held)
            batch, state = min(512, len(sample) // 20), int(rng.integers(2**31))
            epochs = int(np.clip(STEPS * batch // len(sample), 3, 15))
            classifier = MLPClassifier(
                (64, 64), batch_size=batch, max_iter=epochs, alpha=1e-2, warm_start=True, random_state=state
            )
            for rate in (6e-3, 6e-4):  # the slow finish takes the optimiser's own noise out of the probabilities
                classifier.set_params(learning_rate_init=rate).fit(features[1 + sample], labels[sample])
            member[:, classifier.classes_] = classifier.predict_proba(features[: 1 + held])
            bar.update()
    counts = np.zeros((models, models))
    np.add.at(counts, (labels[:held], chances[:, 1:].mean(axis=0).argmax(axis=1)), 1)
    return chances[:, 0], counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
