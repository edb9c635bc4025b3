"""The time of 1000 lock-step runs, over that of the same χ² evaluations in one bare batch.

python benchmarks/lock_step.py
"""

from timing import format_duration, measure_median_seconds, print_table  # isort: skip

from functools import partial

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.optimizers.base import run_optimizer
from simplemc_swarm.optimizers.catalog import OPTIMIZERS

RUNS = 1000
CASES = [(name, {}) for name in OPTIMIZERS] + [("pso", {"method": "local", "opt_k": 5})]


def measure_bare_seconds_per_point(problem, search):
    """Time a sample of the very points that such a search visits."""
    visited = []

    def record_points(points):
        visited.append(points.copy())
        return problem.compute_rows(points)

    search(problem.with_evaluator(record_points), runs=20)
    points = np.concatenate(visited, axis=1)
    return (
        measure_median_seconds({"bare": partial(problem.compute_chi2, points)}, rounds=5)["bare"]
        / points.shape[1]
    )


def build_cell(problem, method, budget):
    def search(problem, runs=RUNS):
        return run_optimizer(
            problem, method, np.random.default_rng(1), runs=runs, max_evaluations=budget
        )

    counts = []
    seconds = measure_median_seconds(
        {"all": lambda: counts.append(search(problem).search.evaluation_counts.sum())}, rounds=1
    )["all"]
    bare = counts[0] * measure_bare_seconds_per_point(problem, search)
    return f"{seconds / bare:.1f}× ({format_duration(seconds)})"


def main():
    smooth, hard = (sw.load_problem(model, "DESI_DR2+Union3") for model in ("waCDM", "OscCDM"))
    columns = {
        "waCDM": (smooth, None),
        "waCDM, 500 evaluations": (smooth, 500),
        "OscCDM": (hard, None),
    }
    rows = (
        [name + ", local best" * bool(options)]
        + [
            build_cell(problem, OPTIMIZERS[name](**options), budget)
            for problem, budget in columns.values()
        ]
        for name, options in CASES
    )
    print_table(("", *columns), rows)


if __name__ == "__main__":
    main()
