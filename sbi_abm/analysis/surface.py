"""The MSM distance over two parameters, so that its valley and its noise can be seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods.distance import evaluate, inverse
from sbi_abm.moments.covariance import covariance
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.workers import ClientLike


@dataclass(frozen=True, eq=False)
class LossSurface:
    """What `sa.loss_surface` returns.

    Attributes:
        fit: Whose data and estimate it is of.
        distance: The columns are values of the first parameter, and the rows of the second.
        error: Its Monte Carlo error, in the same shape.
    """

    fit: Fit
    distance: pd.DataFrame
    error: pd.DataFrame


def loss_surface(
    fit: Fit,
    x: str,
    y: str,
    *,
    points: int = 21,
    paths: int = 20,
    seed: int = 0,
    threads: int | None = None,
    client: ClientLike = None,
) -> LossSurface:
    """The efficient MSM distance over the prior's range of two parameters, with the rest at the estimate.

    Args:
        fit: One that has an estimate.
        x: The parameter across the columns.
        y: The parameter down the rows.
        points: Along each.
        paths: At each point, on shocks of its own.
        seed: Fixes the shocks.
        threads: Cores to simulate on; by default all.
        client: A Dask client to simulate on, or its scheduler's address.

    Returns:
        The distances and their errors, each (points, points).

    Example:
        >>> sa.loss_surface(fit, "sigma", "nu", points=3).distance.shape
        (3, 3)
    """
    task = fit.task.replace(blemishes=False)
    names = list(task.prior)
    used = np.isin(task.moments.names, fit.used) & ~task.moments.is_sign
    for name in (x, y):
        if name not in names:
            raise unknown("parameter", name, names)
    if x == y or fit.estimate.isna().any():
        raise InputError("A loss surface needs two different parameters, and a fit that has an estimate.")
    points = whole_number("points", points, 2)
    paths = whole_number("paths", paths, 2)
    runner = Runner(task, threads=threads, client=client)
    count = max(10 * paths, 10 * len(fit.used))
    at_estimate = runner.moments(np.tile(fit.estimate, (count, 1)), seeding.keys(seed, "surface weights", count))
    weights = inverse(covariance(at_estimate[:, used]))
    observed = fit.observed.moments.to_numpy()[used]

    across, up = (pd.Index(task.prior[name].from_unit(np.linspace(0.01, 0.99, points)), name=name) for name in (x, y))
    theta = np.tile(fit.estimate, (points, points, 1))
    theta[..., names.index(x)], theta[..., names.index(y)] = np.meshgrid(across, up)
    theta = theta.reshape(points**2, -1)
    results = np.full((points**2, 2), np.nan)
    allowed = np.flatnonzero(np.isfinite(task.prior.log_prob(theta)))
    moments = runner.moments(
        np.repeat(theta[allowed], paths, axis=0), seeding.keys(seed, "surface", len(allowed) * paths)
    )
    for place, rows in zip(allowed, moments[:, used].astype(float).reshape(len(allowed), paths, -1), strict=True):
        if np.isfinite(rows[:, 0]).sum() > paths / 2:
            result = evaluate(rows, observed, weights)
            results[place] = result.distance, result.error
    return LossSurface(fit, *(pd.DataFrame(values.reshape(points, points), up, across) for values in results.T))
