import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import sbi_abm as sa
from sbi_abm.methods.stepwise import coverage, load_stepwise
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.next_step import transition
from sbi_abm.networks.next_step.past import Past
from tests.autoregression import ar, assert_near_exact, fragile

TASK = sa.Task(ar, ["acf_1", "variance"], 100)
SERIES, OTHER = TASK.paths({"phi": 0.4}, 2)


@sa.model(phi=sa.Uniform(-0.5, 0.9))
def repeating(theta, length, rng):
    """Twenty values, over and over: a network that cannot see so far back counts their evidence each time."""
    return np.resize(lfilter([1], [1, -theta[0]], 2 * rng.standard_normal(20)), length)


@pytest.fixture(scope="module", autouse=True)
def short_checks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coverage, "MOST_SERIES", 80)
        yield


@pytest.fixture(scope="module")
def fit():
    return sa.fit_stepwise(TASK, SERIES, budget=2500, epochs=4)


def test_it_finds_the_exact_posterior_within_its_budget(fit):
    assert_near_exact(fit)
    assert (fit.method, fit.verdict.status, fit.simulations) == ("stepwise", "consistent", 2500)
    assert fit.details["coverage_passed"]


def test_a_saved_network_fits_a_series_of_another_length(fit, tmp_path, capsys):
    fit.learnt.save(path := tmp_path / "steps.safetensors")
    state = torch.get_rng_state()
    loaded = load_stepwise(path, ar)
    np.testing.assert_array_equal(loaded.likelihood.probe(), fit.learnt.likelihood.probe())
    other = loaded.fit(OTHER[:70], without=["variance"])
    assert_near_exact(other)
    assert other.verdict.status == "consistent"
    assert "verdict only" in other.notes[-1]
    assert torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr() == ("", "")
    assert loaded.fit(OTHER * 30).verdict.status == "rejected"


def test_a_file_needs_its_own_model_and_all_its_bytes(fit, tmp_path):
    fit.learnt.save(path := tmp_path / "steps.safetensors")
    with pytest.raises(sa.InputError, match="model="):
        load_stepwise(path).fit(OTHER)
    with pytest.raises(sa.InputError, match="has changed"):
        load_stepwise(path, repeating)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(sa.InputError, match="damaged"):
        load_stepwise(path, ar)


def test_it_keeps_out_of_where_paths_fail():
    fit = sa.fit_stepwise(TASK.replace(model=fragile), SERIES, budget=2500, epochs=4)
    assert_near_exact(fit, high=0.5)
    assert fit.draws["phi"].max() < 0.51


def test_state_beyond_the_summary_fails_the_check_and_gives_no_intervals():
    task = sa.Task(repeating, ["acf_1", "variance"], 160)
    fit = sa.fit_stepwise(task, task.paths({"phi": 0.3})[0], budget=1200, epochs=4, threads=1)
    assert not fit.details["coverage_passed"]
    assert fit.draws.empty
    assert fit.interval().isna().all(axis=None)
    assert "phi (too narrow" in fit.notes[-1]


@pytest.mark.parametrize(
    ("shift", "width", "series", "finding"),
    [
        (0, 1, 200, "ok"),
        (0, 0.6, 200, "too narrow"),
        (0, 2, 200, "too wide"),
        (1, 1, 200, "too high"),
        (0, 1, 20, "too few series"),
    ],
)
def test_the_check_names_each_fault(shift, width, series, finding):
    rng = np.random.default_rng(0)
    truth, draws = rng.standard_normal((series, 1)), shift + width * rng.standard_normal((series, 128, 1))
    assert coverage.judge(draws, truth)["finding"].item() == finding


def test_the_quick_sum_equals_the_estimators_own_density():
    with seeded(0), torch.no_grad():
        estimator = transition.build(2, 5)
        for weight in estimator.net.parameters():
            weight.normal_()
        theta, features, targets = torch.randn(19, 2), torch.randn(600, 5), torch.randn(600)
        plain = [-estimator.loss(targets[:, None], torch.hstack([row.expand(600, 2), features])).sum() for row in theta]
    quick = transition.summed(estimator, targets.numpy(), features.numpy())(theta.numpy())
    np.testing.assert_allclose(quick, plain, rtol=1e-4)


@pytest.mark.parametrize("levels", [False, True])
def test_a_summary_sees_only_the_past_and_leaves_out_explosions(levels):
    past, changed = Past.fit(TASK.paths(n=20), levels), SERIES.copy()
    changed[50:] = OTHER[50:]
    (targets, features, _), (_, altered, _) = past(SERIES[None]), past(changed[None])
    np.testing.assert_array_equal(features[:51], altered[:51])
    assert (features[51] != altered[51]).any()
    some = past(SERIES[None], np.array([[70, 0]]))
    np.testing.assert_array_equal(some[0], targets[[70, 0]])
    np.testing.assert_array_equal(some[1], features[[70, 0]])
    changed[50:] = 1e30
    targets, features, _ = past(changed[None])
    assert len(targets) < 100
    assert max(abs(targets).max(), abs(features).max()) < 200


def test_moments_alone_and_tiny_budgets_are_refused():
    with pytest.raises(sa.InputError, match="series itself"):
        sa.fit_stepwise(TASK, sa.Observed({"acf_1": 0.3}, 100))
    with pytest.raises(sa.InputError, match="budget"):
        sa.fit_stepwise(TASK, SERIES, budget=100)
