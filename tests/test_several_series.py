"""Named series, hidden series and inputs, in each form of model and through stored records."""

import json

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbi_abm as sa
from sbi_abm.simulation import workers

DECLARED = {
    "burn_in": 3,
    "observes": {"total": "levels", "noise": "returns"},
    "hidden": ("spread",),
    "inputs": ("rate", "tax"),
    "gain": sa.Uniform(0.5, 2, default=2),
}
DATES = pd.date_range("2001-01-01", periods=150, freq="QS")
INPUTS = pd.DataFrame({"rate": np.arange(1.0, 151), "tax": np.arange(150.0) % 7}, DATES)


@sa.step_model(state=1, **DECLARED)
def step(theta, state, shocks, inputs):
    rate, tax = inputs
    total = state[0] + theta[0] * rate
    return (total,), (total, shocks[0], shocks[0] + rate - tax)


def as_array(theta, length, rng, inputs):
    noise = rng.standard_normal(length)
    return np.column_stack((np.cumsum(theta[0] * inputs[:, 0]), noise, noise + inputs[:, 0] - inputs[:, 1]))


def as_dict(*arguments):
    total, noise, spread = as_array(*arguments).T
    return {"spread": spread, "unused": None, "noise": list(noise), "total": total}


FORMS = {
    "step": step,
    "numba": sa.model(**DECLARED)(numba.njit(as_array)),
    "array": sa.model(**DECLARED)(as_array),
    "tuple": sa.model(**DECLARED)(lambda *arguments: tuple(as_array(*arguments).T)),
    "dict": sa.model(**DECLARED)(as_dict),
    "frame": sa.model(**DECLARED)(lambda *arguments: pd.DataFrame(as_dict(*arguments))),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_outputs_by_name_on_the_same_shocks(form):
    task = sa.Task(FORMS[form], inputs=INPUTS)
    assert task.kinds == {"total": "levels", "noise": "returns"} and task.length == 150
    paths = task.paths(n=70, threads=1)
    assert paths.shape == (70, 150, 2) and paths[..., 1].std() == pytest.approx(1, abs=0.03)
    burnt_in = 3 * INPUTS["rate"].iloc[0]
    np.testing.assert_allclose(paths[..., 0], np.tile(2 * (burnt_in + INPUTS["rate"].cumsum()), (70, 1)))
    spread = task.paths(n=70, series=["spread"], threads=1)
    np.testing.assert_allclose(spread, paths[..., 1] + (INPUTS["rate"] - INPUTS["tax"]).to_numpy(), atol=1e-4)
    swapped = task.replace(series=["spread", "total"]).paths(n=70, length=20, threads=1)
    np.testing.assert_array_equal(swapped, np.stack([spread, paths[..., 0]], axis=-1)[:, :20])


@given(st.integers(1, 150), st.integers(1, 140))
def test_every_output_of_every_lane_lands_in_its_place(length, n):
    gains = np.arange(1, n + 1) / 4
    paths = sa.Task(step, inputs=INPUTS).paths({"gain": gains}, length=length, series=["noise", "total", "spread"])
    rate, tax = INPUTS.to_numpy()[:length].T
    np.testing.assert_array_equal(paths[..., 1], np.outer(gains, 3 + rate.cumsum()))
    np.testing.assert_allclose(paths[..., 2], paths[..., 0] + rate - tax, atol=1e-4)


@pytest.mark.parametrize(
    "spelt",
    [
        INPUTS[["tax", "rate"]].assign(comment="text", gaps=np.nan),
        INPUTS[::-1],
        INPUTS.to_period("Q")[::-1],
        INPUTS[::-1].rename_axis("Date").reset_index(),
        INPUTS.astype(int).set_axis(DATES.strftime("%Y-%m-%d")),
        {"tax": INPUTS["tax"][::-1], "rate": INPUTS["rate"], "other": [1]},
    ],
)
def test_dated_inputs_are_put_in_order(spelt):
    inputs = sa.Task(step, inputs=spelt).inputs
    assert list(inputs) == ["rate", "tax"] and (inputs.index == DATES).all()
    np.testing.assert_array_equal(inputs, INPUTS)


@pytest.mark.parametrize("spelt", [INPUTS.to_numpy(), INPUTS.to_numpy().tolist(), INPUTS.to_dict("list")])
def test_inputs_need_no_dates(spelt):
    assert sa.Task(step, inputs=spelt).inputs.equals(INPUTS.reset_index(drop=True))


def test_one_input_may_be_a_series_or_a_list():
    echo = sa.model(inputs=["rate"], a=sa.Uniform(0, 1))(lambda theta, length, rng, inputs: inputs)
    for spelt in (INPUTS["rate"][::-1].rename("FEDFUNDS"), list(INPUTS["rate"])):
        np.testing.assert_array_equal(sa.Task(echo, inputs=spelt).paths()[0], INPUTS["rate"])


def test_a_default_length_follows_the_inputs_and_a_chosen_one_stays():
    assert sa.Task(step).replace(inputs=INPUTS).replace(inputs=INPUTS[:140]).length == 140
    assert sa.Task(step, length=130).replace(inputs=INPUTS).length == 130


def test_a_hidden_series_that_fails_spoils_no_other():
    broken = sa.step_model(hidden=["ratio"], a=sa.Uniform(0, 1))(lambda theta, state, z: ((), (z[0], sa.log(z[0]))))
    paths = sa.Task(broken).paths(n=3, series=["returns", "ratio"])
    assert np.isnan(paths[:, -1, 1]).all() and paths[..., 0].std(axis=1) == pytest.approx(1, abs=0.06)


def stored(task, **supplied):
    return sa.Task.from_record(json.loads(json.dumps(task.to_record())), **supplied)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "+02:00"])
