"""Last scattering: θ*, z* and r*, and the R and l_A of the Planck distance priors."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array
from . import relics, sound_horizon
from .adaptive_horizon import prepare_horizon_integral
from .distances import build_distance_rule, compute_transverse_distance
from .evaluation_plan import BackgroundSolution, EvaluationPlan, ObservableFunction
from .expansion import (
    HUBBLE_DISTANCE,
    RadiationDensity,
    SampleNodes,
    get_radiation_density,
    prepare_cold_matter,
)
from .observables import Observables, Requirements

#: Integrals run to this 1 + z, and are extrapolated from there to the z* of each point.
REFERENCE_ONE_PLUS_Z = sound_horizon.REFERENCE_ONE_PLUS_Z
#: The nodes and weights of the fixed rule for the sound horizon before that epoch.
_SCALE_FACTORS, _QUADRATURE_WEIGHTS = sound_horizon.build_early_quadrature(
    1 / REFERENCE_ONE_PLUS_Z, order=9
)

# Chen, Huang & Wang (arXiv:1808.05724) count neutrinos as matter, and have Ω_r = Ω_m / (1 + z_eq)
# with z_eq = 2.5e4 ω_m (T/2.7)^-4, and R_b = 31500 (T/2.7)^-4 ω_b a. Their ω_r varies by 1e-5
# within the priors, so it is taken at Planck's ω_m.
#: (T/2.7)^-4.
_TEMPERATURE_FACTOR = (relics.T_CMB / 2.7) ** -4
#: Their ω_r.
_CHEN_RADIATION_DENSITY = 0.1432 / (1 + 2.5e4 * 0.1432 * _TEMPERATURE_FACTOR)
#: Their R_b / (ω_b a).
_CHEN_BARYON_LOADING = 31500 * _TEMPERATURE_FACTOR


def provide_last_scattering(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `z_star`, and the sound horizon `r_star` at that redshift, in Mpc."""
    h_row = plan.space.row["h"]
    compute_epoch = sound_horizon.prepare_epoch(
        plan,
        sound_horizon.Epoch.LAST_SCATTERING,
        get_radiation_density(plan.model, at_all_redshifts=True),
    )

    def compute_observables(solution: BackgroundSolution) -> Observables:
        values = compute_epoch(solution)
        return {"z_star": values[1] - 1, "r_star": values[0] / solution.table[h_row]}

    return compute_observables


def provide_acoustic_angle(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `theta_star` = r* / D_M(z*)."""
    plan.add_requirements(Requirements("r_star", "h"))
    compute_distance = _prepare_distance(
        plan, get_radiation_density(plan.model, at_all_redshifts=True)
    )

    def compute_observables(solution: BackgroundSolution) -> Observables:
        (distance, _), observables = compute_distance(solution), solution.observables
        return {
            "theta_star": observables["h"] * observables["r_star"] / (HUBBLE_DISTANCE * distance)
        }

    return compute_observables


def provide_distance_priors(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `R` and `lA`, with the radiation and sound speed of Chen, Huang & Wang."""
    plan.add_requirements(Requirements("Om", "Obh2", "Obch2", "h"))
    compute_cold_matter_today = prepare_cold_matter(plan.space, plan.model.massive_neutrinos)
    integrate_horizon = _prepare_chen_horizon(plan)
    compute_distance = _prepare_distance(plan, _compute_chen_radiation)

    def compute_observables(solution: BackgroundSolution) -> Observables:
        (distance, final_segment), observables = compute_distance(solution), solution.observables
        horizon = integrate_horizon(solution)
        horizon -= (
            _compute_chen_sound_speed(1 / REFERENCE_ONE_PLUS_Z, observables["Obh2"]) * final_segment
        )
        # For interacting matter, R uses the density at last scattering instead of today's.
        matter = observables["Om"] + (
            observables["Obch2"] - compute_cold_matter_today(solution.table)
        ) / np.square(observables["h"])
        return {"R": np.sqrt(matter) * distance, "lA": np.pi * distance / horizon}

    return compute_observables


def _prepare_chen_horizon(plan: EvaluationPlan) -> Callable[[BackgroundSolution], Array]:
    """Return the function that gives ∫ c_s dz / E beyond `REFERENCE_ONE_PLUS_Z`, (n,), in c/H0."""
    model, space = plan.model, plan.space
    if sound_horizon.select_order(model, space) != sound_horizon.DEFAULT_ORDER:
        lower_limit = SampleNodes(np.log([[REFERENCE_ONE_PLUS_Z]]), _compute_chen_radiation)
        integrate = prepare_horizon_integral(model, space, lower_limit, _CHEN_BARYON_LOADING)
        return lambda solution: integrate(solution.table)[0]
    rows, weights = (
        plan.add_samples(-np.log(_SCALE_FACTORS), _compute_chen_radiation),
        _QUADRATURE_WEIGHTS[0] / _SCALE_FACTORS**2,
    )

    def apply_fixed_rule(solution: BackgroundSolution) -> Array:
        sound_speed = _compute_chen_sound_speed(
            _SCALE_FACTORS[:, None], solution.observables["Obh2"]
        )
        return weights @ (sound_speed * solution.inverse_e[rows])

    return apply_fixed_rule


def _compute_chen_sound_speed(scale_factor: Array | float, baryon_density: Array) -> Array:
    """Return c_s / c as Chen, Huang & Wang define it, for ω_b = `baryon_density`."""
    return (3 + 3 * _CHEN_BARYON_LOADING * scale_factor * baryon_density) ** -0.5


def _compute_chen_radiation(one_plus_z: Array, *_: object) -> Array:
    """Return the ω_r(z) of Chen, Huang & Wang, which ignores mnu and N_eff."""
    return _CHEN_RADIATION_DENSITY * one_plus_z**4


def _prepare_distance(
    plan: EvaluationPlan, radiation: RadiationDensity
) -> Callable[[BackgroundSolution], tuple[Array, Array]]:
    """Return the function that gives D_M(z*), and ∫ dz / E from `REFERENCE_ONE_PLUS_Z` to z*."""
    plan.add_requirements(Requirements("z_star"))
    space, end = plan.space, np.log([REFERENCE_ONE_PLUS_Z])
    end_row = plan.add_samples(end, radiation).start
    breakpoints = plan.model._replace(radiation=True).get_breakpoints(space)
    quadrature = plan.add_quadrature(build_distance_rule, end, breakpoints, radiation=radiation)
    quadrature.select_initial_level(space.likely_probes, resolved_fraction=0.9)
    is_flat, curvature_row = space.fixed.get("Ok") == 0, space.row["Ok"]

    def compute_distance(solution: BackgroundSolution) -> tuple[Array, Array]:
        # Over this short interval E grows as (1+z)^1.6, between matter and radiation.
        ratio = REFERENCE_ONE_PLUS_Z / (1 + solution.observables["z_star"])
        final_segment = (
            solution.inverse_e[end_row] * (REFERENCE_ONE_PLUS_Z / 0.6) * (1 - ratio**0.6)
        )
        radial = solution.integrals[quadrature] + final_segment
        transverse_distance = (
            radial
            if is_flat
            else compute_transverse_distance(radial, solution.table[curvature_row])
        )
        return transverse_distance[0], final_segment

    return compute_distance
