"""Whatever a user has done to torch, networks give the same answers, and torch is left as it was found."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import sbi_abm as sa
from tests.toys import NORMAL, normal_series


@contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


SETTINGS = {
    "double": partial(setting, torch.set_default_dtype, torch.float64, torch.float32),
    "default device": partial(setting, torch.set_default_device, "meta", None),
    "device": partial(torch.device, "meta"),
    "quick products": partial(setting, torch.set_float32_matmul_precision, "medium", "highest"),
    "threads": partial(setting, torch.set_num_threads, 3, torch.get_num_threads()),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": partial(torch.autocast, "cpu"),
}


def torch_state():
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.get_float32_matmul_precision(),
        torch.backends.mkldnn.enabled,
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_rng_state().numpy().tobytes(),
    )


@pytest.fixture(scope="module")
def work():
    """Trains, loads a shipped checkpoint, and draws from both."""
    bank = sa.simulate(NORMAL, 300)
    moments = NORMAL.moments(normal_series())
    series = sa.Task("garch", length=1000).paths(seed=0)[0]

    def run(seed=0):
        trained = sa.train(bank, seed, epochs=2, width=32)
        shipped = sa.load("garch")
        results = [
            trained.sample(moments, 50, seed),
            trained.log_prob(bank.theta, bank.moments),
            shipped.sample(shipped.task.moments(series), 50, seed, length=1000),
        ]
        return np.concatenate([result.ravel() for result in results])

    return run


@pytest.mark.parametrize("name", SETTINGS)
def test_torchs_settings_change_nothing_and_are_kept(name, work):
    usual = work()
    with SETTINGS[name]():
        before = torch_state()
        np.testing.assert_array_equal(work(), usual)
        assert torch_state() == before


def test_work_in_several_threads_repeats(work):
    alone = [work(seed) for seed in range(4)]
    with SETTINGS["double"](), SETTINGS["threads"]():
        before = torch_state()
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_array_equal(list(pool.map(work, range(4))), alone)
        assert torch_state() == before
        with ThreadPoolExecutor(1) as pool:  # a new thread starts from the count that was set last
            assert pool.submit(torch.get_num_threads).result() == 3


@pytest.mark.parametrize("device", ["meta", "gpu", "hpu", "xla:7"])
def test_a_device_that_cannot_train_is_named(device):
    with pytest.raises(sa.InputError, match=f"The device '{device}' is not available here"):
        sa.train(sa.simulate(NORMAL, 200), device=device)