def test_a_record_holds_the_series_their_kinds_and_the_dated_inputs(zone):
    task = sa.Task(step, series=["spread", "noise"], inputs=(INPUTS / 3).tz_localize(zone), length=140)
    for opened in (stored(task), stored(task, model=step)):
        assert list(opened.kinds.items()) == [("spread", "levels"), ("noise", "returns")] and opened.length == 140
        pd.testing.assert_frame_equal(opened.inputs, task.inputs, check_freq=False, check_exact=True)
        assert opened.moments.names == task.moments.names
    np.testing.assert_array_equal(opened.paths(), task.paths())
    with pytest.raises(sa.InputError, match="model="):
        stored(task).paths()


def test_a_record_opens_with_a_model_that_has_gained_names_and_a_held_parameter():
    scale = sa.Uniform(1, 2)
    old = sa.Task(sa.model(scale=scale)(lambda theta, length, rng: theta[0] * rng.standard_normal(length)))

    @sa.model(series=["gain"], hidden=["mood"], held=["drift"], drift=sa.Uniform(-1, 1, default=0), scale=scale)
    def new(theta, length, rng):
        return {"gain": theta[0] + theta[1] * rng.standard_normal(length), "mood": np.ones(length)}

    opened = stored(old, model=new)
    assert list(opened.prior) == ["scale"] and opened.fixed == {"drift": 0} and opened.series == ("gain",)
    np.testing.assert_array_equal(opened.paths(), old.paths())
    with pytest.raises(sa.InputError, match="original model"):
        stored(sa.Task(new, prior={"drift": scale}), model=old.model)


def test_a_held_parameter_is_free_once_it_has_a_prior():
    task = sa.Task("behavioural_nk")
    assert len(task.prior) == 8 and task.fixed["sigma_rate"] == 0.151
    freed = task.replace(prior={"sigma_rate": sa.Uniform(0.1, 1)}, fixed={"sigma_gap": 1})
    assert list(stored(freed).prior)[8:] == ["sigma_rate"] and freed.fixed == {"sigma_gap": 1, "sigma_inflation": 0.24}


def declared(**changes):
    return sa.model(**DECLARED | changes)


def paths_of(model):
    return sa.Task(model, inputs=INPUTS).paths(threads=1)


