"""The quantities in which the parameter shift compares two posteriors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.problem import Problem
from .dataset_posterior import DatasetPosterior, evaluate_quantities
from .linear_model import LinearModel, compute_matrix_power, invert_fisher, select_rows

#: A quantity is redundant if the others explain all but this fraction of its standard deviation.
_MIN_INDEPENDENT_FRACTION = 0.05
#: The sides cannot differ in a quantity if shared terms cancel all but this fraction of its
#: variance.
_MIN_UNCANCELLED_FRACTION = 1e-8
#: A side's unshared data measure a quantity if they contribute this fraction of its variance.
_MIN_DATA_FRACTION = 1e-4
#: A quantity is preferred if each side's unshared data contribute this fraction of its variance.
_PREFERRED_DATA_FRACTION = 0.5
#: A shared residual is a control variate if neither side reduces its variance by this fraction.
_MAX_CONTROL_INFORMATION = 1e-3
#: Limits the slope on a residual that a side barely measures, which would amplify sampling noise.
_REGRESSION_RIDGE = 1e-2

#: From a problem and its points (n, d) to quantities (n, k).
QuantityFunction = Callable[[Problem, Array], Array]


class ShiftQuantities(NamedTuple):
    """The k quantities of the shift.

    Attributes:
        names: Parameters, derived quantities, or numbered combinations of parameters.
        evaluate_points: Returns their values, with NaN where a point has none.
        shared_terms: The names of the residual terms that both sides have.
        control_slopes: The response of the quantities to the s residuals of those terms, (k, s),
            in the directions that the sides do not both measure. Subtracting it on both sides
            removes scatter that is unrelated to their agreement.
        rescaling: The matrix (k, k) that maps the remaining scatter of independent draws from the
            two posteriors to the scatter of the difference.
    """

    names: list[str]
    evaluate_points: QuantityFunction
    shared_terms: Sequence[str]
    control_slopes: Array
    rescaling: Array

    def subtract_controls(self, problem: Problem, points: Array, values: Array) -> Array:
        """Remove the response to the shared residuals from `values` (n, k) at `points` (n, d)."""
        if not self.control_slopes.any():
            return values
        rows = problem.compute_rows(points.T)
        residuals = np.vstack([rows[problem.rows_by_term[name]] for name in self.shared_terms])
        return values - (self.control_slopes @ residuals).T


def choose_quantities(
    sides: Sequence[DatasetPosterior],
    model: LinearModel,
    requested: Sequence[str],
    dimension_count: int,
) -> ShiftQuantities | None:
    """Choose the quantities to compare; return None if the sides measure nothing in common.

    Args:
        sides: The first, the second, and both together.
        model: Their linearization.
        requested: The user's quantities; if empty, `dimension_count` are chosen.
        dimension_count: The number of directions in which the sides can disagree. More quantities
            than that would dilute the tension, and fewer could miss it.
    """
    first, second, joint_side = sides
    candidates = requested or _rank_quantities(sides, model)
    names = _select_independent(candidates, joint_side.gradients, model)
    if len(names) < len(requested):
        raise InputError(
            "quantities: expected independent quantities in which the two sides can differ, "
            f"got {', '.join(requested)}, which are not independent, or are set by shared priors"
        )
    evaluate_points: QuantityFunction
    if requested or len(names) >= dimension_count > 0:
        names = names[: len(requested) or dimension_count]
        gradients = np.array([joint_side.gradients[name] for name in names])
        evaluate_points = partial(_evaluate_named_quantities, names)
    else:
        common = [
            name
            for name in joint_side.problem.names
            if name in first.gradients and name in second.gradients
        ]
        if not 0 < dimension_count <= len(common):
            return None
        gradients, evaluate_points = _find_combinations(joint_side, model, common, dimension_count)
        names = [f"combination{index + 1}" for index in range(dimension_count)]
    # A compressed data set may have other rows on a side, and so cannot be a control variate.
    shared_terms = [
        term.name
        for term in joint_side.problem.terms
        if term.is_residuals
        and all(term in side.problem.terms for side in (first, second))
        and joint_side.problem.get_reduction_basis(term.name) is None
    ]
    jacobian = model.jacobian[select_rows(joint_side.problem, shared_terms)]
    slopes = _compute_control_slopes(model, gradients, jacobian)
    if not requested:
        slopes += _compute_regression_slopes(model, gradients - slopes @ jacobian, jacobian)
    rescaling = _compute_rescaling(model, gradients - slopes @ jacobian)
    return ShiftQuantities(names, evaluate_points, shared_terms, slopes, rescaling)


def _evaluate_named_quantities(names: Sequence[str], problem: Problem, points: Array) -> Array:
    values = evaluate_quantities(problem, points, names)
    return np.column_stack([values[name] for name in names])


def _rank_quantities(sides: Sequence[DatasetPosterior], model: LinearModel) -> list[str]:
    """Return the quantities that both sides measure, least dependent on shared terms first."""
    first, second, joint_side = sides
    pairs = list(zip(model.side_covariances, (model.first, model.second), strict=True))

    def compute_data_fraction(name: str) -> float:
        responses = [
            (covariance @ joint_side.gradients[name], fisher) for covariance, fisher in pairs
        ]
        fractions = [
            response @ fisher @ response / (response @ (fisher + model.shared) @ response)
            for response, fisher in responses
        ]
        # Rounding keeps equivalent quantities, such as h and H0, in their order.
        return float(f"{min(*fractions, _PREFERRED_DATA_FRACTION):.3g}")

    measured = [
        name
        for name in joint_side.gradients
        if first.is_constrained(name) and second.is_constrained(name)
    ]
    fractions = {name: compute_data_fraction(name) for name in measured}
    informative_names = [name for name in measured if fractions[name] > _MIN_DATA_FRACTION]
    return sorted(informative_names, key=lambda name: -fractions[name])


def _select_independent(
    names: Sequence[str], gradients: dict[str, Array], model: LinearModel
) -> list[str]:
    """Return the `names` whose shift is linearly independent of the shifts of preceding ones."""
    root = compute_matrix_power(model.shift_covariance, 0.5)
    uncorrelated = np.add(*model.side_covariances)
    basis: list[Array] = []
    selected = []
    for name in names:
        vector = remainder = gradients[name] @ root
        for axis in basis:
            remainder = remainder - (remainder @ axis) * axis
        minimum = max(
            _MIN_INDEPENDENT_FRACTION**2 * vector @ vector,
            _MIN_UNCANCELLED_FRACTION * gradients[name] @ uncorrelated @ gradients[name],
        )
        if remainder @ remainder > minimum:
            selected.append(name)
            basis.append(remainder / np.linalg.norm(remainder))
    return selected


def _find_combinations(
    joint_side: DatasetPosterior, model: LinearModel, common: Sequence[str], count: int
) -> tuple[Array, QuantityFunction]:
    """Find the `count` combinations of the `common` parameters that both sides measure best.

    They are needed where no named quantity is measured, as when both sides constrain only
    MB - 5 log10 h. Such a degeneracy is curved, so a combination is a projection of the residuals
    of the less constraining side, which are constant along it.

    Returns:
        Their gradients (count, d), and the function that evaluates them.
    """
    from scipy.linalg import eigh

    joint, best = joint_side.problem, joint_side.posterior.best_point
    indices = [joint.names.index(name) for name in common]
    block = np.ix_(indices, indices)
    first, second = (covariance[block] for covariance in model.side_covariances)
    _, vectors = eigh(first + second, invert_fisher(model.shared)[block])
    directions = vectors[:, :count].T
    directions /= np.sqrt(np.vecdot(directions @ (first + second), directions))[:, None]
    wider_side = int(np.linalg.det(second) > np.linalg.det(first))
    side_rows = model.row_masks[wider_side] | model.row_masks[2]
    mask = side_rows & joint.is_residual
    jacobian = model.jacobian[mask][:, indices]
    projection = directions @ invert_fisher(jacobian.T @ jacobian) @ jacobian.T
    # A term that gives only χ² has no residuals to project, so its part stays linear.
    linear = (directions - projection @ jacobian) * (side_rows & ~mask).any()
    gradients = np.zeros((count, len(best)))
    gradients[:, indices] = projection @ jacobian + linear
    rows_at_best = joint.compute_rows(best[:, None])[mask]

    def evaluate_points(problem: Problem, points: Array) -> Array:
        columns = best[:, None].repeat(len(points), axis=1)
        columns[indices] = points.T[[problem.names.index(name) for name in common]]
        offsets = ((columns.T - best) / joint.domain.width).T[indices]
        return (
            projection @ (joint.compute_rows(columns)[mask] - rows_at_best) + linear @ offsets
        ).T

    return gradients, evaluate_points


def _compute_information(model: LinearModel, jacobian: Array) -> Array:
    """Return the reduction (s, s) of the shared residuals' covariance by the unshared data."""
    reduction = invert_fisher(model.shared) - np.add(*model.side_covariances) / 2
    return jacobian @ reduction @ jacobian.T


