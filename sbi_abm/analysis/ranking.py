"""Which model made this series?

Every model simulates equally many paths from its prior at the data's length, and a classifier learns which model a row
of moments came from. Its output at the data is the posterior probability of each model. A failed path teaches it
nothing, so a model pays for the share of its prior that diverges, as it does for a needlessly wide prior.

The shipped checkpoints hold such rows already, at many lengths, so for them only the rows that test the classifier are
simulated, and it is told each row's length.
"""

import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from sbi_abm.diagnostics.reach import FEWEST_ROWS, Reach
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.errors import InputError, whole_number
from sbi_abm.files import sealed
from sbi_abm.kernels import seeding
from sbi_abm.methods.run import judge, wanted_moments
from sbi_abm.methods.simulator import usual_budget
from sbi_abm.methods.survey import Survey
from sbi_abm.models.model import Model
from sbi_abm.models.registry import BUILT_IN
from sbi_abm.moments.pipeline import Moments, MomentsLike
from sbi_abm.moments.scaling import Scaling
from sbi_abm.progress import progress
from sbi_abm.results import tables
from sbi_abm.simulation.bank import Bank, draw_bank
from sbi_abm.simulation.observed import Data, DataLike, observe
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.shipped import has_shipped_checkpoint, shipped_checkpoints
from sbi_abm.simulation.task import Task, as_task
from sbi_abm.simulation.workers import ClientLike

CLASSIFIERS = 5  # each sees its own bootstrap sample, and their spread is the Monte Carlo error
EPOCHS = 3  # the fewest, before half as many at a tenth of the learning rate
STEPS = 1500  # where the rows are simulated, the epochs are raised to make about so many steps
STORED_ROWS = 10_000  # of each checkpoint, the nearest in length
TESTING_PATHS = 500  # of each model whose rows are stored
MODELS = tuple(name for name, model in BUILT_IN.items() if model.observes == "returns")

Tasks = Iterable[Task | Model | str] | Mapping[str, Task | Model | str]


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """What `sa.rank` returns.

    Attributes:
        table: By model, best first: `probability`, its Monte Carlo `error`, the `verdict`, the moments that `failed`,
            and the share of the prior that `diverged`.
        best: The most probable model's label. None means none of these.
        confusion: On held-out simulations: the true model by row, and the share given to each model by column.
        tasks: By label, at the data's length and with the moments that all were judged on.
        verdicts: By label.
        observed: The data.
        seed: As given.
        budget: The simulations of each model, stored ones included.
        seconds: How long it took.
    """

    table: pd.DataFrame
    best: str | None
    confusion: pd.DataFrame
    tasks: dict[str, Task]
    verdicts: dict[str, Verdict]
    observed: Data
    seed: int
    budget: int
    seconds: float

    @property
    def conclusion(self) -> str:
        """The answer in a sentence or two."""
        if self.best is None:
            cause = next((verdict.cause for verdict in self.verdicts.values() if verdict.cause), "")
            return f"None of these models can produce this data. {cause}".strip()
        probability, error = self.table.loc[self.best, ["probability", "error"]]
        lead = probability - self.table["probability"].iloc[1]
        close = bool(lead < 4 * error)  # two errors, each counted on both sides
        return (
            f"{self.best} is the most probable of these models, at {probability:.0%} (Monte Carlo error {error:.0%})."
            + (f" Its lead over {self.table.index[1]} is within that error; a larger budget may settle it." * close)
        )

    def __repr__(self) -> str:
        return f"{self.conclusion}\n{tables.formatted(self.table).to_string()}"

    def _repr_html_(self) -> str:
        return tables.to_html(self.conclusion, self.table)


