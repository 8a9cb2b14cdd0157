"""black-it: Halton, random-forest and best-batch samplers in turn, on the distance that we give it."""

import numpy as np
from black_it.calibrator import Calibrator
from black_it.loss_functions.base import BaseLoss
from black_it.samplers.best_batch import BestBatchSampler
from black_it.samplers.halton import HaltonSampler
from black_it.samplers.random_forest import RandomForestSampler

from benchmarks.peers.exchange import serve, simulated

SAMPLERS = (HaltonSampler, RandomForestSampler, BestBatchSampler)
BATCH = 25
ENSEMBLE = 4
WORST = 1e12  # its forest refuses NaN


class Distance(BaseLoss):
    def __init__(self, observed: list, weights: list) -> None:
        super().__init__()
        self.observed, self.weights = np.array(observed), np.array(weights)

    def compute_loss_1d(self, ensemble: np.ndarray, _: np.ndarray) -> float:
        miss = ensemble.mean(axis=0) - self.observed
        return float(np.nan_to_num(miss @ self.weights @ miss, nan=WORST, posinf=WORST))


def model(point: np.ndarray, length: int, seed: int) -> np.ndarray:
    """From the prior's unit cube to one path's moments, which stand in for its series."""
    return np.array(simulated(point, int(seed)))[:, None]


def search(observed: list, weights: list, parameters: int, paths: int, seed: int) -> dict:
    calibrator = Calibrator(
        loss_function=Distance(observed, weights),
        real_data=np.array(observed)[:, None],
        model=model,
        parameters_bounds=[[0.0005] * parameters, [0.9995] * parameters],
        parameters_precision=[0.001] * parameters,
        ensemble_size=ENSEMBLE,
        samplers=[sampler(batch_size=BATCH) for sampler in SAMPLERS],
        verbose=False,
        random_state=seed,
        n_jobs=1,
    )
    ranked, _ = calibrator.calibrate(paths // (BATCH * ENSEMBLE))
    return {"point": ranked[0], "paths": len(ranked) * ENSEMBLE}


if __name__ == "__main__":
    serve(search)
