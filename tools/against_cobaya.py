"""Compare χ² with Cobaya's likelihoods on CAMB, at random points near each best fit.

pip install cobaya camb && SIMPLEMC_SWARM_DATA=... python -m tools.against_cobaya
"""

import os
from unittest import mock

import numpy as np
from cobaya.likelihoods.base_classes import InstallableLikelihood
from cobaya.model import get_model

import simplemc_swarm as sw
from tools.published_minima import build_problem

LIKELIHOODS = {
    "DESI": ("bao.desi_2024_bao_all", ""),
    "DESI_DR2": ("bao.desi_dr2", ""),
    "Union3": ("sn.union3", "sn_data"),
    "PantheonPlus": ("sn.pantheonplus", "sn_data"),
    "PantheonPlusSH0ES": ("sn.pantheonplusshoes", "sn_data"),
    "Dovekie": ("sn.desdovekie", "sn_data"),
}
CMB_MEAN = np.array([0.01041027, 0.02223208, 0.14207901])
CMB_COVARIANCE = 1e-9 * np.array(
    [[0.006621, 0.12444, -1.1929], [0.12444, 21.344, -94.001], [-1.1929, -94.001, 1488.4]]
)
COMBINATIONS = ("DESI+Union3", *(f"DESI_DR2+{name}" for name in [*LIKELIHOODS][2:]), "DESI_DR2+CMB")
NEUTRINO = 0.06 * (3.044 / 3) ** 0.75 / 94.0641
#: Cobaya's check of its data looks for a version file, which only its own installer writes.
as_if_installed = mock.patch.object(
    InstallableLikelihood, "is_installed", mock.Mock(return_value=True)
)


def compute_cmb_prior(ombh2, omch2, _self):
    misfit = [_self.provider.get_param("thetastar") / 100, ombh2, ombh2 + omch2] - CMB_MEAN
    return -misfit @ np.linalg.solve(CMB_COVARIANCE, misfit) / 2


@as_if_installed
def cobaya_chi2(datasets):
    """Return the function from our parameters, by name, to Cobaya's χ²."""
    likelihoods = {}
    for name in datasets.split("+"):
        if name == "CMB":
            likelihoods[name] = {"external": compute_cmb_prior, "requires": ["thetastar"]}
        else:
            likelihood, directory = LIKELIHOODS[name]
            likelihoods[likelihood] = {
                "path": os.path.join(os.environ["SIMPLEMC_SWARM_DATA"], directory)
            }
    free = {name: {"prior": [-100, 100]} for name in ("ombh2", "omch2", "H0", "w", "wa", "omk")}
    camb = {"extra_args": {"dark_energy_model": "ppf", "num_massive_neutrinos": 1, "nnu": 3.044}}
    model = get_model(
        {
            "likelihood": likelihoods,
            "theory": {"camb": camb},
            "params": free | {"mnu": 0.06},
            "debug": 40,
        }
    )

    def compute_chi2(Om, Obh2, h, w=-1.0, wa=0.0, Ok=0.0):
        values = (Obh2, Om * h**2 - Obh2 - NEUTRINO, 100 * h, w, wa, Ok)
        return -2 * model.loglike(dict(zip(free, values, strict=True)), return_derived=False)

    return compute_chi2


def main():
    models, rng = ("LCDM", "oLCDM", "wCDM", "waCDM"), np.random.default_rng(1)
    print("| Data | " + " | ".join(models) + " |\n" + "| --- " * 5 + "|")
    for datasets in COMBINATIONS:
        reference_result, cells = cobaya_chi2(datasets), []
        for model in models:
            problem = build_problem(model, datasets)
            posterior = sw.sample(
                problem.constrained("w + wa < 0") if "wa" in problem.names else problem,
                "importance",
                seed=1,
            )
            draws = rng.choice(posterior.samples, 40, p=posterior.weights / posterior.weights.sum())
            points = np.vstack((list(posterior.best_fit.values()), draws))
            ours = sum(problem.chi2_parts(points)[name] for name in datasets.split("+"))
            gaps = np.abs(
                ours
                - [reference_result(**dict(zip(problem.names, p, strict=True))) for p in points]
            )
            cells.append(f"{gaps.max():.4f} ({gaps[0]:.4f})")
        print("|", " | ".join([datasets, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
