"""Forecasts, hidden series and differences: `python -m benchmarks.forecasts [PART ...]`, by default every part.

The part `real` reads daily returns from the folder returns/ in SBI_ABM_REFERENCE_DATA.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import sbi_abm as sa
from benchmarks import garch_peers
from benchmarks.reference import record, timed
from sbi_abm.forecasting import ahead, tracking
from tests import chiarella

Z90 = 2 * stats.norm.ppf(0.95)
NO_INPUTS = np.empty((0, 0))


def kalman() -> dict:
    """Errors in the exact standard deviations, and ratios of widths, with the filter averaged over the fit's draws."""
    length = 2000
    task = sa.Task(chiarella.chiarella, length=length)
    rows = []
    for seed in range(3):
        returns = task.paths(chiarella.TRUTH, seed=seed)[0]
        fit = sa.fit(task, returns, budget=20_000)
        seconds = timed(fit.train_forecasts)[0]
        draws = fit.draws.to_numpy()
        mean, sd = chiarella.pooled(*chiarella.kalman(draws, returns)[2:4])
        hidden = fit.hidden()
        exact = chiarella.exact_forecast(np.resize(draws, (20_000, 4)), returns, 10, np.random.default_rng(0)).cumsum(1)
        paths = fit.forecast(10, 20_000).cumsum(axis=1)
        rows.append(
            {
                "hidden_error": np.sqrt(np.mean(((hidden["value"] - mean) / sd) ** 2)),
                "hidden_width": np.mean((hidden["value_high"] - hidden["value_low"]) / (Z90 * sd)),
                "forecast_error": abs((paths.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)).max(),
                "forecast_width": max(paths.std(axis=0) / exact.std(axis=0), key=lambda ratio: abs(ratio - 1)),
                "seconds_to_train": seconds,
            }
        )
    return pd.DataFrame(rows).to_dict("list")


def own(posterior, series: int = 150, length: int = 2500) -> dict:
    """Each of the model's own series is fitted and then forecast, with its parameters from the whole prior."""
    task = posterior.task
    rng = np.random.default_rng(0)
    theta = task.prior.from_unit(rng.random((series, len(task.prior))))
    ranks, backtests, covered = [], [], []
    for path in task.paths(theta, seed=1, length=length + 200, series=task.model.outputs):
        fit = posterior.fit(path[:length, 0])
        if fit.draws.empty:
            continue
        sums = fit.forecast(10, 2000).cumsum(axis=1)
        ranks.append((sums < path[length : length + 10, 0].cumsum()).mean(axis=0)[[0, -1]])
        backtests.append(fit.backtest(path[length:, 0])["pit"])
        _, low, high = fit.hidden().to_numpy().reshape(length, -1, 3).transpose(2, 0, 1)
        covered.append(((low <= path[:length, 1:]) & (path[:length, 1:] <= high)).mean(axis=0))
    named = {"next_day": np.array(ranks)[:, 0], "ten_days": np.array(ranks)[:, 1], "backtests": np.ravel(backtests)}
    return {
        "series": len(ranks),
        "hidden_coverage_90": dict(zip(task.model.hidden, np.mean(covered, axis=0), strict=True)),
    } | {
        name: {
            "kolmogorov_smirnov_p": stats.kstest(values, "uniform").pvalue,
            "coverage_90": (abs(values - 0.5) < 0.45).mean(),
            "below_1": (values < 0.01).mean(),
        }
        for name, values in named.items()
    }


def ten_day_quantiles(fit, returns: np.ndarray, start: int) -> np.ndarray:
    """As the peers' `sums`: from each origin, with the particles as the backtest then has them."""
    next_step = fit.forecaster.network(fit.task.series).next_step
    rng = np.random.default_rng(0)
    origins = garch_peers.origins(start, len(returns))
    stretches = list(fit.forecaster.track(returns[start:, None], np.empty((len(returns) - start, 0))))
    quantiles = []
    for origin in origins:
        number, row = divmod(origin - start, tracking.STRETCH)
        theta = stretches[number].theta[tracking.resampled(stretches[number].log_weights[:, row], 50, rng)]
        (memory,) = ahead.remembered(next_step, returns[None, None, :origin], NO_INPUTS)
        paths = ahead.continued(next_step, theta, [memory.repeat(garch_peers.PATHS)], NO_INPUTS, 10, rng)
        quantiles.append(np.quantile(paths.sum(axis=2), garch_peers.SHARES))
    return np.array(quantiles)


