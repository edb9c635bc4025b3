"""The registry of observables, and the function that computes those that data sets require."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array
from ..core.parameters import ParameterSpace
from . import distances, expansion_diagnostics, growth, recombination, sound_horizon
from .cmb import emulator
from .evaluation_plan import BackgroundSolution, EvaluationPlan, ObservableFunction, Provider
from .expansion import get_radiation_density, prepare_cold_matter
from .model import Model
from .observables import SPECTRA_OBSERVABLES, Observables, Requirements


def _provide_cold_matter(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `Obch2` = ω_b + ω_c."""
    compute_cold_matter = prepare_cold_matter(plan.space, plan.model.massive_neutrinos)
    return lambda solution: {"Obch2": compute_cold_matter(solution.table)}


def _provide_dark_energy_today(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `dark_energy_today`, which is 1 minus matter, curvature and radiation at z = 0."""
    rows = [plan.space.row[name] for name in ("h", "Om", "Ok", "mnu", "Nnu")]

    def compute_dark_energy(solution: BackgroundSolution) -> Observables:
        h, matter, curvature, mass, n_eff = solution.table[rows]
        radiation = get_radiation_density(plan.model)(
            np.ones(1), plan.space.fixed.get("mnu", mass), n_eff
        )
        return {"dark_energy_today": 1 - matter - curvature - radiation / h**2}

    return compute_dark_energy


def _provide_sigma8(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `s8`, which is a parameter unless the CMB's spectra determine it."""
    source = "s8" if "s8" in plan.space.row else "cmb_s8"
    plan.add_requirements(Requirements(source))
    return lambda solution: {"s8": solution.observables[source]}


#: The provider of each observable. A provider may require only those listed above it. Lengths are
#: in c/H0 unless the provider's docstring says otherwise.
PROVIDERS: dict[str, Provider] = {
    "Obch2": _provide_cold_matter,
    "dark_energy_today": _provide_dark_energy_today,
    "D_M": distances.provide_distances,
    "D_H": distances.provide_distances,
    "dark_energy": expansion_diagnostics.provide_dark_energy_density,
    "equation_of_state": expansion_diagnostics.provide_equation_of_state,
    "deceleration": expansion_diagnostics.provide_deceleration,
    "deceleration_today": expansion_diagnostics.provide_deceleration_today,
    "onset_of_acceleration": expansion_diagnostics.provide_acceleration_onset,
    "phantom_crossing": expansion_diagnostics.provide_phantom_crossing,
    "age_of_universe": distances.provide_age,
    "bao_scale": sound_horizon.provide_bao_scale,
    "z_star": recombination.provide_last_scattering,
    "r_star": recombination.provide_last_scattering,
    "theta_star": recombination.provide_acoustic_angle,
    "R": recombination.provide_distance_priors,
    "lA": recombination.provide_distance_priors,
    **dict.fromkeys(sorted(SPECTRA_OBSERVABLES), emulator.provide_spectra),
    "s8": _provide_sigma8,
    "growth": growth.provide_growth_rate,
}

#: A function from a parameter table to observables.
Observer = Callable[[Array], Observables]


def prepare_observer(
    model: Model, space: ParameterSpace, requirements: Requirements, horizon_method: str = "camb"
) -> Observer:
    """Return the function from a parameter table to the required observables.

    It solves the model once for each batch.

    Args:
        model: The cosmological model.
        space: The layout of the parameter table.
        requirements: The observables to compute, with their redshifts.
        horizon_method: How r_d is computed: "camb" or "brieden".
    """
    plan, providers = (
        EvaluationPlan(model, space, horizon_method),
        PROVIDERS | dict(model.providers),
    )
    plan.add_requirements(requirements)
    steps: list[ObservableFunction] = []
    # Providers are prepared in reverse order, so that each sees the requirements of its dependents.
    for provider in reversed(dict.fromkeys(providers.values())):
        if any(providers.get(name) is provider for name in plan.requirements.names):
            steps.insert(0, provider(plan))
    parameter_rows = [
        (name, row) for name, row in space.row.items() if name in plan.requirements.scalars
    ]
    # Providers append their redshifts to the caller's, so those rows are removed from the result.
    requested_counts = [
        (name, len(z))
        for name, z in requirements.redshifts.items()
        if len(plan.requirements.get_redshifts(name)) > len(z)
    ]
    solve_background = plan.build_solver()

    def compute_observables(table: Array) -> Observables:
        solution = solve_background(table)
        observables = solution.observables
        for name, row in parameter_rows:
            observables[name] = table[row]
        for compute_step in steps:
            observables |= compute_step(solution)
        for name, row_count in requested_counts:
            observables[name] = observables[name][:row_count]
        return observables

    return compute_observables
