"""Time refits, profiles and samplers beside CosmoFit, and the gain from a second worker."""

from timing import format_duration, measure_median_seconds, print_table  # isort: skip

import itertools
import subprocess
import sys
import time
from functools import partial

import numpy as np
from cosmofit_ratios import PEER

import simplemc_swarm as sw
from simplemc_swarm.samplers.catalog import SAMPLERS
from simplemc_swarm.samplers.diagnostics import compute_autocorrelation_time

EAGLE = """
import simplemc_swarm as sw
plain = {"fs8_63": {"diagonal": True, "fiducial_correction": False}}
problem = sw.load_problem(
    "noradLCDM", "HD+fs8_63+PantheonPlus_mu", parameters={"Obh2": 0.02234}, dataset_options=plain
)
def eagles(n, **keys):
    return sw.bootstrap(problem, n, method="peoa", max_evaluations=500, polish=False, **keys)
"""
PEAK = """
import resource
both = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
print(max(resource.getrusage(each).ru_maxrss for each in both))
"""


def benchmark_refits(fitter, problem, eagles):
    seeds = itertools.count()
    peer, few, many, plane, flown = measure_median_seconds(
        {
            "peer": fitter.best_fit,
            "few": lambda: sw.bootstrap(problem, 1000, seed=next(seeds)),
            "many": lambda: sw.bootstrap(problem, 20_000, seed=next(seeds)),
            "plane": lambda: sw.profile(problem, "w", "wa", seed=next(seeds)),
            "eagles": partial(eagles, 1000),
        },
        rounds=5,
        least=0.5,
    ).values()
    rows = [
        (
            "A refit, in a bootstrap of 1000",
            format_duration(few / 1000),
            f"{peer * 1000 / few:.0f}× faster",
        ),
        (
            "A refit, in a bootstrap of 20,000",
            format_duration(many / 20_000),
            f"{peer * 20_000 / many:.0f}× faster",
        ),
        (
            "A 30 × 30 profile in w and wa, with both single profiles",
            format_duration(plane),
            f"{plane / peer:.1f} of them",
        ),
        (
            "1000 PEOA refits of 500 evaluations, on the eagle paper's data",
            format_duration(flown),
            f"{flown / peer:.1f} of them",
        ),
    ]
    print_table(("", "Ours", f"Against CosmoFit's fit of {format_duration(peer)}"), rows)


def benchmark_scale(eagles):
    seconds = measure_median_seconds(
        {n: partial(eagles, 10_000, nproc=n) for n in (1, 2)}, rounds=2
    )
    print(f"10,000 PEOA refits: two workers are {seconds[1] / seconds[2]:.2f}× faster than one")
    for n in (2000, 20_000):
        code = f"{EAGLE}\neagles({n}, nproc=2){PEAK}"
        kilobytes = int(subprocess.check_output([sys.executable, "-c", code]))
        print(f"{n:,} refits: the largest process holds {kilobytes / 1000:.0f} MB")
    print()


def benchmark_samplers(fitter, problem):
    start_time = time.perf_counter()
    chain = fitter.run_mcmc(progress=False, n_processes=1).get_chain(discard=1000)
    figures = {
        "CosmoFit": (
            chain[..., 0].size / compute_autocorrelation_time(chain),
            time.perf_counter() - start_time,
        )
    }
    for name in SAMPLERS:
        results = [sw.sample(problem, name, seed=seed) for seed in range(6)][1:]
        figures[f"`{name}`"] = np.median(
            [(result.ess, result.seconds) for result in results], axis=0
        )
    peer = np.divide(*figures["CosmoFit"])
    rows = [
        (name, f"{ess:,.0f}", format_duration(seconds), f"{ess / seconds / peer:,.0f}×")
        for name, (ess, seconds) in figures.items()
    ]
    print_table(("", "Effective samples", "Time", "Ratio per second"), rows)


if __name__ == "__main__":
    scope = {}
    exec(PEER + EAGLE, scope)
    cpl = sw.load_problem("waCDM", "DESI_DR2+Union3")
    benchmark_refits(scope["fitter"], cpl, scope["eagles"])
    benchmark_scale(scope["eagles"])
    benchmark_samplers(scope["fitter"], cpl)
