import io
from dataclasses import replace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.special import ndtr

import sbi_abm as sa
from sbi_abm.analysis.checking import Check
from sbi_abm.analysis.ranking import Ranking
from sbi_abm.analysis.surface import LossSurface
from sbi_abm.diagnostics import calibration
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.simulation.observed import observe

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a collapsed layout, a dropped label
AWKWARD = (r"$\bad{$", "_hidden", "<b>%_&")
PARTIAL = Verdict("partial", ("kurtosis",))


def noise(theta, length, rng):
    return theta[0] * rng.standard_normal(length)


def made_fit(prior=None, draws=None, name="asset"):
    """Draws that are given, and not inferred, so that what a figure should show is known."""
    task = sa.Task(sa.model(**prior or {"a": sa.Uniform(0, 2), "b": sa.LogUniform(0.01, 100)})(noise), "basic", 200)
    rng = np.random.default_rng(0)
    if draws is None:
        draws = task.prior.from_normal(0.3 * rng.standard_normal((4000, len(task.prior))))
    draws = pd.DataFrame(draws, columns=list(task.prior))
    series = pd.Series(rng.standard_normal(200), pd.bdate_range("2020", periods=200), name=name)
    _, observed = observe(task, series)
    history = pd.DataFrame({"simulations": [10, 20, 30], "distance": [9.0, 3.0, 2.0]})
    fields = (Verdict("consistent"), draws.median(), draws, task.moments.names, 0, 2000, 1.0)
    return sa.Fit(task, "msm", observed, *fields, tables={"history": history})


def made_surface(fit):
    across, up = (pd.Index(one.from_unit(np.linspace(0.1, 0.9, 3)), name=name) for name, one in fit.task.prior.items())
    distance = pd.DataFrame([[10, 11, 50], [90, 12, 500], [np.nan, 40, 900]], up, across)
    return LossSurface(fit, distance, distance / 10)


def made_table(asset="oil", name="a"):
    verdicts = ["consistent", "consistent", "partial", "partial", "rejected", "partial"]
    estimates = np.array([1, 2, 3, 4, np.nan, 6])
    columns = {"asset": asset, "end": pd.date_range("2020", periods=6), "verdict": verdicts}
    figures = {name: estimates, f"{name}_low": estimates - 0.5, f"{name}_high": estimates + 0.5}
    return pd.DataFrame(columns | {"comparable": [True, True, False, True, False, True]} | figures)


def made_check(names=("exact", "narrow")):
    rng, prior = np.random.default_rng(0), sa.Task(sa.model(**dict.fromkeys(names, sa.Uniform(0, 1)))(noise)).prior
    truth, draws = rng.uniform(size=(500, 2)), ndtr(rng.standard_normal((500, 100, 2)) * [1, 0.4])
    ranks = pd.DataFrame(calibration.ranks(draws, truth), columns=names).assign(TARP=rng.uniform(size=500))
    by_length = pd.DataFrame([calibration.coverage(draws, truth)], [200], [f"coverage {name}" for name in names])
    tables = (pd.DataFrame(values, columns=names) for values in (truth, np.median(draws, axis=1)))
    return Check(calibration.calibration_table(draws, truth, prior), by_length, "ok", ranks, *tables)


def made_ranking(best="second"):
    columns = {
        "probability": [0.8, 0.2] if best else np.nan,
        "error": 0.01,
        "verdict": "consistent" if best else "rejected",
    }
    order = [best or "second", "first"]
    confusion = pd.DataFrame([[0.9, 0.1], [0.3, 0.7]], order[::-1], order[::-1])
    verdicts = dict.fromkeys(order, Verdict(columns["verdict"]))
    return Ranking(pd.DataFrame(columns, order), best, confusion, {}, verdicts, made_fit().observed, 0, 100, 1.0)


def words(axes):
    """All that a figure says, once it has been drawn for real."""
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), dpi=30)
    return " ".join(text.get_text().replace(r"\$", "$").replace("\n", " ") for text in figure.findobj(Text))


@pytest.fixture(autouse=True)
def settings_are_left_alone():
    mpl.use("agg")
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


def test_contours_hold_the_share_of_draws_that_they_claim():
    fit = made_fit()
    outlines = sa.plots.posterior(fit)[1, 0].findobj(ContourSet)[0].get_paths()
    assert [path.contains_points(fit.draws).mean() for path in outlines] == pytest.approx([0.9, 0.5], abs=0.02)


