"""Where the shipped checkpoints are. Asking does not load torch."""

from pathlib import Path


def shipped_checkpoints() -> dict[str, Path]:
    """By model name. A wheel holds them inside the package, a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "checkpoints" if (package / "checkpoints").is_dir() else package.parent / "checkpoints"
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}
