"""Time us beside CosmoFit on waCDM with DESI_DR2+Union3, in one run, on one thread each.

pip install ".[benchmark]" && python benchmarks/cosmofit_ratios.py
"""

from timing import format_duration, measure_median_seconds, print_table, draw_valid_points  # isort: skip

import itertools
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import simplemc_swarm as sw

PEER = """
import cosmofit
fitter = cosmofit.Fitter(
    model=cosmofit.CPL,
    datasets=["desi", "union3"],
    free_params=["Omega_m", "w0", "wa", "rd"],
    initial={"H0": 68.21, "Omega_m": 0.3038, "w0": -1.0, "wa": 0.0, "rd": 147.0},
)
"""
INI = "[custom]\nmodel = waCDM\ndatasets = DESI_DR2+Union3\nanalyzername = pso\noverwrite = True\n"
ANALYZERS = ("maxlike", "pso", "auto")


def build_our_tasks(prefact, rng):
    """Map each row to (task, χ² per call, the peer's task). Points fill the default bounds."""
    problem = sw.load_problem("waCDM", "DESI_DR2+Union3", prefact=prefact)
    points = draw_valid_points(problem, 100_000, rng)
    tasks = {}
    for size in (1, 100, 1000, 100_000):
        batches = itertools.cycle(points if size == 1 else np.split(points, len(points) // size))
        name = "One χ²" if size == 1 else f"χ² in batches of {size:,}"
        tasks[name] = (lambda batches=batches: problem.chi2(next(batches)), size, "chi2")
    near = sw.sample(problem, "importance", seed=1).draw_samples(10_000, rng)
    tasks["χ² in batches, near the posterior"] = (partial(problem.chi2, near), len(near), "chi2")
    seeds = itertools.count()
    for name in ANALYZERS:
        task = partial(lambda name: sw.fit(problem, name, seed=next(seeds)), name)
        tasks[f"`{name}` with errors"] = (task, 1, "fit")
    return problem, tasks


def measure_command_seconds():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "run.ini").write_text(INI)
        call = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        driver = Path(__file__).resolve().parents[1] / "driver.py"
        return measure_median_seconds(
            {
                "ours": partial(call, [sys.executable, driver, "run.ini"]),
                "peer": partial(call, [sys.executable, "-c", PEER + "fitter.best_fit()"]),
            }
        )


def measure_peak_megabytes(problem, size):
    points = np.random.default_rng(1).uniform(*problem.bounds.T, (size, len(problem.names)))
    tracemalloc.start()
    result = problem.chi2(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.nbytes) / 1e6


def main():
    scope, rng = {}, np.random.default_rng(0)
    exec(PEER, scope)
    fitter = scope["fitter"]
    near = itertools.cycle(fitter.theta0 + 0.01 * rng.standard_normal((1000, 4)))
    tasks = {"chi2": lambda: fitter.logpost(next(near)), "fit": fitter.best_fit}
    ours = {prefact: build_our_tasks(prefact, rng) for prefact in ("phy", "pre")}
    for prefact, (problem, own) in ours.items():
        tasks |= {(prefact, name): task for name, (task, _, _) in own.items()}
        print(f"Minimum χ² with prefact = {prefact}: {sw.fit(problem, seed=1).chi2:.3f}")
    print(f"Minimum χ² of CosmoFit: {fitter.best_fit().fun:.3f}\n")

    seconds, rows = measure_median_seconds(tasks), []
    for name, (_, count, peer) in ours["phy"][1].items():
        each = [seconds[prefact, name] / count for prefact in ours]
        ratios = [f"{seconds[peer] / time:.1f}×" for time in each]
        rows.append((name, format_duration(seconds[peer]), format_duration(each[0]), *ratios))
    command = measure_command_seconds()
    ratio = f"{command['peer'] / command['ours']:.1f}×"
    rows.append(
        (
            "The whole command",
            format_duration(command["peer"]),
            format_duration(command["ours"]),
            ratio,
            "",
        )
    )
    print_table(("", "CosmoFit", "Ours", "Ratio", "Ratio with `prefact = pre`"), rows)

    curved = sw.load_problem("owaCDM", "DESI_DR2+Union3")
    for problem in (ours["phy"][0], curved):
        small, large = (measure_peak_megabytes(problem, size) for size in (10**4, 10**6))
        print(
            f"{problem.spec.model}: working memory {small:.1f} MB for 10⁴ points, "
            f"{large:.1f} MB for 10⁶ ({large / small:.1f}×)"
        )


if __name__ == "__main__":
    main()
