"""Steps get double precision wherever single precision would lose their small changes, and nowhere else."""

import warnings

import numpy as np
import pytest

import sbi_abm as sa
from sbi_abm.simulation.runner import Runner

LENGTH = 5030


@sa.step_model(
    state=(1.0, 1.0),
    observes="levels",
    series=["gap"],
    hidden=["shock", "price"],
    inputs=["pace"],
    growth=sa.Uniform(0, 0.0005),
    sd=sa.Uniform(0.5, 1, default=1),
)
def growing(theta, state, shocks, inputs):
    """An AR(1) gap between a price and a growing value."""
    growth, sd = theta
    value, price = state
    new_value = value * (1 + growth * inputs[0])
    new_price = new_value + 0.5 * (price - value) + sd * shocks[0]
    return (new_value, new_price), (new_price - new_value, shocks[0], new_price)


STEADY = sa.Task(growing, ["variance"], inputs=np.ones(LENGTH))
UP_THEN_DOWN = np.where(np.arange(LENGTH) < LENGTH / 2, 20, -20)


def needing_double():
    return pytest.warns(sa.SlowStepWarning, match="double precision")


def at_vector_speed():
    return warnings.catch_warnings(action="error", category=sa.SlowStepWarning)


@pytest.mark.parametrize(
    "task",
    [
        STEADY.replace(fixed={"growth": 0.004}),
        STEADY.replace(prior={"growth": sa.Uniform(0, 0.005)}),
        STEADY.replace(prior={"growth": sa.TruncatedNormal(0, 0.0013, low=0)}),  # about one draw in a hundred
        STEADY.replace(fixed={"growth": 0.0005}, inputs=UP_THEN_DOWN),
    ],
)
def test_a_bank_is_right_where_the_level_grows_large_only_later(task):
    with needing_double():
        bank = sa.simulate(task, 300, threads=1)
    np.testing.assert_allclose(bank.moments["variance[gap]"] / bank.theta["sd"] ** 2, 4 / 3, rtol=0.1)


def test_single_precision_is_kept_where_the_level_stays_small():
    with at_vector_speed():
        sa.simulate(STEADY, 64, threads=1)
        sa.simulate(STEADY.replace(fixed={"growth": 0.004}, length=500), 64, threads=1)
        STEADY.paths(n=3)


def test_paths_are_right_outside_the_prior_and_keep_their_digits():
    growth = np.zeros(300)
    growth[201] = 0.004
    with needing_double():
        gap, shock, price = STEADY.paths({"growth": growth}, series=["gap", "shock", "price"])[201].T
    np.testing.assert_allclose(gap[1:] - 0.5 * gap[:-1], shock[1:], atol=1e-4)
    np.testing.assert_allclose(price - gap, 1.004 ** np.arange(1, LENGTH + 1), rtol=1e-11)


def test_a_large_level_that_is_observed_keeps_its_small_changes():
    step = sa.step_model(level=sa.Uniform(1e6, 2e6))(lambda theta, state, z: ((), theta[0] + 0.01 * z[0]))
    plain = sa.model(level=sa.Uniform(1e6, 2e6))(lambda theta, length, rng: rng.normal(theta[0], 0.01, length))
    with needing_double():
        for model in (step, plain):
            assert sa.Task(model).paths().std() == pytest.approx(0.01, rel=0.05)
            runner = Runner(sa.Task(model), threads=1)
            assert runner.paths(np.array([[1e6]]), np.zeros(1, np.uint64), 2500).std() == pytest.approx(0.01, rel=0.05)
            variances = sa.simulate(sa.Task(model, ["variance"]), 20, threads=1).moments
            np.testing.assert_allclose(variances, 1e-4, rtol=0.15)


@sa.step_model(state=(0.3,), observes="levels", stretch=sa.Uniform(3.7, 3.99), noise=sa.LogUniform(1e-9, 1e-3))
def logistic_map(theta, state, shocks):
    (x,) = state
    x = theta[0] * x * (1 - x) * (1 - theta[1] * abs(shocks[0]))
    return (x,), x


@sa.step_model(state=(0.3, 0.5, 0), observes="levels", stretch=sa.Uniform(3.7, 3.99))
def with_harmless_rounding(theta, state, shocks):
    """Chaos, beside a share that is often within rounding of one and a variable that comes to rest."""
    x, share, habit = state
    x = theta[0] * x * (1 - x)
    return (x, 1 / (1 + np.exp(-40 * (x - 0.3))), 0.9 * habit + 0.1), x + share + habit + 0.1 * shocks[0]


@pytest.mark.parametrize("model", [logistic_map, with_harmless_rounding])
def test_chaos_is_not_taken_for_lost_precision(model):
    with at_vector_speed():
        assert sa.simulate(model, 64, threads=1).n_failed == 0


@sa.step_model(state=(0.5, 0), observes="levels", pull=sa.Uniform(0.2, 0.22))
def replicator(theta, state, shocks):
    """A share comes within 1e-9 of one, and returns. Rounded to one, it never would."""
    share, period = state
    share += (theta[0] if period < 100 else -theta[0]) * share * (1 - share)
    return (share, period + 1), share + 0.01 * shocks[0]


def test_a_share_is_not_absorbed_by_rounding():
    with needing_double():
        assert sa.Task(replicator, length=300).paths()[0, -50:].mean() == pytest.approx(0, abs=0.01)
