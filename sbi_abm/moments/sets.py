"""What a name stands for among the series in hand: a set's members, the default set, and the facts always shown."""

from collections.abc import Iterable, Iterator
from itertools import combinations

from sbi_abm.moments.catalogue import RELATIONS, SETS, SWITCHES, parse
from sbi_abm.moments.definition import SIZE, Layout
from sbi_abm.moments.relations import MOST_LAGS, VectorAutoregression
from sbi_abm.moments.signs import SIGNS

FEW = 3  # series, up to which each has all of its own moments
ALL_PAIRS = 5  # series, up to which every pair has moments of its own

# A series' own moments in the default set, by its kind. The VAR holds the rest of its short-run dynamics.
AMONG_FEW = {
    "returns": ("mean", *SETS["stylized"]),
    "levels": ("mean", "mean_change", "variance", "skewness", "kurtosis", "acf_1", "acf_5"),
}
AMONG_MANY = {
    "returns": ("mean", "variance", "kurtosis", "acf_1", "acf_abs_1to10"),
    "levels": ("mean", "mean_change", "variance", "kurtosis", "acf_2"),
}
BESIDE_RETURNS = ("acf_25", "acf_100")  # volume and spreads remember as long as volatility does
# Shown whether or not they were fitted, so that a model which fits the wrong thing is exposed.
ALWAYS_SHOWN = {
    "returns": ("variance", "kurtosis", "acf_1", "acf_abs_10", "skewness", "leverage", "variance_ratio_20"),
    "levels": ("mean", "variance", "skewness", "acf_1"),
}


def expand(name: str, layout: Layout) -> list[str]:
    """The full names of the moments that a set, or a name without its series, stands for."""
    parts = parse(name)
    if name == "default":
        return default(layout) + (signs(layout) if layout.is_single else [])
    if name == "blemishes":
        return signs(layout)
    if layout.is_single:
        is_own = parts.variables in ((), layout.series) and parts.family not in RELATIONS
        return list(SETS.get(parts.stem, [parts.stem])) if is_own else [name]
    if name == "correlations":
        return list(_correlations(_pairs(layout, everything=True), layout, range(5)))
    if parts.family not in RELATIONS:
        series = ["~".join(parts.variables)] if parts.variables else layout.series
        return _for_each(SETS.get(parts.stem, [parts.stem]), series)
    if parts.variables:
        return [name]
    if parts.family == "corr":
        pairs = _pairs(layout, everything=True)
        both_ways = parts.lags != (0, 0)
        return [f"{name}[{a}~{b}]" for a, b in (_both_ways(pairs, layout) if both_ways else pairs)]
    if name == "var":
        return list(_whole_var(layout))
    members = [*_whole_var(layout), *_pooled(layout), *_slopes(layout), *_for_each(SWITCHES, layout.series)]
    return [member for member in members if parse(member).stem == name] or [name]


def default(layout: Layout) -> list[str]:
    """Each series' own moments, their relations, and their response to the inputs."""
    if layout.is_single:
        return list(SETS["stylized" if layout.kinds[0] == "returns" else "levels"])
    names = [*_own_moments(layout), *_compact_var(layout)]
    if len(layout.series) <= FEW:
        # Persistent series pin down their slopes on each other far better without their lags than with them.
        names += [f"slope[{later}~{earlier}]" for earlier, later in combinations(layout.levels, 2)]
        names += _for_each(SWITCHES, layout.levels)
    if len(layout.series) > ALL_PAIRS:
        names += _pooled(layout)
    if layout.has_few_inputs:  # a response that comes later than the VAR looks
        lasting = [variable for variable in layout.variables if variable not in layout.returns]
        names += [f"corr_{lags}[{a}~{b}]" for a in lasting for b in layout.inputs for lags in ("4to6", "7to12")]
    return names


def signs(layout: Layout) -> list[str]:
    """Those of blemishes, for each series of returns."""
    return list(SIGNS.meanings) if layout.is_single and layout.returns else _for_each(SIGNS.meanings, layout.returns)


def general(layout: Layout) -> list[str]:
    """All that learned summaries start from."""
    names = default(layout) + always_shown(layout)
    for series, kind in zip(layout.series, layout.kinds, strict=True):
        stems = ("mean", *SETS["rich"], *SIGNS.meanings) if kind == "returns" else ("mean_change", *SETS["dynamics"])
        if len(layout.series) <= FEW:
            names += stems if layout.is_single else _for_each(stems, [series])
    return names


