import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sbi_abm as sa
from sbi_abm.files import bank_file
from sbi_abm.simulation import runner
from tests.toys import AR1, ar1


def same(bank, other):
    return all(
        np.array_equal(a, b, equal_nan=True)
        for a, b in zip(bank.arrays().values(), other.arrays().values(), strict=True)
    )


@pytest.mark.parametrize("model", ["market", "franke_westerhoff"])
def test_a_row_depends_on_the_seed_and_its_number_alone(model):
    task = sa.Task(model, length=(250, 900))
    bank = sa.simulate(task, 500, threads=1)
    assert same(bank, sa.simulate(task, 500, threads=3))
    assert same(bank.take(slice(77)), sa.simulate(task, 77))
    assert same(bank, sa.simulate(task, 123).extend(377))
    assert not np.isin(bank.moments["variance"], sa.simulate(task, 500, seed=1).moments["variance"]).any()


def test_parameters_follow_the_prior_and_lengths_are_log_uniform():
    bank = sa.simulate(AR1.replace(length=(100, 1000)), 5000)
    unit = np.column_stack([AR1.prior.to_unit(bank.theta.to_numpy()), np.log10(bank.lengths / 100)])
    assert stats.kstest(unit, "uniform").pvalue.min() > 0.001
    assert abs(np.corrcoef(unit.T) - np.eye(3)).max() < 0.05


def test_purposes_do_not_share_shocks():
    bank = sa.simulate(AR1, 50)
    again = AR1.moments(AR1.paths(bank.theta))
    assert np.corrcoef(again["acf_1"], bank.moments["acf_1"])[0, 1] > 0.95
    assert not np.isclose(again["variance"], bank.moments["variance"], rtol=1e-5).any()


def test_fixed_parameters_and_defaults():
    task = sa.Task("franke_westerhoff", length=300, fixed={"phi": 0.3}, prior={"chi": sa.Uniform(0, 1)})
    assert "phi" not in sa.simulate(task, 5).theta and task.prior["chi"].meaning.startswith("chartists")
    np.testing.assert_array_equal(
        task.paths(n=3), sa.Task("franke_westerhoff", length=300).paths({"phi": 0.3, "chi": 1.5}, 3)
    )


def test_diverged_paths_are_flagged_and_counted():
    bank = sa.simulate(AR1.replace(prior={"phi": sa.Uniform(0, 2)}), 1000)
    assert bank.failed[bank.theta["phi"] > 1.1].all() and not bank.failed[bank.theta["phi"] < 1].any()
    assert bank.moments[bank.failed].isna().all(axis=None) and bank.n_failed == bank.failed.sum() > 400


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sa.Task("markt"), "Did you mean 'market'"),
        (lambda: sa.Task("market", fixed={"herdin": 1}), "Did you mean 'herding'"),
        (lambda: sa.Task(ar1, fixed={"phi": 0.5, "sigma": 1}), "prior is empty"),
        (lambda: sa.simulate(sa.Task("market", "stylized", (50, 500)), 5), "too short"),
        (lambda: sa.Task("market", length=10**9), "too long"),
        (lambda: sa.Task("market", length=(900, 300)), "shortest, longest"),
        (lambda: AR1.paths({"rho": 1}), "Unknown parameter"),
        (lambda: sa.simulate(AR1, 0), "at least 1"),
        (lambda: sa.simulate(AR1, 10**13), "memory"),
        (lambda: AR1.paths(n=10**10), "memory"),
    ],
)
def test_wrong_input_is_named(make, message):
    with pytest.raises(sa.InputError, match=message):
        make()


def test_simulations_made_elsewhere():
    theta = sa.simulate(AR1, 300).theta
    paths = AR1.paths(theta)
    paths[5, 0] = np.inf
    bank = sa.Bank.from_arrays(AR1, theta[["sigma", "phi"]], paths=paths)
    assert same(bank, sa.Bank.from_arrays(AR1, theta.to_numpy(), moments=AR1.moments(paths)))
    assert bank.theta.equals(theta) and bank.failed.nonzero()[0].tolist() == [5]
    with pytest.raises(sa.InputError, match="'phi' are not draws from its prior"):
        sa.Bank.from_arrays(AR1, theta.assign(phi=theta["phi"] / 2), paths=paths)
    with pytest.raises(sa.InputError, match="outside the prior"):
        sa.Bank.from_arrays(AR1, theta * 2, paths=paths)


GARCH = sa.Task("garch", length=(250, 400))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("bank") / "a.bank"
    return sa.simulate(GARCH, 200, path=path), path.read_bytes()


