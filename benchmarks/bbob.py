"""Our optimizers beside their peers on the 24 BBOB functions, in five dimensions.

python benchmarks/bbob.py [INSTANCES]
"""

from timing import print_table  # isort: skip

import sys

import ioh
import numpy as np
from solvers import SOLVERS

DIMENSIONS, BUDGET, PRECISION = 5, 20_000, 1e-2


def main(instances=5):
    solved, rows = np.zeros((24, len(SOLVERS)), dtype=int), []
    for number in range(1, 25):
        for instance in range(1, instances + 1):
            function = ioh.get_problem(number, instance, DIMENSIONS)

            def compute_excess(points, function=function):
                return np.array(function(points.tolist())) - function.optimum.y

            for column, solve in enumerate(SOLVERS.values()):
                lowest = solve(compute_excess, [(-5, 5)] * DIMENSIONS, instance, BUDGET).lowest
                solved[number - 1, column] += lowest < PRECISION
        rows.append((f"{number} {function.meta_data.name}", *solved[number - 1]))
    print_table(("", *SOLVERS), [*rows, (f"Total of {24 * instances}", *solved.sum(axis=0))])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
