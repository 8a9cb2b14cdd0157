"""How soon `fit_smc` reaches the tolerance that pyABC reaches, on the same distance. It takes about 3 minutes.

`fit_smc` scales the moments by their spread in its first simulations, so pyABC is handed that very scaling. Our time
is the whole call, with its verdict and predictive check, for at least pyABC's effective sample size.
"""

import math

import numpy as np

import sbi_abm as sa
from benchmarks.contest import Contest, series
from benchmarks.peers.exchange import ask
from benchmarks.reference import TASK, timed
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.smc import explore

BUDGET = 1_000_000  # never reached


def race(returns: np.ndarray, seed: int, particles: int, paths: int) -> dict:
    problem = Problem(TASK, returns, budget=BUDGET, seed=seed, threads=1)
    explore(problem)
    job = {"observed": problem.values, "scaling": vars(problem.reach.scaling), "particles": particles, "paths": paths}
    (peer,) = ask("pyabc", [job | {"seed": seed}])
    np.testing.assert_allclose(peer.pop("target"), problem.reach.scaling(problem.values))
    wanted = math.ceil(peer["effective_sample_size"])
    options: dict = {"adjust": False, "budget": BUDGET, "seed": seed, "threads": 1}
    seconds, fit = timed(lambda: sa.fit_smc(TASK, returns, peer["tolerance"], wanted, **options))
    own = {name: fit.details[name] for name in ("tolerance", "effective_sample_size")}
    reached = own["tolerance"] <= peer["tolerance"] and own["effective_sample_size"] >= peer["effective_sample_size"]
    reached = reached and fit.used == TASK.moments.names
    return {
        "pyabc": peer,
        "ours": own | {"seconds": seconds, "paths": fit.simulations},
        "speed_up": peer["seconds"] / seconds if reached else 0.0,
        # Both sample one distribution, so their means should differ by Monte Carlo error alone.
        "largest_gap_of_means_in_sd": ((fit.draws.mean() - peer.pop("mean")) / fit.draws.std()).abs().max(),
    }


def main() -> None:
    contest = Contest.begin("smc", __doc__, ["pyabc"])
    count, particles, paths = (1, 30, 100) if contest.smoke else (4, 1000, 25_000)
    _, returns = series(count)
    sa.fit_smc(TASK, returns[0], budget=3000, threads=1)  # compiles and imports, outside the timing
    races = []
    for seed, one in enumerate(returns):
        races.append(race(one, seed, particles, paths))
        speed_ups = [each["speed_up"] for each in races]
        contest.keep(
            particles=particles, races=races, median_speed_up=np.median(speed_ups), least_speed_up=min(speed_ups)
        )


if __name__ == "__main__":
    main()