@pytest.mark.parametrize("one", [sa.Uniform(0, 2), sa.LogUniform(0.1, 10), sa.TruncatedNormal(0, 1, low=0), sa.Share()])
def test_draws_from_the_prior_are_drawn_on_top_of_it_up_to_its_bounds(one):
    prior = made_fit({"a": one, "b": one}).task.prior
    fit = made_fit(dict(prior), prior.from_unit(np.random.default_rng(1).uniform(size=(200_000, 2))))
    ((panel,),) = sa.plots.posterior(fit, parameters=["a"])
    grid, density = panel.lines[0].get_data()
    outline = panel.collections[0].get_paths()[0].vertices
    shaded = np.array([outline[outline[:, 0] == point, 1].max() for point in grid])
    assert abs(density - shaded).max() < 0.1 * shaded.max()
    assert panel.get_xscale() == ("log" if isinstance(one, sa.LogUniform) else "linear")


def test_an_overlay_names_what_differs_and_the_fits_without_draws():
    fit, other = made_fit(name="oil"), made_fit({"a": sa.Uniform(0, 3), "c": sa.Uniform(0, 1)}, name="gold")
    grid = sa.plots.posterior([fit, other], truth={"a": 1, "c": 0.5})
    assert [len(panel.lines) for panel in grid.diagonal()] == [3, 1, 2]
    assert "oil" in words(grid) and "gold" in words(grid)
    rejected = replace(fit, draws=fit.draws[:0], verdict=Verdict("rejected", ("variance",)))
    assert "theirs (rejected, no draws)" in words(sa.plots.posterior({"ours": fit, "theirs": rejected}))


def test_evenly_spread_draws_get_a_tint_and_no_contours_of_noise():
    panel = sa.plots.posterior(
        made_fit(dict.fromkeys("ab", sa.Uniform(0, 1)), np.random.default_rng(0).random((4000, 2)))
    )[1, 0]
    assert len(panel.patches) == 1 and not panel.findobj(ContourSet)


def test_an_overlay_does_not_pass_one_fits_verdict_off_as_that_of_all():
    said = words(sa.plots.posterior({"ours": made_fit(), "theirs": replace(made_fit(), verdict=Verdict("unchecked"))}))
    assert "theirs (unchecked)" in said and "too few simulations" not in said


def test_draws_that_are_all_equal_can_be_drawn():
    grid = sa.plots.posterior(made_fit(draws=np.ones((30, 2))))
    assert grid[1, 0].get_xlim()[0] < 1 < grid[1, 0].get_xlim()[1]


@pytest.mark.parametrize("name", ["posterior", "facts", "paths", "convergence", "loss_surface"])
def test_a_figure_of_a_partial_fit_says_so(name):
    fit = made_fit()
    for verdict, expected in ((fit.verdict, False), (PARTIAL, True)):
        subject = replace(fit, verdict=verdict)
        said = words(getattr(sa.plots, name)(made_surface(subject) if name == "loss_surface" else subject))
        assert ("Partial fit" in said and "Out of reach: kurtosis" in said) == expected


@pytest.mark.parametrize("name", ["posterior", "facts", "paths"])
def test_a_fit_without_draws_gives_its_verdict_as_the_reason(name):
    fit = made_fit()
    with pytest.raises(sa.InputError, match=r"no draws.*out of reach: variance"):
        getattr(sa.plots, name)(replace(fit, draws=fit.draws[:0], verdict=Verdict("rejected", ("variance",))))
    assert not plt.get_fignums()


@pytest.mark.parametrize("name", sa.plots.__all__)
def test_the_wrong_subject_is_an_input_error(name):
    with pytest.raises(sa.InputError, match="Expected"):
        getattr(sa.plots, name)(pd.DataFrame({"a": [1]}))


def test_given_axes_are_drawn_on_and_a_given_figure_needs_no_pyplot():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert sa.plots.facts(made_fit(), right) is right and right.lines and not left.lines
    assert sa.plots.paths(made_fit(), Figure()).shape == (4,)
    assert sa.plots.convergence(made_fit(), part := Figure().subfigures(2)[1]).figure is part
    assert not plt.get_fignums()
    with pytest.raises(sa.InputError, match="2 by 2"):
        sa.plots.posterior(made_fit(), left)
    with pytest.raises(sa.InputError, match="Unknown parameter 'z'"):
        sa.plots.posterior(made_fit(), parameters=["z"])


