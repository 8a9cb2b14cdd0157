"""Our methods against each other, on simulated truths: what the defaults were chosen by."""

import numpy as np
import pandas as pd

import sbi_abm as sa
from benchmarks.reference import TASK, record

# Two parameters that the nine moments identify, on series whose volatility has a long memory.
IDENTIFIED = TASK.replace(fixed=TASK.defaults.drop(["alpha_0", "sigma_f"]).to_dict())


def msm_weights(series=200):
    truth, figures = IDENTIFIED.defaults[list(IDENTIFIED.prior)], {}
    for weights in ("efficient", "bootstrap", "diagonal"):
        fits = [
            sa.fit_msm(IDENTIFIED, path, weights, budget=6000, seed=i)
            for i, path in enumerate(IDENTIFIED.paths(n=series))
        ]
        fits = [fit for fit in fits if len(fit.draws)]
        covered = pd.DataFrame([truth.between(*fit.interval().to_numpy().T) for fit in fits])
        rejections = np.mean([fit.details["j_p_value"] < 0.05 for fit in fits])
        figures[weights] = {"series": len(fits), "coverage": covered.mean().to_dict(), "j_test_rejects": rejections}
    return figures


def abc_adjustment(series=100):
    bank, cases, figures = sa.simulate(TASK, 50_000), sa.simulate(TASK, series, seed=1), {}
    for adjust in (False, True):
        rows = []
        for (_, truth), (_, moments) in zip(cases.theta.iterrows(), cases.moments.iterrows(), strict=True):
            fit = sa.fit_abc(bank, sa.Observed(moments, TASK.length), adjust=adjust)
            if len(fit.draws):
                (low, high), span = fit.interval().to_numpy().T, TASK.prior.high - TASK.prior.low
                rows.append(
                    [
                        (((fit.estimate - truth) / span) ** 2).mean(),
                        truth.between(low, high).mean(),
                        ((high - low) / span).mean(),
                    ]
                )
        error, coverage, width = np.mean(rows, axis=0)
        figures["adjusted" if adjust else "plain"] = {"error": error**0.5, "coverage": coverage, "width": width}
    return figures


def main():
    figures = {"msm_weights": msm_weights(), "abc_adjustment": abc_adjustment()}
    figures["ranking_confusion"] = sa.rank(None, sa.read_returns("sp500")).confusion.round(3).to_dict("index")
    record("methods", figures)


if __name__ == "__main__":
    main()
