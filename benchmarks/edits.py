"""How often a bank refuses an edited model, and how often it wrongly refuses one that only rounds otherwise."""

import tempfile
from pathlib import Path

import sbi_abm as sa
from tests.edited_models import EDITS, ROUNDINGS

SEEDS = 20
ROWS = 1000

if __name__ == "__main__":
    path = Path(tempfile.mkdtemp()) / "a.bank"
    for name, (before, after) in (EDITS | ROUNDINGS).items():
        refused = 0
        changed = 0.0
        for seed in range(SEEDS):
            bank = sa.simulate(before, ROWS, seed, threads=1)
            changed += (bank.moments != sa.simulate(after, ROWS, seed, threads=1).moments).any(axis=1).mean() / SEEDS
            bank.save(path)
            try:
                sa.Bank.load(path, model=after.model)
            except sa.InputError:
                refused += 1
        print(f"{name}: changes {changed:.1%} of the rows, refused {refused} of {SEEDS} times", flush=True)
    path.unlink()