def rank(
    tasks: Tasks | None,
    returns: DataLike,
    *,
    moments: MomentsLike | None = None,
    budget: int | None = None,
    seed: int = 0,
    without: Iterable[str] = (),
    strict: bool = False,
    threads: int | None = None,
    client: ClientLike = None,
) -> Ranking:
    """Each model's probability, given the data and equal chances beforehand.

    A classifier is trained on simulated moments, as in Pudlo and others (2016), "Reliable ABC model choice via random
    forests", but with neural networks.

    Args:
        tasks: Tasks, models or their names, as a list or by label; None for the built-in models of returns.
        returns: The data: a series, a frame of several, or an `Observed`.
        moments: Those that all are judged on. By default the first task's, but among built-in models with their own
            default moments, those that all of them have.
        budget: Paths to simulate for each model. By default the shipped checkpoints' rows are used where they serve.
        seed: The same seed and data give the same ranking.
        without: Moments to leave out.
        strict: Reject a model whose verdict would be "partial".
        threads: Cores to simulate on; by default all.
        client: A Dask client to simulate on, or its scheduler's address.

    Returns:
        The ranking, with each model's verdict.

    Example:
        >>> ranking = sa.rank(["garch", "alfarano_lux_wagner"], returns)  # doctest: +SKIP
        >>> ranking.table["probability"]  # doctest: +SKIP
    """
    started = time.perf_counter()
    named = _labelled(MODELS if tasks is None else tasks)
    common = moments or _usual_moments(list(named.values()))
    for label, task in named.items():
        task = task.replace(moments=common)
        named[label], data = observe(task.replace(moments=task.moments.named()), returns)
    stored = None if budget is not None else _stored_reaches(named)
    if budget is None:
        budget = min(usual_budget(task, 80_000) for task in named.values())
    paths = TESTING_PATHS if stored else whole_number("budget", budget, 2 * FEWEST_ROWS)

    verdicts = {}
    diverged = []
    training = []
    testing = []
    wanted = wanted_moments(named[label], data, without)
    wanted &= np.all([task.moments.is_fact | task.fitted for task in named.values()], axis=0)
    names = list(compress(data.moments.index, wanted))
    for number, (label, task) in enumerate(named.items()):
        bank = draw_bank(Runner(task, paths, threads, client), paths, seed, f"rank {number}")
        reach = stored[label] if stored else None
        verdicts[label] = _verdict(bank, reach, data, names, strict)
        diverged.append(bank.n_failed / len(bank))
        rows = np.column_stack([bank.moments[names], bank.lengths])[~bank.failed]
        if reach:
            testing.append(rows)
            training.append(_stored_rows(reach, names, task.lengths[0], 1 - diverged[-1]))
        else:
            testing.append(rows[: len(rows) // 10])
            training.append(rows[len(rows) // 10 :])
    values = np.append(data.moments[names], task.lengths[0])
    chances, confusion = _classify(training, testing, values, 0 if stored else STEPS, seed)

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
        budget=paths + (STORED_ROWS if stored else 0),
        seconds=time.perf_counter() - started,
    )


def _labelled(tasks: Tasks) -> dict[str, Task]:
    named = {label: as_task(task) for label, task in tasks.items()} if isinstance(tasks, Mapping) else {}
    for task in map(as_task, [] if isinstance(tasks, Mapping | str) else tasks):
        fixed = [f"{name}={value:g}" for name, value in task.fixed.items() if name not in task.model.held]
        label = " ".join([task.model.name, *fixed])
        named[label if label not in named else f"{label} {len(named) + 1}"] = task
    if len(named) < 2:
        raise InputError("Ranking needs a list of at least two models or tasks.")
    first = next(iter(named.values()))
    for label, task in named.items():
        same_series = set(task.series) == set(first.series)
        if same_series and task.series != first.series:
            named[label] = task.replace(series=first.series)
        if task.model.inputs != first.model.inputs or not (same_series or len(task.series) == len(first.series) == 1):
            raise InputError(f"{label} has other series or inputs than the first model. Rank tasks that share them.")
    return named


def _usual_moments(tasks: list[Task]) -> Moments:
    first = tasks[0].moments
    if all(task.model.name in MODELS and task.moments.names == Task(task.model).moments.names for task in tasks):
        return first.only(name for name in first if all(name in task.moments.names for task in tasks))
    return first


def _stored_reaches(tasks: dict[str, Task]) -> dict[str, Reach] | None:
    """From the shipped checkpoints, if they serve every task. Their networks are not needed, nor is torch."""
    reaches = {}
    for label, task in tasks.items():
        if not has_shipped_checkpoint(task):
            return None
        with sealed.opened("checkpoint", shipped_checkpoints()[task.model.name]) as (header, arrays):
            record = header["task"]
            shortest, longest = record["lengths"]
            if record.get("blemishes", False) != task.blemishes or not shortest <= task.lengths[0] <= longest:
                return None
            reaches[label] = Reach.from_arrays(Task.from_record(record).moments, sealed.within("reach", arrays))
    return reaches


def _stored_rows(reach: Reach, names: list[str], length: int, share: float) -> np.ndarray:
    """These moments and then the length, for a `share` of the rows nearest in length: that of the prior which runs."""
    moments, lengths = reach.examples(len(reach.held_out))
    nearest = np.sort(np.argsort(abs(np.log(lengths / length)))[:STORED_ROWS])  # back in their random order
    rows = np.column_stack([moments[:, [reach.moments.names.index(name) for name in names]], lengths])
    return rows[nearest[: round(share * len(nearest))]]


def _verdict(bank: Bank, stored: Reach | None, data: Data, names: list[str], strict: bool) -> Verdict:
    if bank.n_failed == len(bank):
        return Verdict("rejected", bank.task.moments.names)
    survey = Survey(stored, bank.take(slice(0))) if stored else Survey.of(bank)
    moments = survey.reach.moments
    data = replace(data, moments=data.moments.reindex(moments.names))
    return judge(survey, bank.task.replace(moments=moments), data, np.isin(moments.names, names), strict)


def _classify(
    training: list[np.ndarray], testing: list[np.ndarray], values: np.ndarray, steps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """From each model's rows: each classifier's probabilities at the data, and the confusion matrix of their mean."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    rng = seeding.generator(seed, "classifier")
    models = len(training)
    labels = np.repeat(np.arange(models), [len(rows) for rows in training])
    if len(set(labels)) < 2:
        raise InputError("All simulations failed for all models but at most one, so there is nothing to rank.")
    examples, queries = _whitened(np.concatenate(training), np.vstack([values, *testing]), rng)
    batch = min(512, len(labels) // 20)
    epochs = int(np.clip(steps * batch // len(labels), EPOCHS, 15))
    chances = np.zeros((CLASSIFIERS, len(queries), models))
    with (
        progress("ranking", CLASSIFIERS, " classifiers") as bar,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),  # products this small gain nothing from threads, which spin on a busy machine
    ):
        for member in chances:
            sample = rng.integers(len(labels), size=len(labels))
            state = int(rng.integers(2**31))
            classifier = MLPClassifier((64, 64), batch_size=batch, alpha=1e-2, warm_start=True, random_state=state)
            # The slow finish takes the optimiser's own noise out of the probabilities.
            for rate, passes in ((1e-2, epochs), (1e-3, epochs // 2)):
                classifier.set_params(learning_rate_init=rate, max_iter=passes).fit(examples[sample], labels[sample])
            member[:, classifier.classes_] = classifier.predict_proba(queries)
            bar.update()
    truths = np.repeat(np.arange(models), [len(rows) for rows in testing])
    counts = np.zeros((models, models))
    np.add.at(counts, (truths, chances[:, 1:].mean(axis=0).argmax(axis=1)), 1)
    return chances[:, 0], counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _whitened(examples: np.ndarray, queries: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Both, on the scale of the examples. Models differ in how moments move together, which whitening brings out."""
    scaling = Scaling.fit(rng.permutation(examples))
    features = scaling(examples)
    centre = features.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(features.T))
    whiten = axes / np.sqrt(variances + 1e-4)
    return [np.clip((rows - centre) @ whiten, -10, 10).astype(np.float32) for rows in (features, scaling(queries))]
