"""black-it: Halton, random-forest and best-batch samplers in turn, on the distance that we give it."""

import numpy as np
from black_it.calibrator import Calibrator
from black_it.loss_functions.base import BaseLoss
from black_it.samplers.best_batch import BestBatchSampler
from black_it.samplers.halton import HaltonSampler
from black_it.samplers.random_forest import RandomForestSampler

from benchmarks import baseline
from benchmarks.peers.exchange import serve

SAMPLERS = (HaltonSampler, RandomForestSampler, BestBatchSampler)
BATCH, ENSEMBLE = 20, 4
WORST = 1e12  # its forest refuses NaN


class Distance(BaseLoss):
    def __init__(self, observed: list, weights: list) -> None:
        super().__init__()
        self.observed, self.weights = np.array(observed), np.array(weights)

    def compute_loss_1d(self, ensemble: np.ndarray, _: np.ndarray) -> float:
        miss = np.mean([baseline.moments(returns) for returns in ensemble], axis=0) - self.observed
        return float(np.nan_to_num(miss @ self.weights @ miss, nan=WORST, posinf=WORST))


def model(theta: np.ndarray, length: int, seed: int) -> np.ndarray:
    return baseline.path(np.array(theta, float), int(length), np.random.default_rng(seed))[:, None]


def search(observed: list, weights: list, paths: int, seed: int) -> dict:
    bounds = np.array(list(baseline.BOUNDS.values())).T
    shaped_like_data = model(bounds.mean(axis=0), baseline.LENGTH, 0)
    calibrator = Calibrator(
        loss_function=Distance(observed, weights),
        real_data=shaped_like_data,
        model=model,
        parameters_bounds=bounds,
        parameters_precision=(bounds[1] - bounds[0]) / 1000,
        ensemble_size=ENSEMBLE,
        samplers=[sampler(batch_size=BATCH) for sampler in SAMPLERS],
        verbose=False,
        random_state=seed,
        n_jobs=1,
    )
    ranked, _ = calibrator.calibrate(paths // (BATCH * ENSEMBLE))
    return {"estimate": ranked[0], "paths": len(ranked) * ENSEMBLE}


if __name__ == "__main__":
    serve(search)
