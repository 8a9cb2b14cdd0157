"""Stored simulations refuse a model that has changed, and no other."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sbi_abm as sa
from sbi_abm.files import bank_file
from sbi_abm.simulation.fingerprint import FEWEST_CHECKED, check_fingerprint
from tests.edited_models import EDITS, ROUNDINGS, noise
from tests.test_banks import same

OLD_BANK = Path(__file__).parent / "formats" / "v1.bank"


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_to_a_few_rows_is_refused(name, tmp_path):
    before, after = EDITS[name]
    bank = sa.simulate(before, 300, threads=1, path=tmp_path / "a.bank")
    assert 0 < (bank.moments != sa.simulate(after, 300, threads=1).moments).any(axis=1).mean() < 0.08
    with pytest.raises(sa.InputError, match=r"has changed.*--force"):
        sa.simulate(after, 300, threads=1, path=tmp_path / "a.bank")
    with pytest.raises(sa.InputError, match="has changed"):
        check_fingerprint(after, bank.fingerprint, threads=1)  # which is what a checkpoint keeps


@pytest.mark.parametrize("name", ROUNDINGS)
def test_rounding_that_chaos_amplifies_is_no_edit(name, tmp_path):
    here, there = ROUNDINGS[name]
    bank = sa.simulate(here, 200, threads=1, path=tmp_path / "a.bank")
    assert (abs(bank.moments - sa.simulate(there, 200, threads=1).moments)["acf_1"] > 1e-3).mean() > 0.3
    assert same(sa.simulate(there, 200, threads=1, path=tmp_path / "a.bank"), bank)


def test_an_edit_outside_the_code_is_noticed_and_an_unchanged_model_runs_few_rows(tmp_path):
    limit, calls = tmp_path / "limit.txt", []

    @sa.model(scale=sa.Uniform(1, 2))
    def reading(theta, length, rng):
        calls.append(theta)
        return (theta[0] * rng.standard_normal(length)).clip(max=float(limit.read_text()))

    limit.write_text("99")
    bank = sa.simulate(sa.Task(reading, "variance", 200), 500, threads=1)
    assert len(bank.extend(10, threads=1)) == 510 and len(calls) == 6 + 500 + FEWEST_CHECKED + 10
    limit.write_text("4.5")
    with pytest.raises(sa.InputError, match="has changed"):
        bank.extend(10, threads=1)


def test_a_fit_keeps_its_own_rows_as_its_fingerprint(tmp_path):
    before = noise().replace(length=200)
    sa.fit_npe(before, before.paths()[0], budget=700, epochs=1, threads=1).learnt.save(tmp_path / "a.safetensors")
    sa.load(tmp_path / "a.safetensors", model=noise().model)
    with pytest.raises(sa.InputError, match="has changed"):
        sa.load(tmp_path / "a.safetensors", model=noise(corner=1.1).model)


def test_a_format_1_fingerprint_is_still_checked_and_its_bank_extended(tmp_path):
    task, old = sa.Bank.load(OLD_BANK).task, bank_file.load(OLD_BANK).fingerprint
    check_fingerprint(task, old)
    with pytest.raises(sa.InputError, match="has changed"):
        check_fingerprint(task.replace(fixed={"nu": 5.0}), old)
    shutil.copy(OLD_BANK, tmp_path / "a.bank")
    longer = sa.simulate(task, 60, seed=3, path=tmp_path / "a.bank")
    np.testing.assert_allclose(longer.moments, sa.simulate(task, 60, seed=3).moments, rtol=1e-2, atol=1e-3)
