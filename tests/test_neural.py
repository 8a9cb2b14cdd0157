import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import sbi_abm as sa
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.network import ESTIMATORS, Architecture
from tests.test_methods import assert_is_posterior
from tests.toys import NORMAL, exact_normal, normal, normal_series


def test_importing_loads_nothing_heavy():
    code = "import sys, sbi_abm as sa; sa.Task().paths(); sa.read_returns('sp500'); sa.fit_msm; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "sbi", "matplotlib", "arch"} & set(loaded)


def test_one_network_serves_every_length_and_subset():
    posterior = sa.train(sa.simulate(NORMAL.replace(length=(50, 2000)), 40_000), epochs=8)
    for series in (normal_series()[:60], np.random.default_rng(1).normal(0.3, 1.2, 1500)):
        assert_is_posterior(posterior.fit(series).draws, *exact_normal(series))
    narrowed = posterior.fit(normal_series(), without=["mean"]).summary()["narrowed"]
    assert narrowed["mu"] < 0.08 and narrowed["sigma"] > 0.8
    with pytest.raises(sa.InputError, match="length="):
        posterior.sample(NORMAL.moments(normal_series()))


def test_log_prob_is_a_density_over_theta_that_matches_the_draws(normal_posterior):
    mu, sigma = np.meshgrid(np.linspace(-0.3, 0.9, 150), np.linspace(0.8, 1.7, 150))
    moments = NORMAL.moments(normal_series())
    mass = np.exp(normal_posterior.log_prob(np.column_stack([mu.ravel(), sigma.ravel()]), moments)) * 1.2 * 0.9 / 149**2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    assert mass @ sigma.ravel() == pytest.approx(normal_posterior.sample(moments, 10_000)[0, :, 1].mean(), abs=0.003)
    assert normal_posterior.log_prob([2.0, 1.0], moments) == -np.inf


def test_bad_rows_spoil_no_others_and_columns_go_by_name(normal_posterior, normal_bank):
    good = normal_bank.moments[:6]
    bad = good.copy()
    bad.iloc[1], bad.iloc[2] = np.nan, 1e30
    clean, mixed = normal_posterior.sample(good, 50), normal_posterior.sample(bad.iloc[:, ::-1], 50)
    assert clean.shape == (6, 50, 2) and np.isnan(mixed[1]).all()
    np.testing.assert_array_equal(clean[3:], mixed[3:])


