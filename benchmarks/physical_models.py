"""Time the models without a closed form, beside CPL and beside CosmoFit, on DESI_DR2+Union3.

pip install ".[benchmark]" && python benchmarks/physical_models.py
"""

from timing import format_duration, measure_median_seconds, print_table  # isort: skip

import itertools
import time

import cosmofit
import numpy as np

import simplemc_swarm as sw

DATA, COUNT = "DESI_DR2+Union3", 2048
USERS = {
    "Your potential": {
        "potential": lambda phi, lam: np.exp(-lam * phi),
        "parameters": {"lam": (0, 2)},
    },
    "Your Q ∝ Hρ_de ρ_c / (ρ_de + ρ_c)": {
        "interaction": lambda E, rho_de, rho_c, xi: xi * E * rho_de * rho_c / (rho_de + rho_c),
        "parameters": {"xi": (-1.5, 1.5)},
    },
    "Your Q ∝ Hρ_de": {
        "interaction": lambda E, rho_de, xi: xi * E * rho_de,
        "parameters": {"xi": (-0.5, 0.5)},
    },
}
#: CosmoFit's class, and each of its parameters as (our name, factor).
PEERS = {
    "InteractingDE": ("IDE", {"xi": ("xi", 1 / 3)}),
    "RunningVacuum": ("RunningVacuum", {"nu": ("nu", 1)}),
    "Holographic": ("HDE", {"c_hde": ("c", 1)}),
    "fT": ("FTPowerLaw", {"n": ("b", 1)}),
    "fQ": ("FQExponential", {}),
    "Cardassian": ("Cardassian", {"n_card": ("n", 1), "q_card": ("q", 1)}),
    "LOG": ("LogarithmicDE", {"w0": ("w", 1), "wa": ("wa", 1)}),
}
OTHERS = ("ExpPotential", "QuadraticPotential", "AxionPotential", "InversePowerPotential")


def draw_posterior_points(problem):
    result = sw.sample(problem, "importance", seed=1)
    return result.draw_samples(COUNT, np.random.default_rng(0))


def compare_with_cosmofit(name):
    """Return the largest difference in χ², and the ratio of times. CosmoFit has no radiation."""
    peer, own = PEERS[name]
    without = {"prefact": "pre", "parameters": {"h": 10.0, "mnu": 0.0}}
    problem = sw.load_problem(name, DATA, **without)
    points = draw_posterior_points(problem)
    ours = dict(zip(problem.names, points.T, strict=True))
    reference_result = {"Omega_m": ours["Om"], "rd": 299792.458 / 68 / ours["Pr"]}
    reference_result |= {
        key: ours[package_result] * factor for key, (package_result, factor) in own.items()
    }
    fitter = cosmofit.Fitter(
        model=getattr(cosmofit, peer),
        datasets=["desi", "union3"],
        free_params=list(reference_result),
        initial={"H0": 68.0} | {key: np.median(values) for key, values in reference_result.items()},
    )
    thetas = np.transpose(list(reference_result.values()))
    chi2 = np.array([-2 * fitter.logpost(theta) for theta in thetas[:200]])
    known = np.isfinite(chi2)
    gap = np.abs(chi2 - problem.chi2(points[:200]))[known].max()
    each = itertools.cycle(thetas[:200][known])
    seconds = measure_median_seconds(
        {"ours": lambda: problem.chi2(points), "peer": lambda: fitter.logpost(next(each))}, 5
    )
    return f"{gap:.4f}", f"{seconds['peer'] / seconds['ours'] * COUNT:.0f}×"


def main():
    cpl = sw.load_problem("waCDM", DATA)
    cpl_points, rows = draw_posterior_points(cpl), []
    for name in (*USERS, *OTHERS, *PEERS):
        start_time = time.perf_counter()
        problem = sw.load_problem(sw.define_model(**USERS[name]) if name in USERS else name, DATA)
        loading, points = time.perf_counter() - start_time, draw_posterior_points(problem)
        tasks = {"own": lambda p=problem, x=points: p.chi2(x), "cpl": lambda: cpl.chi2(cpl_points)}
        seconds = measure_median_seconds(tasks, 5)
        cost = format_duration(seconds["own"] / COUNT), f"{seconds['own'] / seconds['cpl']:.1f}"
        peer = compare_with_cosmofit(name) if name in PEERS else ("", "")
        rows.append((name, format_duration(loading), *cost, *peer))
    print_table(("Model", "Loading", "χ²", "In χ² of CPL", "Gap to CosmoFit", "Its time"), rows)


if __name__ == "__main__":
    main()
