"""Training and sampling against sbi and BayesFlow, on one bank and one fresh test set. It takes about 20 minutes.

A schedule that decays has no answer before its end, so "until a gain" is the time of the shortest whole run that
reaches it, on a ladder of epochs. Scoring, imports and the peers' transforms are outside every timing.
"""

import contextlib
import math
import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform, within_support
from scipy.stats import norm

import sbi_abm as sa
from benchmarks.contest import Contest
from benchmarks.peers.exchange import ask
from benchmarks.reference import TASK, timed
from sbi_abm.methods.npe import training
from sbi_abm.moments.scaling import Scaling
from sbi_abm.networks.network import Architecture

GOAL = 4.4  # nats
OUR_EPOCHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)
SBI_SETTINGS = {"training_batch_size": 512, "validation_fraction": 0.02}
SBI_RATES = (6e-3, 3e-3, 1e-3, 2e-4)
BAYESFLOW_SETTINGS = {"batch": 512, "rate": 1.2e-2, "depth": 3, "width": 64}


@dataclass(frozen=True)
class Size:
    rows: int = 100_000
    test_rows: int = 10_000
    series: int = 200
    draws: int = 1000
    epochs: int | None = None  # a cap on the trainers' defaults
    bayesflow_epochs: tuple[int, ...] = (6, 8, 10, 13)
    sbi_epochs: tuple[int, ...] = (4, 8, 12, 16)


SMOKE = Size(rows=2000, test_rows=200, series=2, draws=20, epochs=1, bayesflow_epochs=(1,), sbi_epochs=(1,))
tensor = partial(torch.tensor, dtype=torch.float32)


class Data:
    """The bank and the test set, as they are and through our transforms."""

    def __init__(self, size: Size) -> None:
        banks = (sa.simulate(TASK, n, seed, threads=1) for seed, n in enumerate((size.rows, size.test_rows)))
        self.bank, test = (bank.take(np.flatnonzero(~bank.failed)) for bank in banks)
        self.theta, self.moments = test.theta.to_numpy(), test.moments.to_numpy()
        scaling = Scaling.fit(self.bank.moments.to_numpy())
        self.transformed = {}
        for prefix, bank in (("", self.bank), ("test_", test)):
            self.transformed[f"{prefix}scores"] = TASK.prior.to_normal(bank.theta.to_numpy()).astype(np.float32)
            self.transformed[f"{prefix}features"] = scaling(bank.moments.to_numpy()).clip(-10, 10).astype(np.float32)

    def gain(self, log_densities: Any) -> float:
        return float(np.mean(np.asarray(log_densities) - TASK.prior.log_prob(self.theta)))

    def gain_over_scores(self, log_densities: Any) -> float:
        """The same number, since a ratio of densities does not depend on the coordinates."""
        return float(np.mean(np.asarray(log_densities) - norm.logpdf(self.transformed["test_scores"]).sum(axis=1)))


def ours(data: Data, **options: Any) -> tuple[dict, Any]:
    """`seconds` is the whole call, with the verdict and the checks; `network_seconds` is its training loop alone."""
    loops, optimise = [], training.optimise

    def clocked(*arguments: Any, **keywords: Any) -> Any:
        seconds, history = timed(lambda: optimise(*arguments, **keywords))
        loops.append(seconds)
        return history

    with mock.patch.object(training, "optimise", clocked):
        seconds, posterior = timed(lambda: sa.train(data.bank, **options))
    gain = data.gain(posterior.log_prob(data.theta, data.moments))
    epochs = len(posterior.training["history"])
    return {"epochs": epochs, "seconds": seconds, "network_seconds": loops[0], "gain": gain}, posterior


def sbi_defaults(data: Data, size: Size) -> tuple[dict, Any]:
    """Its flow leaks out of the prior, and its posterior makes up for that: `gain` is with this correction."""
    torch.manual_seed(0)
    prior = BoxUniform(tensor(TASK.prior.low), tensor(TASK.prior.high))
    trainer = NPE(prior, show_progress_bars=False)
    rows = tensor(data.bank.theta.to_numpy()), tensor(data.bank.moments.to_numpy())
    cap = {"max_num_epochs": size.epochs} if size.epochs else {}
    seconds, flow = timed(lambda: trainer.append_simulations(*rows).train(**cap))
    with torch.no_grad():
        gain = data.gain(-flow.eval().loss(tensor(data.theta), tensor(data.moments)))
        parts = tensor(data.moments[: 5 * size.series]).split(50)
        inside = torch.cat([within_support(prior, flow.sample((200,), part)).float().mean(dim=0) for part in parts])
    correction = -inside.clamp(min=1 / 200).log().mean().item()
    figures = {"epochs": trainer.summary["epochs_trained"][-1], "seconds": seconds, "gain": gain + correction}
    return figures | {"gain_before_correction": gain}, trainer.build_posterior()