@pytest.mark.parametrize(
    "settings", [*({"estimator": name} for name in ESTIMATORS), {"trainer": "sbi"}, {"members": 2}], ids=str
)
def test_each_estimator_and_trainer_learns_saves_and_leaves_no_trace(
    settings, normal_bank, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    posterior = sa.train(normal_bank.take(slice(3000)), epochs=12 if "trainer" in settings else 3, width=32, **settings)
    assert posterior.training["information_gain"] > 1.5
    assert os.listdir() == [] and capsys.readouterr().out == ""
    posterior.save("a.safetensors")
    np.testing.assert_array_equal(
        *(one.sample(normal_bank.moments[:3], 20) for one in (posterior, sa.load("a.safetensors")))
    )
    assert torch.equal(state, torch.get_rng_state()) and torch.get_num_threads() == threads
    weights = {network.embedding_net.entry.weight.sum().item() for network in posterior.density.networks}
    assert len(weights) == settings.get("members", 1)


@pytest.mark.parametrize("outputs", [2, 7])
def test_the_quick_route_through_the_couplings_is_sbis_own_flow(outputs):
    with seeded(0):
        flow = Architecture("zuko_nice", outputs, 5).build()
        theta, features = torch.randn(50, outputs), 3 * torch.randn(50, 5)
    torch.testing.assert_close(flow.loss(theta, features), -flow.log_prob(theta[None], features)[0])
    with seeded(1), torch.no_grad():
        draws = flow.sample((6,), features[:3])
    with seeded(1):
        noise = torch.randn(outputs, 3, 6).permute(2, 1, 0)
    torch.testing.assert_close(flow.inverse_transform(draws, features[:3]), noise)


def test_training_repeats_from_its_seed(normal_bank):
    first, again, other = (
        sa.train(normal_bank.take(slice(500)), seed, epochs=1).training["history"] for seed in (0, 0, 1)
    )
    assert first == again != other


@sa.step_model(mu=sa.Uniform(-2, 2))
def mirrored(theta, state, shocks):
    return (), theta[0] ** 2 + shocks[0]


def test_one_parameter_with_two_modes():
    fit = sa.fit_npe(sa.Task(mirrored, ["mean", "variance"]), normal_series(mu=1, sigma=1), budget=6000, epochs=10)
    assert (fit.draws["mu"] > 0).mean() == pytest.approx(0.5, abs=0.15) and fit.draws["mu"].abs().between(
        0.8, 1.2
    ).mean() > 0.9


def test_to_sbi_serves_sbis_own_tools(normal_posterior):
    from sbi.diagnostics import run_sbc

    bank, bridged = sa.simulate(NORMAL, 200, seed=1), normal_posterior.to_sbi()
    theta, moments = torch.tensor(bank.theta.to_numpy()).float(), torch.tensor(bank.moments.to_numpy())
    with torch.random.fork_rng():
        torch.manual_seed(0)
        ranks, _ = run_sbc(theta, moments, bridged, num_posterior_samples=100, show_progress_bar=False)
    assert ((ranks > 4) & (ranks < 96)).float().mean() == pytest.approx(0.9, abs=0.05)
    ours = normal_posterior.log_prob(bank.theta[:1], bank.moments[:1])
    assert bridged.log_prob(theta[:1], x=moments[0], norm_posterior=False).item() == pytest.approx(ours[0], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": "vae"}, "Unknown estimator"),
        ({"trainer": "x"}, "Unknown trainer"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_wrong_settings_are_named(normal_bank, settings, message):
    with pytest.raises(sa.InputError, match=message):
        sa.train(normal_bank.take(slice(300)), **settings)


def test_rolling_rows_stay_as_days_and_assets_are_added(market, sp500):
    earlier = market.fit_many(sp500[:1503], 1000, "week")
    later = market.fit_many(pd.DataFrame({"other": sp500[300:1700] * 2, "sp500": sp500[:1800]}), 1000, "week")
    kept = later[later["asset"] == "sp500"].head(len(earlier)).reset_index(drop=True)
    pd.testing.assert_frame_equal(earlier, kept, check_exact=True)
    assert (earlier["end"].dt.day_of_week == 4).mean() > 0.9 and len(earlier) > 100
    row = earlier.iloc[40]
    alone = market.fit(sp500[row["start"] : row["end"]])
    assert alone.observed.length == 1000 and row["sigma_noise"] == pytest.approx(
        alone.estimate["sigma_noise"], rel=0.03
    )


def test_one_bad_asset_spoils_no_other(market, sp500):
    table = market.fit_many(
        {"good": sp500, "flat": sp500 * 0, "short": sp500[:30], "decimal": sp500 / 100, "text": ["a"]}
    )
    assert (
        table["verdict"].tolist() == ["consistent"] + ["rejected"] * 4
        and table["memory"].notna().tolist() == [True] + [False] * 4
    )
    for note, cause in zip(table["note"][1:], ["constant", "too short", "too small", "numbers"], strict=True):
        assert cause in note


def test_a_change_in_the_moments_set_aside_is_marked(market):
    series, bounce = sa.Task(length=4000).paths(seed=1)[0], np.diff(np.random.default_rng(0).choice([-1, 1], 2001))
    series[2000:] += 1.5 * bounce
    table = market.fit_many(series, 2000, 2000)
    assert table["verdict"].tolist() == ["consistent", "partial"] and table["comparable"].tolist() == [True, False]


def test_a_users_model_is_not_mistaken_for_the_built_in_of_its_name():
    impostor = sa.step_model(observes="levels", **normal.prior)(
        type(normal.function)(normal.function.__code__, {}, "market")
    )
    task = sa.Task.from_record(sa.Task(impostor).to_record())
    assert task.model.name == "market" and not task.can_simulate
