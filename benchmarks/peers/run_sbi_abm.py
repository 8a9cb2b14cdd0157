"""Our own side, in a process of its own as the peers are, so that it can be timed cold."""

import time

import numpy as np

import sbi_abm as sa
from benchmarks.peers.exchange import serve, warm_seconds
from sbi_abm.networks.density import train_density


def whole_call(rows: str, bank: str, series: int = 0, draws: int = 1, **options: object) -> dict:
    """All of `sa.train`, which also transforms the rows, prepares the verdict and checks itself."""
    data = dict(np.load(rows))
    simulations = sa.Bank.load(bank)
    train = sa.train  # naming it imports it
    started = time.process_time()
    posterior = train(simulations, **options)
    finished = time.process_time()
    return {
        "seconds": finished - started,
        "since_start": finished,
        "epochs": len(posterior.training["history"]),
        "log_densities": posterior.log_prob(data["test_theta"], data["test_moments"]),
        "sampling": series and warm_seconds(lambda: posterior.sample(data["test_moments"][:series], draws)),
    }


def tuned(rows: str, series: int, draws: int, **options: object) -> dict:
    """The network alone, on rows that are already transformed: the same job as a tuned peer's."""
    data = dict(np.load(rows))
    features, test_features = (np.pad(data[name], ((0, 0), (0, 1))) for name in ("features", "test_features"))
    flat = range(data["scores"].shape[1])
    started = time.process_time()
    density, _ = train_density(data["scores"], features, len(features) // 50, seed=0, flat=flat, **options)
    finished = time.process_time()
    hidden = np.zeros(data["test_features"].shape, bool)
    return {
        "seconds": finished - started,
        "since_start": finished,
        "log_densities": density.log_prob(data["test_scores"], test_features, hidden),
        "sampling": series and warm_seconds(lambda: density.sample(test_features[:series], hidden[:series], draws, 0)),
    }


def answer(work: str, **job: object) -> dict:
    return {"whole_call": whole_call, "tuned": tuned}[work](**job)


if __name__ == "__main__":
    serve(answer)
