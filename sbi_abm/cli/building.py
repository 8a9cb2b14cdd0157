"""`models`, `simulate`, `merge` and `train`."""

import tomllib
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sbi_abm as sa
from sbi_abm.cli import options as shared
from sbi_abm.cli.options import Force, Inputs, Running, SeriesNames, Setup
from sbi_abm.errors import InputError, unknown

Output = Annotated[Path, Option("-o", "--output", help="The file to write.")]
RECIPE_KEYS = (
    "model",
    "rows",
    "moments",
    "length",
    "prior",
    "fixed",
    "series",
    "inputs",
    "period",
    "blemishes",
    "seed",
    "train",
)
TRAINING_KEYS = ("estimator", "trainer", "epochs", "width", "members", "masking", "forecast_steps", "device")


def models(model: Annotated[str | None, Argument(help="Show only this one; file.py:name works too.")] = None) -> None:
    """The models, their parameters and priors, and the shipped checkpoints."""
    import pandas as pd

    from sbi_abm.models.registry import BUILT_IN
    from sbi_abm.reporting.terminal import say, show_table
    from sbi_abm.simulation.shipped import shipped_checkpoints

    for name in [model] if model else BUILT_IN:
        task = sa.Task(name)
        found = task.model
        rows = {
            key: {"meaning": one.meaning, "prior": f"held; else {one}" if key in found.held else str(one)}
            for key, one in found.prior.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index").assign(default=task.defaults).rename_axis("parameter")
        show_table(table, f"{found.name}: {found.description}")
        for heading, names in (("Series", found.series), ("Hidden series", found.hidden), ("Inputs", found.inputs)):
            if names:
                say(f"{heading}: {', '.join(names)}.")
        shipped = "yes" if name in shipped_checkpoints() else "no, so fit trains one"
        say(f"Shipped checkpoint: {shipped}.")


def simulate(
    model: Annotated[str, Argument(help="A built-in model, or your own as file.py:name.")],
    *,
    n: Annotated[int, Option("-n", "--rows", parser=shared.count, metavar="N", help="Rows in the finished bank.")],
    output: Output,
    length: Annotated[str | None, Option(help="Of each path (default 2500), or a range such as 250:30000.")] = None,
    series: SeriesNames = None,
    inputs: Inputs = None,
    start: Annotated[int, Option(metavar="ROW", help="The number of the first row, to make a part for merge.")] = 0,
    force: Force = False,
    setup: Setup,
    running: Running,
) -> None:
    """Simulate a bank. Run again, it resumes; with a larger -n, it extends."""
    from sbi_abm.diagnostics.divergence import describe_failures
    from sbi_abm.reporting.terminal import note, say

    try:
        bank = sa.simulate(
            setup.task(model, length, series, inputs), n, start=start, path=output, overwrite=force, **running.options
        )
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror}. Mend that, and the same command resumes."
        ) from error
    except KeyboardInterrupt:
        note("Interrupted. The same command resumes.")
        raise
    say(f"{output} holds this bank: {bank}")
    for sentence in describe_failures(bank.theta.to_numpy(), bank.failed, bank.task.prior):
        note(sentence)


def merge(
    parts: Annotated[list[Path], Argument(help="Banks that were simulated apart, with --start, in any order.")],
    *,
    output: Output,
    model: Annotated[str | None, Option(help="Your own, as file.py:name, if it was edited between the parts.")] = None,
    moments: shared.MomentNames = None,
    force: Force = False,
) -> None:
    """Merge the parts of a bank into the bank of one run."""
    from sbi_abm.reporting.terminal import say

    shared.check_free(output, force)
    bank = sa.Bank.merge(parts, model=model, moments=shared.chosen_moments(moments))
    bank.save(output)
    say(f"{output} holds this bank: {bank}")


def train(
    source: Annotated[Path, Argument(metavar="BANK_OR_RECIPE", help="A bank, or a .toml recipe that simulates one.")],
    *,
    output: Output,
    estimator: Annotated[str | None, Option(help="mixture, zuko_nice, zuko_maf, zuko_nsf, maf, nsf or mdn.")] = None,
    trainer: Annotated[str | None, Option(help="fast, or sbi for sbi's own trainer.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the bank.")] = None,
    width: Annotated[int | None, Option(help="Of the network (default 64).")] = None,
    members: Annotated[int | None, Option(help="Networks in an ensemble.")] = None,
    device: Annotated[str | None, Option(help="cpu, or a GPU such as cuda.")] = None,
    force: Force = False,
    running: Running,
) -> None:
    """Train a posterior, and save it as a checkpoint."""
    import pandas as pd

    from sbi_abm.reporting.terminal import say, show_table

    shared.check_free(output, force)
    if output.resolve() == source.resolve():
        raise InputError("The checkpoint would replace its own source. Choose another name.")
    settings: dict = {"seed": running.seed}
    if source.suffix.lower() == ".toml":
        recipe = _read_recipe(source)
        settings = {"seed": running.seed or recipe.get("seed", 0), **recipe.get("train", {})}
        task = shared.make_task(
            recipe["model"],
            recipe.get("moments"),
            recipe.get("length"),
            recipe.get("prior", {}),
            recipe.get("fixed", {}),
            recipe.get("series"),
            str(source.parent / recipe["inputs"]) if "inputs" in recipe else None,
        ).replace(period=recipe.get("period"), blemishes=recipe.get("blemishes"))
        bank = sa.simulate(task, recipe["rows"], **running.options | {"seed": settings["seed"]})
    else:
        bank = sa.Bank.load(source)
    given: dict = {
        "estimator": estimator,
        "trainer": trainer,
        "epochs": epochs,
        "width": width,
        "members": members,
        "device": device,
    }
    posterior = sa.train(bank, **settings | {name: value for name, value in given.items() if value is not None})
    posterior.save(output)
    say("\n".join([f"{output}: {posterior}", *map(str, posterior.found)]))
    show_table(
        pd.DataFrame.from_dict(posterior.training["calibration"], orient="index").rename_axis("parameter"),
        "On held-out rows",
    )


def _read_recipe(path: Path) -> dict:
    try:
        recipe = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"The recipe {path} is not valid TOML: {error}") from error
    if not (isinstance(recipe.get("model"), str) and "rows" in recipe):
        raise InputError(f'The recipe {path} needs at least model = "NAME" and rows = N.')
    if not all(isinstance(recipe.get(key, {}), dict) for key in ("prior", "fixed", "train")):
        raise InputError(f"In the recipe {path}, prior, fixed and train are tables, as in [train].")
    for table, keys in ((recipe, RECIPE_KEYS), (recipe.get("train", {}), TRAINING_KEYS)):
        for key in table.keys() - set(keys):
            raise unknown(f"key in {path}:", key, keys)
    return recipe