def paths_of_step(function):
    return paths_of(sa.step_model(**DECLARED)(function))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: declared(series="total"), r"series=\['total'\]"),
        (lambda: declared(inputs=("rate", "rate")), "'rate' twice"),
        (lambda: declared(series=("total", "noise"), hidden=["noise"]), "'noise' is named twice"),
        (lambda: declared(inputs=["total"])(as_array), "'total' is named twice"),
        (lambda: declared(series=("total", "noise", "third")), "no kind for 'third'"),
        (lambda: declared(observes={"total": "level"}), "Did you mean 'levels'"),
        (lambda: declared(held=["gian"])(as_array), "Did you mean 'gain'"),
        (lambda: sa.Task(step, series="total"), r"series=\['total'\]"),
        (lambda: sa.Task(step, series=["total", "total"]), "twice"),
        (lambda: sa.Task(step, series=[]), "names no series"),
        (lambda: sa.Task(step, series=["totl"]), "Did you mean 'total'"),
        (lambda: sa.Task(step, inputs=INPUTS).paths(series=["mood"]), "Unknown series.*total, noise, spread"),
        (lambda: sa.Task(step).paths(), "needs the inputs rate, tax"),
        (lambda: sa.simulate(step, 10), "needs the inputs rate, tax"),
        (lambda: sa.Task("garch", inputs=INPUTS), "takes no inputs"),
        (lambda: sa.Task(step, inputs=INPUTS[["rate"]]), "no column named 'tax'"),
        (lambda: sa.Task(step, inputs=np.ones((200, 3))), "a column for each of rate, tax"),
        (lambda: sa.Task(step, inputs={"rate": [1, 2], "tax": [1]}), "one length"),
        (lambda: sa.Task(step, inputs=INPUTS.where(INPUTS != 9)), "'rate' has 1 NaN.*2003-01-01"),
        (lambda: sa.Task(step, inputs=INPUTS, length=(120, 151)), "150 rows.*151"),
        (lambda: sa.Task(step, inputs=INPUTS).paths(length=151), "150 rows.*151"),
        (lambda: paths_of(declared()(lambda *given: as_array(*given)[:, :2])), r"\(153, 2\).*total, noise, spread"),
        (lambda: paths_of(declared()(lambda *given: {"total": [1]})), "returned no 'noise'"),
        (lambda: paths_of(declared()(lambda *given: as_dict(*given) | {"noise": [1]})), "'noise' with shape"),
        (lambda: paths_of(declared()(lambda theta, length, rng: 0)), r"must take \(theta, length, rng, inputs\)"),
        (lambda: paths_of_step(lambda theta, state, shocks: 0), r"must take \(theta, state, shocks, inputs\)"),
        (lambda: paths_of_step(lambda theta, state, shocks, inputs: ((), inputs)), "2 outputs, but declares 3"),
        (lambda: paths_of_step(lambda theta, state, shocks, inputs: ((), inputs[2])), "a tuple of 2.*out of range"),
        (
            lambda: paths_of_step(lambda theta, state, shocks, inputs: ((), inputs + inputs)),
            "4 outputs, but declares 3",
        ),
    ],
)
def test_a_mistake_gets_one_plain_line(use, message):
    with pytest.raises(sa.InputError, match=message) as raised:
        use()
    assert "\n" not in str(raised.value) and "float32" not in str(raised.value)


def behavioural_nk_by_the_paper(shocks, tau, kappa, phi_y, phi_pi, eta, iota, mu, gamma, *sds):
    system = np.array([[1, 0, tau], [-kappa, 1, 0], [-phi_y, -phi_pi, 1]])
    rules = np.zeros((3, 2))
    path = [np.zeros(3), np.zeros(3)]
    for shock in shocks:
        before, last = np.array(path[-2:])[:, :2]
        mean = np.mean(path[2:] or path, axis=0)[:2]
        weights = np.exp(-gamma * (rules - last) ** 2)
        adaptive = eta * last + (1 - eta) * rules[0]
        rules = np.array([adaptive, last + iota * (last - before), mu * (mean + last) + last - before])
        gap, inflation = (weights * rules).sum(axis=0) / weights.sum(axis=0)
        path.append(np.linalg.solve(system, [gap + tau * inflation, 0.99 * inflation, 0] + shock * sds))
    return np.array(path[2:])


def test_behavioural_nk_follows_its_equations_and_has_the_computed_spread():
    task = sa.Task("behavioural_nk", length=500)
    shocks = np.random.default_rng(0).normal(size=(60, 3))
    state = task.model.initial
    for shock, expected in zip(shocks, behavioural_nk_by_the_paper(shocks, *task.defaults), strict=True):
        state, outputs = task.model(tuple(task.defaults), state, shock)
        assert outputs == pytest.approx(expected)
    assert task.paths(n=500).std(axis=(0, 1)) == pytest.approx([0.76, 0.65, 1.29], abs=0.015)


def test_a_bank_measures_each_series_by_name():
    task = sa.Task(step, series=["spread", "total"], inputs=INPUTS)
    bank = sa.simulate(task, 100, threads=1)
    np.testing.assert_allclose(
        bank.moments["mean[total]"] / bank.theta["gain"], 3 + INPUTS["rate"].cumsum().mean(), 1e-5
    )
    assert bank.moments["mean[spread]"].mean() == pytest.approx((INPUTS["rate"] - INPUTS["tax"]).mean(), abs=0.03)


@pytest.mark.parametrize("form", ["step", "frame"])
def test_threads_and_processes_give_the_same_bank_and_paths(form, monkeypatch):
    monkeypatch.setattr(workers, "PROCESSES_PAY_AFTER", 0)
    task = sa.Task(FORMS[form], series=["spread", "total"], inputs=INPUTS, length=(100, 150))
    assert sa.simulate(task, 200, threads=2).moments.equals(sa.simulate(task, 200, threads=1).moments)
    np.testing.assert_array_equal(*(task.paths(n=130, length=120, threads=threads) for threads in (1, 2)))
