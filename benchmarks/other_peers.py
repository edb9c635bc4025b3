"""Time us beside cosmologix, and Cobaya on CAMB, on waCDM with DESI_DR2+Union3."""

from timing import format_duration, measure_median_seconds, print_table  # isort: skip

import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import simplemc_swarm as sw
from simplemc_swarm.likelihoods.files.releases import locate
from simplemc_swarm.likelihoods.surveys.supernova_releases import UNION3

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
BATCH = 1000


def build_cosmologix_tasks(points):
    import jax
    from cosmologix import fitter, likelihoods, parameters

    table, matrix = (locate(file) for file in UNION3.files)
    z, moduli = np.loadtxt(table, usecols=(1, 4)).T
    supernovae = likelihoods.MuMeasurements(z, moduli, np.loadtxt(matrix)[1:].reshape(22, 22))
    terms = [likelihoods.DESIDR2(), supernovae, likelihoods.BBNSchoneberg2024()]
    total, start = fitter.LikelihoodSum(terms), parameters.get_cosmo_params()
    base = total.initial_guess(start)

    def chi2(point):
        varied = dict(zip(("Omega_bc", "Omega_b_h2", "H0", "w", "wa"), point, strict=True))
        return total.negative_log_likelihood(base | varied)

    one, many = jax.jit(chi2), jax.jit(jax.vmap(chi2))
    points = jax.numpy.asarray(points * [1, 1, 100, 1, 1])
    fixed = {name: start[name] for name in ("Tcmb", "Omega_k", "m_nu", "Neff")}
    first = points[0]
    return {
        "one": lambda: one(first).block_until_ready(),
        "batch": lambda: many(points).block_until_ready(),
        "fit": lambda: fitter.fit(terms, fixed=fixed),
    }


def build_cobaya_tasks(problem, points):
    from tools.against_cobaya import cobaya_chi2

    chi2, each = cobaya_chi2("DESI_DR2+Union3"), itertools.cycle(points)
    widths = points.std(axis=0)

    def total(unit):
        point = problem.start + widths * unit
        return min(chi2(*point), 1e6) + ((point[1] - 0.02202) / 0.00046) ** 2

    start_time = time.perf_counter()
    found = minimize(total, np.zeros(5), method="BFGS", options={"eps": 1e-3, "gtol": 0.02})
    print(f"Cobaya's minimum by SciPy's BFGS: {found.fun:.3f}\n")
    return {"one": lambda: chi2(*next(each))}, time.perf_counter() - start_time


def main():
    problem = sw.load_problem("waCDM", "DESI_DR2+Union3")
    points = sw.bootstrap(problem.constrained("w + wa < -0.2"), BATCH, seed=1).samples
    each = itertools.cycle(points)
    cobaya, cobaya_fit = build_cobaya_tasks(problem, points)
    tasks = {
        "ours": {
            "one": lambda: problem.chi2(next(each)),
            "batch": lambda: problem.chi2(points),
            "fit": lambda: sw.fit(problem, "maxlike"),
        },
        "cosmologix 1.0, compiled": build_cosmologix_tasks(points),
        "Cobaya 3.6 on CAMB": cobaya,
    }
    seconds = measure_median_seconds(
        {(code, k): v for code in tasks for k, v in tasks[code].items()}, 3
    )
    seconds["Cobaya 3.6 on CAMB", "fit"] = cobaya_fit
    rows = []
    for code in tasks:
        batch = seconds.get((code, "batch"), BATCH * seconds[code, "one"]) / BATCH
        rows.append((code, seconds[code, "one"], batch, seconds[code, "fit"]))
    cells = [
        (
            code,
            *(
                f"{format_duration(a)} ({a / b:,.0f}×)"
                for a, b in zip(own, rows[0][1:], strict=True)
            ),
        )
        for code, *own in rows
    ]
    print_table(("", "One χ²", "Per χ² of 1000", "A local fit"), cells)


if __name__ == "__main__":
    main()
