"""The engine: against scalar code, for users' own models, and at scale."""

import json
import os
import subprocess
import sys
import time
import timeit
from dataclasses import replace
from math import exp
from pathlib import Path

import numba
import numpy as np

import sbi_abm as sa
from benchmarks import baseline, line_by_line
from benchmarks.reference import TASK, record, timed
from sbi_abm.kernels.compiler import as_step
from sbi_abm.models.behavioural_nk import behavioural_nk

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2"}


@sa.step_model(state=3, shocks=2, burn_in=500, **TASK.prior)
def own_step(theta, state, shocks):
    phi, chi, alpha_0, alpha_n, alpha_p, sigma_f, sigma_c = theta
    p, previous, a = state
    n_f = 1.0 / (1.0 + exp(-a))
    a = alpha_0 + alpha_n * (2 * n_f - 1) + alpha_p * p**2
    demand = n_f * (-phi * p + sigma_f * shocks[0]) + (1 - n_f) * (chi * (p - previous) + sigma_c * shocks[1])
    return (p + 0.01 * demand, p, a), demand


@sa.model(sigma=sa.LogUniform(0.5, 2))
def ten_milliseconds(theta, length, rng):
    until = time.process_time() + 0.01
    while time.process_time() < until:
        pass
    return theta[0] * rng.standard_normal(length)


def rate(work, count):
    """Per second, as the best of three after a warm-up."""
    return count / min([timed(work)[0] for _ in range(4)][1:])


def against_scalar_code():
    rng, market = np.random.default_rng(0), sa.Task("market", length=5000)
    theta, defaults = TASK.prior.from_unit(rng.random((2000, 7))), market.defaults.to_numpy()
    bank = sa.simulate(TASK, len(theta))
    scalar = np.array([baseline.moments(baseline.path(row, baseline.LENGTH, rng)) for row in bank.theta.to_numpy()])
    gaps = bank.moments.to_numpy() - scalar
    figures = {
        "largest_moment_gap_in_standard_errors": abs(gaps.mean(axis=0) / gaps.std(axis=0)).max() * len(gaps) ** 0.5,
        "baseline_paths_a_second": rate(
            lambda: [baseline.moments(baseline.path(row, baseline.LENGTH, rng)) for row in theta], len(theta)
        ),
        "bank_paths_a_second": rate(lambda: sa.simulate(TASK, 50_000, threads=1), 50_000),
        "line_by_line_agent_steps_a_second": rate(
            lambda: [line_by_line.market(defaults, 5000, rng) for _ in range(20)], 20 * 5.5e6
        ),
        "market_agent_steps_a_second": rate(lambda: market.paths(n=500, threads=1), 500 * 5.5e6),
    }
    figures["bank_ratio"] = figures["bank_paths_a_second"] / figures["baseline_paths_a_second"]
    figures["market_ratio"] = figures["market_agent_steps_a_second"] / figures["line_by_line_agent_steps_a_second"]
    return figures


def cpu_rate(work, count):
    """Per CPU second, as the best of five after a warm-up."""
    return count / min(timeit.repeat(work, timer=time.process_time, number=1, repeat=6)[1:])


def several_series():
    """`behavioural_nk` written as a user's own, at its defaults, against the same step in a scalar numba loop."""
    task = sa.Task(replace(behavioural_nk), length=500)
    theta = tuple(task.defaults)
    step = as_step(behavioural_nk.function, double=True)
    initial = behavioural_nk.initial

    @numba.njit
    def scalar(periods, rng):
        path = np.empty((periods, 3))
        state = initial
        for t in range(periods):
            state, path[t] = step(theta, state, (rng.standard_normal(), rng.standard_normal(), rng.standard_normal()))
        return path

    rng = np.random.default_rng(0)
    periods = behavioural_nk.burn_in + task.length
    ours = cpu_rate(lambda: task.paths(n=10_000, threads=1), 10_000 * periods)
    theirs = cpu_rate(lambda: scalar(1000 * periods, rng), 1000 * periods)
    bank = cpu_rate(lambda: sa.simulate(sa.Task("behavioural_nk", length=500), 5000, threads=1), 5000)
    return {"periods_a_second": ours, "scalar_periods_a_second": theirs, "ratio": ours / theirs, "bank": bank}


def volume():
    """Facts of real volume beside `market`'s, with its parameters fitted to the S&P 500's returns alone."""
    facts = [f"{name}[volume]" for name in ("variance", "skewness", "acf_1", "acf_5", "acf_25")]
    task = sa.Task("market", [*facts, "corr_0[volume~returns.abs]"], 5030, series=["returns", "volume"])
    columns = {"returns": "Adj Close", "volume": "Volume"}
    figures = {name: task.moments(sa.read_series(name, columns)).to_dict() for name in ("sp500", "nasdaq")}
    estimate = sa.load("market").fit(sa.read_returns("sp500")).estimate
    return figures | {"market": task.moments(task.paths(estimate, 200)).median().to_dict()}


def apart(call, **settings):
    """The result of a call in a process of its own, for a clean peak of memory or other compiler settings."""
    code = f"from benchmarks.simulation import *; print(json.dumps({call}))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings))


def peak_megabytes():
    """Linux's high-water mark; `getrusage` would include the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def at_scale(rows):
    task = TASK.replace(length=250)
    sa.simulate(task, 1000)
    seconds, bank = timed(lambda: sa.simulate(task, rows))
    own = sum(array.nbytes for array in bank.arrays().values()) / 1e6
    return {"seconds": seconds, "megabytes_beyond_the_arrays": peak_megabytes() - own}


def memory_of_a_million_rows():
    bank = sa.simulate(sa.Task("franke_westerhoff", length=(250, 30_000)), 1_000_000)
    simulating = peak_megabytes()
    sa.train(bank, epochs=1)
    return {"simulating_megabytes": simulating, "training_megabytes": peak_megabytes()}


def main():
    figures = {"native": against_scalar_code(), "avx2": apart("against_scalar_code()", **AVX2)}
    figures["bank_paths_a_second_on_two_threads"] = rate(lambda: sa.simulate(TASK, 100_000, threads=2), 100_000)
    own = rate(lambda: sa.simulate(TASK.replace(model=own_step), 50_000, threads=1), 50_000)
    figures["own_step_over_built_in"] = own / figures["native"]["bank_paths_a_second"]
    one, two = (timed(lambda n=n: sa.simulate(sa.Task(ten_milliseconds), 2000, threads=n))[0] for n in (1, 2))
    figures["plain_python_two_cores_over_one"] = one / two
    figures["rows"] = {rows: apart(f"at_scale({rows})") for rows in (1_000_000, 10_000_000)}
    figures["a_million_rows"] = apart("memory_of_a_million_rows()")
    figures["three_series"] = several_series()
    figures["volume"] = volume()
    record("simulation", figures)


if __name__ == "__main__":
    main()
