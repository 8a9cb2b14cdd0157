"""How often a bank refuses an edited model, and how often it wrongly refuses one that only rounds otherwise."""

import sbi_abm as sa
from sbi_abm.simulation.fingerprint import check_fingerprint
from tests.edited_models import EDITS, ROUNDINGS

SEEDS = 50
ROWS = 1000

if __name__ == "__main__":
    for name, (before, after) in (EDITS | ROUNDINGS).items():
        refused = 0
        for seed in range(SEEDS):
            bank = sa.simulate(before, ROWS, seed, threads=1)
            try:
                check_fingerprint(after, bank.fingerprint, threads=1)
            except sa.InputError:
                refused += 1
        changed = (bank.moments != sa.simulate(after, ROWS, seed, threads=1).moments).any(axis=1).mean()
        print(f"{name}: changes {changed:.1%} of the rows, refused {refused} of {SEEDS} times", flush=True)
