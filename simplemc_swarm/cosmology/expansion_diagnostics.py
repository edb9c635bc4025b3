"""Diagnostics of any expansion history: dark energy's density and w, and the deceleration q."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..core.arrays import Array
from .evaluation_plan import BackgroundSolution, EvaluationPlan, ObservableFunction
from .expansion import prepare_e_squared, prepare_effective_dark_energy
from .model import TableFunction
from .observables import Observables

#: The finite-difference step in ln(1+z). It points into the past, where every model is defined.
_DIFFERENCE_STEP = 2e-4
#: The highest redshift at which extrema are sought.
MAX_EXTREMUM_REDSHIFT = 3.4
#: The ln(1+z) on which extrema are bracketed, (k, 1).
_SEARCH_GRID = np.linspace(0, np.log1p(MAX_EXTREMUM_REDSHIFT), 40)[:, None]
#: The matrix from values at the offsets -2 to 2 to the coefficients of their quartic.
_QUARTIC_FIT_MATRIX = np.linalg.inv(np.vander(np.arange(-2.0, 3), increasing=True))


def provide_dark_energy_density(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `dark_energy`, the density of dark energy relative to today.

    For a modified Friedmann equation it is that of `prepare_effective_dark_energy`.
    """
    x = np.log1p(np.append(plan.requirements.get_redshifts("dark_energy"), 0))[:, None]
    compute_density = _prepare_density(plan, x)
    return lambda solution: {
        "dark_energy": (densities := compute_density(solution.table))[:-1] / densities[-1]
    }


def provide_equation_of_state(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `equation_of_state`, which is w = -1 + (d ln ρ / d ln(1+z)) / 3."""
    compute_log_derivative = _prepare_log_derivative(
        plan, partial(_prepare_density, plan), plan.requirements.get_redshifts("equation_of_state")
    )
    return lambda solution: {"equation_of_state": compute_log_derivative(solution.table) / 3 - 1}


def provide_deceleration(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `deceleration`, which is q = -1 + d ln E / d ln(1+z)."""
    prepare_values = partial(prepare_e_squared, plan.model, plan.space)
    compute_log_derivative = _prepare_log_derivative(
        plan, prepare_values, plan.requirements.get_redshifts("deceleration")
    )
    return lambda solution: {"deceleration": compute_log_derivative(solution.table) / 2 - 1}


def _prepare_density(plan: EvaluationPlan, x: Array) -> TableFunction:
    """Return the function from a table to dark energy's unnormalized density at x = ln(1+z)."""
    model = plan.model
    if model.friedmann:
        return prepare_effective_dark_energy(model, plan.space, x)
    if model.dark_energy:
        return model.dark_energy(x, plan.space)
    return lambda table: np.ones((len(x), table.shape[1]))


def _prepare_log_derivative(
    plan: EvaluationPlan, prepare_values: Callable[[Array], TableFunction], z: Array
) -> TableFunction:
    """Return the function from a table to d ln f / d ln(1+z), (k, n), by one-sided differences.

    Args:
        plan: Gives the model's breakpoints.
        prepare_values: From x = ln(1+z) to the function from a table to f at x.
        z: The redshifts, (k,).
    """
    x = np.log1p(z)[:, None]
    # Just below a breakpoint, a difference into the past would cross it, so the step is reversed.
    gaps = (
        np.array(
            [
                breakpoint_x
                for breakpoint_x in plan.model.get_breakpoints(plan.space)
                if not callable(breakpoint_x)
            ]
        )
        - x
    )
    is_below_breakpoint = ((gaps > 0) & (gaps <= 2 * _DIFFERENCE_STEP)).any(
        axis=1, keepdims=True
    ) & (x > 2 * _DIFFERENCE_STEP)
    step = np.where(is_below_breakpoint, -_DIFFERENCE_STEP, _DIFFERENCE_STEP)
    compute_values = prepare_values(np.vstack((x, x + step, x + 2 * step)))

    def compute_log_derivative(table: Array) -> Array:
        value, one_step_value, two_step_value = np.split(compute_values(table), 3)
        return (2 * (one_step_value - value) - (two_step_value - value) / 2) / (step * value)

    return compute_log_derivative


def provide_deceleration_today(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `deceleration_today`, which is q at z = 0."""
    compute_log_derivative = _prepare_log_derivative(
        plan, partial(prepare_e_squared, plan.model, plan.space), np.zeros(1)
    )
    return lambda solution: {
        "deceleration_today": compute_log_derivative(solution.table)[0] / 2 - 1
    }


def provide_acceleration_onset(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `onset_of_acceleration`, the highest redshift at which q changes sign."""
    compute_e_squared = prepare_e_squared(plan.model, plan.space, _SEARCH_GRID)

    def compute_onset(solution: BackgroundSolution) -> Observables:
        log_speed_squared = np.log(compute_e_squared(solution.table)) - 2 * _SEARCH_GRID
        return {
            "onset_of_acceleration": _find_extremum_redshift(log_speed_squared, is_earliest=True)
        }

    return compute_onset


def provide_phantom_crossing(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `phantom_crossing`, the lowest redshift at which w = -1 and ρ has an extremum."""
    compute_density = _prepare_density(plan, _SEARCH_GRID)
    return lambda solution: {
        "phantom_crossing": _find_extremum_redshift(compute_density(solution.table), False)
    }


def _find_extremum_redshift(values: Array, is_earliest: bool) -> Array:
    """Return the redshift of an extremum of `values`, (n,); NaN where there is none.

    Args:
        values: A function on `_SEARCH_GRID`, (k, n).
        is_earliest: Select the extremum with the highest redshift, instead of the lowest.
    """
    differences = np.diff(values, axis=0)
    # The extrema of a constant function are only rounding errors.
    is_extremum = (differences[1:] * differences[:-1] < 0) & (np.ptp(values, axis=0) > 1e-9)
    index = (
        len(is_extremum) - is_extremum[::-1].argmax(axis=0)
        if is_earliest
        else 1 + is_extremum.argmax(axis=0)
    )
    center = np.clip(index, 2, len(values) - 3)
    stencil = np.take_along_axis(values, center + np.arange(-2, 3)[:, None], axis=0)
    (_, first, second, third, fourth), offset = (
        _QUARTIC_FIT_MATRIX @ stencil,
        (index - center).astype(float),
    )
    # Newton's method finds the stationary point of the quartic through the five nearest values.
    for _ in range(3):
        slope = first + offset * (2 * second + offset * (3 * third + 4 * offset * fourth))
        offset -= slope / (2 * second + offset * (6 * third + 12 * offset * fourth))
    x = (center + np.clip(offset, -2, 2)) * _SEARCH_GRID[1]
    return np.where(is_extremum.any(axis=0), np.expm1(x), np.nan)
