"""Check every SimpleMC model and data set against values recorded from SimpleMC itself.

    SIMPLEMC_PATH=... python tools/simplemc_table.py FOLDER

FOLDER holds simplemc_background.json and simplemc_loglike.json. It prints the tables of
docs/simplemc.md, for which it also fits each model; that takes some minutes.
"""

import json
import sys
from pathlib import Path

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.problems.simplemc import catalog, factories, import_hook
from simplemc_swarm.problems.simplemc.evaluator import Evaluator, read_parameters

#: Models that solve differential equations, loosely and slowly.
SLOW = ("Decay", "Quint", "Phantom")


def has_negative_e_squared(evaluator, theory, point, z):
    """SimpleMC integrates through such a stretch, and drops the imaginary part; we reject it."""
    scale_factors = np.geomspace(1 / (1 + z), 1, 2000)
    lowest = evaluator.evaluate_points(
        point[:, None],
        lambda _: [min(map(theory.RHSquared_a, scale_factors))],
        1,
        use_integrator=False,
    )
    return not lowest[0, 0] > 0


def compute_background_error(name, recorded, redshifts):
    """Return the largest relative error of E, D_M and r_d, with the distances fed as in a fit.

    It also returns how many recorded distances are left out for a negative E² on the way, and
    how many others are not real here.
    """
    theory = factories.create_model(import_hook.import_simplemc(), name)
    with import_hook.isolate_parameters(first_values=True):
        handles, parameters = read_parameters(theory)
    cases = [recorded["start"], *recorded["points"]]
    points = np.array([[case["params"][p.name] for case in cases] for p in parameters])
    errors, left_out = [], 0
    for column, z in enumerate(redshifts):

        def read(_, z=z):
            theory.prefactor()
            return [1 / theory.Hinv_z(z), theory.rd, theory.Da_z(z)]

        rows = [(case["E"][column], case["rd"], case["DM"][column]) for case in cases]
        expected = np.array(rows, dtype=float).T
        (known,) = np.isfinite(expected).all(axis=0).nonzero()
        if len(known):
            evaluator = Evaluator(theory, theory, handles, ParameterSpace(parameters))
            # A χ² that is as steep in the distance as the best BAO data are.
            evaluator.calibrate_distances(
                lambda p, fed, e=evaluator: (
                    100 * np.log(e.evaluate_points(p[:, None], read, 3, use_integrator=fed)[2, 0])
                ),
                name,
            )
            ours = evaluator.evaluate_points(points[:, known], read, 3)
            for index, error in zip(
                known, np.abs(ours / expected[:, known] - 1).max(axis=0), strict=True
            ):
                if np.isnan(error) and has_negative_e_squared(
                    evaluator, theory, points[:, index], z
                ):
                    left_out += 1
                else:
                    errors.append(error)
    return np.nanmax(errors), left_out, np.isnan(errors).sum()


def compute_likelihood_error(model, name, recorded):
    """Return the largest error of χ², relative where χ² is above 100."""
    problem = sw.load_problem(model, name, backend="simplemc")
    ours = problem.chi2_parts(
        [[point[key] for key in problem.names] for point in recorded["points"]]
    )
    expected = recorded["datasets"][name]
    prior = ours.pop("prior_Obh2", 0)
    pairs = [(sum(ours.values()), expected["loglike"])]
    if name != "BBN":  # With BBN we drop the prior, which SimpleMC counts on top of it.
        pairs.append((prior, expected["prior_loglike"]))
    return max(
        (np.abs(chi2 + 2 * np.array(log_like)) / np.maximum(1, np.abs(log_like) / 50)).max()
        for chi2, log_like in pairs
    )


def build_fit_cells(name):
    try:
        problem = sw.load_problem(name, "DESI+Union3", backend="simplemc")
        budget = 400 if name.startswith(SLOW) else 5000
        result = sw.fit(problem, "maxlike", seed=1, max_evaluations=budget)
    except (sw.InputError, sw.FitError) as error:
        return "", "refused: " + str(error).split("points: ")[-1].removeprefix("[custom] model: ")
    distances = problem.physics.get_runtime_notes()["distances"]
    nodes = distances.rpartition("from ")[2] if "nodes" in distances else "its own"
    return nodes, f"{result.chi2:.2f}" + ("" if result.converged else ", flagged as not converged")


def main(directory):
    background = json.loads(Path(directory, "simplemc_background.json").read_text())
    likelihoods = json.loads(Path(directory, "simplemc_loglike.json").read_text())["models"]
    print("| Data set | Error of χ² | Known fault |\n| --- | --- | --- |")
    for name in likelihoods["LCDM"]["datasets"]:
        error = max(
            compute_likelihood_error(model, name, own) for model, own in likelihoods.items()
        )
        print(f"| `{name}` | {error:.0e} | {catalog.DATASETS[name]} |", flush=True)
    print("\n| Model | Error | Integration | χ² | Known fault |\n" + "| --- " * 5 + "|")
    for name, fault in catalog.MODELS.items():
        recorded = background["models"].get(name)
        error = ""
        if recorded:
            largest, left_out, failed = compute_background_error(name, recorded, background["z"])
            error = f"{largest:.0e}" + f", {left_out} rejected" * bool(left_out)
            error += f", {failed} not real" * bool(failed)
        print(f"| `{name}` | {error} | {' | '.join(build_fit_cells(name))} | {fault} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
