"""Generate users' models, steep, peaked and early ones included, and compare them with SciPy.

    python -m tests.cosmology.generated_models [--count 500] [--first-seed 0]

A model may agree, be refused with a message, or be reported as unsolved. Anything else is a silent
disagreement, and makes the exit status 1.
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.core.solver_failures import evaluate_with_failures

from . import scipy_reference as reference

REDSHIFTS = np.array([0.1, 0.5, 1.0, 2.3, 10.0])
#: The largest accepted relative errors.
TOLERANCES = {"E": 1e-5, "DM": 1e-5, "rd": 3e-4, "fs8": 1e-3}


class Case(NamedTuple):
    """A model with one free parameter `p`."""

    description: str
    keywords: dict
    bounds: tuple[float, float]
    #: From a `Background` and the value of p to a `History`, or to None if there is no solution.
    solve: Callable


class Outcome(StrEnum):
    AGREES = "agrees"
    NO_SOLUTION = "has no solution in either"
    REFUSED = "is refused"
    UNSOLVED = "is reported as unsolved"
    DISAGREES = "disagrees silently"


class Comparison(NamedTuple):
    outcome: Outcome
    description: str
    errors: dict[str, float] = {}


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(math.log(low), math.log(high))))


def draw_feature(rng, is_early, may_persist=True):
    """Return a description, and a function of z from 0 to 1: a peak, a steep step or ripples."""
    center = rng.uniform(4, 11) if is_early else draw_log_uniform(rng, 0.15, 3)
    width = draw_log_uniform(rng, 0.03, 1) if is_early else draw_log_uniform(rng, 0.01, 0.5)
    shapes = {
        "peak": lambda u: np.exp(-(u**2) / 2),
        "ripples": lambda u: np.exp(-(u**2) / 18) * np.cos(u) ** 2,
        "step": lambda u: (1 + np.tanh(u)) / 2,
    }
    name = str(rng.choice(list(shapes)[: 3 if may_persist else 2]))
    shape = shapes[name]
    description = f"{name} at ln(1+z) = {center:.2f} of width {width:.3f}"
    return description, lambda z: shape((np.log1p(z) - center) / width)


def draw_equation_of_state(rng):
    today, past = rng.uniform(-1.3, -0.6), rng.uniform(-1.6, -0.1)
    is_early = rng.random() < 0.3
    description, feature = draw_feature(rng, is_early, may_persist=not is_early)
    limit = 0.9 * min(-past, 1) if "step" in description else 1.5

    def w(z, p):
        return today + (past - today) * z / (1 + z) + p * feature(z)

    def solve_reference(background, p):
        return reference.solve_equation_of_state(background, lambda z: w(z, p))

    return Case(f"w: {description}", {"w": w}, (-limit, limit), solve_reference)


def draw_dark_density(rng):
    """Return a description, ρ(z, p) with ρ(0) = 1, and the bounds of p."""
    if rng.random() < 0.4:
        description, feature = draw_feature(rng, is_early=False)
        return description, lambda z, p: 1 + p * (feature(z) - feature(0.0)), (-0.4, 2.0)
    if rng.random() < 0.3:
        epoch, power = draw_log_uniform(rng, 500, 1e5), rng.uniform(4.2, 9)
        description = f"fluid that dilutes as a^-{power:.1f} after z = {epoch:.0f}"

        def compute_excess(z):
            return epoch**3 * (1 + epoch / 3400) / (1 + (epoch / (1 + z)) ** power)
    else:
        description, feature = draw_feature(rng, is_early=True, may_persist=False)

        def compute_excess(z):
            return z**3 * (1 + z / 3400) * feature(z)

    return (
        description,
        lambda z, p: 1 + 0.4 * p * (compute_excess(z) - compute_excess(0.0)),
        (0, 0.8),
    )


def draw_density(rng):
    description, density, bounds = draw_dark_density(rng)

    def solve_reference(background, p):
        return reference.solve_density(background, lambda z: density(z, p))

    return Case(f"density: {description}", {"density": density}, bounds, solve_reference)


def draw_e_squared(rng):
    description, density, bounds = draw_dark_density(rng)

    def e_squared(z, Om, Ok, p):
        return Om * (1 + z) ** 3 + Ok * (1 + z) ** 2 + (1 - Om - Ok) * density(z, p)

    def solve_reference(background, p):
        matter, curvature = background.Om, background.Ok
        return reference.solve_e_squared(background, lambda z: e_squared(z, matter, curvature, p))

    keywords = {"e_squared": e_squared, "standard_matter": True}
    return Case(f"e_squared: {description}", keywords, bounds, solve_reference)


def draw_potential(rng):
    slope, steep = rng.uniform(0, 0.8), draw_log_uniform(rng, 3, 40)
    position, width = rng.uniform(0.02, 0.3), draw_log_uniform(rng, 0.01, 0.2)
    frozen = {"phi_start": 0.0}
    potentials = {
        f"slopes {steep:.1f} and {slope:.2f}": (
            lambda phi, p: np.exp(-slope * phi) + 10**p * np.exp(-steep * phi),
            (-1, 12 if rng.random() < 0.5 else 4),
            frozen,
        ),
        f"stiff minimum with a mass of {5 * steep:.0f}": (
            lambda phi, p: 1 + (5 * steep * (phi - p)) ** 2 / 6,
            (0, 0.3),
            frozen,
        ),
        f"bump at {position:.2f} of width {width:.3f}": (
            lambda phi, p: np.exp(-phi) * (1 + p * np.exp(-(((phi - position) / width) ** 2))),
            (-0.2, 0.05),
            frozen,
        ),
        "exponential": (lambda phi, p: np.exp(-p * phi), (0, 2.6), frozen),
        "hilltop": (lambda phi, p: 1 + np.cos(position + phi / p), (0.2, 1.5), frozen),
        "phantom": (lambda phi, p: np.exp(p * phi), (0, 3), frozen | {"phantom": True}),
        f"tracker with exp({slope:.2f} phi²)": (
            lambda phi, p: phi**-p * np.exp(slope * phi**2),
            (0.2, 11),
            {"phi_start": "tracking"},
        ),
    }
    description = str(rng.choice(list(potentials)))
    potential, bounds, options = potentials[description]

    def solve_reference(background, p):
        settings = {"start": 0.0, "sign": -1 if options.get("phantom") else 1}
        if options["phi_start"] == "tracking":
            settings = {"start": 3 * math.exp(-4 * 27 / (p + 2) + 9 / (p + 2)), "first_x": 27.0}
        limit = 14 + 2.4 * p if description.startswith("slopes") else 10
        return reference.solve_field(
            background, lambda phi: potential(phi, p), max_log_amplitude=limit, **settings
        )

    return Case(
        f"potential: {description}", {"potential": potential} | options, bounds, solve_reference
    )


def draw_interaction(rng):
    w, power = float(rng.choice([-1, rng.uniform(-1.3, -0.7)])), rng.uniform(0.2, 0.9)
    description, feature = draw_feature(rng, rng.random() < 0.4, may_persist=False)
    transfers = {
        f"E rho_c times {description}": (lambda E, de, c, m, z: E * c * feature(z), (-0.3, 0.3)),
        f"E rho_de times {description}": (lambda E, de, c, m, z: E * de * feature(z), (-3, 3)),
        "product over sum": (lambda E, de, c, m, z: E * de * c / (de + c), (-9, 2)),
        f"powers {power:.2f}": (lambda E, de, c, m, z: E * de**power * m ** (1 - power), (0, 0.1)),
        "decay at a constant rate": (lambda E, de, c, m, z: c, (-1, 0.3)),
        "fast transfer": (lambda E, de, c, m, z: E * de * (1 + 1 / (1 + z)), (-40, -1)),
    }
    description = str(rng.choice(list(transfers)))
    transfer, bounds = transfers[description]

    def compute_transfer(E, rho_de, rho_c, rho_m, z, p):
        return p * transfer(E, rho_de, rho_c, rho_m, z)

    def solve_reference(background, p):
        return reference.solve_interaction(
            background, lambda *state: compute_transfer(*state, p), w
        )

    keywords = {"interaction": compute_transfer, "parameters": {"w": w}}
    return Case(f"interaction: {description}, w = {w:.2f}", keywords, bounds, solve_reference)


def draw_friedmann(rng):
    scale, width = rng.uniform(2, 20), draw_log_uniform(rng, 0.1, 1)
    equations = {
        "Tsallis": (lambda E2, rho, a, p: p / (2 - p) * E2 ** (2 - p) - rho - a, (0.95, 1.05)),
        "power of E2": (lambda E2, rho, a, p: E2 - rho - a * E2**p, (-4, 0.8)),
        "logarithm": (lambda E2, rho, a, p: E2 - rho - a - p * np.log(E2), (-3, 0.7)),
        "exponential": (lambda E2, rho, a, p: E2 - rho - a * (1 - np.exp(-p * E2)), (1, 9)),
        "quadratic": (lambda E2, rho, a, p: E2 + 10**p * E2**2 - rho - a, (-32, -16)),
        "rescaled gravity": (lambda E2, rho, a, p: E2 - p * rho - a, (0.8, 1.2)),
        f"transition at ln E2 = {scale:.1f} of width {width:.2f}": (
            lambda E2, rho, a, p: (
                E2 * (1 + p / (1 + np.exp((scale - np.log(E2)) / width))) - rho - a
            ),
            (-0.15, 0.3),
        ),
    }
    description = str(rng.choice(list(equations)))
    residual, bounds = equations[description]

    def compute_residual(E2, rho, amplitude, p):
        return residual(E2, rho, amplitude, p)

    def solve_reference(background, p):
        return reference.solve_friedmann(background, lambda *values: residual(*values, p))

    keywords = {"friedmann": compute_residual, "standard_matter": True}
    return Case(f"friedmann: {description}", keywords, bounds, solve_reference)


GENERATORS = (
    draw_equation_of_state,
    draw_density,
    draw_e_squared,
    draw_potential,
    draw_interaction,
    draw_friedmann,
)


def compute_expected(background, history):
    standard = reference.solve_density(background, lambda z: 1.0)
    horizons = [reference.compute_drag_horizon(background, each) for each in (history, standard)]
    lcdm = sw.load_problem("LCDM", "DESI_DR2").derived(
        [background.Om, background.Obh2, background.h]
    )
    return {
        "E": np.sqrt([history.e_squared(x) for x in np.log1p(REDSHIFTS)]),
        "DM": [reference.compute_distance(background, history, z) for z in REDSHIFTS],
        "rd": lcdm["rd"] * horizons[0] / horizons[1],
        "fs8": 0.8 * reference.compute_growth(background, history, REDSHIFTS[:-1]),
    }


def compute_observed(problem, columns):
    point = columns[:, 0]
    return {
        "E": problem.predict("E", REDSHIFTS, point),
        "DM": problem.predict("DM", REDSHIFTS, point),
        "rd": problem.derived(point, ["rd"])["rd"],
        "fs8": problem.predict("fs8", REDSHIFTS[:-1], point),
    }


@np.errstate(all="ignore")
def compare_with_scipy(seed):
    """Generate the model and the point of this seed, with default settings."""
    rng = np.random.default_rng([25, seed])
    case = GENERATORS[seed % len(GENERATORS)](rng)
    is_curved = "friedmann" not in case.keywords and rng.random() < 0.25
    values = {
        "Om": rng.uniform(0.2, 0.45),
        "h": rng.uniform(0.6, 0.8),
        "Obh2": rng.uniform(0.02, 0.025),
        "Ok": rng.uniform(-0.1, 0.1) if is_curved else 0.0,
        "p": rng.uniform(*case.bounds),
        "s8": 0.8,
    }
    description = f"{case.description}, p = {values['p']:.4g}, Ok = {values['Ok']:.2f}"
    parameters = {"p": case.bounds} | case.keywords.get("parameters", {})
    try:
        curvature = {"curved": True} if is_curved else {}
        model = sw.define_model(**case.keywords | curvature | {"parameters": parameters})
        problem = sw.load_problem(model, "DESI_DR2+fs8")
    except sw.InputError as error:
        return Comparison(Outcome.REFUSED, f"{description}: {error}")
    point = np.array([[values[name]] for name in problem.names])
    observed, failures = evaluate_with_failures(lambda at: compute_observed(problem, at), point)
    if any(mask.any() for mask in failures.values()):
        return Comparison(Outcome.UNSOLVED, f"{description}: {next(iter(failures)).reason}")
    background = reference.Background(*(values[name] for name in ("Om", "h", "Obh2", "Ok")))
    if (history := case.solve(background, values["p"])) is None:
        outcome = Outcome.NO_SOLUTION if np.isnan(observed["rd"]) else Outcome.DISAGREES
        return Comparison(outcome, description)
    errors = {
        name: float(np.abs(observed[name] / np.array(expected) - 1).max())
        for name, expected in compute_expected(background, history).items()
    }
    agrees = all(errors[name] < tolerance for name, tolerance in TOLERANCES.items())
    return Comparison(Outcome.AGREES if agrees else Outcome.DISAGREES, description, errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    counts, largest_errors = Counter(), dict.fromkeys(TOLERANCES, 0.0)
    for seed in range(options.first_seed, options.first_seed + options.count):
        outcome, description, errors = compare_with_scipy(seed)
        counts[outcome] += 1
        if outcome is Outcome.AGREES:
            largest_errors = {name: max(errors[name], largest_errors[name]) for name in errors}
        else:
            details = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
            print(f"Seed {seed} {outcome}. {description}. {details}", flush=True)
    print("; ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome))
    print("Largest errors:", ", ".join(f"{k} {v:.1e}" for k, v in largest_errors.items()))
    return counts[Outcome.DISAGREES]


if __name__ == "__main__":
    raise SystemExit(bool(main()))
