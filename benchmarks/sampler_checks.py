"""The samplers: DESI's constraints, ln Z, and the warm start.

python benchmarks/sampler_checks.py [desi] [evidence] [warm]
"""

from timing import print_table  # isort: skip

import sys

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.samplers.base import compute_weighted_moments
from simplemc_swarm.samplers.catalog import SAMPLERS

BBN = {"Obh2": "0.005, 0.1, normal 0.02218 0.00055", "h": (0.2, 1.0)}
#: Means and standard deviations with DESI's priors. They are DESI's (arXiv:2404.03002, 2503.14738),
#: or where those are asymmetric or differ, computed independently from its likelihood files.
DESI = {
    ("DESI", "LCDM"): {"Om": (0.2949, 0.0147), "hrd": (101.89, 1.27)},
    ("DESI", "LCDM+BBN"): {"H0": (68.64, 0.81)},
    ("DESI", "oLCDM"): {"Om": (0.284, 0.019), "Ok": (0.066, 0.073)},
    ("DESI", "wCDM"): {"Om": (0.293, 0.015), "w": (-0.99, 0.14)},
    ("DESI", "waCDM"): {"w": (-0.54, 0.31)},
    ("DESI_DR2", "LCDM"): {"Om": (0.2979, 0.0086), "hrd": (101.52, 0.73)},
    ("DESI_DR2", "LCDM+BBN"): {"Om": (0.2977, 0.0086), "H0": (68.51, 0.58)},
    ("DESI_DR2", "oLCDM"): {"Om": (0.293, 0.012), "Ok": (0.025, 0.040)},
    ("DESI_DR2", "wCDM"): {"Om": (0.2971, 0.0090), "w": (-0.917, 0.078)},
    ("DESI_DR2", "waCDM"): {"w": (-0.47, 0.26)},
    ("DESI_DR2+Union3", "wCDM"): {"w": (-0.866, 0.052)},
    ("DESI_DR2+Union3", "waCDM"): {"w": (-0.70, 0.11), "wa": (-1.00, 0.56)},
}


def build_desi_cells(datasets, model, expected):
    bounds = {"Om": (0.01, 0.99)} | ({"wa": (-3, 2)} if model == "waCDM" else {})
    if model.endswith("BBN"):
        problem = sw.load_problem("LCDM", datasets, parameters=bounds | BBN)
    else:
        problem = sw.load_problem(model, datasets, prefact="pre", parameters=bounds)
    for name in SAMPLERS:
        result = sw.sample(problem.constrained(*["w + wa < 0"] * (model == "waCDM")), name, seed=1)
        columns = dict(zip(problem.names, result.samples.T, strict=True)) | problem.derived(
            result.samples
        )
        # DESI's prior is flat in h r_d, and ours in its inverse.
        mean, covariance = compute_weighted_moments(
            np.array([columns[key] for key in expected]).T,
            result.weights / columns.get("Pr", 1) ** 2,
        )
        centers, widths = np.array(list(expected.values())).T
        shift, ratio = np.abs(mean - centers) / widths, np.sqrt(covariance.diagonal()) / widths
        yield f"{shift.max():.2f}σ, {np.abs(ratio - 1).max():.0%}" + " (not converged)" * (
            not result.converged
        )


def check_desi():
    rows = [
        (
            f"{model}, {datasets}",
            ", ".join(f"{key} {m:g} ± {s:g}" for key, (m, s) in expected.items()),
            *build_desi_cells(datasets, model, expected),
        )
        for (datasets, model), expected in DESI.items()
    ]
    print_table(("", "Expected", *SAMPLERS), rows)


def check_evidence(seeds=40):
    problem = sw.load_problem("waCDM", "DESI+Union3", sound_horizon="brieden")
    rows = []
    for name, count, options in (
        ("importance", seeds, {}),
        ("nested", seeds, {}),
        ("nested", seeds // 2, {"dynamic": True}),
    ):
        results = [sw.sample(problem, name, seed=seed, **options) for seed in range(count)]
        values, errors = np.array(
            [
                (
                    r.diagnostics.get("log_evidence_as_simplemc", np.nan),
                    r.log_evidence_error or np.nan,
                )
                for r in results
            ]
        ).T
        mean = f"{np.nanmean(values):.3f} ± {np.nanstd(values, ddof=1) / count**0.5:.3f}"
        label = f"`{name}`" + ", dynamic" * bool(options)
        rows.append(
            (
                label,
                np.isfinite(values).sum(),
                mean,
                f"{np.nanstd(values, ddof=1):.3f}",
                f"{np.nanmean(errors):.3f}",
            )
        )
    print_table(("", "Seeds", "Mean ln Z", "Scatter", "Quoted error"), rows)


def check_warm(seeds=10):
    rows = []
    for model, datasets in (("LCDM", "DESI_DR2"), ("waCDM", "DESI_DR2+Union3")):
        problem = sw.load_problem(model, datasets)
        for chains in (8, 64):
            costs = [
                np.median(
                    [
                        sw.sample(
                            problem, "mcmc", seed=seed, chains=chains, warm_start=start
                        ).evaluations["sampling"]
                        for seed in range(seeds)
                    ]
                )
                for start in (False, True)
            ]
            rows.append(
                (
                    f"{model}, {datasets}",
                    chains,
                    *(f"{cost:,.0f}" for cost in costs),
                    f"{costs[0] / costs[1]:.1f}×",
                )
            )
    print_table(("", "Chains", "Cold", "Warm", "Saving"), rows)


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("check_"): part
        for part in (check_desi, check_evidence, check_warm)
    }
    for part_name in sys.argv[1:] or parts:
        parts[part_name]()
