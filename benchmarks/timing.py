"""What the benchmarks share. Import it first: it limits BLAS to one thread."""

import itertools
import math
import os
import statistics
import time

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
# An installed package has its bytecode, so a command from a checkout may keep its own.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def measure_median_seconds(tasks, rounds=9, least=0.05):
    """Time each task of a dict, taking turns so that a change in the machine's load hits all."""
    samples = {name: [] for name in tasks}
    for _ in range(rounds + 1):
        for name, task in tasks.items():
            calls, start_time = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start_time) < least:
                task()
                calls += 1
            samples[name].append(elapsed / calls)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def format_duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"


def print_table(headers, rows):
    """Print Markdown, ready for the docs."""
    for cells in itertools.chain((headers, ["---"] * len(headers)), rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print(flush=True)


def draw_valid_points(problem, count, rng):
    """Points (count, d) that fill the bounds. Invalid ones are left out, as they cost little."""
    points = rng.uniform(*problem.bounds.T, (2 * count + 100, len(problem.names)))
    return points[problem.chi2(points) < math.inf][:count]
