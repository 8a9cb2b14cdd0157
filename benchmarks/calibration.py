"""The shipped checkpoints on fresh simulations, and NPE beside Chen and Lux's published MSM errors."""

import numpy as np

import sbi_abm as sa
from benchmarks.reference import record
from sbi_abm.simulation.shipped import shipped_checkpoints

CHEN_LUX_RMSE = {"a": 0.36e-3, "b": 0.51e-3, "sigma_f": 8.34e-3}  # at the model's defaults, T = 5,000, 400 series


def against_chen_lux(posterior):
    """Under the model's own prior, whose medians are 0.53, 0.16 and 0.26 times the truth."""
    task = posterior.task.replace(length=5000)
    draws = posterior.sample(task.moments(task.paths(n=400)), length=5000)
    errors = np.sqrt(((np.median(draws, axis=1) - task.defaults.to_numpy()) ** 2).mean(axis=0))
    pairs = zip(errors, CHEN_LUX_RMSE.items(), strict=True)
    return {name: {"rmse": ours, "published": theirs, "ratio": ours / theirs} for ours, (name, theirs) in pairs}


def main():
    rich = sa.train(sa.simulate(sa.Task("alfarano_lux_wagner", "rich", 5000), 150_000), masking=False)
    figures = {
        "chen_lux": {"shipped": against_chen_lux(sa.load("alfarano_lux_wagner")), "rich": against_chen_lux(rich)}
    }
    for name in shipped_checkpoints():
        check = sa.check(sa.load(name), 2000, lengths=[250, 2500, 20_000])
        figures[name] = {"passed": check.passed, "by_length": check.by_length.round(4).to_dict("index")}
    record("calibration", figures)


if __name__ == "__main__":
    main()
