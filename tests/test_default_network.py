"""The default estimator is a density that its draws follow, and held-out loss chooses how it is trained."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sbi_abm as sa
from sbi_abm.methods.npe.emulation import emulated_rows
from sbi_abm.networks import selection
from sbi_abm.networks.density import Density
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.network import Architecture

NOISE = 0.3
NAMES = [f"x{i}" for i in range(6)]


def untrained(flat, seed, width=16):
    """A mixture over two outputs and one moment, with every weight shaken so that each has an effect."""
    architecture = Architecture("mixture", 2, 3, width, tuple(flat))
    with seeded(seed), torch.no_grad():
        network = architecture.build()
        for weights in network.parameters():
            weights += 0.12 * torch.randn_like(weights)
    return Density(architecture, (network,), masking=True)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 1)), st.integers(0, 1000), st.floats(-1, 1))
def test_the_mixture_sums_to_one_and_its_draws_follow_it(flat, seed, moment):
    density = untrained(flat, seed)
    row = np.array([[moment, 0]], np.float32), np.zeros((1, 1), bool)
    edges = np.sinh(np.linspace(-4.5, 4.5, 241))
    middles = (edges[1:] + edges[:-1]) / 2
    grid = np.stack(np.meshgrid(middles, middles, indexing="ij"), axis=-1).reshape(-1, 2)
    masses = np.exp(density.log_prob(grid, *row)).reshape(240, 240) * np.outer(np.diff(edges), np.diff(edges))
    assert masses.sum() == pytest.approx(1, abs=0.005)
    draws = density.sample(*row, 40_000, seed)[0]
    shares = np.histogram2d(*draws.T, bins=[edges, edges])[0] / len(draws)
    assert abs((shares - masses).cumsum(axis=0).cumsum(axis=1)).max() < 0.012


@pytest.mark.parametrize("side", [-1, 1])
def test_data_far_beyond_a_bound_leave_a_density_that_leans_on_it(side):
    density = untrained([0, 1], seed=0)
    with torch.no_grad():
        density.networks[0].rough.bias[:2] = 30.0 * side
    row = np.zeros((1, 2), np.float32), np.zeros((1, 1), bool)
    draws = density.sample(*row, 20_000, 0)[0]
    assert (side * np.median(draws, axis=0) > 0.5).all()
    assert np.unique(draws[:, 0], return_counts=True)[1].max() < 200  # they do not pile up on the bound itself
    middles = np.linspace(-5.5, 5.5, 221)
    grid = np.stack(np.meshgrid(middles, middles), axis=-1).reshape(-1, 2)
    masses = np.exp(density.log_prob(grid, *row)) * 0.05**2
    assert masses.sum() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(masses @ grid, draws.mean(axis=0), atol=0.02)


def test_members_of_different_widths_share_the_draws_and_are_stored_whole():
    wide = untrained([0], seed=0)
    narrow = untrained([0], seed=1, width=8)
    both = Density(wide.architecture, wide.networks + narrow.networks, masking=True)
    row = np.array([[0.5, 0]], np.float32), np.zeros((1, 1), bool)
    medians = np.median(both.sample(*row, 20_001, 0)[0], axis=0)
    below = [(one.sample(*row, 20_000, 1)[0] < medians).mean(axis=0) for one in (wide, narrow)]
    np.testing.assert_allclose(np.mean(below, axis=0), 0.5, atol=0.015)
    again = pickle.loads(pickle.dumps(both))
    assert again.architecture == both.architecture
    np.testing.assert_array_equal(again.sample(*row, 50, 0), both.sample(*row, 50, 0))


def noisy_copies(marginal, rows, seed):
    """A bank whose moments are its six parameters, each with normal noise."""
    task = sa.Task(None, moments=NAMES, prior={f"t{i}": marginal for i in range(len(NAMES))})
    rng = np.random.default_rng(seed)
    theta = task.prior.from_unit(rng.random((rows, len(NAMES))))
    return sa.Bank.from_arrays(task, theta, moments=theta + NOISE * rng.normal(size=theta.shape))


def cut_normal(moments):
    return stats.truncnorm((-1 - moments) / NOISE, (1 - moments) / NOISE, moments, NOISE)


def shrunk_normal(moments):
    return stats.norm(moments / (1 + NOISE**2), NOISE / np.sqrt(1 + NOISE**2))


@pytest.mark.parametrize(("marginal", "exact"), [(sa.Uniform(-1, 1), cut_normal), (stats.norm(), shrunk_normal)])
def test_a_small_bank_stops_early_tries_rivals_and_comes_close_to_the_exact_posterior(marginal, exact, monkeypatch):
    tried = []
    choose = selection._best_ensemble
    monkeypatch.setattr(selection, "_best_ensemble", lambda candidates: tried.extend(candidates) or choose(candidates))
    posterior = sa.train(noisy_copies(marginal, 1000, seed=0))
    assert {candidate.recipe.architecture.width for candidate in tried} == {64, 32}
    assert len(tried[0].history) < selection.usual_epochs(1000) * 0.6
    fresh = noisy_copies(marginal, 4000, seed=1)
    theta = fresh.theta.to_numpy()
    exactly = exact(fresh.moments.to_numpy(float)).logpdf(theta).sum(axis=1)
    assert 0 < np.mean(exactly - posterior.log_prob(theta, fresh.moments)) < 0.1  # nats, over six parameters


@pytest.mark.parametrize(
    ("moment", "is_emulated"),
    [
        (lambda a, b, noise: a - b + noise, True),
        (lambda a, b, noise: a - b + 3 * a * b + noise, False),
        (lambda a, b, noise: a - b + (1 + b) * noise, False),
    ],
)
def test_rows_are_emulated_only_where_a_line_with_steady_noise_gives_the_moments(moment, is_emulated):
    def rows(scores):
        return np.arcsinh(moment(*stats.norm.cdf(scores).T, NOISE * rng.normal(size=len(scores))))[:, None]

    rng = np.random.default_rng(0)
    scores = rng.normal(size=(1000, 2))
    emulated = emulated_rows(scores, rows(scores), [0, 1], rng)
    assert (emulated is not None) == is_emulated
    if is_emulated:
        new_scores, features = emulated
        assert np.std(np.sinh(features) - np.sinh(rows(new_scores))) == pytest.approx(np.sqrt(2) * NOISE, rel=0.05)


@pytest.mark.parametrize(("repeats", "members"), [(100, 2), (5, 3)])
def test_an_ensemble_drops_a_network_only_where_enough_rows_show_its_harm(repeats, members):
    def candidate(*densities):
        return selection.Candidate(selection.Recipe(None, 0), None, [], torch.tensor(densities * repeats).log())

    left = candidate(1.0, 0.2)
    right = candidate(0.1, 1.0)
    poor = candidate(0.1, 0.1)
    assert selection._best_ensemble([poor, right, left]) == [left, right, poor][:members]


@pytest.mark.parametrize(("held_out", "networks"), [(1.1, 1), (1.6, 2)])
def test_only_a_network_that_overfits_gets_a_twin(held_out, networks):
    def run(number, recipe, epochs, stop_early):
        history = [{"training": 1.0, "held_out": held_out}] * selection.usual_epochs(1000)
        return selection.Candidate(recipe, None, history, -torch.eye(2)[number])

    training = SimpleNamespace(examples=SimpleNamespace(targets=range(1000)), trainer="fast", run=run)
    assert len(selection.select(training, Architecture("mixture", 2, 3), None, None, None)) == networks


def test_epochs_and_members_are_taken_at_their_word():
    posterior = sa.train(noisy_copies(sa.Uniform(-1, 1), 200, seed=0), epochs=70, members=2, width=16)
    assert len(posterior.training["history"]) == 70
    assert posterior.density.to_record()[0]["widths"] == [16, 16]
