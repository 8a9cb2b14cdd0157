"""The next-step network: what it may see, and that its density is one."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sbi_abm as sa
from sbi_abm.models.priors import Prior
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.networks.next_step.past import Past
from sbi_abm.networks.next_step.soap import Soap

LEVELS = (False, True, True)
RNG = np.random.default_rng(0)
PATH = RNG.standard_normal((3, 600))
INPUTS = RNG.standard_normal((1, 600))
PAST = Past.fit(PATH[None], LEVELS, INPUTS)
THETA = RNG.standard_normal((19, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def next_step():
    """With every weight at work, as after training."""
    made = NextStep.untrained(Prior(dict.fromkeys("ab", sa.TruncatedNormal(0, 1))), PAST)
    generator = torch.Generator().manual_seed(0)
    for weight in made.network.parameters():
        weight.data += 0.05 * torch.randn(weight.shape, generator=generator)
    return made


def log_densities(next_step, path, inputs, theta=THETA[:1]):
    """An array (thetas, steps, series)."""
    rows = torch.as_tensor(PAST(path[None], inputs)).expand(len(theta), -1, -1)
    with torch.no_grad():
        return next_step.network.log_density(torch.as_tensor(theta), next_step.network.read_rows(rows)).numpy()


def test_the_quick_sum_equals_the_networks_own_density(next_step):
    quick = next_step.log_likelihood(PAST(PATH[None], INPUTS)[0])(THETA)
    np.testing.assert_allclose(quick, log_densities(next_step, PATH, INPUTS, THETA).sum(axis=(1, 2)), rtol=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(step=st.integers(0, 28), series=st.integers(0, 2))
def test_a_value_is_seen_by_later_series_and_periods_only(next_step, step, series):
    changed = PATH[:, :30].copy()
    changed[series, step] += 1
    before, after = (log_densities(next_step, path, INPUTS[:, :30]).ravel() for path in (PATH[:, :30], changed))
    place = 3 * step + series
    np.testing.assert_array_equal(before[:place], after[:place])
    assert (before != after)[place : place + 4].all()


def test_an_input_is_seen_from_its_own_period_on(next_step):
    changed = INPUTS.copy()
    changed[0, 50] += 1
    before, after = (log_densities(next_step, PATH, inputs)[0] for inputs in (INPUTS, changed))
    np.testing.assert_array_equal(before[:50], after[:50])
    assert (before[50:53] != after[50:53]).all()


@pytest.mark.parametrize("series", range(3))
def test_each_series_density_integrates_to_one(next_step, series):
    paths = np.repeat(PATH[None, :, :20], 801, axis=0)
    paths[:, series, -1] = np.linspace(-15, 15, len(paths))
    rows = torch.as_tensor(PAST(paths, INPUTS[:, :20], np.full((len(paths), 1), 19)))
    with torch.no_grad():
        steps = next_step.network.read_rows(rows)
        density = next_step.network.log_density(torch.zeros(len(paths), 2), steps).exp()[:, 0, series]
    assert torch.trapezoid(density, (steps.residuals / steps.units)[:, 0, series]) == pytest.approx(1, abs=0.005)


def test_the_residuals_are_those_of_a_regression():
    path = PATH[:2].copy()
    path[1] = 3 * path[0] + 2 * INPUTS[0] + 0.2 * PATH[2]
    residuals = Past.fit(path[None], (True, True), INPUTS)(path[None], INPUTS)[0, 1:, -6]
    assert np.corrcoef(residuals, PATH[2, 1:])[0, 1] > 0.9


def test_chosen_steps_are_rows_of_the_whole():
    paths = np.stack([PATH, PATH[::-1]])
    steps = np.array([[0, 70], [3, 599]])
    expected = np.take_along_axis(PAST(paths, INPUTS), steps[..., None], axis=1)
    np.testing.assert_allclose(PAST(paths, INPUTS, steps), expected, atol=1e-6)


@pytest.mark.parametrize("series", range(3))
def test_steps_after_an_explosion_are_marked_and_harmless(series):
    path = PATH.copy()
    path[series, 50:] = 1e38
    rows = PAST(path[None], INPUTS)[0]
    assert rows[:, -1].tolist() == [1] * 50 + [0] * 550
    assert abs(rows).max() < 200


def test_a_rare_event_among_the_inputs_is_no_explosion():
    event = (np.arange(600) == 300)[None].astype(float)
    assert Past.fit(PATH[None], LEVELS, event)(PATH[None], event)[..., -1].all()


def test_no_step_of_the_optimiser_is_far_longer_than_its_rate():
    weight = torch.zeros(8, 8, requires_grad=True)
    optimiser = Soap([weight], rate=1.0)
    rng = np.random.default_rng(0)
    for _ in range(19):
        before = weight.detach().clone()
        weight.grad = torch.tensor(rng.standard_normal((8, 8)) * (rng.random((8, 8)) < 0.1)).float()
        optimiser.step()
        assert (weight - before).square().mean().sqrt() < 2
