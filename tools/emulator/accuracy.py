"""The emulator's errors against CAMB, on universes that it was not trained on."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import Parameter, ParameterSpace
from simplemc_swarm.cosmology.catalog import find_model
from simplemc_swarm.cosmology.cmb.camb_backend import compute_camb_spectra
from simplemc_swarm.cosmology.cmb.spectra import Spectra
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer
from simplemc_swarm.inference.refits.problem_batch import ProblemBatch
from simplemc_swarm.inference.refits.refit import refit_locally
from simplemc_swarm.likelihoods.catalog import DATASETS

LENSING = ("PlanckLensing", "PlanckLensingPR4", "ACTLensing", "ACTSPTLensing")
#: Points lie within 4σ of the best fit.
MAX_DELTA_CHI2 = 16
#: Each case is a model, the data beside PlanckSpectra, and further keywords.
CASES = (
    ("LCDM", "PlanckLensing", {}),
    ("waCDM", "DESI_DR2+ACTLensing", {}),
    ("waCDM", "DESI_DR2+Union3+ACTLensing", {}),
    ("oLCDM", "DESI_DR2+ACTLensing", {}),
    ("owaCDM", "DESI_DR2+ACTLensing", {}),
    ("Binned5", "DESI_DR2+Union3+ACTLensing", {}),
    ("BA", "DESI_DR2+ACTLensing", {}),
    ("NumuLCDM", "DESI_DR2+ACTLensing", {}),
    ("nuwaCDM", "DESI_DR2+ACTLensing", {"massive_neutrinos": 3}),
    ("LCDM", "PlanckLensing", {"parameters": {"Alens": (0, 3)}}),
    ("oLCDM", "PlanckLensing", {}),
    ("wCDM", "PlanckLensing", {"parameters": {"h": (0.4, 1.0)}}),
    ("nuLCDM", "PlanckLensing", {"massive_neutrinos": 3}),
)


@np.errstate(all="ignore")
def points_near_the_fit(problem, count, rng):
    """Refits of data with more than their noise, which follow even a bent valley: (d, count)."""
    best = sw.fit(problem, seed=1)
    noise = problem.draw_noise(rng, 8 * count) * 3.6 / len(problem.names) ** 0.5
    points = refit_locally(ProblemBatch(problem, noise), best.best_point[:, None, None]).points
    return points[:, problem.compute_chi2(points) < best.chi2 + MAX_DELTA_CHI2][:, :count]


def compute_chi2_errors(case, count):
    """By lensing data set, the errors in χ² of it and PlanckSpectra; and those of σ8, relative."""
    name, others, keywords = case
    problem = sw.load_problem(name, f"PlanckSpectra+{others}", **keywords)
    model = find_model(name)._replace(massive_neutrinos=problem.spec.massive_neutrinos)
    fixed = [Parameter(key, value, 0, 0, free=False) for key, value in problem.spec.fixed.items()]
    space = ParameterSpace((*problem.parameters, *fixed))
    table = space.build_table(points_near_the_fit(problem, count, np.random.default_rng(0)))
    runs = [compute_camb_spectra(model, space, column[:, None]) for column in table.T]
    spectra = Spectra(*np.stack([run.spectra for run in runs], axis=-1))

    def compute_error(dataset):
        data = DATASETS[dataset].load_data(None, None)
        visited = prepare_observer(model, space, data.needs)(table)
        emulated, exact = (
            np.square(data.noise.whiten(each - data.values[:, None])).sum(axis=0)
            for each in (
                data.apply_design(data.predict(visited)),
                data.predict_from_spectra(spectra, visited),
            )
        )
        return emulated - exact

    s8 = (
        prepare_observer(model, space, Requirements("s8"))(table)["s8"] / [run.s8 for run in runs]
        - 1
    )
    primary = compute_error("PlanckSpectra")
    return [*(primary + compute_error(dataset) for dataset in LENSING), 100 * s8]


def print_errors(count, nproc):
    """Each cell is the rms and the worst."""
    with ProcessPoolExecutor(nproc) as pool:
        errors = list(pool.map(compute_chi2_errors, CASES, [count] * len(CASES)))
    titles = [
        " ".join((name, *keywords.get("parameters", ()), "on", others))
        + (", 3 neutrinos" if "massive_neutrinos" in keywords else "")
        for name, others, keywords in CASES
    ]
    print("| Points from | " + " | ".join(LENSING) + " | σ8, % |\n" + "| --- " * 6 + "|")
    for title, own in zip((*titles, "All"), (*errors, np.hstack(errors)), strict=True):
        cells = (f"{np.mean(row**2) ** 0.5:.2f}, {abs(row).max():.2f}" for row in own)
        print(f"| {title} | {' | '.join(cells)} |")
