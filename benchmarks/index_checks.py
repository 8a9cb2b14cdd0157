"""What checking a user's indices costs: the manual's `crowd`, and `market` as if a user had written it."""

import inspect
import time

import numpy as np

from sbi_abm.kernels.compiler import fresh
from sbi_abm.models import market

CROWD = """
import numpy as np, sbi_abm as sa

@sa.jit
def crowd(theta, length, rng):
    imitation, buyers, sellers = theta
    returns, mood = np.empty(length), np.float32(0)
    for day in range(length):
        key, bought = sa.random_key(rng), np.float32(0)
        for agent in range(512):
            bought += np.float32(1) if sa.uniform_pair(key, agent)[0] < mood else np.float32(-1)
        mood = np.float32(imitation * bought / 512)
        returns[day] = (buyers + sellers) * bought / 16 + buyers - sellers
    return returns
"""
DAYS = 20_000


def nanoseconds_a_day(source: str, name: str, theta: list[float], checked: bool) -> float:
    scope: dict = {"__name__": "users_file"}
    exec(source, scope)
    function = getattr(scope[name], "function", scope[name])
    function.targetoptions["boundscheck"] = checked
    compiled = fresh(function)
    seconds = []
    for _ in range(20):
        started = time.process_time()
        compiled(np.array(theta), DAYS, np.random.default_rng(0))
        seconds.append(time.process_time() - started)
    return 1e9 * min(seconds) / DAYS


if __name__ == "__main__":
    defaults = [one.default for one in market.market.prior.values()]
    for case in ((CROWD, "crowd", [0.5, 0.2, 0.2]), (inspect.getsource(market), "market", defaults)):
        unchecked, checked = (nanoseconds_a_day(*case, checked) for checked in (False, True))
        print(f"{case[1]}: {unchecked:.0f} ns a day unchecked, {checked:.0f} checked")
