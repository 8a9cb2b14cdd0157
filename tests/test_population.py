"""The importance sampler behind SMC and MSM."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sbi_abm as sa
from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.methods.population import Population, Proposal, informed_parameters
from sbi_abm.methods.summary import Summary


@sa.model(observes="moments", moments=["first", "second"], **{f"p{i}": sa.Uniform(0, 1) for i in range(100)})
def mostly_idle(theta, rng):
    return theta[:2] + 0.02 * rng.standard_normal(2)


@pytest.mark.parametrize("budget", [1500, 10_000])
def test_a_hundred_parameters_keep_their_effective_draws_and_idle_ones_their_prior(budget):
    fit = sa.fit_smc(mostly_idle, sa.Observed({"first": 0.3, "second": 0.6}), budget=budget, threads=1)
    assert round(fit.details["effective_sample_size"]) >= 3.9 * budget**0.5
    assert fit.summary()["status"].tolist() == 2 * ["pinned down"] + 98 * ["near the prior"]
    assert fit.draws[["p0", "p1"]].std().tolist() == pytest.approx([0.02, 0.02], rel=0.3)


def test_few_effective_draws_are_reported():
    fit = sa.fit_smc(mostly_idle, sa.Observed({"first": 0.3, "second": 0.6}), particles=10, budget=500, threads=1)
    assert "effective draws" in str(fit) and "pinned down" not in fit.summary()["status"][2:].tolist()


def test_informed_parameters_are_narrowed_shifted_split_or_paired():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((400, 30))
    scores[:, 0] *= 0.6
    scores[:, 1] += 0.5
    scores[:, 2] = np.sign(scores[:, 2]) + 0.1 * scores[:, 2]
    scores[:, 3] = -scores[:, 4]
    assert np.flatnonzero(informed_parameters(scores, 400)).tolist() == [0, 1, 2, 3, 4]


@given(centre=st.floats(-3, 3), spread=st.floats(0.01, 3))
def test_however_bad_the_proposal_the_weights_lead_back_to_the_prior(centre, spread):
    rng = np.random.default_rng(0)
    mixture = Mixture(np.ones(1), np.array([[centre]]), np.array([[[spread**2]]]))
    proposal = Proposal(np.array([True, False]), mixture)
    scores = np.vstack([rng.standard_normal((500, 2)), proposal.sample(2000, rng)])
    population = Population(scores, rng.random((2500, 1)), (proposal,), (500, 2000), 500, Summary.plain(1))
    particles = population.nearest(400)
    assert particles.effective_size > 399.9
    below = particles.weights @ (particles.scores < 0.5) / particles.weights.sum()
    assert below == pytest.approx(stats.norm.cdf(0.5), abs=0.09)


def test_a_learnt_distance_ignores_noise_and_keeps_what_a_plane_cannot_see():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((4000, 2))
    offsets = rng.standard_normal((4000, 30))
    offsets[:, 0] = scores[:, 0] + 0.1 * offsets[:, 0]
    offsets[:, 1] = 3 * (scores[:, 1] ** 2 - 1)
    summary = Summary.learnt(scores, offsets)
    spread = offsets[np.argsort(summary.distances(offsets))[:100]].std(axis=0)
    plain_spread = offsets[np.argsort(Summary.plain(30).distances(offsets))[:100]].std(axis=0)
    assert summary.telling == 1 and spread[0] < 0.1 < 0.5 < plain_spread[0]
    assert spread[1] < 0.6 * offsets[:, 1].std()
    assert Summary.learnt(scores[:300], offsets[:300]).telling == 30  # too few rows, so it stays plain
