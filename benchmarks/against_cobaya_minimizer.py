"""`auto` and `peoa` beside Cobaya's own minimiser, on CAMB with DESI DR2 and Union3.

python -m benchmarks.against_cobaya_minimizer [SEEDS]
"""

import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import simplemc_swarm as sw
from tools.against_cobaya import as_if_installed


def build_cobaya_input(data_directory):
    def build_sampled_parameter(low, high, start, width):
        reference = {"dist": "norm", "loc": start, "scale": width}
        return {"prior": {"min": low, "max": high}, "ref": reference, "proposal": width}

    directory = Path(data_directory).resolve()
    return {
        "theory": {"camb": {"path": "global", "extra_args": {"dark_energy_model": "ppf"}}},
        "likelihood": {
            "bao.desi_dr2": {"path": str(directory)},
            "sn.union3": {"path": str(directory / "sn_data")},
        },
        "params": {
            "H0": build_sampled_parameter(20, 100, 67, 2) | {"latex": "H_0"},
            "ombh2": {
                "prior": {"dist": "norm", "loc": 0.02218, "scale": 0.00055},
                "proposal": 0.0005,
            },
            "omch2": build_sampled_parameter(0.001, 0.99, 0.12, 0.005),
            "w": build_sampled_parameter(-3, 1, -1, 0.1),
            "wa": build_sampled_parameter(-3, 2, 0, 0.2),
            "omegam": None,
            "rdrag": None,
        },
        "prior": {"matter_era": "lambda w, wa: 0 if w + wa < 0 else -np.inf"},
    }


def run_cobaya_minimizer(info, problem, seed):
    """Its χ² with the priors, as ours counts it, and its evaluations."""
    from cobaya import run
    from cobaya.model import Model

    options = {"sampler": {"minimize": {"seed": seed}}, "debug": 50}
    plain = Model.logposterior
    with mock.patch.object(Model, "logposterior", autospec=True, side_effect=plain) as calls:
        _, minimizer = run(info | options)
    found = minimizer.products()
    point = [float(found["minimum"][name]) for name in problem.names]
    return problem.chi2(point), calls.call_count


@as_if_installed
def main(seeds):
    info = build_cobaya_input(os.environ["SIMPLEMC_SWARM_DATA"])
    problem, rows = sw.load_cobaya(info), []
    for seed in range(1, seeds + 1):
        fits = [sw.fit(problem, name, seed=seed) for name in ("auto", "peoa")]
        rows.append([run_cobaya_minimizer(info, problem, seed)])
        rows[-1] += [(fit.chi2, fit.n_evaluations) for fit in fits]
        cells = (f"{chi2:.5f} in {count}" for chi2, count in rows[-1])
        print(seed, *cells, *(fit.converged for fit in fits), sep=" | ", flush=True)
    chi2, counts = np.transpose(rows)
    for name, own, count in zip(("Cobaya", "auto", "peoa"), chi2, counts, strict=True):
        lower = np.count_nonzero(own <= chi2[0])
        print(f"{name}: no higher in {lower} of {seeds}; {np.median(count):.0f} evaluations")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
