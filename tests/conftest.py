import os

# Tests run two at a time, and spinning library threads would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from pathlib import Path

import pytest
from hypothesis import settings

import sbi_abm as sa
from tests.toys import NORMAL

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("SBI_ABM_REFERENCE_DATA")
    if not folder:
        pytest.skip("SBI_ABM_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def sp500():
    return sa.read_returns("sp500")


@pytest.fixture(scope="session")
def market():
    return sa.load("market")


@pytest.fixture(scope="session")
def normal_bank():
    return sa.simulate(NORMAL, 20_000)


@pytest.fixture(scope="session")
def normal_posterior(normal_bank):
    return sa.train(normal_bank, epochs=10)
