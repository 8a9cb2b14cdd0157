"""GJR-GARCH-t and EGARCH-t from `arch`, out of sample, each refitted every 250 days on all that went before."""

import warnings

import numpy as np
from arch import arch_model
from scipy import stats

PEERS = {"gjr": "GARCH", "egarch": "EGARCH"}
REFIT = 250
HORIZON = 10
PATHS = 2000
SHARES = np.arange(1, 100) / 100


def origins(start: int, length: int) -> np.ndarray:
    """The first days of 10-day spans that do not overlap."""
    return np.arange(start, length - HORIZON + 1, HORIZON)


def out_of_sample(returns: np.ndarray, start: int, peer: str) -> dict[str, np.ndarray]:
    """Each later day's log density and 1% quantile, and the quantiles (origins, SHARES) of each 10-day sum."""
    rng = np.random.default_rng(0)
    columns: dict[str, list] = {"log_density": [], "var_1": [], "sums": []}
    for first in range(start, len(returns), REFIT):
        last = min(first + REFIT, len(returns))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fitted = _model(returns[:first], peer).fit(disp="off", show_warning=False).params
            volatility = _model(returns[:last], peer).fix(fitted).conditional_volatility
        mean, *_, nu = fitted
        law = stats.t(nu, mean, volatility[first:] * np.sqrt((nu - 2) / nu))
        columns["log_density"].append(law.logpdf(returns[first:last]))
        columns["var_1"].append(law.ppf(0.01))
        days = [day for day in origins(start, len(returns)) if first <= day < last]
        columns["sums"].append(np.quantile(_sums(fitted, volatility[days], peer, rng), SHARES, axis=0).T)
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def _model(returns: np.ndarray, peer: str):
    return arch_model(returns, vol=PEERS[peer], p=1, o=1, q=1, dist="t", rescale=False)


def _sums(fitted, volatility: np.ndarray, peer: str, rng: np.random.Generator) -> np.ndarray:
    mean, omega, alpha, gamma, beta, nu = fitted
    variance, total = volatility**2, 0.0
    for _ in range(HORIZON):
        shock = rng.standard_t(nu, (PATHS, len(volatility))) * np.sqrt((nu - 2) / nu)
        total = total + mean + np.sqrt(variance) * shock
        if peer == "gjr":
            variance = omega + ((alpha + gamma * (shock < 0)) * shock**2 + beta) * variance
        else:
            news = alpha * (abs(shock) - np.sqrt(2 / np.pi)) + gamma * shock
            variance = np.exp(np.minimum(omega + news + beta * np.log(variance), 50))
    return total
