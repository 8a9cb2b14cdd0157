"""The continuous distributions of scipy.stats, as a name and numbers: what a file can hold without holding code.

scipy.stats takes a while to import, so only a prior that needs it pays for that.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr, ndtri

from sbi_abm.errors import InputError

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

# Normal scores at which slow quantiles are tabulated. A chance of 2e-8 lies beyond each end.
SCORES = np.linspace(-5.5, 5.5, 353)
SLOW_FORMULAS = ("ksone", "kstwo")


@dataclass(frozen=True)
class Law:
    """A distribution's functions, each quick on millions of values."""

    support: tuple[float, float]
    quantile: Callable[[np.ndarray], np.ndarray]
    cdf: Callable[[np.ndarray], np.ndarray]
    log_density: Callable[[np.ndarray], np.ndarray]


def is_from_scipy(value: object) -> bool:
    """Whether this is a distribution of scipy.stats of any sort, or of a class derived from one."""
    kinds = (value if isinstance(value, type) else type(value)).__mro__
    return "scipy.stats" in sys.modules and any(kind.__module__.startswith("scipy.stats") for kind in kinds)


def describe(frozen: "rv_frozen") -> tuple[str, tuple[float, ...]]:
    """The name of a frozen continuous distribution, and its arguments: any shapes, then loc and scale."""
    from scipy import stats

    family = getattr(frozen, "dist", frozen)
    if isinstance(family, stats.rv_discrete):
        raise InputError(f"scipy's {family.name} is discrete. For whole numbers, use sa.Integer(low, high).")
    if not isinstance(family, stats.rv_continuous):
        raise InputError(
            f"scipy's {getattr(frozen, '__name__', type(frozen).__name__)} is not a frozen distribution of one number. "
            "Give each parameter one of its own, such as scipy.stats.norm(0, 1)."
        )
    namesake = vars(stats).get(family.name)
    if type(family) is not type(namesake) or (family.a, family.b) != (namesake.a, namesake.b):
        raise InputError(
            f"{type(family).__name__} is a distribution of your own making, which no file could hold. "
            "Use one that scipy.stats names, and transform the parameter inside the model."
        )
    names = _argument_names(family.shapes)
    if frozen is family:
        raise InputError(f"Give scipy's {family.name} its arguments, as in {family.name}({', '.join(names)}).")
    given = {"loc": 0, "scale": 1} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    values = [np.asarray(given[name]) for name in names]
    if any(value.size != 1 or value.dtype.kind not in "iuf" for value in values):
        raise InputError(f"Each argument of scipy's {family.name} must be one number. Give each parameter its own.")
    # scipy's vonmises goes round the circle for ever, and its twin goes round once.
    name = "vonmises_line" if family.name == "vonmises" else family.name
    return name, tuple(float(value.item()) for value in values)


@lru_cache(maxsize=256)
def law(name: str, arguments: tuple[float, ...]) -> Law:
    """The inverse of `describe`. The name may come from a file, so nothing but a distribution is ever called."""
    from scipy import stats

    family = vars(stats).get(name)
    if not isinstance(family, stats.rv_continuous):
        raise InputError(f"scipy.stats has no continuous distribution {name!r}. A newer scipy may have it.")
    names = _argument_names(family.shapes)
    with np.errstate(all="ignore"):
        has_place = len(arguments) == len(names) and np.isfinite(arguments[-2:]).all()
        if not has_place or np.isnan(family.support(*arguments)).any():
            given = ", ".join(f"{key}={value:g}" for key, value in zip(names, arguments, strict=False))
            raise InputError(f"scipy's {name} is not defined at {given}. See its documentation for what it takes.")
    frozen = family(*arguments)
    low, high = map(float, frozen.support())
    exact = Law((low, high), frozen.ppf, frozen.cdf, frozen.logpdf)
    # With no formula for its quantiles, scipy searches for each one, which takes a millisecond.
    if type(family)._ppf is stats.rv_continuous._ppf or name in SLOW_FORMULAS:
        return _tabulated(exact)
    return exact


def _argument_names(shapes: str | None) -> list[str]:
    return [*(shapes or "").replace(",", " ").split(), "loc", "scale"]


def _tabulated(exact: Law) -> Law:
    """Cubic splines between values and their normal scores, with exact slopes."""
    from scipy.interpolate import CubicHermiteSpline

    def search(score: float) -> float:
        """NaN where scipy's search or its integral goes astray, as it can far in a tail."""
        try:
            value = exact.quantile(ndtr(score))
        except (ValueError, RuntimeError):
            return np.nan
        return float(value) if abs(ndtri(exact.cdf(value)) - score) < 1e-4 else np.nan

    @lru_cache  # made on first use, since declaring a model or opening a file may never need it
    def splines() -> tuple[CubicHermiteSpline, CubicHermiteSpline]:
        with warnings.catch_warnings(action="ignore"):
            values = np.array([search(score) for score in SCORES])
            slopes = np.exp(-(SCORES**2) / 2 - exact.log_density(values)) / np.sqrt(2 * np.pi)
        rising = ~(np.diff(np.fmax.accumulate(values), prepend=np.nan) <= 0)
        sound = rising & (slopes > 0) & (slopes < np.inf)
        return (
            CubicHermiteSpline(SCORES[sound], values[sound], slopes[sound]),
            CubicHermiteSpline(values[sound], SCORES[sound], 1 / slopes[sound]),
        )

    def within(spline: CubicHermiteSpline, points: np.ndarray) -> np.ndarray:
        return spline(np.clip(points, spline.x[0], spline.x[-1]))

    return Law(
        exact.support,
        quantile=lambda chance: within(splines()[0], ndtri(chance)),
        cdf=lambda value: ndtr(within(splines()[1], value)),
        log_density=exact.log_density,
    )
