"""The moments by name: `variance` of one series, `variance[gap]` of one among several, `corr_1[gap~rate]` of two."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sbi_abm.errors import InputError, unknown
from sbi_abm.kernels.compiler import cached
from sbi_abm.moments import statistics as s
from sbi_abm.moments.anchor import ANCHOR
from sbi_abm.moments.definition import SIZE, Definition, Layout, Role
from sbi_abm.moments.dynamics import DYNAMICS
from sbi_abm.moments.relations import Result, VectorAutoregression, correlations
from sbi_abm.moments.signs import SIGNS
from sbi_abm.moments.volatility import VOLATILITY


class Plain(NamedTuple):
    statistic: int
    transform: int
    meaning: str
    shortest: int = 20
    dimension: int = 0


PLAIN = {
    "mean": Plain(s.MEAN, s.RAW, "average value", 2),
    "mean_change": Plain(s.MEAN_CHANGE, s.RAW, "average change in a period", 2),
    "variance": Plain(s.VARIANCE, s.RAW, "volatility, squared", 2, dimension=2),
    "mean_abs": Plain(s.MEAN, s.ABSOLUTE, "typical size of a move", 2, dimension=1),
    "mean_sq": Plain(s.MEAN, s.SQUARED, "mean square", 2, dimension=2),
    "mean_fourth": Plain(s.CROSS, s.SQUARED, "mean fourth power", 2),
    "kurtosis": Plain(s.KURTOSIS, s.RAW, "fat tails (0 if normal)"),
    "skewness": Plain(s.SKEWNESS, s.RAW, "asymmetry of moves"),
    "hill": Plain(s.HILL, s.RAW, "heaviness of the largest 5%", 40),
    "hurst": Plain(s.HURST, s.RAW, "trending (0.5 if none)", 128),
    "hurst_abs": Plain(s.HURST, s.ABSOLUTE, "long memory of volatility (0.5 if none)", 128),
    "leverage": Plain(s.LEVERAGE, s.RAW, "volatility after a fall (0 if symmetric)"),
}
AUXILIARIES = (VOLATILITY, ANCHOR, DYNAMICS, SIGNS)
LAGGED = {
    "acf": (s.ACF, s.RAW, "autocorrelation"),
    "acf_abs": (s.ACF, s.ABSOLUTE, "volatility clustering"),
    "acf_sq": (s.ACF, s.SQUARED, "clustering of squares"),
    "cross": (s.CROSS, s.RAW, "mean product"),
    "cross_abs": (s.CROSS, s.ABSOLUTE, "mean absolute product"),
    "cross_sq": (s.CROSS, s.SQUARED, "mean product of squares"),
    "variance_ratio": (s.VARIANCE_RATIO, s.RAW, "variance ratio (1 if a random walk)"),
}
LEVEL_FREE = {
    *("mean_change", "variance", "skewness", "kurtosis", "hurst", "acf", "variance_ratio"),
    *(name for name in DYNAMICS.meanings if name.startswith(("ar_", "curve_", "drift_", "slope_"))),
}
SWITCHES = ("switch_level", "switch_trend", "switch_turn")
RELATIONS = {  # how each family is written
    "corr": "corr_K[a~b]",
    "slope": "slope[a~b]",
    "var": "var_K[a~b]",
    "var_others": "var_others_K[a]",
    "var_noise": "var_noise[a]",
    **{family: f"{family}[a]" for family in SWITCHES},
}
SETS = {
    "basic": ("variance", "kurtosis", "acf_abs_1", "hurst_abs"),
    "stylized": (
        *("variance", "mean_abs", "kurtosis", "hill", "acf_1", "hurst"),
        *(f"acf_abs_{lag}" for lag in (1, 5, 10, 25, 50, 100)),
        *("acf_sq_1", "hurst_abs"),
    ),
    "signed": ("skewness", "leverage", "variance_ratio_20"),
    "franke_westerhoff": (
        *("acf_1to2", "hill", "mean_abs", "acf_abs_1to2"),
        *(f"acf_abs_{lag - 1}to{lag + 1}" for lag in (5, 10, 25, 50, 100)),
    ),
    "chen_lux": (
        *("mean_sq", "mean_fourth", "cross_1"),
        *(f"cross_{kind}_{lag}" for lag in (1, 5, 10, 15, 20, 25) for kind in ("sq", "abs")),
    ),
    "levels": ("mean", "variance", "skewness", "kurtosis", "acf_1", "acf_2", "acf_5", "acf_10"),
    "rich": (
        *("variance", "mean_abs", "kurtosis", "skewness", "hill", "acf_1", "hurst"),
        *(f"acf_abs_{lag}" for lag in (1, 5, 25, 100)),
        *VOLATILITY.meanings,
        *ANCHOR.meanings,
    ),
    "dynamics": ("mean", "variance", "skewness", "kurtosis", "acf_1", "acf_2", "acf_5", *DYNAMICS.meanings),
}
LAGGED_STEM = r"(?P<family>[a-z_]+)_(?P<first>[0-9]{1,9})(?:to(?P<last>[0-9]{1,9}))?"  # acf_5, or acf_abs_1to10
ONE_SERIES = Layout(("returns",), ("returns",))


class Name(NamedTuple):
    """A name in its parts: `corr_2to5[gap~rate]` is the stem `corr_2to5`, of the family `corr`, and two variables."""

    stem: str
    family: str
    lags: tuple[int, int] | None  # first and last
    variables: tuple[str, ...]


def parse(name: str) -> Name:
    bracketed = re.fullmatch(r"(.+)\[(.+)\]", name)
    stem = bracketed[1] if bracketed else name
    variables = tuple(bracketed[2].split("~")) if bracketed else ()
    if lagged := re.fullmatch(LAGGED_STEM, stem):
        first = int(lagged["first"])
        last = int(lagged["last"] or first)
        return Name(stem, lagged["family"], (first, last), variables)
    return Name(stem, stem, None, variables)


def define(name: str, layout: Layout = ONE_SERIES) -> Definition:
    """The built-in moment of this name. One that names no series reads the first."""
    parts = parse(name)
    if parts.family in RELATIONS:
        return _relation(name, parts, layout)
    series = "~".join(parts.variables) or layout.series[0]
    if series not in layout.series:
        raise unknown(f"series in the moment {name!r}:", series, layout.series)
    definition = _of_one_series(parts, layout.series.index(series))
    return replace(definition, series=(series,), ignores_level=parts.family in LEVEL_FREE or parts.stem in LEVEL_FREE)


@cache
def _statistics() -> Callable:
    return cached(s.measure)


@dataclass(frozen=True)
class _Statistics:
    """Measures one row of each path. A key is a row of the plan that `statistics.measure` takes."""

    row: int

    def __call__(self, paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
        values = np.empty((len(paths), len(keys)))
        _statistics()(np.ascontiguousarray(paths[:, self.row]), lengths, keys, values)
        return values


@dataclass(frozen=True)
class _Fitted:
    """Fits one of AUXILIARIES to one row of each path. A key is the place of a result."""

    row: int
    auxiliary: int

    def __call__(self, paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return AUXILIARIES[self.auxiliary](np.ascontiguousarray(paths[:, self.row]), lengths)[:, keys[:, 0]]


def _of_one_series(name: Name, row: int) -> Definition:
    if plain := PLAIN.get(name.stem):
        key = (plain.statistic, plain.transform, 0, 0)
        return Definition(_Statistics(row), key, plain.meaning, shortest=plain.shortest, dimension=plain.dimension)
    for number, auxiliary in enumerate(AUXILIARIES):
        if meaning := auxiliary.meanings.get(name.stem):
            place = list(auxiliary.meanings).index(name.stem)
            role: Role = "sign" if auxiliary is SIGNS else "fact"
            return Definition(_Fitted(row, number), (place,), meaning, shortest=auxiliary.shortest, role=role)
    is_lagged = name.lags is not None and name.family in LAGGED
    has_a_range = name.lags is not None and name.lags[0] != name.lags[1]
    if not is_lagged or (has_a_range and "acf" not in name.family):
        families = [f"{family}_K" for family in (*LAGGED, "corr", "var")]
        raise unknown(
            "moment", name.stem, [*PLAIN, *families, *SETS, "default", "learned", "blemishes", "correlations", "var"]
        )
    statistic, transform, meaning = LAGGED[name.family]
    first, last = _lags(name, 2 if statistic == s.VARIANCE_RATIO else 1)
    meaning = f"{meaning}, {_in_words(first, last)}"
    return Definition(_Statistics(row), (statistic, transform, first, last), meaning, shortest=max(20, 2 * last + 2))


def _relation(name: str, parts: Name, layout: Layout) -> Definition:
    if layout.is_single:
        raise InputError(f"The moment {name!r} needs several series or an input, but there is one series alone.")
    form = RELATIONS[parts.family]
    if len(parts.variables) != len(parse(form).variables) or (parts.lags is not None) != ("_K" in form):
        raise InputError(f"The moment {name!r} is not written as {form}, with names of series or inputs in brackets.")
    rows = [variable.removesuffix(SIZE) for variable in parts.variables]
    for row in rows:
        if row not in layout.rows:
            raise unknown(f"series or input in the moment {name!r}:", row, layout.rows)
    series = tuple(one for one in layout.series if one in rows)
    if parts.family != "corr":
        var = VectorAutoregression(layout, is_static=parts.family == "slope")
        key, meaning = _of_the_var(name, parts, var)
        return Definition(var, key, meaning, series, var.shortest, ignores_level=True)
    later, earlier = parts.variables
    first, last = _lags(parts, 0)
    meaning = f"correlation of {_spoken(later)} with {_spoken(earlier)}, {_in_words(first, last)}"
    located = (*layout.locate(later), *layout.locate(earlier))
    return Definition(correlations, (*located, first, last), meaning, series, max(20, 2 * last + 2), ignores_level=True)


def _of_the_var(name: str, parts: Name, var: VectorAutoregression) -> tuple[tuple[int, int, int], str]:
    """The key and the meaning."""
    target = parts.variables[0]
    source = parts.variables[-1]
    if target not in var.layout.variables:
        raise unknown(f"equation of the VAR in the moment {name!r}:", target, var.layout.variables)
    equation = var.columns.index((target, 0))
    subject = _spoken(target)
    if parts.family == "var_noise":
        return (Result.NOISE, equation, 0), f"sd of {subject} that the VAR leaves unexplained"
    if parts.family in SWITCHES:
        meaning = (
            f"change in the weight of the last {parts.family.removeprefix('switch_')} after a large move of {subject}"
        )
        return (Result.SWITCHING, equation, SWITCHES.index(parts.family)), meaning
    lag, last = parts.lags or (0, 0)
    when = "with no lags" if var.is_static else _in_words(lag, lag)
    if lag == last and parts.family == "var_others" and var.others(target, lag):
        return (Result.OTHERS, equation, lag), f"response of {subject} to the other series, {when}"
    if lag == last and parts.family != "var_others" and (source, lag) in var.terms(target):
        term = var.columns.index((source, lag))
        return (Result.SLOPE, equation, term), f"response of {subject} to {_spoken(source)}, {when}"
    raise InputError(
        f"The regression has no term {name!r}: it takes the inputs and the earlier series of the same period, and "
        f"single lags up to {var.lags} of the series and {var.input_lags} of the inputs."
    )


def _lags(name: Name, smallest: int) -> tuple[int, int]:
    if name.lags is None or not smallest <= name.lags[0] <= name.lags[1]:
        raise InputError(f"The moment {name.stem!r} needs lags of at least {smallest}, in rising order.")
    return name.lags


def _in_words(first: int, last: int) -> str:
    if last == 0:
        return "same period"
    return f"lag {first}" if first == last else f"lags {first}-{last}"


def _spoken(variable: str) -> str:
    return f"the size of {variable.removesuffix(SIZE)}" if variable.endswith(SIZE) else variable
