"""The density of theta's normal scores given features: an ensemble of networks, with numpy going in and coming out.

Features are an array (rows, moments + 1): the scaled moments, then the series' length. Beside them goes `hidden`,
which marks the moments that a row does not show.

Some training rows are also blurred: their moments get errors with heavy tails, and the network is told so. Asked with
`blurred`, it gives the posterior for a model that may have any few moments wrong (Ward et al., 2022).
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sbi_abm.errors import unknown, whole_number
from sbi_abm.files.sealed import Arrays, Record, under, within
from sbi_abm.kernels import seeding
from sbi_abm.memory import require_memory
from sbi_abm.networks.isolation import find_device, seeded
from sbi_abm.networks.network import Architecture, weights_of
from sbi_abm.networks.optimise import Estimator, Examples, History
from sbi_abm.networks.selection import Training, select

BATCH = 8192  # draws in one pass through the network: few enough to stay in cache
ROWS_AT_ONCE = 1024  # likewise for log densities, which pass through the embedding too
WHOLE_ROWS = 0.5  # the share of training rows that keep every moment
BLURRED_ROWS = 0.12  # among the others
BLURRED = -0.5  # in the mask, where one stands for a hidden moment
SMALL_ERROR = 0.08  # of every blurred moment, in spreads of the prior
LARGE_ERROR = 0.25  # the scale of a Cauchy error
LARGE_ERRORS = 0.35  # the share of blurred moments that get one
SHARED_ERROR = 0.3  # of all together, as a share of the gap between two simulations: a wrong model moves many at once
EMULATED_HELD_OUT = 2000
TRAINERS = ("fast", "sbi")


@dataclass(frozen=True, eq=False)
class Density:
    architecture: Architecture  # a member may be narrower than this
    networks: tuple[Estimator, ...]  # more than one is an ensemble, weighted equally
    masking: bool  # whether moments may be hidden
    blurring: bool = False  # whether they may be blurred

    def sample(
        self, features: np.ndarray, hidden: np.ndarray, n: int, seed: int, blurred: bool = False, paired: bool = False
    ) -> np.ndarray:
        """Float32 scores (rows, n, parameters). Adding rows changes no earlier row's draws.

        With `paired`, the mixture gives every row the same random numbers.
        """
        sharing = {"paired": True} if paired and self.architecture.estimator == "mixture" else {}
        members = len(self.networks)
        passes = members * -(-n // (members * BATCH))  # the members take turns
        together = int(np.clip(members * BATCH // n, 1, 64))
        with seeded(seeding.integer(seed, "draws")), torch.inference_mode():
            inputs = _masked(torch.as_tensor(features), torch.as_tensor(hidden), torch.tensor(blurred))
            padded = torch.nn.functional.pad(inputs, (0, 0, 0, -len(inputs) % together))  # same shapes, same rounding
            scores = np.empty((len(padded), n, self.architecture.outputs), np.float32)
            for start in range(0, len(padded), together):
                if paired:
                    torch.default_generator.manual_seed(seed)
                for turn in range(min(passes, n)):
                    place = scores[start : start + together, turn::passes]
                    network = self.networks[turn % members]
                    drawn = network.sample((place.shape[1],), padded[start : start + together], **sharing)
                    place[:] = drawn.swapaxes(0, 1).numpy()
        return scores[: len(inputs)]

    def log_prob(self, scores: np.ndarray, features: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Row by row; one row of scores or of features serves every row of the other."""
        rows = max(len(scores), len(features))
        with seeded(0), torch.inference_mode():
            targets = torch.as_tensor(scores, dtype=torch.float32).expand(rows, -1)
            inputs = _masked(torch.as_tensor(features), torch.as_tensor(hidden), torch.tensor(False)).expand(rows, -1)
            pairs = list(zip(targets.split(ROWS_AT_ONCE), inputs.split(ROWS_AT_ONCE), strict=True))
            each = torch.stack([torch.cat([-network.loss(*pair) for pair in pairs]) for network in self.networks])
            return each.logsumexp(dim=0).numpy() - np.log(len(self.networks))

    def to_record(self) -> Record:
        header = {
            "architecture": asdict(self.architecture),
            "members": len(self.networks),
            "widths": [network.embedding_net.entry.out_features for network in self.networks],
            "masking": self.masking,
            "blurring": self.blurring,
        }
        arrays: Arrays = {}
        for member, network in enumerate(self.networks):
            arrays |= under(f"network{member}", weights_of(network))
        return header, arrays

    @classmethod
    def from_record(cls, header: dict, arrays: Arrays) -> "Density":
        stored = header["architecture"]
        architecture = Architecture(**stored | {"flat": tuple(stored.get("flat", ()))})
        networks = []
        for member in range(header["members"]):
            width = header["widths"][member] if "widths" in header else architecture.width  # format 1 has none
            networks.append(replace(architecture, width=width).restore(within(f"network{member}", arrays)))
        return cls(architecture, tuple(networks), header["masking"], header.get("blurring", False))

    def __reduce__(self) -> tuple:
        return Density.from_record, self.to_record()


