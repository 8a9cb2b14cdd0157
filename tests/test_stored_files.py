"""Checkpoints, banks and fits on disk: samples of every released format, damage, and hostile surroundings."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import sbi_abm as sa
from sbi_abm.files import sealed
from tests.economy import RATE

SAMPLES = Path(__file__).parent / "formats"  # never rewritten: later releases must open these very files
OPEN = {"v1.safetensors": sa.load, "v1.bank": sa.Bank.load, "v1.fit": sa.Fit.load}


def test_the_samples_of_format_1_open_whole():
    expected = json.loads((SAMPLES / "v1.json").read_text())
    bank, posterior, fit = (OPEN[name](SAMPLES / name) for name in ("v1.bank", "v1.safetensors", "v1.fit"))
    assert (len(bank), bank.seed, bank.task.length, bank.task.fixed) == (40, 3, (250, 500), {"nu": 6.0})
    assert {name: array.sum(dtype=float) for name, array in bank.arrays().items()} == pytest.approx(expected["bank"])
    assert posterior.log_prob(bank.theta, bank.moments, length=bank.lengths)[:5] == pytest.approx(
        expected["log_prob"], abs=1e-3
    )
    assert posterior.fit(fit.observed).verdict.p_value == pytest.approx(fit.verdict.p_value, abs=0.01)
    assert fit.estimate.to_dict() == pytest.approx(expected["estimate"])


def test_the_samples_of_format_2_open_whole_with_their_series_and_inputs():
    expected = json.loads((SAMPLES / "v2.json").read_text())
    bank = sa.Bank.load(SAMPLES / "v2.bank")
    posterior = sa.load(SAMPLES / "v2.safetensors")
    fit = sa.Fit.load(SAMPLES / "v2.fit")
    assert {name: array.sum(dtype=float) for name, array in bank.arrays().items()} == pytest.approx(expected["bank"])
    assert posterior.log_prob(bank.theta, bank.moments)[:5] == pytest.approx(expected["log_prob"], abs=1e-3)
    assert fit.estimate.to_dict() == pytest.approx(expected["estimate"])
    assert list(fit.observed.frame) == ["gap", "prices"]
    for stored in (bank, posterior, fit):
        np.testing.assert_array_equal(stored.task.inputs, RATE)


@pytest.mark.parametrize(("name", "free"), [("v1.stepwise", ["sigma"]), ("v2.stepwise", ["own", "policy", "link"])])
def test_the_sample_of_a_stepwise_network_opens_with_its_stored_densities(name, free):
    assert list(sa.load_stepwise(SAMPLES / name).task.prior) == free


def test_files_of_the_market_of_seven_parameters_work_with_the_others_off():
    bank, fit = sa.Bank.load(SAMPLES / "v1.market.bank"), sa.Fit.load(SAMPLES / "v1.market.fit")
    posterior = sa.load(SAMPLES / "v1.market.safetensors")
    for stored in (bank, fit, posterior):
        assert stored.task.fixed == {"fear": 0, "headlines": 0, "unwinding": 0}
        assert len(stored.task.prior) == 7 and not stored.task.blemishes
    np.testing.assert_allclose(sa.simulate(bank.task, len(bank)).moments, bank.moments, rtol=0.02, atol=2e-3)
    assert len(bank.extend(5)) == 25 and posterior.fit(fit.observed).draws.shape[1] == 7
    assert fit.predictive()["miss"].abs().max() < 4


def test_a_bank_of_the_market_of_seven_parameters_is_resumed_only_with_the_others_off(tmp_path):
    path = tmp_path / "market.bank"
    path.write_bytes((SAMPLES / "v1.market.bank").read_bytes())
    bank = sa.Bank.load(path)
    with pytest.raises(sa.InputError, match="different bank"):
        sa.simulate(bank.task.replace(fixed={"fear": 1}), 25, path=path)
    assert sa.simulate(bank.task, 25, path=path).moments[:20].equals(bank.moments)
    assert len(sa.Bank.load(path)) == 25


def test_the_random_stream_is_the_one_that_stored_banks_name():
    bank = sa.Bank.load(SAMPLES / "v1.bank")
    again = sa.simulate(bank.task, len(bank), bank.seed)
    np.testing.assert_allclose(again.theta, bank.theta)
    np.testing.assert_allclose(again.moments, bank.moments, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("name", OPEN)
@settings(max_examples=60)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_a_truncated_or_flipped_file_gets_a_plain_error(name, place, bit, cut, tmp_path_factory):
    data, path = bytearray((SAMPLES / name).read_bytes()), tmp_path_factory.getbasetemp() / name
    index = int(place**3 * len(data))  # most often in the header, where damage is subtlest
    data[index] ^= 1 << bit
    path.write_bytes(data[:index] if cut else data)
    with pytest.raises(sa.InputError, match="damaged"):
        OPEN[name](path)


@pytest.mark.parametrize("name", OPEN)
def test_a_foreign_file_gets_a_plain_error(name, tmp_path):
    others = [(SAMPLES / other).read_bytes() for other in OPEN if other != name]
    for data in (
        b"",
        b"Date,Close\n",
        pickle.dumps({}),
        safetensors.numpy.save({"a": np.ones(2)}),
        b"\xff" * 64,
        *others,
    ):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(sa.InputError, match="not an sbi_abm"):
            OPEN[name](tmp_path / name)
    with pytest.raises(sa.InputError):
        OPEN[name](tmp_path)


def resealed(tmp_path, edit):
    header, arrays = sealed.unseal("checkpoint", (SAMPLES / "v1.safetensors").read_bytes())
    edit(header, arrays)
    (tmp_path / "edited").write_bytes(sealed.seal("checkpoint", header, arrays))
    return tmp_path / "edited"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header, _: header.update(version=sealed.FORMAT_VERSION + 1), "newer.*Upgrade"),
        (lambda header, _: header["architecture"].update(width=10**6), "larger than its weights"),
        (lambda header, _: header.update(members=10**9), "larger than its weights"),
        (
            lambda header, _: header["task"]["prior"]["sigma"]["settings"].update(high=9.0),
            "no longer gives the density",
        ),
    ],
)
def test_a_well_formed_but_wrong_checkpoint_is_refused(tmp_path, edit, message):
    with pytest.raises(sa.InputError, match=message):
        sa.load(resealed(tmp_path, edit))


def test_loading_imports_nothing_that_the_file_names(tmp_path):
    (tmp_path / "named.py").write_text("raise SystemExit")
    posterior = sa.load(resealed(tmp_path, lambda header, _: header["task"].update(model=f"{tmp_path}/named.py:model")))
    assert not posterior.task.can_simulate


@pytest.mark.parametrize("name", OPEN)
def test_an_interrupted_save_leaves_the_old_file_whole(name, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / name).write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        OPEN[name](SAMPLES / name).save(tmp_path / name)
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_bytes() == b"old"


def test_a_fit_comes_back_as_it_was(sp500, tmp_path):
    fit = sa.fit_msm("garch", sp500[:1000], budget=3000)
    fit.save(tmp_path / "a.fit")
    loaded = sa.Fit.load(tmp_path / "a.fit")
    assert loaded.to_dict() == fit.to_dict() and loaded.predictive().equals(fit.predictive())
    assert (
        loaded.tables["sensitivity"].equals(fit.tables["sensitivity"])
        and (loaded.observed.series == sp500[:1000]).all()
    )
    assert loaded.to_arviz()["posterior"]["nu"].shape == (1, len(fit.draws))


def test_a_fit_keeps_the_years_of_its_data(market, sp500, tmp_path):
    market.fit(sp500[:300].set_axis(range(1700, 2000))).save(tmp_path / "years.fit")
    assert list(sa.Fit.load(tmp_path / "years.fit").observed.frame.index) == list(range(1700, 2000))


def test_two_runs_at_once_with_nowhere_to_write(tmp_path):
    # Permissions do not bind root, so a file stands wherever a cache folder would go.
    package = shutil.copytree(
        Path(sa.__file__).parent, tmp_path / "sbi_abm", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *package.rglob("*/")]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))} | {
        "HOME": str(tmp_path / "home")
    }
    command = [
        sys.executable,
        "-m",
        "sbi_abm",
        "fit",
        "sp500",
        "--model",
        "garch",
        "--method",
        "abc",
        "--budget",
        "500",
        "--json",
    ]
    runs = [subprocess.Popen(command, cwd=tmp_path, env=settings, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(run.communicate()[0])["estimate"] for run in runs)
    assert first == second and 0.5 < first["sigma"] < 2.5 and not list(tmp_path.rglob("*.nbi"))
