"""What the set `rich` keeps of the reference task's information, what it costs, and how its verdicts behave.

python -m benchmarks.rich [gain | speed | verdicts]
"""

import sys
import time

import numpy as np

import sbi_abm as sa
from benchmarks.reference import TASK, record
from sbi_abm.diagnostics.calibration import coverage, information_gain
from sbi_abm.diagnostics.reach import Reach

RICH = TASK.replace(moments="rich")
ROWS = 1_000_000


def gain() -> dict:
    """A default network on a million rows, scored on fresh simulations."""
    started = time.process_time()
    bank = sa.simulate(RICH, ROWS, seed=0, threads=1)
    simulated = time.process_time()
    posterior = sa.train(bank, seed=0)
    trained = time.process_time()
    fresh = sa.simulate(RICH, 20_000, seed=1, threads=1)
    nats, error = information_gain(posterior.log_prob(fresh.theta, fresh.moments), RICH.prior.log_prob(fresh.theta))
    covered = coverage(posterior.sample(fresh.moments[:4000], 200), fresh.theta.to_numpy()[:4000])
    return {
        "rows": ROWS,
        "moments": len(RICH.moments),
        "information_gain": nats,
        "information_gain_error": error,
        "coverage_90": dict(zip(RICH.prior, covered, strict=True)),
        "cpu_seconds": {"bank": simulated - started, "training": trained - simulated},
    }


def speed(rows: int = 30_000, repeats: int = 3) -> dict:
    """Rows for each CPU second on one thread: the best of a few alternating runs, of which the first compiles."""
    rates = {"nine": 0.0, "rich": 0.0}
    for _ in range(repeats):
        for name, task in zip(rates, (TASK, RICH), strict=True):
            started = time.process_time()
            sa.simulate(task, rows, threads=1)
            rates[name] = max(rates[name], rows / (time.process_time() - started))
    return {"rows_per_cpu_second": rates, "ratio": rates["rich"] / rates["nine"]}


def verdicts() -> dict:
    """The share of a model's own series that are found consistent, by a bank of 20,000 others."""
    shares = {}
    for model, length in [
        (model, length) for model in ("franke_westerhoff", "garch", "market") for length in (250, 2500)
    ]:
        task = sa.Task(model, "rich", length)
        bank = sa.simulate(task, 22_000, threads=1)
        values, lengths = bank.moments.to_numpy()[~bank.failed], bank.lengths[~bank.failed]
        reach = Reach.fit(task.moments, values[2000:], lengths[2000:])
        found = reach.judge(values[:2000], length, task.moments.mask())
        shares[f"{model}, {length} days"] = np.mean([one.status == "consistent" for one in found])
    return {"consistent": shares}


if __name__ == "__main__":
    modes = {"gain": gain, "speed": speed, "verdicts": verdicts}
    for mode in sys.argv[1:] or modes:
        record(f"rich_{mode}", modes[mode]())
