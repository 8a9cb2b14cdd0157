"""Each diagnostic on an exact posterior, on wrong ones, and beside sbi's."""

import numpy as np
import pytest
import torch
from scipy import stats

import sbi_abm as sa
from sbi_abm.diagnostics import calibration, identifiability
from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.models.priors import Prior

PRIOR = Prior({"a": sa.TruncatedNormal(0, 1), "b": sa.TruncatedNormal(0, 1)})
SD = np.sqrt(0.2)  # theta ~ N(0, 1) seen through noise of variance 1/4
WRONG = {
    "ok": (1, 0),
    "too narrow": (0.6, 0),
    "too wide": (1.6, 0),
    "too high": (1, 0.8 * SD),
    "too low": (1, -0.8 * SD),
}


def posterior(width=1, shift=0, series=1000):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(series, 2))
    centre = 0.8 * (truth + 0.5 * rng.normal(size=truth.shape)) + shift
    return centre[:, None] + width * SD * rng.normal(size=(series, 100, 2)), truth, centre


@pytest.mark.parametrize("finding", WRONG)
def test_each_diagnostic_catches_each_wrong_posterior(finding):
    draws, truth, centre = posterior(*WRONG[finding])
    table = calibration.calibration_table(draws, truth, PRIOR)
    assert table["finding"].tolist() == [finding] * 2
    assert table["coverage_90"].between(0.87, 0.93).all() == (finding == "ok")
    tarp = calibration.tarp_ranks(draws, truth, np.random.default_rng(1).normal(-1, 1, truth.shape))
    assert (calibration.fault(tarp) == "ok") == (finding == "ok")
    gain, error = calibration.information_gain(
        stats.norm.logpdf(truth, centre, WRONG[finding][0] * SD).sum(1), PRIOR.log_prob(truth)
    )
    assert abs(gain - np.log(5)) < 3 * error if finding == "ok" else gain < np.log(5) - 3 * error


def test_contraction_and_recovery_expose_a_posterior_that_is_only_the_prior():
    draws, truth, _ = posterior()
    assert calibration.contraction(draws, 1) == pytest.approx([0.8, 0.8], abs=0.01)
    assert calibration.recovery(draws, truth) == pytest.approx([0.8, 0.8], abs=0.04)
    table = calibration.calibration_table(np.random.default_rng(2).normal(size=draws.shape), truth, PRIOR)
    assert (table["finding"] == "ok").all() and table[["contraction", "recovery"]].max(axis=None) < 0.03


@pytest.mark.parametrize("finding", ["ok", "too narrow", "too high"])
def test_ranks_and_tarp_agree_with_sbi(finding):
    from sbi.diagnostics import run_sbc, run_tarp

    draws, truth, _ = posterior(*WRONG[finding], series=300)
    references = np.random.default_rng(1).normal(size=truth.shape)

    class Stored:
        def sample_batched(self, shape, x, **options):
            return torch.tensor(draws[x[:, 0].long()]).transpose(0, 1)

    arguments = torch.tensor(truth), torch.arange(300.0)[:, None], Stored()
    theirs, _ = run_sbc(*arguments, num_posterior_samples=100, show_progress_bar=False)
    np.testing.assert_allclose(calibration.ranks(draws, truth) * 101 - 0.5, theirs, atol=1e-9)
    covered, levels = run_tarp(
        *arguments, torch.tensor(references), num_posterior_samples=100, z_score_theta=False, show_progress_bar=False
    )
    ours = calibration.tarp_ranks(draws, truth, references)
    np.testing.assert_allclose([np.mean(ours < level) for level in levels.numpy()[1:-1]], covered[1:-1], atol=0.04)


def test_a_mixtures_density_over_subsets():
    rng = np.random.default_rng(0)
    mixture = Mixture(
        np.array([0.3, 0.7]), rng.normal(size=(2, 3)), np.array([np.cov(rng.normal(size=(3, 6))) for _ in range(2)])
    )
    rows = mixture.sample(20_000, rng)
    assert rows.mean(axis=0) == pytest.approx(mixture.weights @ mixture.means, abs=0.04)
    parts = zip(mixture.weights, mixture.means, mixture.covariances, strict=True)
    expected = np.log(
        sum(weight * stats.multivariate_normal(mean[1:], cov[1:, 1:]).pdf(rows[:5, 1:]) for weight, mean, cov in parts)
    )
    np.testing.assert_allclose(mixture.only([1, 2]).log_density(rows[:5, 1:]), expected)
    np.testing.assert_allclose(mixture.log_density_without_each(rows[:5])[:, 0], expected)


def test_identifiability_of_a_made_up_posterior():
    rng, prior = (
        np.random.default_rng(0),
        Prior({name: sa.Uniform(-1, 1) for name in ("pinned", "free", "edge", "x", "y")}),
    )
    x = rng.uniform(-1, 1, 4000)
    draws = np.column_stack(
        [
            rng.normal(0, 0.02, 4000),
            rng.uniform(-1, 1, 4000),
            1 - rng.exponential(0.1, 4000),
            x,
            rng.normal(x / 2, 0.02),
        ]
    )
    known = identifiability.parameters(draws, prior)
    statuses = [one.status for one in known.values()]
    assert statuses == ["pinned down", "near the prior", "at the edge", "near the prior", "narrowed"]
    assert [one.edge for one in known.values()] == ["", "", "high", "", ""]
    assert known["pinned"].narrowed == pytest.approx(1 - 1.645 * 0.02 / 0.9, abs=0.01)
    assert [pair.combination for pair in identifiability.trade_offs(draws, prior, known)] == ["x - 2 y"]
