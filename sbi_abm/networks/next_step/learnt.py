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
from sbi_abm.networks.next_step.mixture import Mixture
from sbi_abm.networks.next_step.past import Hidden, Past
from sbi_abm.networks.next_step.recall import Recall, Scale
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
WILD_DAY = 2e-4  # the chance that is set aside for a return unlike any that the model gives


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
class Prediction:
    """The distribution of one series at some steps, in the data's units: `origin + scale * mixture`."""

    mixture: Mixture
    origin: np.ndarray
    scale: np.ndarray

    def pooled(self, log_weights: np.ndarray) -> "Prediction":
        """Of the one path, over all the rows of theta, with weights (rows, steps)."""
        return Prediction(self.mixture.pooled(log_weights), self.origin[0], self.scale[0])

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self.mixture.log_density((values - self.origin) / self.scale) - np.log(self.scale)

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return self.mixture.cdf((values - self.origin) / self.scale)

    def quantile(self, share: float) -> np.ndarray:
        return self.origin + self.scale * self.mixture.quantile(share)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draws with wild days, and without: (2, rows of theta, steps)."""
        return self.origin + self.scale * self.mixture.sample(rng)


@dataclass(frozen=True, eq=False)
class NextStep:
    """A network, with the way in which it reads theta and series.

    Attributes:
        prior: Of the free parameters.
        unbounded: For each, whether the network takes its normal score in place of its quantile.
        past: Turns paths into its rows.
        network: The density of a row's residuals.
        hidden: The names of the hidden series that it has learnt.
    """

    prior: Prior
    unbounded: np.ndarray
    past: Past
    network: Transition
    hidden: tuple[str, ...] = ()

    @classmethod
    def untrained(
        cls, prior: Prior, past: Past, seed: int = 0, components: int = 3, hidden: Sequence[str] = ()
    ) -> "NextStep":
        with seeded(seed):
            network = Transition(len(prior), past.columns, len(past.hidden.sizes), components)
        return cls(prior, np.isinf(prior.low) | np.isinf(prior.high), past, network, tuple(hidden))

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

    def predict(self, theta: np.ndarray, recalls: list[Recall], values: np.ndarray, index: int) -> Prediction:
        """Of one observed series at some steps, given the past and the series before it in the same period.

        Args:
            theta: Encoded, a row for each path. One path serves every row.
            recalls: The past of each step.
            values: (paths, steps, series). Those of this series and of later ones are not read.
            index: The series.
        """
        known = self.past.unmoved(recalls)
        known[..., :index] = values[..., :index]
        rows = self.past.rows(recalls, known)
        residuals, units = (part[..., index].astype(float) for part in self.past.residuals_and_units(rows))
        size = self.past.value_of_a_residual(index)
        mixture = self._mixture(theta, rows, index, 0.0 if self.past.series[index].levels else WILD_DAY)
        return Prediction(mixture, known[..., index] - size * residuals, size * units)

    def hidden_quantiles(
        self, theta: np.ndarray, recalls: list[Recall], values: np.ndarray, shares: Sequence[float]
    ) -> np.ndarray:
        """An array (shares, paths, steps, hidden series). For one path they are those over all the rows of theta."""
        count = len(self.past.series)
        rows = self.past.rows(recalls, values[..., :count])
        residuals = np.empty((len(shares), *rows.shape[:2], len(self.hidden)))
        for index in range(len(self.hidden)):
            mixture = self._mixture(theta, rows, count + index)
            mixture = mixture.pooled() if len(rows) == 1 else mixture
            for place, share in enumerate(shares):
                residuals[place, ..., index] = mixture.quantile(share)
        return self.past.hidden_values(recalls, values, residuals)

    def _mixture(self, theta: np.ndarray, rows: np.ndarray, index: int, wild: float = 0.0) -> Mixture:
        """Of one output's residual over its unit, with the shape (rows of theta, steps)."""
        with seeded(0), torch.no_grad():
            steps = self.network.read_rows(torch.from_numpy(rows))
            parts = self.network.mixtures(torch.from_numpy(theta), steps, slice(index, index + 1))
            logits, means, precisions = (part[0].unflatten(1, (len(theta), -1)) for part in parts)
            return Mixture(logits.log_softmax(dim=0), means, precisions, wild)

    def to_record(self) -> Record:
        past = self.past
        header = {
            "series": list(map(asdict, past.series)),
            "inputs": list(map(asdict, past.inputs)),
            "components": self.network.components,
            "hidden": list(self.hidden),
        }
        arrays = {"whitening": past.whitening, "unbounded": self.unbounded} | under("hidden", vars(past.hidden))
        return header, arrays | under("network", weights_of(self.network))

    @classmethod
    def from_record(cls, prior: Prior, header: dict, arrays: Arrays) -> "NextStep":
        header, arrays = older.brought_up_to_date(header, arrays, len(prior))
        series = tuple(Scale(**fields) for fields in header["series"])
        inputs = tuple(Scale(**fields) for fields in header["inputs"])
        past = Past(series, inputs, arrays["whitening"], Hidden(**within("hidden", arrays)))
        weights = within("network", arrays)
        if 3 * header["components"] != weights["mixture.bias"].shape[1]:
            raise ValueError("its network does not match its weights")
        network = cls.untrained(prior, past, components=header["components"]).network
        with seeded(0):
            network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return cls(prior, arrays["unbounded"], past, network, tuple(header["hidden"]))

    def __reduce__(self) -> tuple:
        return NextStep.from_record, (self.prior, *self.to_record())
