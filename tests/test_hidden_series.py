"""The hidden series of the built-in models, and models that skip theirs when nobody asks."""

import numpy as np
import pandas as pd
import pytest
from arch.data import sp500

import sbi_abm as sa
from sbi_abm.data import kinds
from sbi_abm.models import market

LIKE_THE_SP500 = {"alpha_mom": 0.17, "kappa_fund": 0.16, "sigma_noise": 0.8, "interaction": 0.67, "memory": 1300}


@pytest.mark.parametrize("name", ["market", "franke_westerhoff", "franke_westerhoff_wp"])
def test_asking_for_hidden_series_leaves_the_returns_as_they_are(name):
    task = sa.Task(name, "kurtosis", 300)
    alone = sa.simulate(task, 20, threads=1).moments
    together = sa.simulate(sa.Task(name, "kurtosis[returns]", 300, series=task.model.outputs), 20, threads=1).moments
    np.testing.assert_array_equal(together["kurtosis[returns]"], alone["kurtosis"])


def test_excitement_sets_the_stake_and_mispricing_moves_with_the_price():
    alone = {"alpha_mom": 0, "kappa_fund": 0, "herding": 0, "sigma_noise": 0.5}  # so that r = S z
    paths = sa.Task("market", length=2000).paths(alone, 20, series=["returns", "excitement", "mispricing"])
    returns, excitement, mispricing = paths.transpose(2, 0, 1)
    stake = 0.5 * np.exp(8 * 0.65 * (excitement - 0.5))
    assert (returns / stake).std() == pytest.approx(1, abs=0.015)
    news = returns[:, 1:] - np.diff(mispricing)
    assert news.std() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["franke_westerhoff", "franke_westerhoff_wp"])
def test_the_chartists_share_sets_the_size_of_returns(name):
    noise_alone = {"phi": 0, "chi": 0, "sigma_f": 1, "sigma_c": 4, "alpha_0": 0}
    paths = sa.Task(name, length=1000).paths(noise_alone, 40, series=["returns", "chartists"])
    returns, chartists = paths.transpose(2, 0, 1)
    assert chartists.std() > 0.1
    assert (returns / np.hypot(1 - chartists, 4 * chartists)).std() == pytest.approx(1, abs=0.015)


def test_the_markets_volume_looks_like_the_sp500s():
    assert market.VOLUME_SPAN == kinds.VOLUME_SPAN
    facts = [f"{name}[volume]" for name in ("mean", "variance", "skewness", "acf_1", "acf_5", "acf_25")]
    task = sa.Task("market", [*facts, "corr_0[volume~returns.abs]"], 5030, series=["returns", "volume"])
    real = task.moments(sa.read_series(sp500.load(), {"returns": "Adj Close", "volume": "Volume"}))
    simulated = task.moments(task.paths(LIKE_THE_SP500, 60))
    assert (abs(real - simulated.mean()) < 2.5 * simulated.std()).all()


def test_a_model_is_told_whether_its_hidden_series_are_wanted():
    asked = []

    @sa.model(hidden=["double"], scale=sa.Uniform(1, 2))
    def thrifty(theta, length, rng, with_hidden):
        asked.append(with_hidden)
        returns = theta[0] * rng.standard_normal(length)
        return pd.DataFrame({"returns": returns, "double": 2 * returns}) if with_hidden else returns

    returns = sa.simulate(sa.Task(thrifty, "mean"), 5, threads=1).moments
    assert not any(asked)
    assert sa.simulate(sa.Task(thrifty, "mean", series=["double"]), 5, threads=1).moments.equals(2 * returns)
