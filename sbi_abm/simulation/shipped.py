"""Where the shipped checkpoints are. Asking does not load torch."""

from pathlib import Path

from sbi_abm.simulation.task import Task


def shipped_checkpoints() -> dict[str, Path]:
    """By model name. A wheel holds them inside the package, a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "checkpoints" if (package / "checkpoints").is_dir() else package.parent / "checkpoints"
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def has_shipped_checkpoint(task: Task) -> bool:
    """Whether one has this task's model, series, prior and period, and its moments among its own."""
    if task.model.name not in shipped_checkpoints():
        return False
    if task.stride > 1 or not task.moments.is_fact[~task.moments.is_sign].all():
        return False
    own = task.to_record()
    usual = Task(task.model.name).to_record()
    same = all(own.get(key) == usual.get(key) for key in own.keys() - {"moments", "lengths", "blemishes", "period"})
    return same and set(own["moments"]) <= set(usual["moments"])
