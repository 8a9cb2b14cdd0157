"""Our methods on simulated truths: whether their intervals cover, and what the defaults were chosen by.

It takes about 20 minutes. Name parts to run only those: `python -m benchmarks.methods msm_garch ranking_confusion`.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sbi_abm as sa
from benchmarks.reference import TASK, record
from sbi_abm.kernels import seeding

FRANKE_WESTERHOFF = sa.Task("franke_westerhoff", length=5000)
GARCH = sa.Task("garch", length=5000)
MORE_MOMENTS = [
    *("skewness", "leverage"),
    *(f"acf_{lag}" for lag in (2, 3, 5, 10)),
    *(f"acf_abs_{lag}" for lag in (2, 3, 15, 20, 35)),
    *(f"acf_sq_{lag}" for lag in (2, 5, 10, 25, 50)),
]
THIRTY_MOMENTS = sa.Task("garch", ["stylized", *MORE_MOMENTS], length=2000)


def score(task: sa.Task, truths: np.ndarray, fits: list[sa.Fit]) -> dict:
    """Coverage and width, as a share of the prior, of the 90% intervals. A fit with no draws has not covered."""
    names = list(task.prior)
    low, high = np.array([fit.interval().to_numpy() for fit in fits]).transpose(2, 0, 1)
    answered = np.isfinite(low[:, 0])
    covered = (low <= truths) & (truths <= high)
    widths = task.prior.to_unit(high[answered]) - task.prior.to_unit(low[answered])
    pinned = np.array([fit.summary()["status"] == "pinned down" for fit in fits])
    p_values = [fit.details["j_p_value"] for fit in fits if "j_p_value" in fit.details]
    return {
        "series": len(fits),
        "answered": answered.sum(),
        "coverage": dict(zip(names, covered.mean(axis=0), strict=True)),
        "width": dict(zip(names, widths.mean(axis=0), strict=True)),
        "pinned_down": pinned.sum(),
        "pinned_down_and_covered": (pinned & covered).sum(),
        "j_test_rejects": np.mean(np.less(p_values, 0.05)) if p_values else None,
        "verdicts": pd.Series([fit.verdict.status for fit in fits]).value_counts().to_dict(),
    }


def study(task: sa.Task, fit: Callable[..., sa.Fit], series: int, from_prior: bool = False) -> dict:
    """On the model's own series, at its default parameters or at truths drawn from the prior."""
    truths = np.tile(task.defaults[list(task.prior)].to_numpy(), (series, 1))
    if from_prior:
        truths = task.prior.from_unit(seeding.uniforms(0, "true parameters", series, len(task.prior)))
    return score(task, truths, [fit(path, threads=1) for path in task.paths(truths, seed=1, threads=1)])


def msm(task: sa.Task, series: int = 100, from_prior: bool = False, **options: object) -> dict:
    return study(task, partial(sa.fit_msm, task, **options), series, from_prior)


def npe(task: sa.Task, from_prior: bool = False) -> dict:
    return study(task, sa.load(task.model.name).fit, 100, from_prior)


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


PARTS: dict[str, Callable[[], dict]] = {
    "msm_garch": partial(msm, GARCH),
    "msm_franke_westerhoff": partial(msm, FRANKE_WESTERHOFF),
    "msm_garch_bootstrap": partial(msm, GARCH, weights="bootstrap"),
    "msm_garch_1200": partial(msm, GARCH, 200, budget=1200),
    "msm_garch_prior_10000": partial(msm, GARCH, from_prior=True, budget=10_000),
    "npe_garch": partial(npe, GARCH),
    "npe_franke_westerhoff": partial(npe, FRANKE_WESTERHOFF),
    "surrogate_30_moments": partial(study, THIRTY_MOMENTS, partial(sa.fit_surrogate, THIRTY_MOMENTS), 30, True),
    "abc_adjustment": abc_adjustment,
    "ranking_confusion": lambda: sa.rank(None, sa.read_returns("sp500")).confusion.round(3).to_dict("index"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.methods", description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    results = Path(__file__).parent / "results" / "methods.json"
    for name in parser.parse_args().parts or PARTS:
        figures = PARTS[name]()
        record("methods", json.loads(results.read_text()) | {name: figures})


if __name__ == "__main__":
    main()
