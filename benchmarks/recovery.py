"""Every method at one budget, on simulated truths of the reference task."""

import sbi_abm as sa
from benchmarks.reference import TASK, record

if __name__ == "__main__":
    record("recovery", sa.recovery_study(TASK, series=20, budget=5000, threads=1).to_dict("index"))