def sbi_sampling(posterior: Any, moments: np.ndarray, draws: int) -> tuple[dict, dict]:
    """The seconds that both of its ways take, and how many of their calls were cut off: it rejects what leaks."""

    def cut_off(sample: Callable, given: torch.Tensor, limit: float) -> bool:
        try:
            sample((draws,), given, max_sampling_time=limit, show_progress_bars=False)
        except RuntimeError as error:
            if "max_sampling_time" not in str(error):
                raise
            return True
        return False

    ways = {
        "sbi_batched": timed(lambda: int(cut_off(posterior.sample_batched, tensor(moments), len(moments) / 2))),
        "sbi_one_by_one": timed(lambda: sum(cut_off(posterior.sample, row, 1) for row in tensor(moments))),
    }
    return {name: way[0] for name, way in ways.items()}, {name: way[1] for name, way in ways.items()}


def sbi_tuned(data: Data, epochs: int) -> dict:
    """Its trainer with our transforms and our network. Its rate is constant, so it is called again at lower ones."""
    torch.manual_seed(0)
    rows, dimension = {name: tensor(array) for name, array in data.transformed.items()}, len(TASK.prior)
    network = Architecture(Architecture.usual_estimator(dimension), dimension, len(TASK.moments)).build_plain()
    prior = torch.distributions.MultivariateNormal(torch.zeros(dimension), torch.eye(dimension))
    trainer = NPE(prior, lambda *_: network, show_progress_bars=False)
    trainer.append_simulations(rows["scores"], rows["features"])
    options = SBI_SETTINGS | {"max_num_epochs": math.ceil(epochs / len(SBI_RATES)), "force_first_round_loss": True}
    with warnings.catch_warnings(action="ignore"):  # that it has not converged
        seconds, flows = timed(lambda: [trainer.train(learning_rate=rate, **options) for rate in SBI_RATES])
    with torch.no_grad():
        gain = data.gain_over_scores(-flows[-1].eval().loss(rows["test_scores"], rows["test_features"]))
    return {"epochs": sum(trainer.summary["epochs_trained"]), "seconds": seconds, "gain": gain}


def bayesflow(data: Data, size: Size, epochs: int) -> dict:
    rows = Path("rows.npz").resolve()
    np.savez(rows, **data.transformed)
    job = {"rows": str(rows), "epochs": epochs, "series": size.series, "draws": size.draws}
    (answer,) = ask("bayesflow", [job | BAYESFLOW_SETTINGS])
    return {"epochs": epochs, "gain": data.gain_over_scores(answer.pop("log_densities")), **answer}


def until(goal: float, runs: Iterable[dict]) -> dict:
    """The first run that reaches the goal, or else the last, and the gains on the way there."""
    gains = {}
    for run in runs:
        gains[str(run["epochs"])] = run["gain"]
        if run["gain"] >= goal:
            break
    return run | {"reached": run["gain"] >= goal, "gains_by_epochs": gains}


def speed_up(peer: dict, own: dict) -> dict:
    """None where we fell short of the gain. Where the peer did, these are lower bounds."""
    timings = {"whole_call": own["seconds"], "network_alone": own["network_seconds"]}
    return {name: peer["seconds"] / seconds if own.get("reached", True) else None for name, seconds in timings.items()}


def run(contest: Contest, size: Size) -> None:
    data = Data(size)
    sa.train(data.bank.take(slice(1000)), epochs=1)  # torch imports much on its first step
    usual, posterior = ours(data, epochs=size.epochs)
    queries = data.moments[: size.series]
    sampling = {"ours": [timed(lambda: posterior.sample(queries, size.draws))[0] for _ in range(2)][-1]}
    contest.keep(rows=len(data.bank), test_rows=len(data.theta), ours_defaults=usual, sampling_seconds=sampling)

    unmasked = cache(lambda epochs: ours(data, epochs=epochs, masking=False)[0])
    ladder = OUR_EPOCHS[: size.epochs]
    own = until(GOAL, map(unmasked, ladder))
    contest.keep(goal=GOAL, ours_until_goal=own)
    jax = until(GOAL, (bayesflow(data, size, epochs) for epochs in size.bayesflow_epochs))
    sampling["bayesflow"] = jax.pop("sampling")
    contest.keep(bayesflow_until_goal=jax | BAYESFLOW_SETTINGS | {"speed_up": speed_up(jax, own)})
    tuned = until(GOAL, (sbi_tuned(data, epochs) for epochs in size.sbi_epochs))
    contest.keep(sbi_until_goal=tuned | SBI_SETTINGS | {"rates": SBI_RATES, "speed_up": speed_up(tuned, own)})

    default, sbi_posterior = sbi_defaults(data, size)
    contest.keep(
        sbi_defaults=default | {"speed_up": speed_up(default, usual), "our_lead": usual["gain"] - default["gain"]}
    )
    matched = until(default["gain"], map(unmasked, ladder))
    contest.keep(ours_until_sbi_gain=matched | {"speed_up": speed_up(default, matched)})
    seconds, cut_off = sbi_sampling(sbi_posterior, queries, size.draws)
    sampling |= seconds
    ratios = {name: seconds / sampling["ours"] for name, seconds in sampling.items() if name != "ours"}
    contest.keep(sampling_calls_cut_off=cut_off, sampling_speed_up=ratios)


def main() -> None:
    contest = Contest.begin("training", __doc__, ["bayesflow"])
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # sbi writes its logs where it runs
        run(contest, SMOKE if contest.smoke else Size())


if __name__ == "__main__":
    main()
