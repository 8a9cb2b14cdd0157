from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import sbi_abm as sa
from sbi_abm.analysis import ranking
from sbi_abm.diagnostics.reach import Reach
from sbi_abm.files import sealed
from tests.test_methods import fragile
from tests.toys import AR1, NORMAL, exact_normal, normal, normal_series


@pytest.fixture(scope="module")
def fit(normal_posterior):
    return normal_posterior.fit(normal_series())


def test_compare(fit):
    msm = sa.fit_msm(NORMAL, normal_series(), budget=5000)
    sd = fit.draws.std()
    shifted = replace(fit, draws=fit.draws + 3 * sd, estimate=fit.estimate + 3 * sd)
    table = sa.compare([fit, msm, shifted])
    assert table.index.tolist() == ["npe", "msm", "npe 3"] and table["simulations"]["msm"] == msm.simulations
    assert table["gap_to_npe"].tolist() == pytest.approx([0, 0, 3], abs=0.35)
    assert table["distance"]["npe 3"] - table["distance"]["msm"] == pytest.approx(18, rel=0.35)
    with pytest.raises(sa.InputError, match="different data"):
        sa.compare([fit, sa.fit_abc(NORMAL, normal_series(seed=1), budget=500)])


def test_recovery_study():
    table = sa.recovery_study(NORMAL, ["abc", "msm"], 15, budget=2000)
    # Exact intervals span about 13% of this prior, and exact errors are about 4% of it.
    assert table["coverage"].min() > 0.75 and table["width"].between(0.09, 0.2).all() and table["error"].max() < 0.07


def test_check_passes_a_good_network_and_fails_one_for_another_model(normal_posterior):
    check = sa.check(normal_posterior, 500)
    assert check.passed and check.parameters["contraction"].min() > 0.95
    assert check.by_length["information_gain"].item() == pytest.approx(3.75, abs=0.25)  # the exact posterior's, about
    louder = sa.step_model(observes="levels", **normal.prior)(lambda t, s, z: ((), t[0] + 1.08 * t[1] * z[0]))
    wrong = sa.check(replace(normal_posterior, task=NORMAL.replace(model=louder)), 500)
    assert not wrong.passed and "sigma (too high)" in wrong.conclusion


def test_check_near_one_series(normal_posterior):
    density = normal_posterior.density
    twins = replace(normal_posterior, density=replace(density, networks=density.networks * 2))
    table = sa.check_near(twins, normal_series(), budget=20_000)
    assert table["coverage_near"].between(0.85, 0.95).all() and table["abc_width"].between(0.8, 1.25).all()
    assert table["abc_shift"].abs().max() < 0.5 and table["seed_shift"].max() < 0.1


def test_what_each_moment_is_worth(normal_posterior, fit):
    values = sa.moment_values(normal_posterior, 400)
    assert set(values.small_set.index) == {"mean", "variance"}
    assert values.contraction.idxmax().to_dict() == {"mu": "mean", "sigma": "variance"}
    assert values.gains.loc[["acf_1", "skewness"]].abs().max(axis=None) < 0.15
    moves = sa.drop_each_moment(fit).abs()
    assert moves.loc["mean", "mu"] > 2 and moves.loc["skewness"].max() < 0.4


def test_the_loss_surface_has_its_valley_at_the_estimate(fit):
    surface = sa.loss_surface(fit, "mu", "sigma")
    sigma, mu = surface.distance.stack().idxmin()
    assert [mu, sigma] == pytest.approx(fit.estimate.tolist(), abs=0.1) and (surface.error > 0).all(axis=None)


def test_reweighting_gives_the_posterior_under_a_narrower_prior(fit):
    (centre, _), (spread, _) = exact_normal(normal_series())
    narrower = fit.reweight({"mu": sa.Uniform(centre, 1)})
    assert narrower.estimate["mu"] == pytest.approx(centre + 0.674 * spread, abs=0.2 * spread)
    for prior, message in ((sa.Uniform(-2, 1), "beyond the prior"), (sa.Uniform(-1, -0.5), "conflicts")):
        with pytest.raises(sa.InputError, match=message):
            fit.reweight({"mu": prior})


def test_ranking_gives_the_exact_bayes_factor():
    free = sa.Task(normal, ["mean", "variance"], prior={"mu": sa.Uniform(-0.5, 0.5)})
    series = normal_series(seed=3)
    series += 0.17 - series.mean()

    def evidence(mu):
        def likelihood(log_sigma):
            return np.exp(stats.norm.logpdf(series, mu, np.exp(log_sigma)).sum() + 320)

        return integrate.quad(likelihood, np.log(0.5), np.log(2), points=[np.log(series.std())])[0]

    odds = integrate.quad(evidence, -0.5, 0.5)[0] / evidence(0)
    ranked = sa.rank([free, free.replace(fixed={"mu": 0})], series, budget=20_000)
    probability, error = ranked.table.loc["normal", ["probability", "error"]]
    assert probability == pytest.approx(odds / (1 + odds), abs=0.07) and 0 < error < 0.07
    assert ranked.confusion.loc["normal mu=0", "normal mu=0"] > 0.8


def test_a_model_pays_for_the_part_of_its_prior_that_diverges():
    cut = sa.Task(fragile, ["mean", "variance"], prior={"mu": sa.Uniform(-0.33, 1)})
    table = sa.rank({"cut": cut, "whole": sa.Task(fragile)}, normal_series(), budget=10_000).table
    assert table["probability"]["cut"] == pytest.approx(0.6, abs=0.05) and table["diverged"]["whole"] == pytest.approx(
        1 / 3, abs=0.02
    )


def test_ranking_finds_the_true_model_or_none():
    tasks = [sa.Task("garch", ["basic", "acf_1"]), AR1]
    assert sa.rank(tasks, AR1.paths()[0], budget=2000).best == "ar1"
    none = sa.rank(tasks, AR1.paths()[0] / 100, budget=2000)
    assert none.best is None and "None of these" in none.conclusion and none.table["probability"].isna().all()


def test_ranking_from_stored_rows_gives_the_same_odds(monkeypatch, tmp_path):
    """Two checkpoints over a range of lengths, whose priors differ only in that a third of one diverges."""
    cut = sa.Task(normal, ["mean", "variance"], (100, 400), {"mu": sa.Uniform(-0.33, 1)})
    whole = sa.Task(fragile, ["acf_1", "variance", "mean"], (100, 400))
    for task in (cut, whole):
        bank = sa.simulate(task, 9000)
        bank = bank.take(np.flatnonzero(~bank.failed)[:5000])
        arrays = sealed.under("reach", Reach.fit(task.moments, bank.moments.to_numpy(), bank.lengths).to_arrays())
        sealed.save("checkpoint", tmp_path / task.model.name, ({"task": task.to_record()}, arrays))
    monkeypatch.setattr(ranking, "has_shipped_checkpoint", lambda task: True)
    monkeypatch.setattr(ranking, "shipped_checkpoints", lambda: {path.name: path for path in tmp_path.iterdir()})
    found = sa.rank([cut, whole], normal_series())
    assert found.budget == ranking.TESTING_PATHS + ranking.STORED_ROWS
    assert found.table["probability"]["normal"] == pytest.approx(0.6, abs=0.07)
    assert set(found.table["verdict"]) == {"consistent"}
    assert sa.rank([cut, whole], 100 * normal_series()).best is None
