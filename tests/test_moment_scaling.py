"""Which moments say anything, and their scale when many paths explode."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import sbi_abm as sa
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.scaling import Scaling, distinct, refuse_useless


def autoregressions(slopes, seed=0):
    shocks = np.random.default_rng(seed).normal(size=(len(slopes), 200))
    return np.array([signal.lfilter([1], [1, -slope], row) for slope, row in zip(slopes, shocks, strict=True)])


def test_exploded_paths_leave_the_scale_of_the_others():
    slopes = np.concatenate([np.linspace(0, 0.95, 1100), np.linspace(1.05, 1.2, 900)])
    values = Moments("levels").compute(autoregressions(slopes))
    assert np.isfinite(values).all() and values[:, 1].max() > 1e25
    features = Scaling.fit(values)(values[:1100])
    assert features.std(axis=0) == pytest.approx(1, abs=0.35)


def test_an_identity_and_a_constant_input_leave_moments_out_and_refuse_none():
    slopes = np.linspace(0, 0.9, 500)
    spending, investment = 100 + autoregressions(slopes, 1), autoregressions(slopes[::-1], 2)
    paths = np.stack([spending, investment, spending + investment], axis=1)
    kinds = dict.fromkeys(["spending", "investment", "output"], "levels")
    moments = Moments(None, kinds, pd.DataFrame({"tax": np.full(200, 0.2)}))
    values = moments.compute(paths).astype(np.float32)
    left_out = set(np.array(moments.names)[~distinct(values, moments)])
    of_the_identity = {name for name in moments if name.startswith(("var_", "slope", "switch")) and "output" in name}
    assert left_out == {
        "mean[output]",
        "mean_change[output]",
        *of_the_identity,
        *(name for name in moments if "tax" in name),
    }


def test_idle_entries_of_a_vector_are_left_out_but_an_idle_function_is_refused():
    paths = autoregressions(np.linspace(0, 0.9, 200))
    shares = Moments({"share": lambda x: [np.mean(x > 1), np.mean(x <= 1), 1.0]})
    assert distinct(shares.compute(paths), shares).tolist() == [True, False, False]
    refuse_useless(shares.compute(paths), shares, np.array([False, True, True]))
    copy = Moments(["variance", "acf_1", {"copy": lambda x: 3 * x.var()}])
    values = copy.compute(paths)
    with pytest.raises(sa.InputError, match="'copy' duplicates 'variance'"):
        refuse_useless(values, copy, ~distinct(values, copy))


def test_a_rare_event_is_no_constant():
    values = np.random.default_rng(0).normal(size=(5000, 2))
    values[:, 1] = np.arange(5000) == 4000
    assert distinct(values, Moments.given(["x", "crash"])).all()


def test_a_moment_that_is_often_one_value_keeps_the_spread_of_the_rest():
    rng = np.random.default_rng(0)
    values = np.concatenate([1 + 1e-7 * rng.standard_normal(600), rng.normal(1, 0.2, 400)])[:, None]
    assert abs(Scaling.fit(values)(values)).max() < 3
