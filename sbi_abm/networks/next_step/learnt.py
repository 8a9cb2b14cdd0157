"""The next-step network as the rest of the package uses it: numpy in and out, trained, and stored."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch

from sbi_abm.files.sealed import Arrays, under, within
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.network import weights_of
from sbi_abm.networks.next_step.past import Past, Scale
from sbi_abm.networks.next_step.soap import Soap
from sbi_abm.networks.next_step.summed import summed
from sbi_abm.networks.next_step.transition import Transition
from sbi_abm.networks.optimise import Examples, History, optimise

GROUP = 8  # steps of one path, which share a pass through theta's tower
BATCH = 256  # groups
RATE = 0.007
MOST_HELD_OUT = 6000  # groups


@dataclass(frozen=True)
class Groups:
    """Training examples."""

    theta: np.ndarray  # (n, parameters)
    rows: np.ndarray  # (n, GROUP, columns), in half precision to save memory

    @classmethod
    def of(cls, theta: np.ndarray, rows: np.ndarray) -> "Groups":
        """From a row of theta for each path, and its `rows` (paths, a multiple of GROUP, columns)."""
        grouped = rows.astype(np.float16).reshape(-1, GROUP, rows.shape[2])
        return cls(theta.repeat(rows.shape[1] // GROUP, axis=0), grouped)


@dataclass(frozen=True, eq=False)
class NextStep:
    """A network, and how it reads series. It takes theta as float32 of about unit scale."""

    past: Past
    network: Transition

    @classmethod
    def untrained(cls, past: Past, parameters: int, seed: int = 0) -> "NextStep":
        with seeded(seed):
            return cls(past, Transition(parameters, past.columns))

    def train(self, pieces: Sequence[Groups], epochs: int, seed: int) -> History:
        """Goes on from the present weights, and returns the losses by epoch. The first groups are held out."""
        theta = torch.from_numpy(np.concatenate([piece.theta for piece in pieces]))
        rows = torch.from_numpy(np.concatenate([piece.rows for piece in pieces]))
        examples = Examples(theta, rows, min(len(rows) // 20, MOST_HELD_OUT), torch.Tensor.float)
        with seeded(seed):
            return optimise(
                self.network, examples, epochs, torch.device("cpu"), BATCH, lambda weights, _: Soap(weights, RATE)
            )

    def log_likelihood(self, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Of one series' tame rows, as a function of rows of theta, up to a constant."""
        return summed(self.network, rows[rows[:, -1] > 0])

    def to_record(self) -> tuple[dict, Arrays]:
        scales = {"series": list(map(asdict, self.past.series)), "inputs": list(map(asdict, self.past.inputs))}
        return scales, {"whitening": self.past.whitening} | under("network", weights_of(self.network))

    @classmethod
    def from_record(cls, header: dict, arrays: Arrays, parameters: int) -> "NextStep":
        weights = within("network", arrays)
        if "series" in header:
            series = tuple(Scale(**fields) for fields in header["series"])
            inputs = tuple(Scale(**fields) for fields in header["inputs"])
            restored = cls.untrained(Past(series, inputs, arrays["whitening"]), parameters)
        else:
            restored = cls.untrained(Past.plain([Scale(**header)]), parameters)
            weights = weights_of(restored.network) | _from_format_1(weights)
        with seeded(0):
            restored.network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return restored


def _from_format_1(old: Arrays) -> Arrays:
    """Format 1 is the case of one series with no regression, whose slopes stay at zero, under other names."""
    weights = {name.removeprefix("_embedding_net."): old[name] for name in old if name.startswith("_embedding_net.")}
    for part, shape in (("weight", (1, -1, old["net._means_layer.weight"].shape[1])), ("bias", (1, -1, 1))):
        heads = [old[f"net._{head}_layer.{part}"] for head in ("logits", "means", "unconstrained_diagonal")]
        weights[f"mixture.{part}"] = np.concatenate(heads).reshape(shape)
    weights["gates.weight"] = weights["gates.weight"][None]
    weights["gates.bias"] = weights["gates.bias"][None, :, None]
    return weights