def always_shown(layout: Layout) -> list[str]:
    """The facts of each series by its kind, and the plain correlations between them and with the inputs."""
    if layout.is_single:
        return list(ALWAYS_SHOWN[layout.kinds[0]])
    names = []
    for series, kind in zip(layout.series, layout.kinds, strict=True):
        names += _for_each(ALWAYS_SHOWN[kind], [series])
    lags = range(2 if len(layout.series) <= FEW else 1)
    return [*names, *_correlations(_pairs(layout), layout, lags)]


def _own_moments(layout: Layout) -> Iterator[str]:
    few = len(layout.series) <= FEW
    for series, kind in zip(layout.series, layout.kinds, strict=True):
        long_lags = BESIDE_RETURNS if few and kind == "levels" and layout.returns else ()
        yield from _for_each((AMONG_FEW if few else AMONG_MANY)[kind] + long_lags, [series])


def _compact_var(layout: Layout) -> Iterator[str]:
    """The VAR without the terms that seldom hold more than noise."""
    related = {*_both_ways(_pairs(layout), layout), *((variable, variable) for variable in layout.variables)}
    var = VectorAutoregression(layout)
    for target in layout.variables:
        for source, lag in var.terms(target):
            if (target, source) in related and lag <= _longest_lag(target, source, layout):
                yield f"var_{lag}[{target}~{source}]"
        if target in layout.levels:  # that of returns restates their variance
            yield f"var_noise[{target}]"


def _longest_lag(target: str, source: str, layout: Layout) -> int:
    if source == target and source.removesuffix(SIZE) in layout.returns:
        return 0  # the memory of returns and of their size is among their own moments
    if target in layout.returns or source in layout.returns or (target.endswith(SIZE) and source.endswith(SIZE)):
        return 1
    return MOST_LAGS if source == target or source in layout.inputs else 2


def _for_each(stems: Iterable[str], series: Iterable[str]) -> list[str]:
    return [f"{stem}[{name}]" for name in series for stem in stems]


def _pairs(layout: Layout, everything: bool = False) -> list[tuple[str, str]]:
    """Variables of a later series and an earlier one, then of a series and an input.

    Unless `everything` is asked for, many series are paired with their neighbours only.
    """
    neighbours_only = len(layout.series) > ALL_PAIRS and not everything
    pairs = []
    for (i, earlier), (j, later) in combinations(enumerate(layout.series), 2):
        if j == i + 1 or not neighbours_only:
            if later in layout.returns and earlier in layout.returns:  # sign with sign, and size with size
                pairs += [(later, earlier), (later + SIZE, earlier + SIZE)]
            else:
                pairs += [(a, b) for a in layout.variables_of(later) for b in layout.variables_of(earlier)]
    return pairs + [(variable, name) for variable in layout.variables for name in layout.inputs]


def _both_ways(pairs: list[tuple[str, str]], layout: Layout) -> list[tuple[str, str]]:
    """Either series may lead the other, but nothing leads an input."""
    return pairs + [(b, a) for a, b in pairs if b not in layout.inputs]


def _correlations(pairs: list[tuple[str, str]], layout: Layout, lags: range) -> Iterator[str]:
    for lag in lags:
        yield from (f"corr_{lag}[{a}~{b}]" for a, b in (_both_ways(pairs, layout) if lag else pairs))


def _whole_var(layout: Layout) -> Iterator[str]:
    var = VectorAutoregression(layout)
    for target in layout.variables:
        yield from (f"var_{lag}[{target}~{source}]" for source, lag in var.terms(target))
        yield f"var_noise[{target}]"


def _pooled(layout: Layout) -> list[str]:
    """Each variable's response to all the other series at once."""
    var = VectorAutoregression(layout)
    return [f"var_others_{lag}[{name}]" for name in layout.variables for lag in (0, 1) if var.others(name, lag)]


def _slopes(layout: Layout) -> list[str]:
    static = VectorAutoregression(layout, is_static=True)
    return [f"slope[{target}~{source}]" for target in layout.variables for source, _ in static.terms(target)]
