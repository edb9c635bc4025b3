"""How often default refits miss their own minimum, on the fits with many basins.

python benchmarks/missed_minima.py [REFITS]
"""

from timing import format_duration, print_table  # isort: skip

import sys
import time

import numpy as np
from fits import build_multimodal_fits

from simplemc_swarm.inference.analyzer import AnalysisContext
from simplemc_swarm.inference.refits.problem_batch import ProblemBatch
from simplemc_swarm.inference.refits.refit import PILOT_TASK_COUNT, refit_locally
from simplemc_swarm.inference.refits.run_state import RunState, get_competing_minima

BATCH, REFERENCE_STARTS = 100, 400


def compute_excesses(problem, seed):
    """For one batch, the χ² of a bootstrap's refits above the best of very many local searches."""
    job = RunState(problem, AnalysisContext(seed), {})
    problem, guesses, rng = job.problem, get_competing_minima(job.best), np.random.default_rng(seed)
    refitter = job.select_refitter(
        ProblemBatch(problem, problem.draw_noise(rng, PILOT_TASK_COUNT)), guesses
    )
    family = ProblemBatch(problem, problem.draw_noise(rng, BATCH))
    start_time = time.perf_counter()
    found = refitter.fit_batch(family, guesses, rng).chi2
    seconds, lowest = time.perf_counter() - start_time, found
    for _ in range(REFERENCE_STARTS // 100):
        starts = problem.domain.from_unit(rng.random((len(problem.names), 100)))
        lowest = np.minimum(lowest, refit_locally(family, starts[:, None]).chi2)
    return found - lowest, seconds / BATCH, refitter.name


def main(refits=1000):
    table = []
    for title, problem in build_multimodal_fits().items():
        with np.errstate(all="ignore"):
            batches = [compute_excesses(problem, seed) for seed in range(refits // BATCH)]
        above, seconds, names = zip(*batches, strict=True)
        missed = f"{(np.concatenate(above) > 0.01).sum()} of {refits}"
        table.append(
            (title, missed, format_duration(np.mean(seconds)), ", ".join(sorted(set(names))))
        )
    print_table(("", "Missed", "Time of a refit", "Refits by"), table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