def test_a_fact_lies_outside_its_band_exactly_when_the_table_says_so():
    fit = made_fit(draws=np.tile([1.5, 1], (50, 1)))
    marks = np.concatenate([line.get_xydata() for line in sa.plots.facts(fit).lines if line.get_marker() in "oD"])
    inside = fit.predictive()["inside"]
    assert list(abs(marks[marks[:, 1].argsort(), 0]) <= 1) == list(inside) and not inside["variance"]


def test_paths_show_the_data_first_and_do_without_it():
    fit = made_fit()
    assert np.array_equal(sa.plots.paths(fit)[0].lines[0].get_ydata(), fit.observed.series)
    assert len(sa.plots.paths(replace(fit, observed=replace(fit.observed, frame=None)), n=2)) == 2


def test_one_wild_epoch_does_not_flatten_the_convergence():
    history = pd.DataFrame({"epoch": [1, 2, 3], "training": [9.5, 1200, 8], "held_out": [9, 8.5, 8.2]})
    assert sa.plots.convergence(replace(made_fit(), tables={"history": history})).get_ylim() == pytest.approx(
        (7.85, 11)
    )


def test_convergence_needs_a_history():
    assert list(sa.plots.convergence(made_fit()).lines[0].get_ydata()) == [9, 3, 2]
    with pytest.raises(sa.InputError, match="no history"):
        sa.plots.convergence(replace(made_fit(), tables={}))


def test_the_surface_dots_only_the_points_within_noise_of_the_lowest():
    surface = made_surface(made_fit())
    plan, cuts = sa.plots.loss_surface(surface)
    assert [surface.distance.loc[y, x] for x, y in plan.lines[0].get_xydata()] == [10, 11, 12]
    assert list(cuts.lines[1].get_ydata()) == [10, 11, 50]


def test_ranks_leave_the_band_only_for_the_wrong_posterior():
    grid = sa.plots.calibration(made_check())
    leaves = [abs(panel.lines[0].get_ydata()).max() > panel.patches[0].get_height() / 2 for panel in grid[0]]
    assert leaves == [False, True, False] and "narrow: too narrow" in words(grid)


def test_the_confusion_matrix_follows_the_order_of_the_ranking():
    bars, matrix = sa.plots.ranking(made_ranking())
    assert [bar.get_width() for bar in bars.patches] == [0.8, 0.2]
    assert matrix.images[0].get_array().tolist() == [[0.7, 0.3], [0.1, 0.9]]
    assert "None of these" in words(sa.plots.ranking(made_ranking(None)))


@pytest.mark.parametrize("ends", [lambda ends: ends, lambda ends: ends.astype(str), lambda ends: ends.index])
def test_a_rolling_line_breaks_where_rows_are_not_comparable(ends):
    table = made_table()
    axes = sa.plots.rolling(table.assign(end=ends(table["end"])))
    line, partial = axes[1].lines[:2]
    assert np.array_equal(line.get_ydata(), [1, 2, np.nan, 3, 4, np.nan, np.nan, 6], equal_nan=True)
    assert list(partial.get_ydata()) == [3, 4, 6]
    assert all(remark in words(axes) for remark in ("rejected", "partial: not calibrated", "not comparable"))


def test_assets_are_overlaid_up_to_a_limit_or_listed_when_each_has_one_row():
    many = pd.concat([made_table(asset) for asset in "vwxyz"])
    assert len(sa.plots.rolling(many[:12])[0].get_yticks()) == 2
    with pytest.raises(sa.InputError, match="too many"):
        sa.plots.rolling(many)
    said = words(sa.plots.rolling(made_table(list("uvwxyz"))))
    assert "w (partial)" in said and "y (rejected)" in said


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_text(name):
    fit = made_fit({name: sa.Uniform(0, 2), "b": sa.Uniform(0, 1)}, name=name)
    for axes, count in (
        (sa.plots.posterior({name: fit}), 2),
        (sa.plots.paths(fit, n=1), 1),
        (sa.plots.loss_surface(made_surface(fit)), 2),
        (sa.plots.rolling(made_table(name, name)), 3),
        (sa.plots.calibration(made_check((name, "b"))), 2),
        (sa.plots.ranking(made_ranking(name)), 1),
    ):
        assert words(axes).count(name) >= count
