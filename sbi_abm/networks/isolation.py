"""torch keeps its settings and its random numbers in global state. Our work neither depends on it nor changes it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar

import torch

from sbi_abm.errors import InputError

Setting = TypeVar("Setting")
_turn = threading.RLock()  # that state is the whole process's, so Python threads take turns


@contextmanager
def seeded(seed: int, threads: int = 1, device: torch.device | None = None) -> Iterator[None]:
    """Runs torch as a new process would, from this seed, and then puts everything back. All torch work goes inside.

    Gradients are on, so enter `torch.no_grad` or `torch.inference_mode` after it. One thread is the default because
    networks this small gain little from more, and on a busy machine torch's threads spin while waiting for each other.
    """
    on_cuda = device is not None and device.type == "cuda"
    with _turn, ExitStack() as stack:
        for context in (
            _changed(torch.get_num_threads(), threads, torch.set_num_threads),
            _changed(torch.get_default_dtype(), torch.float32, torch.set_default_dtype),
            # oneDNN is what multiplies in half precision after `set_float32_matmul_precision`.
            _changed(torch.backends.mkldnn.enabled, False, partial(setattr, torch.backends.mkldnn, "enabled")),
            torch.autocast("cpu", enabled=False),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            stack.enter_context(context)
        if torch.get_default_device().type != "cpu":  # only then, since it slows every operation
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.random.fork_rng(devices=[device] if on_cuda else []))
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _changed(before: Setting, during: Setting, change: Callable[[Setting], object]) -> Iterator[None]:
    change(during)
    try:
        yield
    finally:
        change(before)


def find_device(name: str) -> torch.device:
    try:
        trial = torch.zeros(1, device=name)
        trial.cpu()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"The device {name!r} is not available here ({reason}). Use device='cpu'.") from error
    return trial.device
