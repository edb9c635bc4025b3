"""Time the plugin beside SimpleMC's own evaluation, on its waCDM with its DESI+Union3.

SIMPLEMC_PATH=... python benchmarks/simplemc_ratios.py
"""

from timing import format_duration, measure_median_seconds, print_table, draw_valid_points  # isort: skip

import itertools
import tempfile
import warnings

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.problems.simplemc import factories, import_hook

#: The PSO paper's count of evaluations for this fit.
PAPER_CALLS = 7920


def main(directory):
    warnings.simplefilter("ignore")
    sw.register()
    keywords = {"model": "waCDM", "datasets": "DESI+Union3", "analyzername": "pso"}
    with import_hook.suppress_output():
        driver = factories.import_driver_class()(chainsdir=directory, **keywords)
    bounds = {"w": (-2, 0), "wa": (-2, 2)}
    problem = sw.load_problem("waCDM", "DESI+Union3", backend="simplemc", parameters=bounds)
    best = np.array(list(sw.fit(problem, "maxlike").best_fit.values()))
    rng = np.random.default_rng(1)
    anywhere = draw_valid_points(problem, 100, rng)
    for name, points in (
        ("in the bounds", anywhere),
        ("near the best fit", best + (anywhere - best) / 20),
    ):
        reference = np.array([-2 * driver.logLike(point) for point in points])
        error = np.abs(problem.chi2(points) - reference)
        print(
            f"100 points {name}: χ² up to {reference.max():.0f}, off by at most {error.max():.1e}"
        )

    ours, reference = itertools.cycle(anywhere), itertools.cycle(anywhere)
    seconds = measure_median_seconds(
        {
            "theirs": lambda: driver.logLike(next(reference)),
            "one": lambda: problem.chi2(next(ours)),
            "batch": lambda: problem.chi2(anywhere),
            "fit": lambda: driver.executer(parameters=bounds),
            "two processes": lambda: driver.executer(parameters=bounds, nproc=2),
        },
        rounds=5,
        least=0.3,
    )
    each = seconds["theirs"]
    rows = (
        ("One χ²", each, seconds["one"]),
        ("χ² in batches of 100", each, seconds["batch"] / 100),
        (
            f"`pso` with errors and files, against {PAPER_CALLS} calls",
            each * PAPER_CALLS,
            seconds["fit"],
        ),
        ("The same with `nproc = 2`", each * PAPER_CALLS, seconds["two processes"]),
    )
    print()
    print_table(
        ("", "SimpleMC", "Plugin", "Ratio"),
        [(n, format_duration(a), format_duration(b), f"{a / b:.0f}×") for n, a, b in rows],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
