"""Time today's data sets beside CosmoFit, and the cost of more supernovae and of a user's model."""

from timing import format_duration, measure_median_seconds, print_table, draw_valid_points  # isort: skip

import itertools
import tempfile
import warnings
from functools import partial
from pathlib import Path

import cosmofit
import numpy as np

import simplemc_swarm as sw

START = {"H0": 68.21, "Omega_m": 0.3038, "w0": -1.0, "wa": 0.0, "rd": 147.0}
START |= {"Omega_b": 0.048, "sigma8": 0.8}
PAIRS = {
    "DESI_DR2+PantheonPlus": (["desi", "pantheon"], []),
    "DESI_DR2+PantheonPlus+HD+fs8+Planck2018": (
        ["desi", "pantheon", "cc", "fsigma8", "planck"],
        ["H0", "sigma8"],
    ),
}
BATCH = 10_000


def peer(datasets, more=()):
    free = ["Omega_m", "w0", "wa", "rd", *more]
    return cosmofit.Fitter(model=cosmofit.CPL, datasets=datasets, free_params=free, initial=START)


def build_batch_task(problem, rng):
    """Points fill the default bounds."""
    return partial(problem.chi2, draw_valid_points(problem, BATCH, rng))


def compare_with_cosmofit(rng):
    rows = []
    for ours, reference_result in PAIRS.items():
        fitter = peer(*reference_result)
        near = itertools.cycle(
            fitter.theta0 + 0.01 * rng.standard_normal((500, len(fitter.theta0)))
        )
        seconds = measure_median_seconds(
            {
                "peer": lambda fitter=fitter, near=near: fitter.logpost(next(near)),
                "ours": build_batch_task(sw.load_problem("waCDM", ours), rng),
            }
        )
        rows.append((f"χ² in a batch, {ours}", seconds["peer"], seconds["ours"] / BATCH))
    loads = {
        "peer": partial(peer, ["pantheon"]),
        "ours": partial(sw.load_problem, "waCDM", "PantheonPlus"),
    }
    rows.append(("Loading PantheonPlus, once prepared", *measure_median_seconds(loads, 3).values()))
    cells = [(name, format_duration(a), format_duration(b), f"{a / b:.0f}×") for name, a, b in rows]
    print_table(("", "CosmoFit", "Ours", "Ratio"), cells)


def generate_synthetic_supernovae(count, directory, rng):
    z = rng.uniform(0.01, 1.4, count)
    moduli = 5 * np.log10(4300 * z * (1 + 0.6 * z)) + 25 + rng.normal(0, 0.15, count)
    np.savetxt(path := Path(directory, f"{count}.txt"), np.column_stack((z, moduli, 0.15 + 0 * z)))
    options = {"sn": {"path_to_data": path, "fn": "distance_mod", "free_offset": True}}
    return sw.load_problem("waCDM", "sn", dataset_options=options)


def benchmark_scaling(rng):
    with tempfile.TemporaryDirectory() as directory:
        few, many = (
            generate_synthetic_supernovae(count, directory, rng) for count in (1600, 16_000)
        )
    own = sw.define_model(
        w=lambda a, w, wa: w + wa * (1 - a), parameters={"w": (-3, 1), "wa": (-3.5, 2)}
    )
    cpl, package_result = (
        sw.load_problem(model, "DESI_DR2+PantheonPlus") for model in ("waCDM", own)
    )
    rows = []
    for name, pair in {
        "16,000 supernovae over 1600": (many, few),
        "CPL as a user's w(a) over ours": (package_result, cpl),
    }.items():
        a, b = measure_median_seconds(
            {i: build_batch_task(p, rng) for i, p in enumerate(pair)}
        ).values()
        rows.append((name, f"{a / b:.2f}× ({format_duration(a / BATCH)})"))
    print_table(("χ² in a batch", "Ratio"), rows)


def main():
    warnings.simplefilter(
        "ignore"
    )  # CosmoFit advises against a free r_d, which is its fastest case.
    rng = np.random.default_rng(0)
    compare_with_cosmofit(rng)
    benchmark_scaling(rng)


if __name__ == "__main__":
    main()
