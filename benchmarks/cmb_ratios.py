"""Time the full CMB beside CAMB, at the accuracy that Planck's spectra need."""

from timing import format_duration, measure_median_seconds, print_table  # isort: skip

import itertools
import subprocess
import sys

import camb
import numpy as np

import simplemc_swarm as sw

DATA = "DESI_DR2+PlanckSpectra+ACTLensing+Union3"
PEAK = f"""
import resource, simplemc_swarm as sw
sw.sample(sw.load_problem("waCDM", "{DATA}"), "importance", seed=1)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
BATCH = 5000


def compute_camb_spectrum():
    parameters = camb.set_params(
        H0=66, ombh2=0.0224, omch2=0.12, tau=0.054, As=2.1e-9, ns=0.966, w=-0.67, wa=-1.05,
        dark_energy_model="ppf", lmax=2508, lens_potential_accuracy=4,
    )  # fmt: skip
    return camb.get_results(parameters).get_cmb_power_spectra()


def build_batch_task(model, rng):
    """Return the task of one batch of points near the best fit."""
    problem = sw.load_problem(model, DATA)
    best = sw.fit(problem, seed=1).best_point
    points = best + 1e-3 * np.ptp(problem.bounds, axis=1) * rng.random((BATCH, len(best)))
    return lambda: problem.chi2(points)


def main():
    rng, seeds = np.random.default_rng(1), itertools.count()
    problem, null = (sw.load_problem(model, DATA) for model in ("waCDM", "LCDM"))
    points = sw.sample(problem, "importance", seed=1).draw_samples(BATCH, rng)
    own = sw.define_model(
        w=lambda z, w0, w1: w0 + w1 * np.log1p(z) / (1 + z),
        parameters={"w0": (-2, 0), "w1": (-5, 3)},
    )
    batches = {
        "A χ² in a batch": lambda: problem.chi2(points),
        "The same, for your own w(z)": build_batch_task(own, rng),
        "The same, for nuwaCDM": build_batch_task("nuwaCDM", rng),
        "The same, for Binned10": build_batch_task("Binned10", rng),
    }
    runs = {
        "One χ²": lambda: problem.chi2(points[0]),
        "Loading the problem": lambda: sw.load_problem("waCDM", DATA),
        "`auto`, with errors": lambda: sw.fit(problem, seed=next(seeds)),
        "`importance`, with ln Z": lambda: sw.sample(problem, "importance", seed=next(seeds)),
        "The significance, from 1000 mocks": lambda: sw.significance(null, problem, 1000, seed=1),
    }
    seconds = measure_median_seconds(
        {"CAMB": compute_camb_spectrum} | batches | runs, rounds=5, least=0.2
    )
    spectrum, rows = seconds.pop("CAMB"), []
    for name, taken in seconds.items():
        each = taken / BATCH if name in batches else taken
        is_faster = each < spectrum / 10
        ratio = f"{spectrum / each:,.0f}× faster" if is_faster else f"{each / spectrum:.1f} spectra"
        rows.append((name, format_duration(each), ratio))
    print_table(("", "Ours", f"Against CAMB's spectrum in {format_duration(spectrum)}"), rows)
    kilobytes = int(subprocess.check_output([sys.executable, "-c", PEAK]))
    print(f"The posterior's process holds {kilobytes / 1000:.0f} MB at most")


if __name__ == "__main__":
    main()
