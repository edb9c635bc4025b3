"""How often, and at what cost, each optimizer finds the global minimum of cosmological fits.

python benchmarks/global_search.py [SEEDS]
"""

from timing import format_duration, print_table  # isort: skip

import math
import sys
import time

import numpy as np
from fits import build_multimodal_fits, build_smooth_fits
from solvers import OURS, PEERS, run_peer

import simplemc_swarm as sw


def measure(problem, name, seeds):
    """Rows of (χ², evaluations, seconds, converged), one for each seed, with default settings."""
    rows = []
    for seed in range(-1, seeds):  # The first run only warms up.
        start_time = time.perf_counter()
        if name in PEERS:
            counted = run_peer(PEERS[name], problem.chi2, problem.bounds.tolist(), abs(seed))
            rows.append(
                (counted.lowest, counted.evaluations, time.perf_counter() - start_time, np.nan)
            )
        else:
            result = sw.fit(problem, name, seed=abs(seed))
            rows.append((result.chi2, result.n_evaluations, result.seconds, result.converged))
    return np.array(rows[1:])


def compute_runs_for_99_percent(fraction):
    if fraction >= 0.99:
        return 1
    return math.log(0.01) / math.log(1 - fraction) if fraction else math.inf


def main(seeds=100):
    for title, problem in (build_smooth_fits() | build_multimodal_fits()).items():
        runs = {name: measure(problem, name, seeds) for name in (*OURS, "maxlike", *PEERS)}
        wide = sw.fit(problem, "auto", seed=1, min_searches=3000)
        lowest = min(wide.chi2, *(rows[:, 0].min() for rows in runs.values()))
        print(
            f"{title} on {problem.spec.datasets}: lowest χ² {lowest:.3f}; 3000 local "
            f"searches find {len(wide.basins)} minima, and {wide.n_agreeing} of them the lowest\n"
        )
        table = []
        for name, rows in runs.items():
            found = rows[:, 0] < lowest + 0.01
            evaluations, seconds = rows[:, 1:3].mean(axis=0)
            restarts = compute_runs_for_99_percent(found.mean())
            to_99 = (f"{evaluations * restarts:,.0f}", format_duration(seconds * restarts))
            misled = "" if name in PEERS else int(rows[~found, 3].sum())
            cost = (
                f"{evaluations:,.0f}",
                format_duration(seconds),
                *(to_99 if found.any() else "--"),
            )
            table.append((name, f"{found.sum()}/{seeds}", *cost, misled))
        headers = (
            "Found",
            "Evaluations",
            "Time",
            "Evaluations to 99%",
            "Time to 99%",
            "Wrong but converged",
        )
        print_table(("", *headers), table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
