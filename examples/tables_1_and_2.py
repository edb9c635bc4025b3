"""The PSO paper's test functions (Table 1) and straight line (Table 2), by the pure swarm.

python examples/tables_1_and_2.py

The hyperparameters are the paper's. It states no bounds for Table 1, so these are ours.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import simplemc_swarm as sw


class BenchmarkCase(NamedTuple):
    function: Callable
    bounds: list
    position: tuple
    minimum: float
    #: c1, c2, w, iterations, particles; for the local best also the neighbors k and the norm p.
    global_best: tuple
    local_best: tuple


def build_cases(rng):
    def evaluate_noisy_parabola(x):
        return (x[:, 0] * (1 + 0.3 * rng.random(len(x)))) ** 2

    def evaluate_easom(x):
        return -np.cos(x).prod(axis=1) * np.exp(-((x - np.pi) ** 2).sum(axis=1))

    def evaluate_rastrigin(x):
        return (10 + x**2 - 10 * np.cos(2 * np.pi * x)).sum(axis=1)

    def evaluate_sphere(x):
        return (x**2).sum(axis=1)

    def evaluate_sines(x):
        return np.sin(x[:, 0]) + np.sin(10 / 3 * x[:, 0])

    def evaluate_piecewise(x):
        return np.where(x[:, 0] >= 1, x[:, 0] ** 2, 2 - x[:, 0])

    bounds_1d, bounds_2d = [(-5, 5)], [(-5.12, 5.12)] * 2
    return {
        "parabola": BenchmarkCase(
            evaluate_sphere,
            bounds_1d,
            (0,),
            0,
            (0.3, 0.5, 0.4, 20, 10),
            (0.2, 0.5, 0.5, 30, 20, 5, 2),
        ),
        "sines": BenchmarkCase(
            evaluate_sines,
            [(2.7, 7.5)],
            (5.145735,),
            -1.899599,
            (0.7, 0.3, 0.9, 30, 90),
            (0.8, 0.3, 0.5, 112, 20, 10, 2),
        ),
        "kinked": BenchmarkCase(
            evaluate_piecewise,
            bounds_1d,
            (1,),
            1,
            (0.2, 0.7, 0.7, 20, 25),
            (0.4, 0.9, 0.7, 33, 10, 7, 1),
        ),
        "noisy": BenchmarkCase(
            evaluate_noisy_parabola,
            bounds_1d,
            (0,),
            0,
            (0.5, 0.5, 0.9, 15, 55),
            (0.8, 0.3, 0.9, 50, 10, 5, 1),
        ),
        "Easom": BenchmarkCase(
            evaluate_easom,
            [(-10, 10)] * 2,
            (np.pi, np.pi),
            -1,
            (0.3, 0.9, 0.9, 73, 20),
            (0.5, 0.8, 0.7, 45, 30, 9, 1),
        ),
        "Rastrigin": BenchmarkCase(
            evaluate_rastrigin,
            bounds_2d,
            (0, 0),
            0,
            (0.8, 0.4, 0.9, 150, 50),
            (0.8, 0.4, 0.7, 200, 45, 15, 2),
        ),
        "sphere": BenchmarkCase(
            evaluate_sphere,
            bounds_2d,
            (0, 0),
            0,
            (0.3, 0.6, 0.7, 60, 30),
            (0.3, 0.6, 0.7, 30, 20, 5, 2),
        ),
    }


def run_swarm(case, method, **options):
    keys = ("opt_c1", "opt_c2", "opt_w", "iterations", "nparticles", "opt_k", "opt_p")
    values = case.global_best if method == "global" else case.local_best
    options |= dict(zip(keys, values, strict=False))
    return sw.minimize(case.function, case.bounds, "pso", method=method, polish=False, **options)


def build_line_problem(rng):
    """Return the problem of fitting 30 noisy points on y = 2x + 6, and (x, y, sigma)."""
    x, sigma = np.linspace(0, 10, 30), rng.uniform(0.5, 1.5, 30)
    y = rng.normal(2 * x + 6, sigma)
    problem = sw.Problem.from_residuals(
        lambda p: (p[:, :1] * x + p[:, 1:] - y) / sigma, {"m": (-10, 10), "b": (-10, 10)}
    )
    return problem, (x, y, sigma)


TABLE_2_SETTINGS = {"opt_c1": 0.1, "opt_c2": 0.5, "opt_w": 0.9, "iterations": 90, "nparticles": 200}


def main():
    rng = np.random.default_rng(1)
    print(f"{'function':10} {'swarm':7} {'best position':24} {'best value':>11} {'true':>10}")
    for name, case in build_cases(rng).items():
        for method in ("global", "local"):
            result = run_swarm(case, method, seed=1, runs=100)
            position = ", ".join(f"{value:.4g}" for value in result.x[0])
            success_count = np.sum(result.fun < case.minimum + 0.01)
            print(
                f"{name:10} {method:7} {position:24} {result.fun[0]:11.4g} {case.minimum:10.4g}"
                f"  {success_count} of 100 runs within 0.01"
            )
    problem, _ = build_line_problem(rng)
    print("\nStraight line, true m = 2 and b = 6:")
    print(sw.fit(problem, "pso", seed=1, polish=False, **TABLE_2_SETTINGS))


if __name__ == "__main__":
    main()
