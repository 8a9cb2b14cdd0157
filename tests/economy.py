"""Two series and an input, linear and normal, so that the exact posterior is that of least squares."""

import numpy as np
import pandas as pd

import sbi_abm as sa

LENGTH = 240
TRUTH = {"own": 0.5, "policy": -0.6, "link": 0.4}


@sa.step_model(
    state=1,
    shocks=2,
    observes="levels",
    series=("gap", "prices"),
    hidden=("pressure",),
    inputs=("rate",),
    own=sa.Uniform(0, 0.9),
    policy=sa.Uniform(-1.2, 0),
    link=sa.Uniform(0, 1),
)
def economy(theta, state, shocks, inputs):
    own, policy, link = theta
    gap = own * state[0] + policy * inputs[0] + shocks[0]
    pressure = link * state[0]
    return (gap,), (gap, pressure + shocks[1], pressure)


QUARTERS = pd.date_range("1960-01-01", periods=LENGTH, freq="QS")
RATE = pd.DataFrame({"rate": np.sin(np.arange(LENGTH) / 5) + np.random.default_rng(0).normal(0, 0.7, LENGTH)}, QUARTERS)
ECONOMY = sa.Task(economy, inputs=RATE)


def economy_frame(seed=0):
    return pd.DataFrame(ECONOMY.paths(TRUTH, seed=seed)[0], QUARTERS, ["gap", "prices"])


def exact_economy(frame):
    """The posterior means and standard deviations of (own, policy, link), far from the prior's bounds."""
    last = frame["gap"].shift(fill_value=0).to_numpy()
    design = np.column_stack([last, RATE["rate"]])
    covariance = np.linalg.inv(design.T @ design)
    means = [*(covariance @ design.T @ frame["gap"]), last @ frame["prices"] / (last @ last)]
    return np.array(means), np.sqrt([*np.diag(covariance), 1 / (last @ last)])
