"""Posteriors of many parameters: known answers, reconstructions, and dynesty and nautilus.

python benchmarks/many_parameters.py [known] [reconstructions] [peers]
"""

from timing import format_duration, print_table  # isort: skip

import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from curved_cases import CASES

import simplemc_swarm as sw

SEEDS, PEER_SECONDS = 6, 300
COMPRESSED, SPECTRA = "DESI_DR2+CMB+Union3", "DESI_DR2+PlanckSpectra+ACTLensing+Union3"


def benchmark_known():
    rows = []
    for make in CASES:
        case = make()
        results = [sw.sample(case.problem, "smc", seed=seed) for seed in range(SEEDS)]
        misses = np.array([result.log_evidence - case.log_evidence for result in results])
        quoted = np.mean([result.log_evidence_error for result in results])
        widths = np.array([list(result.errors.values()) for result in results]) / case.widths
        cost = round(np.median([result.n_evaluations for result in results]))
        figures = f"{misses.mean():.3f}", f"{misses.std(ddof=1):.3f}", f"{quoted:.3f}"
        converged = sum(result.converged for result in results)
        rows.append(
            (
                make.__name__.removeprefix("build_"),
                converged,
                *figures,
                f"{np.abs(widths - 1).max():.1%}",
                cost,
            )
        )
        print(rows[-1], file=sys.stderr)
    headers = "Converged", "Mean error of ln Z", "Scatter", "Quoted", "Worst width", "Evaluations"
    print_table(("", *headers), rows)


def run_sampler(model, datasets, name="importance"):
    result = sw.sample(sw.load_problem(model, datasets), name, seed=1)
    evidence = f"{result.log_evidence:.2f} ± {result.log_evidence_error:.2f}"
    return result.converged, evidence, round(result.ess), result.n_evaluations, result.seconds


def build_unit_likelihood(model, datasets):
    """Our χ² in the unit cube, and ln of the mass that the Gaussian priors leave of it."""
    from simplemc_swarm.inference.prior import compute_log_prior_mass

    problem = sw.load_problem(model, datasets)
    low, high = problem.bounds.T
    return (
        lambda unit: -problem.chi2(low + unit * (high - low)) / 2,
        len(low),
        compute_log_prior_mass(problem),
    )


def run_dynesty_alone(model, datasets):
    import dynesty

    (log_like, size, mass), start_time = build_unit_likelihood(model, datasets), time.perf_counter()
    sampler = dynesty.NestedSampler(log_like, np.array, size, rstate=np.random.default_rng(1))
    sampler.run_nested(dlogz=0.01, print_progress=False)
    found, seconds = sampler.results, time.perf_counter() - start_time
    evidence = f"{found.logz[-1] - mass:.2f} ± {found.logzerr[-1]:.2f}"
    return (
        True,
        evidence,
        round(1 / np.square(found.importance_weights()).sum()),
        sampler.ncall,
        seconds,
    )


def run_nautilus_alone(model, datasets):
    import nautilus

    (log_like, size, mass), start_time = build_unit_likelihood(model, datasets), time.perf_counter()
    sampler = nautilus.Sampler(np.array, log_like, size, vectorized=True, seed=1)
    finished = sampler.run(timeout=PEER_SECONDS)
    figures = round(sampler.n_eff), sampler.n_like, time.perf_counter() - start_time
    return finished, f"{sampler.log_z - mass:.2f}", *figures


def _run_with_memory(task, *arguments):
    """Linux's peak for this program alone; getrusage would count its parent's too."""
    figures = task(*arguments)
    return *figures, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def run_in_new_processes(tasks):
    rows = []
    for label, task in tasks.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            *figures, seconds, kilobytes = pool.submit(_run_with_memory, *task).result()
        rows.append((label, *figures, format_duration(seconds), f"{kilobytes / 1000:.0f} MB"))
        print(rows[-1], file=sys.stderr)
    print_table(("", "Converged", "ln Z", "Effective", "Evaluations", "Time", "Memory"), rows)


def benchmark_reconstructions():
    pairs = [(model, data) for data in (COMPRESSED, SPECTRA) for model in ("Binned20", "GP")]
    run_in_new_processes({" on ".join(pair): (run_sampler, *pair) for pair in pairs})


def benchmark_peers():
    fit = "Binned10", COMPRESSED
    tasks = {name: (run_sampler, *fit, name) for name in ("smc", "importance", "nested")}
    run_in_new_processes(
        tasks | {"dynesty": (run_dynesty_alone, *fit), "nautilus": (run_nautilus_alone, *fit)}
    )


if __name__ == "__main__":
    for part in (benchmark_known, benchmark_reconstructions, benchmark_peers):
        if part.__name__.removeprefix("benchmark_") in sys.argv[1:] or not sys.argv[1:]:
            part()
