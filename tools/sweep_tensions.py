"""Compare `tension`, with default settings, with the exact answers of linear Gaussian problems.

    python tools/sweep_tensions.py [--kinds A,B] [--count N] [--seed N] [--mocks N]

Each kind is a way for two sides to share priors, data or nuisance parameters. The reference works
with projection matrices in the space of the data, and shares no code with the package.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

import simplemc_swarm as sw

NAMES = ("Om", "h", "a", "b")
TRUTH = np.array([0.3, 0.7, 0.0, 0.0])
#: The typical error of a measurement. The bounds are at least 50 errors from the truth.
ERROR = 0.003
NUISANCE_BOUNDS = (-0.5, 0.5)
#: In σ.
TOLERANCE = 0.12


class Kind(NamedTuple):
    """The combinations of `NAMES` that each side measures, and those that shared terms measure."""

    first: list[str]
    second: list[str]
    shared: list[str] = []
    #: "prior", "data", or "derived" for a prior on a derived quantity.
    shared_as: str = "prior"
    is_chi2_only: bool = False


KINDS = {
    "independent": Kind(["Om", "h"], ["Om", "h"]),
    "private_nuisance": Kind(["Om", "h", "a"], ["Om", "h", "b"]),
    "measured_nuisance": Kind(["Om", "a"], ["Om", "a"]),
    "degenerate_nuisance": Kind(["Om", "h+a"], ["Om", "h+a"]),
    "nuisance_with_prior": Kind(["Om", "h+a"], ["Om", "h+a"], ["a"]),
    "opposite_response": Kind(["Om", "h+a"], ["Om", "h-a"], ["a"]),
    "prior_on_one_side": Kind(["h+a"], ["h"], ["a"]),
    "remeasured_prior": Kind(["Om", "h"], ["Om", "h"], ["h"]),
    "remeasured_on_one_side": Kind(["h", "a"], ["h+a"], ["a"]),
    "remeasured_on_second_side": Kind(["Om", "h+a"], ["Om", "h", "a"], ["a"]),
    "shared_data": Kind(["Om", "h+a"], ["Om", "h+a"], ["a"], "data"),
    "remeasured_shared_data": Kind(["Om", "h"], ["Om", "h"], ["Om", "h"], "data"),
    "derived_prior": Kind(["Om"], ["h"], ["Om+h"], "derived"),
    "absorbed_derived_prior": Kind(["Om"], ["Om"], ["Om+h"], "derived"),
    "chi2_only": Kind(["Om", "h+a"], ["Om", "h+a"], ["a"], is_chi2_only=True),
}


def parse_combinations(combinations):
    """Return the coefficients (m, 4) of sums such as ``h-a``."""
    matrix = np.zeros((len(combinations), len(NAMES)))
    for row, text in zip(matrix, combinations, strict=True):
        for word in text.replace("-", "+-").split("+"):
            row[NAMES.index(word.lstrip("-"))] = -1 if word.startswith("-") else 1
    return matrix


def generate_case(kind, rng):
    """Return the whitened design matrices and data of the first, second and shared terms."""
    designs = []
    for combinations in kind[:2]:
        size = len(combinations)
        rotation = np.linalg.qr(rng.normal(size=(size + 1, size))).Q
        mixing = (rotation * rng.uniform(0.6, 1.6, size)) @ np.linalg.qr(
            rng.normal(size=(size,) * 2)
        ).Q
        designs.append(mixing @ parse_combinations(combinations) / ERROR)
    widths = ERROR * np.exp(rng.uniform(np.log(0.2), np.log(15), (len(kind.shared), 1)))
    designs.append(parse_combinations(kind.shared) / widths)
    data = [design @ TRUTH + rng.normal(size=len(design)) for design in designs]
    data[1] += designs[1] @ (rng.choice([-1, 1], 4) * rng.uniform(1, 2.5, 4) * ERROR)
    return designs, data


def define_term(name, design, data, is_chi2_only):
    """Return a likelihood that takes only the nuisance parameters that it depends on."""
    uses_a, uses_b = design[:, 2:].any(axis=0)

    def compute_prediction(Om, h, a, b):
        residuals = np.hstack(np.broadcast_arrays(Om, h, a, b)) @ design.T - data
        return residuals**2 if is_chi2_only else residuals

    function, parameters = (lambda Om, h: compute_prediction(Om, h, 0, 0)), {}
    if uses_a:
        function, parameters = (
            (lambda Om, h, a: compute_prediction(Om, h, a, 0)),
            {"a": NUISANCE_BOUNDS},
        )
    elif uses_b:
        function, parameters = (
            (lambda Om, h, b: compute_prediction(Om, h, 0, b)),
            {"b": NUISANCE_BOUNDS},
        )
    form = {"chi2" if is_chi2_only else "residuals": function}
    return sw.define_likelihood(name, parameters=parameters, **form)


def run_tension(kind, designs, data, seed, mock_count=0):
    first, second = (
        [define_term(name, design, values, kind.is_chi2_only)]
        for name, design, values in zip("AB", designs, data, strict=False)
    )
    parameters, derived = {"Obh2": 0.022}, {}
    if kind.shared_as == "data":
        shared = define_term("S", designs[2], data[2], False)
        first, second = [*first, shared], [*second, shared]
    elif kind.shared:
        sigma = 1 / designs[2].max()
        name = "total" if kind.shared_as == "derived" else kind.shared[0]
        parameters[name] = ("normal", data[2][0] * sigma, sigma)
        derived = {"total": lambda Om, h: Om + h} if kind.shared_as == "derived" else {}
    keywords = dict(parameters=parameters, derived=derived, seed=seed, n=mock_count)
    return sw.tension("LCDM", first, second, **keywords)


def convert_to_sigma(p_value):
    return stats.norm.isf(p_value / 2)


def compute_gradients(result):
    """Return the derivatives (k, 4) of the compared quantities with respect to `NAMES`."""
    problem, step = result.problem, 1e-6
    points = result.best_point + step * np.array(
        [np.equal(problem.names, name) for name in ("", *NAMES)]
    )
    values = dict(zip(problem.names, points.T, strict=True)) | problem.derived(points)
    return np.array([(values[name][1:] - values[name][0]) / step for name in result.compared])


def compute_expected_sigmas(designs, data, result, rng):
    """Return the exact σ of each measure, with the shift in the quantities of `result`."""
    groups = np.repeat([0, 1, 2], [len(design) for design in designs])
    design, values = np.vstack(designs), np.concatenate(data)
    estimators, form = [], 0
    for sign, included in ((-1, (0, 2)), (-1, (1, 2)), (1, (0, 1, 2)), (1, (2,))):
        mask = np.isin(groups, included)
        estimators.append(linalg.pinv(design * mask[:, None], rtol=1e-10))
        form = form + sign * (np.diag(mask) - design * mask[:, None] @ estimators[-1])
    weights, loss = linalg.eigvalsh(form), values @ form @ values
    weights = weights[np.abs(weights) > 1e-9]
    if np.allclose(weights, 1):
        sigma = convert_to_sigma(stats.chi2.sf(loss, len(weights)))
        return dict.fromkeys(("parameter_shift", "goodness_of_fit", "suspiciousness"), sigma)
    # The largest term is integrated exactly, and the others by Monte Carlo.
    others = weights[:-1] @ rng.chisquare(1, (len(weights) - 1, 200_000))
    sigma = convert_to_sigma(stats.chi2.sf((loss - others) / weights[-1], 1).mean())
    contrast = compute_gradients(result) @ (estimators[0] - estimators[1])
    difference = contrast @ values
    chi2 = difference @ linalg.solve(contrast @ contrast.T, difference)
    shift = convert_to_sigma(stats.chi2.sf(chi2, len(contrast)))
    return {"parameter_shift": shift, "goodness_of_fit": sigma, "suspiciousness": sigma}


def check_case(kind_name, seed, mock_count=0):
    """Return a line for each measure that differs from its exact value."""
    kind, rng = KINDS[kind_name], np.random.default_rng(seed)
    designs, data = generate_case(kind, rng)
    result = run_tension(kind, designs, data, seed, 0 if kind.is_chi2_only else mock_count)
    failures = [] if result.converged else [f"not converged: {result.warnings}"]
    for name, expected in compute_expected_sigmas(designs, data, result, rng).items():
        if (measure := getattr(result, name)) is None:
            # The suspiciousness is withheld where the shared terms dominate.
            failures += [] if name == "suspiciousness" else [f"{name} is missing"]
            continue
        # Near p = 1, σ is the square root of a statistic that has a Monte Carlo error.
        p_value = 2 * stats.norm.sf(expected)
        if abs(measure.sigma - expected) > TOLERANCE and abs(measure.p_value - p_value) > 0.1:
            failures.append(f"{name}: expected {expected:.2f}σ, got {measure.sigma:.2f}σ")
        if measure.mocks is not None:
            error = np.sqrt((p_value * (1 - p_value) + 1 / mock_count) / mock_count)
            if abs(measure.mock_p_value - p_value) > 4 * error + 0.15 * p_value:
                failures.append(
                    f"{name}: expected p={p_value:.3g}, mocks gave {measure.mock_p_value:.3g}"
                )
    return [f"{kind_name}, seed {seed}: {line}" for line in failures]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--count", type=int, default=10, help="cases of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mocks", type=int, default=0, help="mocks that calibrate each case")
    options = parser.parse_args()
    kinds, failure_count = options.kinds.split(","), 0
    for kind_name in kinds:
        for seed in range(options.seed, options.seed + options.count):
            failures = check_case(kind_name, seed, options.mocks)
            failure_count += bool(failures)
            for line in failures:
                print(line, flush=True)
    print(f"{failure_count} of {len(kinds) * options.count} cases disagree")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
