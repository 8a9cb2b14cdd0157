"""Choosing moments: names, sets and defaults for several series, and a user's own."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbi_abm as sa
from sbi_abm.moments.catalogue import SETS
from sbi_abm.moments.pipeline import Moments

KINDS = {"gap": "levels", "prices": "levels"}
DATES = pd.date_range("1990", periods=300, freq="QS")
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)) * [1, 5, 1], DATES, ["gap", "prices", "rate"])
INPUTS = FRAME[["rate"]]


def spreads(x):
    """Sizes by name and by position."""
    return {"gap": x["gap"].std(), "second one": x[:, 1].var(), "peak": abs(x).max()}


def quartiles(x):
    return np.quantile(x, [0.25, 0.75])


def test_sets_that_overlap_count_each_moment_once():
    both = Moments(["stylized", "franke_westerhoff"])
    assert both.names[:14] == SETS["stylized"]
    assert sorted(both) == sorted({*SETS["stylized"], *SETS["franke_westerhoff"]})


def test_a_bare_name_or_set_means_every_series_and_measures_it_as_if_alone():
    measured = Moments(["variance", "basic[prices]", "ar_1[gap]"], KINDS)(FRAME)
    assert list(measured.index[:3]) == ["variance[gap]", "variance[prices]", "kurtosis[prices]"]
    assert measured.iloc[1:5].tolist() == Moments("basic")(FRAME["prices"]).tolist()
    assert measured["ar_1[gap]"] == Moments("ar_1")(FRAME["gap"]).item()
    assert Moments(["mean", "variance"], KINDS).mask("mean").tolist() == [False, False, True, True]
    assert Moments("mean[gap]", {"gap": "levels"}).names == ("mean",)


@given(st.lists(st.sampled_from(["returns", "levels"]), min_size=1, max_size=10), st.integers(0, 2))
def test_the_default_set_serves_any_mix_of_short_series(kinds, inputs):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(kinds) + inputs))).add_prefix("x")
    series = dict(zip(frame, kinds, strict=False))
    moments = Moments(None, series, frame.iloc[:, len(kinds) :], length=60)
    assert np.isfinite(moments.facts(60).compute(frame.to_numpy().T[None])).all()
    assert len(moments) <= (22 + 12 * inputs) * len(kinds)
    assert not any(" " in name or "," in name for name in moments)
    sizes = [name for name, power in zip(moments, moments.dimensions, strict=True) if power]
    assert {one for name in sizes for one in moments.series_of(name)} == set(series)
    assert all(name.startswith(("variance", "mean_abs")) for name in sizes)


def test_only_the_default_set_sheds_moments_for_a_short_series():
    assert set(Moments()) - set(Moments(Moments(), length=150)) == {"acf_abs_100"}
    assert Moments(["default", "acf_abs_100"], length=150).shortest == 202
    assert Moments(Moments(length=150), length=5000).names == Moments(length=150).names  # a bank's columns stay


def test_moments_follow_a_change_of_series():
    assert Moments(Moments(None, KINDS), KINDS, INPUTS).names == Moments(None, KINDS, INPUTS).names
    assert Moments(Moments("mean"), KINDS).names == ("mean[gap]", "mean[prices]")


def test_columns_are_matched_by_name_and_inputs_by_date():
    moments = Moments(None, KINDS, INPUTS)
    expected = moments(FRAME[["gap", "prices"]].to_numpy())
    assert moments(FRAME[["prices", "gap"]][::-1]).equals(expected)
    assert moments(np.array([FRAME[["gap", "prices"]]] * 2)).iloc[1].equals(expected)
    later = Moments(None, KINDS, INPUTS[100:])(FRAME[100:])
    assert moments(FRAME[100:]).equals(later)
    assert Moments(None, KINDS, INPUTS[:0])(FRAME[100:]).equals(later)


@pytest.mark.parametrize(
    ("chosen", "data", "message"),
    [
        ("mean", FRAME[["gap"]], "no column 'prices', only gap"),
        ("mean", FRAME["gap"], "a column for each of gap, prices"),
        ("mean", FRAME.assign(prices=1.0), "'prices' is constant"),
        ("mean", FRAME[["gap", "prices"]].shift(1, freq="QS"), "inputs have no row for 2065"),
        ("mean", np.random.default_rng(0).normal(size=(301, 2)), "have 300 rows, but the series have 301"),
        ("mean[gaps]", FRAME, "Did you mean 'gap'"),
        ("corr_1[gap~rat]", FRAME, "Did you mean 'rate'"),
        ("corr[gap~rate]", FRAME, "not written as corr_K"),
        ("var_0[gap~prices]", FRAME, "no term"),
        (lambda x: x["wages"].mean(), FRAME, "series gap, prices .* KeyError: 'wages'"),
        (lambda x: x["gap"][::100], FRAME, "same ones for any series"),
    ],
)
def test_wrong_input_gets_a_plain_sentence(chosen, data, message):
    with pytest.raises(sa.InputError, match=message):
        Moments(chosen, KINDS, INPUTS)(data)


def test_a_users_moment_reads_all_series_and_returns_a_vector():
    moments = Moments([spreads, {"beta": lambda x: x["gap"] @ x["rate"]}], KINDS, INPUTS)
    gap, prices, rate = FRAME.to_numpy().T
    expected = {"spreads_gap": gap.std(), "spreads_second_one": prices.var(), "spreads_peak": abs(prices).max()}
    assert moments(FRAME).to_dict() == pytest.approx(expected | {"beta": gap @ rate}, rel=1e-5)
    assert moments.dimensions[:3].tolist() == [1, 2, 0]
    assert Moments(quartiles)([1, 2, 3, 4, 5]).to_dict() == {"quartiles_0": 2, "quartiles_1": 4}
    undefined = Moments(lambda x: np.log(x[:2]) if x.min() > 0 else np.nan)(np.array([[1, 1, 2], [-1, 1, 2]]))
    np.testing.assert_array_equal(undefined, [[0, 0], [np.nan, np.nan]])
    assert len(Moments(lambda x: x.reshape(3, 100).mean(axis=1), length=300)) == 3


def test_moments_survive_pickling_and_a_record():
    moments = Moments(["default", "ar_1", spreads], KINDS, INPUTS)
    moments = moments.only(name for name in moments if name != "spreads_gap")
    record = json.loads(json.dumps(moments.to_record()))
    for copy in (pickle.loads(pickle.dumps(moments)), Moments.from_record(record, spreads, KINDS, INPUTS)):
        assert copy(FRAME).equals(moments(FRAME))
    assert pickle.loads(pickle.dumps(Moments(lambda x: x.max())))([1, 3]).item() == 3
    absent = Moments.from_record(record, None, KINDS, INPUTS)
    assert not absent.can_compute and absent.to_record() == record
    with pytest.raises(sa.InputError, match="'spreads_peak' has changed"):
        Moments.from_record(record, {"spreads": lambda x: spreads(x) | {"peak": 1.0}}, KINDS, INPUTS)


def test_given_moments_are_only_names():
    moments = Moments.given(["x0", "basic"])
    assert moments.facts(100).names == ("x0", "basic")
    assert moments.kinds == {} and not moments.dimensions.any()
    assert Moments.from_record(moments.to_record(), None, {}).only(["basic"]).names == ("basic",)
    with pytest.raises(sa.InputError, match="given, not computed"):
        moments(FRAME)