def train_density(
    scores: np.ndarray,
    features: np.ndarray,
    held_out: int,
    seed: int,
    *,
    flat: Sequence[int] = (),
    emulated: tuple[np.ndarray, np.ndarray] | None = None,
    estimator: str | None = None,
    trainer: str = "fast",
    epochs: int | None = None,
    width: int = 64,
    members: int | None = None,
    masking: bool = True,
    device: str = "cpu",
) -> tuple[Density, History]:
    """Trains a density. The options that are not described here are those of `sa.train`.

    Args:
        scores: What to model, float32 (rows, outputs), on about the scale of a standard normal.
        features: What it depends on, float32 (rows, moments + 1).
        held_out: How many of the first rows only validate.
        seed: Fixes the result.
        flat: The columns of `scores` that are normal scores under a flat prior.
        emulated: Other scores and features, which train a rival network.

    Returns:
        The density, and the losses by epoch of its best network.
    """
    if trainer not in TRAINERS:
        raise unknown("trainer", trainer, TRAINERS)
    epochs = None if epochs is None else whole_number("epochs", epochs)
    members = None if members is None else whole_number("members", members)
    outputs = scores.shape[1]
    inputs = 2 * features.shape[1] - 1  # each moment, its mask, and the length
    architecture = Architecture(estimator or "mixture", outputs, inputs, width, tuple(map(int, flat)))
    require_memory(20 * (50 + outputs) * width**2 * (members or 1), "Networks this wide, in training,")
    with seeded(0):
        prepare = partial(_hide_at_random, masking)
        examples = Examples(torch.as_tensor(scores), torch.as_tensor(features), held_out, prepare)
        others = None
        if emulated:
            others = Examples(torch.as_tensor(emulated[0]), torch.as_tensor(emulated[1]), EMULATED_HELD_OUT, prepare)
        kept = select(Training(examples, seed, find_device(device), trainer), architecture, epochs, members, others)
    return Density(architecture, tuple(member.network for member in kept), masking, masking), kept[0].history


def _masked(features: Tensor, hidden: Tensor, blurred: Tensor) -> Tensor:
    """The network's input: hidden moments become zero, and the mask follows. `blurred` is by row, or for all."""
    mask = torch.where(hidden, 1.0, BLURRED * blurred)
    return torch.cat([features[:, :-1] * ~hidden, features[:, -1:], mask], dim=1)


def _hide_at_random(masking: bool, features: Tensor) -> Tensor:
    """Most masked rows lose a moment or two, as most queries do, but every subset occurs."""
    shape = len(features), features.shape[1] - 1
    kind, rate = torch.rand(2, shape[0], 1, device=features.device)
    is_masked = (kind > WHOLE_ROWS) & masking
    is_blurred = (kind > 1 - BLURRED_ROWS) & masking
    hidden = (torch.rand(shape, device=features.device) < torch.where(is_blurred, rate / 5, rate**2)) & is_masked

    rows = is_blurred[:, 0].nonzero()[:, 0]
    chance, angle = torch.rand(2, len(rows), shape[1], device=features.device)
    large = (chance < LARGE_ERRORS) * torch.tan(3 * (angle - 0.5))  # nearly Cauchy, but within 14 of zero
    others = features[rows, :-1]
    shared = torch.randn_like(chance[:, :1]) * (others.roll(1, 0) - others.roll(2, 0))
    errors = SMALL_ERROR * torch.randn_like(large) + LARGE_ERROR * large + SHARED_ERROR * shared
    return _masked(features.index_add(0, rows, torch.nn.functional.pad(errors, (0, 1))), hidden, is_blurred)