def _compute_control_slopes(model: LinearModel, gradients: Array, jacobian: Array) -> Array:
    """Return the response (k, s) to the shared residuals that neither side measures.

    They have the same posterior on both sides, so subtracting them keeps the mean difference.

    Args:
        model: The linearization.
        gradients: The gradients of the quantities, (k, d).
        jacobian: The Jacobian of the shared residuals, (s, d).
    """
    eigenvalues, axes = np.linalg.eigh(_compute_information(model, jacobian))
    controls = axes[:, eigenvalues < _MAX_CONTROL_INFORMATION]
    return gradients @ model.side_covariances[1] @ jacobian.T @ controls @ controls.T


def _compute_regression_slopes(model: LinearModel, gradients: Array, jacobian: Array) -> Array:
    """Return the response (k, s) to the shared residuals that only one side measures.

    Their difference compares that side with the shared terms, and not with the other side, so the
    shift is taken at a fixed value of it. The arguments are those of `_compute_control_slopes`.
    """
    eigenvalues, axes = np.linalg.eigh(_compute_information(model, jacobian))
    measured = axes[:, eigenvalues >= _MAX_CONTROL_INFORMATION].T
    response = measured @ jacobian @ invert_fisher(model.shared)
    _, axes = np.linalg.eigh(response @ model.remeasured_fisher @ response.T)
    count = max(len(measured) - round(model.remeasured_dimension_count), 0)
    controls = axes[:, :count].T @ measured
    covariance = model.shift_covariance + _REGRESSION_RIDGE * np.add(*model.side_covariances)
    rows = controls @ jacobian
    return np.linalg.solve(rows @ covariance @ rows.T, rows @ covariance @ gradients.T).T @ controls


def _compute_rescaling(model: LinearModel, gradients: Array) -> Array:
    """Return `ShiftQuantities.rescaling` for quantities with these `gradients`, (k, d)."""
    factor = np.linalg.cholesky(gradients @ np.add(*model.side_covariances) @ gradients.T)
    whitened = np.linalg.solve(factor, gradients)
    ratio = compute_matrix_power(whitened @ model.shift_covariance @ whitened.T, 0.5)
    return factor @ ratio @ np.linalg.inv(factor)
