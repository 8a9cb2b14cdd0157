"""What the default moments of several series are worth: on `behavioural_nk`, and for `market` with volume.

python -m benchmarks.several_series [macro | volume]
"""

import sys
import time

import numpy as np

import sbi_abm as sa
from benchmarks.reference import record
from sbi_abm.diagnostics.calibration import coverage


def macro(rows: int = 155_000) -> dict:
    """NPE's error at the published values, and its coverage over the prior. About 100,000 of the rows stay finite."""
    task = sa.Task("behavioural_nk", length=500)
    started = time.process_time()
    bank = sa.simulate(task, rows, seed=0, threads=1)
    simulated = time.process_time()
    posterior = sa.train(bank, seed=0)
    trained = time.process_time()

    published = task.defaults[list(task.prior)].to_numpy()
    moments = task.moments(task.paths(n=3000, seed=1, threads=1))
    moments = moments[(moments.abs() < np.finfo(np.float32).max).all(axis=1)]  # as a bank would keep them
    errors = posterior.sample(moments, 200).mean(axis=1) - published

    fresh = sa.simulate(task, 6000, seed=2, threads=1)
    usable = ~fresh.failed
    covered = coverage(posterior.sample(fresh.moments[usable], 200), fresh.theta.to_numpy()[usable])

    def by_parameter(values: np.ndarray) -> dict:
        return dict(zip(task.prior, values, strict=True))

    return {
        "moments": len(task.moments),
        "usable_rows": len(bank) - bank.n_failed,
        "rmse_300": by_parameter(np.sqrt((errors[:300] ** 2).mean(axis=0))),
        "series_in_all": len(errors),
        "rmse_all": by_parameter(np.sqrt((errors**2).mean(axis=0))),
        "series_from_the_prior": usable.sum(),
        "coverage_90": by_parameter(covered),
        "cpu_seconds": {"bank": simulated - started, "training": trained - simulated},
    }


def volume(rows: int = 40_000, length: int = 1000) -> dict:
    """The information gain from returns alone and with volume. Both banks hold the same paths, and so do both tests."""
    figures: dict = {"rows": rows, "length": length}
    gains = {}
    for name, series in {"returns": ["returns"], "with_volume": ["returns", "volume"]}.items():
        task = sa.Task("market", length=length, series=series)
        posterior = sa.train(sa.simulate(task, rows, seed=0, threads=1), seed=0)
        fresh = sa.simulate(task, 4000, seed=1, threads=1)
        gains[name] = posterior.log_prob(fresh.theta, fresh.moments) - task.prior.log_prob(fresh.theta)
        draws = posterior.sample(fresh.moments, 200)
        figures[name] = {
            "moments": len(task.moments),
            "information_gain": gains[name].mean(),
            "coverage_90": dict(zip(task.prior, coverage(draws, fresh.theta.to_numpy()), strict=True)),
            "sd_over_the_priors": dict(
                zip(task.prior, np.sqrt(12) * task.prior.to_unit(draws).std(axis=1).mean(axis=0), strict=True)
            ),
        }
    added = gains["with_volume"] - gains["returns"]
    return figures | {"added": added.mean(), "added_error": added.std() / np.sqrt(len(added))}


if __name__ == "__main__":
    modes = {"macro": macro, "volume": volume}
    for mode in sys.argv[1:] or modes:
        record(f"several_series_{mode}", modes[mode]())