def test_save_and_load(stored, tmp_path):
    stored[0].save(tmp_path / "b.bank")
    loaded = sa.Bank.load(tmp_path / "b.bank")
    assert same(loaded, stored[0]) and loaded.task.to_record() == GARCH.to_record()
    assert os.listdir(tmp_path) == ["b.bank"]


@given(st.floats(0, 1, exclude_max=True))
def test_a_run_cut_off_at_any_byte_resumes_to_the_same_bank(stored, tmp_path_factory, cut):
    path = tmp_path_factory.mktemp("cut") / "a.bank"
    path.with_suffix(".bank.partial").write_bytes(stored[1][: int(cut * len(stored[1]))])
    with pytest.raises(sa.InputError, match="unfinished"):
        sa.Bank.load(path)
    assert same(sa.simulate(GARCH, 200, path=path), stored[0]) and same(sa.Bank.load(path), stored[0])
    assert os.listdir(path.parent) == ["a.bank"]


def test_a_full_disk_loses_nothing_that_was_written(stored, tmp_path, monkeypatch):
    write = bank_file._write

    def until_full(file, header, arrays):
        if header.get("start", 0) > 10:
            file.write(b"\xff" * 5)
            raise OSError(28, "No space left on device")
        write(file, header, arrays)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(bank_file, "_write", until_full)
        sa.simulate(GARCH, 200, path=tmp_path / "a.bank")
    starts = []
    monkeypatch.setattr(
        bank_file,
        "_write",
        lambda file, header, arrays: (starts.append(header.get("start")), write(file, header, arrays)),
    )
    assert same(sa.simulate(GARCH, 200, path=tmp_path / "a.bank"), stored[0]) and starts[0] > 10


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_command_resumes_after_a_signal(tmp_path, how):
    path, partial = tmp_path / "a.bank", tmp_path / "a.bank.partial"
    command = [sys.executable, "-m", "sbi_abm", "simulate", "garch", "--length", "250:400", "-o", str(path), "-n"]
    with subprocess.Popen([*command, "5e6"], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (partial.exists() and partial.stat().st_size > 100_000):
            time.sleep(0.005)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert not path.exists()
    subprocess.run([*command, "150000"], check=True, capture_output=True)
    assert same(sa.Bank.load(path).take(slice(150_000)), sa.simulate(GARCH, 150_000))


def test_a_stored_bank_is_extended_and_never_shortened_or_replaced_unasked(stored, tmp_path):
    path = tmp_path / "a.bank"
    sa.simulate(GARCH, 50, path=path)
    assert same(sa.simulate(GARCH, 200, path=path), stored[0])
    assert len(sa.simulate(GARCH, 20, path=path)) == 20
    with pytest.raises(sa.InputError, match=r"different bank \(other seed\)"):
        sa.simulate(GARCH, 200, seed=1, path=path)
    assert same(sa.Bank.load(path), stored[0])
    sa.simulate(GARCH, 30, seed=1, path=path, overwrite=True)
    assert sa.Bank.load(path).seed == 1
    path.write_text("notes")
    with pytest.raises(sa.InputError, match="--force"):
        sa.simulate(GARCH, 10, path=path)
    assert path.read_text() == "notes"


def test_two_runs_cannot_write_one_bank(tmp_path):
    with bank_file.locked(tmp_path / "a.bank"), pytest.raises(sa.InputError, match="Another run"):
        sa.simulate(GARCH, 10, path=tmp_path / "a.bank")


def test_a_frame_of_draws_gives_a_path_for_each_row():
    paths = AR1.paths(pd.DataFrame({"sigma": [0.5, 2.0], "phi": 0.0}))
    assert paths.std(axis=1) == pytest.approx([0.5, 2], rel=0.1)


def test_a_replaced_prior_may_bring_its_own_default():
    assert sa.Task("garch", prior={"nu": sa.Uniform(20, 30, default=25)}).defaults["nu"] == 25


def test_overwriting_still_resumes_its_own_unfinished_run(stored, tmp_path, monkeypatch):
    (tmp_path / "a.bank").write_text("something else")
    (tmp_path / "a.bank.partial").write_bytes(stored[1][:-20])
    monkeypatch.setattr(runner.Runner, "_run", None)
    monkeypatch.setattr("sbi_abm.simulation.bank.check_fingerprint", lambda *_, **__: None)
    assert same(sa.simulate(GARCH, 200, path=tmp_path / "a.bank", overwrite=True), stored[0])
    assert os.listdir(tmp_path) == ["a.bank"]
