"""pyABC's sequential Monte Carlo at its defaults, on the distance that we give it."""

import logging

import numpy as np
import pyabc

from benchmarks import baseline
from benchmarks.peers.exchange import serve

NAMES = list(baseline.BOUNDS)
FAR = 1e6  # the distance of a path that diverged


def sample(observed: list, scaling: dict, particles: int, paths: int, seed: int) -> dict:
    """It stops after the generation in which it passes `paths`, so none of its work is thrown away."""
    logged, median, spread = (np.array(scaling[part]) for part in ("logged", "median", "spread"))
    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # pyABC draws from the global generator

    def features(moments: np.ndarray) -> dict:
        moments[logged] = np.log(moments[logged])
        return {"features": np.arcsinh((moments - median) / spread)}

    def model(theta: dict) -> dict:
        return features(baseline.moments(baseline.path(np.array([theta[n] for n in NAMES]), baseline.LENGTH, rng)))

    def distance(first: dict, second: dict) -> float:
        value = float(np.linalg.norm(first["features"] - second["features"]))
        return value if value < FAR else FAR

    marginals = {name: pyabc.RV("uniform", low, high - low) for name, (low, high) in baseline.BOUNDS.items()}
    prior, target = pyabc.Distribution(**marginals), features(np.array(observed))
    search = pyabc.ABCSMC(model, prior, distance, particles, sampler=pyabc.SingleCoreSampler())
    search.new("sqlite://", target)  # a database in memory
    history = search.run(max_total_nr_simulations=paths)
    theta, weights = history.get_distribution()
    return {
        "tolerance": history.get_all_populations()["epsilon"].iloc[-1],
        "effective_sample_size": weights.sum() ** 2 / (weights**2).sum(),
        "paths": int(history.total_nr_simulations),
        "mean": weights @ theta[NAMES].to_numpy(),
        "target": target["features"],
    }


if __name__ == "__main__":
    logging.disable(logging.INFO)
    serve(sample)
