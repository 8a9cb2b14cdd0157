"""Models that end their process, and workers whose parent is killed."""

import ctypes
import os
import re
import subprocess
import sys
import time

import psutil
import pytest

import sbi_abm as sa
from sbi_abm.simulation import workers
from tests.test_several_series import FORMS, INPUTS

AT_ITS_PARAMETERS = r"^At a=0\.9\d+, the model 'fragile' [^\n]*$"


def ending_with(end):
    @sa.model(a=sa.Uniform(0, 1))
    def fragile(theta, length, rng):
        if theta[0] > 0.9:
            end()
        return rng.standard_normal(length)

    return sa.Task(fragile, ["mean"], 10)


def segfault():
    ctypes.string_at(0)


@pytest.mark.parametrize("end", [sys.exit, lambda: sys.exit(3), lambda: os._exit(0), lambda: os.abort()])
def test_a_model_that_exits_here_is_reported(end):
    exits = os._exit, os.abort
    with pytest.raises(sa.ModelError, match=AT_ITS_PARAMETERS):
        sa.simulate(ending_with(end), 100, threads=1)
    assert (os._exit, os.abort) == exits


def test_a_model_that_crashes_at_once_ends_the_command_with_one_line(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import ctypes, sbi_abm as sa\n"
        "@sa.model(a=sa.Uniform(0.9, 1))\n"
        "def fragile(theta, length, rng): ctypes.string_at(0)"
    )
    command = [sys.executable, "-m", "sbi_abm", "simulate", f"{tmp_path}/mine.py", "-n", "9", "--threads", "1"]
    ended = subprocess.run([*command, "-o", tmp_path / "a.bank"], capture_output=True, text=True)
    assert ended.returncode == 2 and re.match(AT_ITS_PARAMETERS, ended.stderr.removeprefix("Error: "))


def test_a_worker_that_dies_once_costs_no_rows(monkeypatch, tmp_path):
    marker = tmp_path / "died"

    def die_once():
        if not marker.exists():
            marker.touch()
            psutil.Process().kill()

    monkeypatch.setenv(workers.ISOLATE, "1")
    bank = sa.simulate(ending_with(die_once), 60, threads=1)
    monkeypatch.delenv(workers.ISOLATE)
    assert marker.exists() and bank.moments.equals(sa.simulate(ending_with(die_once), 60, threads=1).moments)


def test_a_cluster_takes_series_and_inputs_and_reports_a_crash(tmp_path):
    distributed = pytest.importorskip("distributed")
    dask = pytest.importorskip("dask")
    settings = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(local_directory=str(tmp_path), silence_logs=50, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        task = sa.Task(FORMS["step"], series=["spread", "total"], inputs=INPUTS)
        assert sa.simulate(task, 100, client=client).moments.equals(sa.simulate(task, 100, threads=1).moments)
        with pytest.raises(sa.ModelError, match=AT_ITS_PARAMETERS):
            sa.simulate(ending_with(segfault), 100, client=client)


def test_workers_do_not_outlive_a_killed_parent():
    code = """
import os, time, sbi_abm as sa

def endless(theta, length, rng):
    print(os.getpid(), flush=True)
    time.sleep(120)

sa.Task(sa.model(a=sa.Uniform(0, 1))(endless)).paths(threads=1)
"""
    settings = os.environ | {workers.ISOLATE: "1"}
    with subprocess.Popen([sys.executable, "-c", code], env=settings, stderr=subprocess.PIPE, text=True) as parent:
        worker = psutil.Process(int(parent.stderr.readline()))
        assert worker.pid != parent.pid
        parent.kill()

    def is_alive():
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while is_alive() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not is_alive()