def ten_day_scores(quantiles: np.ndarray, returns: np.ndarray, start: int) -> dict:
    """The mean quantile loss over the percentiles, which is about half the continuous ranked probability score."""
    sums = np.array([returns[day : day + 10].sum() for day in garch_peers.origins(start, len(returns))])[:, None]
    loss = ((sums < quantiles) - garch_peers.SHARES) * (quantiles - sums)
    return {"spans": len(sums), "loss_10": loss.mean(), "breaches_10": (sums < quantiles)[:, 0].sum()}


def real(posterior) -> dict:
    """Fitted on each first half, and tested on the second."""
    rows = {}
    verdicts = {}
    for file in sorted(Path(os.environ["SBI_ABM_REFERENCE_DATA"], "returns").glob("*.csv")):
        series = sa.read_returns(file)
        returns = series.to_numpy()
        start = len(returns) // 2
        fit = posterior.fit(series[:start])
        verdicts[file.stem] = fit.verdict.status
        if fit.draws.empty:
            continue
        results = {peer: garch_peers.out_of_sample(returns, start, peer) for peer in garch_peers.PEERS}
        results["market"] = dict(fit.backtest(series[start:])) | {"sums": ten_day_quantiles(fit, returns, start)}
        for model, result in results.items():
            rows[model, file.stem] = {
                "days": len(returns) - start,
                "log_density": np.mean(result["log_density"]),
                "breaches": np.sum(returns[start:] < result["var_1"]),
            } | ten_day_scores(result["sums"], returns, start)
    table = pd.DataFrame(rows).T.sort_index()
    ours = table.loc["market"]
    totals = table.groupby(level=0).sum()
    gains = pd.DataFrame({peer: ours["log_density"] - table.loc[peer, "log_density"] for peer in garch_peers.PEERS})
    losses = pd.DataFrame({peer: ours["loss_10"] / table.loc[peer, "loss_10"] for peer in garch_peers.PEERS})
    return {
        "verdicts": verdicts,
        "one_day": {
            "wins": (gains > 0).sum().to_dict() | {"both": (gains > 0).all(axis=1).sum()},
            "median_gain": gains.median().to_dict(),
            "breached_1": (totals["breaches"] / totals["days"]).to_dict(),
            "gains": gains.round(4).to_dict("index"),
        },
        "ten_days": {
            "wins": (losses < 1).sum().to_dict(),
            "median_ratio_of_losses": losses.median().to_dict(),
            "breached_1": (totals["breaches_10"] / totals["spans"]).to_dict(),
        },
    }


def differences(posterior, pairs: int = 150, length: int = 2500) -> dict:
    """How often a 90% interval excludes zero for two series from the same parameters."""
    task = posterior.task
    theta = task.prior.from_unit(np.random.default_rng(0).random((pairs, len(task.prior))))
    alarms = []
    for both in zip(*(task.paths(theta, seed=seed, length=length) for seed in (1, 2)), strict=True):
        fits = [posterior.fit(path) for path in both]
        if not any(fit.draws.empty for fit in fits):
            table = sa.difference(*fits)
            alarms.append((table["low"] > 0) | (table["high"] < 0))
    return {"pairs": len(alarms), "false_alarms": pd.DataFrame(alarms).mean().to_dict()}


def times(posterior) -> dict:
    """In seconds, each on a fresh fit, so that it includes the check and the filter's run through the data."""
    returns = posterior.task.paths(length=9000)[0]
    uses = {
        "first_forecast_in_a_process": lambda fit: fit.forecast(),
        "forecast": lambda fit: fit.forecast(),
        "backtest_of_4000_days": lambda fit: fit.backtest(returns[5000:]),
        "hidden": lambda fit: fit.hidden(),
    }
    fits = [posterior.fit(returns[:5000]) for _ in uses]
    return {
        name: timed(lambda use=use, fit=fit: use(fit))[0] for (name, use), fit in zip(uses.items(), fits, strict=True)
    }


PARTS = {"times": times, "kalman": lambda _: kalman(), "own": own, "real": real, "differences": differences}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        record(f"forecasts_{part}", PARTS[part](sa.load("market")))
