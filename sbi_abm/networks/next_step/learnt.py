"""The next-step network as the rest of the package uses it: numpy in and out, trained, and stored."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from scipy.special import ndtr

from sbi_abm.files.sealed import Arrays, Record, under, within
from sbi_abm.models.priors import Prior
from sbi_abm.networks.isolation import find_device, seeded
from sbi_abm.networks.network import weights_of
from sbi_abm.networks.next_step import older
from sbi_abm.networks.next_step.past import Past
from sbi_abm.networks.next_step.recall import Scale
from sbi_abm.networks.next_step.soap import Soap
from sbi_abm.networks.next_step.summed import summed
from sbi_abm.networks.next_step.transition import Transition
from sbi_abm.networks.optimise import Examples, History, optimise

GROUP = 8  # steps of one path, which share a pass through theta's tower
BATCH = 256  # groups; more where there are so many that an epoch would take over LONGEST_EPOCH batches
LONGEST_EPOCH = 2500
RATE = 0.007
MOST_HELD_OUT = 6000  # groups
MOST_WILD = 0.1  # a path with a larger share of exploded steps has failed


def exploded(rows: np.ndarray) -> np.ndarray:
    """For each path of `rows` (..., steps, columns)."""
    return rows[..., -1].mean(axis=-1) < 1 - MOST_WILD


def spaced_steps(lengths: np.ndarray, count: float, rng: np.random.Generator) -> np.ndarray:
    """About so many steps of each path, evenly spaced from a random start, in whole groups: (paths, steps)."""
    count = GROUP * max(1, int(count / GROUP))
    places = (np.arange(count) + rng.random((len(lengths), 1))) / count
    return (places * lengths[:, None]).astype(int)


@dataclass(frozen=True)
class Groups:
    """Training examples."""

    theta: np.ndarray  # (n, parameters), encoded
    rows: np.ndarray  # (n, GROUP, columns), in half precision to save memory

    @classmethod
    def of(cls, theta: np.ndarray, rows: np.ndarray) -> "Groups":
        """From a row of theta for each path, and its `rows` (paths, a multiple of GROUP, columns)."""
        grouped = rows.astype(np.float16).reshape(-1, GROUP, rows.shape[2])
        return cls(theta.repeat(rows.shape[1] // GROUP, axis=0), grouped)


@dataclass(frozen=True, eq=False)
class NextStep:
    """A network, with the way in which it reads theta and series.

    Attributes:
        prior: Of the free parameters.
        unbounded: For each, whether the network takes its normal score in place of its quantile.
        past: Turns paths into its rows.
        network: The density of a row's residuals.
    """

    prior: Prior
    unbounded: np.ndarray
    past: Past
    network: Transition

    @classmethod
    def untrained(cls, prior: Prior, past: Past, seed: int = 0, components: int = 3) -> "NextStep":
        with seeded(seed):
            network = Transition(len(prior), past.columns, len(past.hidden_sizes), components)
        return cls(prior, np.isinf(prior.low) | np.isinf(prior.high), past, network)

    def encode(self, scores: np.ndarray) -> np.ndarray:
        """Theta for the network: with mean zero and variance one, and linear in it under a uniform or normal prior."""
        unit = ndtr(scores)
        for column, marginal in enumerate(self.prior.values()):
            if marginal.discrete:  # every score in an integer's cell is the same theta
                unit[:, column] = marginal.to_unit(marginal.from_unit(unit[:, column]))
        return np.where(self.unbounded, scores, (unit - 0.5) * np.sqrt(12)).astype(np.float32)

    def train(self, pieces: Sequence[Groups], epochs: int, seed: int, device: str = "cpu") -> History:
        """Goes on from the present weights, and returns the losses by epoch. The first groups are held out."""
        theta = torch.from_numpy(np.concatenate([piece.theta for piece in pieces]))
        rows = torch.from_numpy(np.concatenate([piece.rows for piece in pieces]))
        examples = Examples(theta, rows, min(len(rows) // 20, MOST_HELD_OUT), torch.Tensor.float)
        batch = max(BATCH, len(rows) // LONGEST_EPOCH)
        found = find_device(device)
        with seeded(seed, device=found):
            return optimise(self.network, examples, epochs, found, batch, lambda weights, _: Soap(weights, RATE))

    def log_likelihood(self, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Of one series' tame rows, as a function of rows of normal scores, up to a constant."""
        of_encoded = summed(self.network, rows[rows[:, -1] > 0])
        return lambda scores: of_encoded(self.encode(scores))

    def to_record(self) -> Record:
        past = self.past
        header = {
            "series": list(map(asdict, past.series)),
            "inputs": list(map(asdict, past.inputs)),
            "components": self.network.components,
        }
        arrays = {name: getattr(past, name) for name in ("whitening", "hidden_slopes", "hidden_sizes")}
        return header, arrays | {"unbounded": self.unbounded} | under("network", weights_of(self.network))

    @classmethod
    def from_record(cls, prior: Prior, header: dict, arrays: Arrays) -> "NextStep":
        header, arrays = older.brought_up_to_date(header, arrays, len(prior))
        series = tuple(Scale(**fields) for fields in header["series"])
        inputs = tuple(Scale(**fields) for fields in header["inputs"])
        past = Past(series, inputs, arrays["whitening"], arrays["hidden_slopes"], arrays["hidden_sizes"])
        weights = within("network", arrays)
        if 3 * header["components"] != weights["mixture.bias"].shape[1]:
            raise ValueError("its network does not match its weights")
        network = cls.untrained(prior, past, components=header["components"]).network
        with seeded(0):
            network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return cls(prior, arrays["unbounded"], past, network)

    def __reduce__(self) -> tuple:
        return NextStep.from_record, (self.prior, *self.to_record())
