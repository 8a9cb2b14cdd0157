"""sbi's NPE: as it comes, and tuned, with our network on rows that are already transformed."""

import contextlib
import logging
import time
import warnings
from functools import partial

import numpy as np
import torch
from sbi.inference import NPE
from sbi.samplers.rejection.rejection import LowAcceptanceError
from sbi.utils import BoxUniform, within_support

from benchmarks.peers.exchange import serve
from sbi_abm.networks.from_sbi import InSbiTerms
from sbi_abm.networks.mixture import AutoregressiveMixture

LEAK_ROWS = 1000
LEAK_DRAWS = 200


def read(rows: str) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array, dtype=torch.float32) for name, array in np.load(rows).items()}


def defaults(rows: str, draws: int, epochs: int | None = None, series: int = 0) -> dict:
    """Draws for the `observations`; or, where there are test rows, their densities and the time to sample `series`."""
    data = read(rows)
    prior = BoxUniform(data["low"], data["high"])
    started = time.process_time()
    trainer = NPE(prior, show_progress_bars=False)
    cap = {"max_num_epochs": epochs} if epochs else {}
    flow = trainer.append_simulations(data["theta"], data["moments"]).train(**cap).eval()
    answer = {"seconds": time.process_time() - started, "epochs": trainer.summary["epochs_trained"][-1]}
    sample = partial(trainer.build_posterior().sample, (draws,), show_progress_bars=False)
    if "observations" in data:
        return answer | {"draws": [sample(observation) for observation in data["observations"]]}

    # Its flow leaks out of the prior, and its posterior makes up for that. So do these densities.
    with torch.no_grad():
        parts = data["test_moments"][:LEAK_ROWS].split(50)
        inside = torch.cat([within_support(prior, flow.sample((LEAK_DRAWS,), part)).float().mean(0) for part in parts])
        correction = -inside.clamp(min=1 / LEAK_DRAWS).log().mean()
        answer["log_densities"] = correction - flow.loss(data["test_theta"], data["test_moments"])
    started = time.process_time()
    for moments in data["test_moments"][:series]:  # one at a time is its quicker way, since it rejects what leaks
        with contextlib.suppress(LowAcceptanceError):  # a call that is cut off counts as done, which can only help it
            sample(moments, max_sampling_time=1)
    return answer | {"sampling": time.process_time() - started}


def tuned(rows: str, epochs: int, batch: int, rates: list[float], width: int, **_: object) -> dict:
    """Its rate is constant, so it is called again at lower ones, which share the epochs."""
    data = read(rows)
    outputs = data["scores"].shape[1]
    started = time.process_time()
    mixture = AutoregressiveMixture([True] * outputs, data["features"].shape[1], width)
    network = InSbiTerms(mixture, data["scores"].shape[1:], data["features"].shape[1:])
    prior = torch.distributions.MultivariateNormal(torch.zeros(outputs), torch.eye(outputs))
    trainer = NPE(prior, lambda *_: network, show_progress_bars=False)
    trainer.append_simulations(data["scores"], data["features"])
    for rate, share in zip(rates, np.array_split(range(epochs), len(rates)), strict=True):
        if len(share):
            flow = trainer.train(
                training_batch_size=batch,
                learning_rate=rate,
                validation_fraction=0.02,
                max_num_epochs=len(share),
                force_first_round_loss=True,
            )
    finished = time.process_time()
    with torch.no_grad():
        log_densities = -flow.loss(data["test_scores"], data["test_features"])
    return {
        "seconds": finished - started,
        "since_start": finished,
        "log_densities": log_densities,
    }


def answer(work: str, **job: object) -> dict:
    torch.manual_seed(0)
    return {"defaults": defaults, "tuned": tuned}[work](**job)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # that it has not converged, and that it leaks
    serve(answer)
