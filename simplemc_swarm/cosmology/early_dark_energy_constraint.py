"""The constraint that dark energy must not grow faster than matter into the past.

The sound horizon and the compressed CMB both assume an early universe of matter and radiation. Dark
energy is negligible there if its early equation of state is below zero, which for CPL is DESI's w +
wa < 0 (arXiv:2503.14738). The constraint is inferred from the model's expansion rate, so it does
not depend on how the model is written.
"""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, Mask
from ..core.constraints import Constraint
from ..core.parameters import ParameterSpace
from ..core.vectorization import enter_trial_mode
from .expansion import prepare_e_squared
from .model import Model, remove_dark_sector

#: 1 + z at the two epochs between which the early equation of state is measured.
EARLY_EPOCHS = np.array([[1e6], [3e6]])
#: The fraction of E² at those epochs below which dark energy is only rounding error.
_NEGLIGIBLE_FRACTION = 1e-7
#: The fraction of the trial points that a constraint must allow to have a feasible volume.
_MIN_ALLOWED_FRACTION = 0.01
#: The smallest factor by which trial points are contracted toward the starting point.
_MIN_NEIGHBORHOOD = 1e-3
#: The number of trial points that fill the bounds.
_TRIAL_POINT_COUNT = 256
#: The text of a constraint that is not linear in the parameters.
_NONLINEAR_CONSTRAINT_TEXT = "w < 0 in the early universe"

#: A function from points (d, n) to dark energy's part of E² and to the remainder, each (k, n).
DensityFunction = Callable[[Array], tuple[Array, Array]]


@enter_trial_mode()
def build_early_constraint(model: Model, space: ParameterSpace) -> Constraint | None:
    """Return the constraint that keeps the early universe standard, or None if none is needed."""
    model = _remove_interaction(model)
    if model.defines_radiation or (model.dark_energy is None and model.friedmann is None):
        return None
    compute_densities = prepare_densities(model, space, EARLY_EPOCHS)
    return fit_linear_constraint(compute_densities, space) or _build_nonlinear_constraint(
        compute_densities, space
    )


@enter_trial_mode()
def has_feasible_volume(constraint: Constraint, space: ParameterSpace) -> bool:
    """Return whether `constraint` allows a part of the prior with a nonzero volume.

    It allows none in a model whose purpose is to change the early universe, such as a modified
    Friedmann equation that equals the standard one at a single value of its parameter.
    """
    if constraint.predicate is None:
        bounds = np.array([(p.low, p.high) for p in space.free])
        return bool(
            (constraint.slopes[:, None] * bounds).min(axis=1).sum() + constraint.constant < 0
        )
    start, points = np.split(get_trial_points(space), [1], axis=1)
    # Wide bounds may leave only the neighborhood of the starting point feasible.
    nearby_points = start + (points - start) * np.geomspace(_MIN_NEIGHBORHOOD, 1, points.shape[1])
    return bool(
        constraint.is_satisfied(np.hstack((points, nearby_points))).mean() > _MIN_ALLOWED_FRACTION
    )


def _remove_interaction(model: Model) -> Model:
    """Return `model` with the dark energy that it would have without its interaction.

    An interaction changes the early matter density, which r_d and the CMB already account for.
    """
    return (
        model._replace(dark_energy=model.uncoupled_dark_energy) if model.comoving_matter else model
    )


