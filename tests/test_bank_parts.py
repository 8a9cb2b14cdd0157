"""Banks made in parts, and banks made in another language."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import sbi_abm as sa
from sbi_abm.cli import app
from tests.edited_models import noise
from tests.test_banks import same

TASK = sa.Task("garch", length=(250, 400))


def part(start, stop, task=TASK, **options):
    return sa.simulate(task, stop - start, start=start, threads=1, **options)


@given(st.sets(st.integers(1, 99), max_size=3), st.randoms())
def test_parts_merge_in_any_order_into_the_bank_of_one_run(cuts, random):
    ends = [0, *sorted(cuts), 100]
    parts = list(map(part, ends, ends[1:]))
    random.shuffle(parts)
    merged, whole = sa.Bank.merge(parts), part(0, 100)
    assert same(merged, whole) and np.array_equal(merged.fingerprint, whole.fingerprint)
    assert (merged.seed, merged.start) == (0, 0)


def test_a_part_is_resumed_and_extended_as_a_whole_bank_is(tmp_path):
    part(50, 60, path=tmp_path / "a.bank")
    (tmp_path / "a.bank").chmod(0o600)
    assert same(part(50, 90, path=tmp_path / "a.bank"), part(0, 90).take(slice(50, None)))
    assert same(sa.Bank.load(tmp_path / "a.bank").extend(5), part(50, 95))
    assert (tmp_path / "a.bank").stat().st_mode & 0o777 == 0o600
    with pytest.raises(sa.InputError, match="other start"):
        part(0, 90, path=tmp_path / "a.bank")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda: [part(0, 10), part(15, 20)], "rows 10 to 14.*-n 5 --start 10"),
        (lambda: [part(10, 20)], "rows 0 to 9"),
        (lambda: [part(0, 10), part(8, 20)], "part 1 and part 2 both hold the rows 8 to 9"),
        (lambda: [part(0, 10), part(10, 20, seed=1)], "other seed"),
        (lambda: [part(0, 10), part(10, 20, TASK.replace(length=300))], "other lengths"),
        (lambda: [part(0, 10, noise()), part(10, 300, noise(corner=1.1))], "part 2 does not match.*has changed"),
        (list, "list of banks"),
        (lambda: "a.bank", "list of banks"),
    ],
)
def test_parts_that_are_not_one_bank_are_refused(parts, message):
    with pytest.raises(sa.InputError, match=message):
        sa.Bank.merge(parts())


def test_files_merge_without_the_model_unless_its_code_changed(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path, start, model in zip(paths, (0, 20, 40), (noise(), noise(), noise(limit=99.0)), strict=True):
        part(start, start + 20, model, path=path)
    assert same(sa.Bank.merge(paths[:2]), part(0, 40, noise()))
    with pytest.raises(sa.InputError, match=r"code changed.*model="):
        sa.Bank.merge(paths)
    assert same(sa.Bank.merge(paths, model=noise().model), part(0, 60, noise()))


def test_the_commands_make_and_merge_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for start in (0, 30):
        CliRunner().invoke(app, f"simulate garch --length 250:400 -n 30 --start {start} -o {start}.bank")
    assert "60 rows" in CliRunner().invoke(app, "merge 30.bank 0.bank -o all.bank").output
    assert same(sa.Bank.load("all.bank"), part(0, 60))
    assert "--force" in str(CliRunner().invoke(app, "merge 0.bank -o all.bank").exception)


PRIOR = {"a": sa.Uniform(0, 1)}
THETA = np.linspace(0, 1, 100)


def test_bare_moments_need_no_model_and_stay_in_the_order_given(tmp_path):
    task = sa.Task(None, moments=["x", "y"], prior=PRIOR)
    table = pd.DataFrame({"y": 2 * THETA, "run": "text", "x": np.where(THETA < 1, THETA, np.inf)})
    halves = [sa.Bank.from_arrays(task, THETA[i::2], moments=table[i::2]) for i in (0, 1)]
    sa.Bank.merge(halves).save(tmp_path / "a.bank")
    bank = sa.Bank.load(tmp_path / "a.bank")
    assert bank.theta["a"].tolist() == [*THETA[::2], *THETA[1::2]] and bank.failed.nonzero()[0].tolist() == [99]
    np.testing.assert_allclose(bank.moments[:99], bank.theta[:99].to_numpy() * [1, 2], rtol=1e-6)
    with pytest.raises(sa.InputError, match="the same rows"):
        sa.Bank.merge([halves[0], halves[0]])
    with pytest.raises(sa.InputError, match="bare moments"):
        sa.Bank.from_arrays(task, THETA, paths=np.ones((100, 50)))


def test_paths_of_several_series_come_as_an_array_or_as_frames():
    task = sa.Task(None, ["mean[gap]", "variance[rate]"], (40, 50), PRIOR, series=["gap", "rate"])
    paths = np.random.default_rng(0).normal(size=(100, 50, 2))
    bank = sa.Bank.from_arrays(task, THETA, paths=paths)
    np.testing.assert_allclose(bank.moments["mean[gap]"], paths[:, :, 0].mean(axis=1), atol=1e-6)
    frames = [pd.DataFrame({"rate": path[:, 1], "tick": range(50), "gap": path[:, 0]}) for path in paths]
    assert same(sa.Bank.from_arrays(task, THETA, paths=frames), bank)
    ragged = sa.Bank.from_arrays(task, THETA, paths=[frames[0][:40], *frames[1:]])
    assert ragged.lengths[0] == 40 and ragged.moments.iloc[0, 0] == pytest.approx(paths[0, :40, 0].mean(), abs=1e-6)
    for wrong, message in ((paths[:, :, 0], "a column for each of gap, rate"), ([frames[0][["gap"]]], "lacks rate")):
        with pytest.raises(sa.InputError, match=message):
            sa.Bank.from_arrays(task, THETA, paths=wrong)
