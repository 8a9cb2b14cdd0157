"""The paths that `fit_smc` needs to reach the tolerance that pyABC reaches, on the same distance. About 3 minutes.

Paths are counted and not seconds, so that neither side is credited with its simulator. `fit_smc` scales the moments by
their spread in its first simulations, and pyABC is handed that scaling for nothing. Our count is the whole call, with
its predictive check, for at least pyABC's effective sample size.
"""

import math

import numpy as np

import sbi_abm as sa
from benchmarks.contest import Contest, series
from benchmarks.peers.exchange import ask
from benchmarks.reference import TASK
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.smc import FIRST_GENERATION
from sbi_abm.simulation.runner import Runner

BUDGET = 1_000_000  # never reached


def race(returns: np.ndarray, seed: int, particles: int, paths: int) -> dict:
    (survey,) = FIRST_GENERATION(Simulator(Runner(TASK, BUDGET, threads=1), seed, seed))
    scaling = survey.reach.scaling
    observed = TASK.moments(returns).to_numpy()
    job = {"observed": observed, "scaling": vars(scaling), "particles": particles, "paths": paths, "seed": seed}
    (peer,) = ask("pyabc", [job])
    np.testing.assert_allclose(peer.pop("target"), scaling(observed))

    wanted = math.ceil(peer["effective_sample_size"])
    fit = sa.fit_smc(TASK, returns, peer["tolerance"], wanted, adjust=False, budget=BUDGET, seed=seed, threads=1)
    ours = {name: fit.details[name] for name in ("tolerance", "effective_sample_size")}
    reached = ours["tolerance"] <= peer["tolerance"] and ours["effective_sample_size"] >= peer["effective_sample_size"]
    return {
        "pyabc": peer,
        "ours": ours | {"paths": fit.simulations},
        "times_fewer_paths": peer["paths"] / fit.simulations if reached and fit.used == TASK.moments.names else 0.0,
        # Both sample one distribution, so their means should differ by Monte Carlo error alone.
        "largest_gap_of_means_in_sd": ((fit.draws.mean() - peer.pop("mean")) / fit.draws.std()).abs().max(),
    }


def main() -> None:
    contest = Contest.begin("smc", __doc__, ["pyabc"])
    particles = 30 if contest.smoke else 1000
    paths = 100 if contest.smoke else 25_000
    _, returns = series(1 if contest.smoke else 4)
    races = []
    for seed, one in enumerate(returns):
        races.append(race(one, seed, particles, paths))
        ratios = [each["times_fewer_paths"] for each in races]
        contest.keep(particles=particles, races=races, median_times_fewer_paths=np.median(ratios))


if __name__ == "__main__":
    main()