@enter_trial_mode()
def fit_linear_constraint(
    compute_densities: DensityFunction, space: ParameterSpace
) -> Constraint | None:
    """Return w < 0 at `EARLY_EPOCHS` as a linear inequality, fitted on trial points.

    The result is None if the early w is not linear in the parameters, or cannot reach zero.
    """
    points = get_trial_points(space)
    w = _compute_early_w(*compute_densities(points))
    is_finite = np.isfinite(w)
    if is_finite.sum() < len(points) + 4:
        return None
    low, width = points.min(axis=1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    design = np.vstack(((points - low) / width, np.ones_like(w))).T[is_finite]
    solution, *_ = np.linalg.lstsq(design, w[is_finite])
    if np.abs(design @ solution - w[is_finite]).max() > 1e-4:
        return None
    # Terms such as wa (1 - a) have not quite reached their limit, so round to three figures.
    unrounded_slopes = np.where(np.abs(solution[:-1]) > 1e-3, solution[:-1] / width[:, 0], 0.0)
    slopes = np.array([float(f"{slope:.3g}") for slope in unrounded_slopes])
    constant = round(float(np.mean(w[is_finite] - slopes @ points[:, is_finite])), 3)
    hard_bounds = np.array([p.reach or (p.low, p.high) for p in space.free])
    if not slopes.any() or (slopes[:, None] * hard_bounds).max(axis=1).sum() + constant <= 0:
        return None
    return Constraint(_format_inequality(slopes, constant, space), slopes, constant)


def _build_nonlinear_constraint(
    compute_densities: DensityFunction, space: ParameterSpace
) -> Constraint | None:
    """Return a constraint that tests each point's early w, or None if all probes pass it."""

    @np.errstate(all="ignore")
    def is_allowed(points: Array) -> Mask:
        dark_density, standard_density = compute_densities(points)
        # A scaling solution, w = 0, keeps a constant ratio to matter, and so is allowed.
        return ~(_compute_early_w(dark_density, standard_density) > 1e-3) & ~np.isinf(
            dark_density
        ).any(axis=0)

    probes = get_trial_points(space)
    low, high = np.transpose([p.reach or (p.low, p.high) for p in space.free])[..., None]
    distant_probes = np.clip(probes + 4 * (probes - probes[:, :1]), low, high)
    if is_allowed(np.hstack((probes, distant_probes))).all():
        return None
    return Constraint(_NONLINEAR_CONSTRAINT_TEXT, np.zeros(len(space.free)), -1.0, is_allowed)


def get_trial_points(space: ParameterSpace) -> Array:
    """Return the starting point followed by points that fill the bounds, (d, n)."""
    start = np.array([p.value for p in space.free])[:, None]
    return np.hstack((start, space.generate_trial_points(_TRIAL_POINT_COUNT)))


def _compute_early_w(dark_density: Array, standard_density: Array) -> Array:
    """Return the mean w between `EARLY_EPOCHS`, (n,); NaN where dark energy is negligible."""
    w = (
        np.log(np.abs(dark_density[1] / dark_density[0]))
        / (3 * np.log(EARLY_EPOCHS[1] / EARLY_EPOCHS[0]))
        - 1
    )
    return np.where(np.abs(dark_density[0]) > _NEGLIGIBLE_FRACTION * standard_density[0], w, np.nan)


def prepare_densities(model: Model, space: ParameterSpace, one_plus_z: Array) -> DensityFunction:
    """Return the function from points to dark energy's part of E² and the remainder.

    Both are evaluated at `one_plus_z`, (k, 1), and have shape (k, n).
    """
    x, model, standard_model = (
        np.log(one_plus_z),
        _remove_interaction(model),
        remove_dark_sector(model),
    )
    compute_total, compute_standard = (
        prepare_e_squared(model, space, x),
        prepare_e_squared(standard_model, space, x),
    )

    def compute_densities(points: Array) -> tuple[Array, Array]:
        table = space.build_table(points)
        standard_density = compute_standard(table)
        return compute_total(table) - standard_density, standard_density

    return compute_densities


def _format_inequality(slopes: Array, constant: float, space: ParameterSpace) -> str:
    """Return slopes · parameters + constant < 0 as text, such as "w + wa < 0"."""
    terms = []
    for slope, parameter in zip(slopes, space.free, strict=True):
        if slope:
            factor = "" if abs(slope) == 1 else f"{abs(slope):g} "
            terms.append(f"{'-' if slope < 0 else '+'} {factor}{parameter.name}")
    return f"{' '.join(terms).removeprefix('+ ')} < {0.0 - constant:g}"
