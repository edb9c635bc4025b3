"""Estimate derived quantities at a best fit, with first-order errors, and from a chain."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.problem import Problem
from ..samplers.base import compute_weighted_moments
from .limits import DEPENDENCE_CORRELATION, compute_correlation

#: The grid of redshifts on which the pivot is located.
_PIVOT_REDSHIFTS = np.linspace(0, 2, 101)
#: The LaTeX labels of the quantities that `compute_derived_with_pivot` adds.
PIVOT_LABELS = {"zp": "z_p", "wp": "w_p", "FoM": r"{\rm FoM}"}
#: A quantity whose relative variation is smaller is a constant with rounding errors.
_ROUNDING_ERROR = 1e-13
#: The relative accuracy of the redshifts that are interpolated on a grid.
_INTERPOLATION_ERRORS = {"zcross": 1e-5, "zacc": 1e-5}


def is_constant(name: str, values: Array, error: float) -> bool:
    """Return whether the `error` of a derived quantity, `values` (n,), is only numerical noise."""
    magnitude = np.abs(values).max()
    if np.ptp(values) <= _ROUNDING_ERROR * magnitude:
        return True
    # Terms of order 1 that cancel leave multiples of their last bit, unlike a true small value.
    if magnitude < _ROUNDING_ERROR and not (np.ldexp(values, 60) % 1).any():
        return True
    return bool(error < _INTERPOLATION_ERRORS.get(name, 0.0) * magnitude)


def build_stencil(problem: Problem, point: Array) -> tuple[Array, Array]:
    """Return the points, (d + 1, d), and the steps, (d,), of one-sided differences at `point`.

    The first row is `point`. Each other row is a small step along one axis, toward the center of
    the box.
    """
    low, high = problem.domain.box.T
    steps = np.copysign(1e-6 * (high - low), (low + high) / 2 - point)
    return np.vstack((point, point + np.diag(steps))), steps


class Estimate(NamedTuple):
    """A derived quantity's value, and its error; None if it depends on a parameter without one."""

    value: float
    error: float | None


def propagate_errors(
    problem: Problem, best_point: Array, covariance: Array | None
) -> dict[str, Estimate]:
    """Return the derived quantities at `best_point`, (d,), with errors from `covariance` (d, d)."""
    points, steps = build_stencil(problem, best_point)
    derived, (stencil_values, global_estimates) = (
        {},
        compute_derived_with_pivot(problem, points, best_point, covariance),
    )
    for name, values in stencil_values.items():
        if not np.isfinite(values).all():
            continue
        slopes, error = (values[1:] - values[0]) / steps, None
        if covariance is not None and (has_variance := np.isfinite(covariance.diagonal())).any():
            sigma = np.sqrt(
                slopes[has_variance]
                @ covariance[np.ix_(has_variance, has_variance)]
                @ slopes[has_variance]
            )
            unconstrained_variation = np.abs(slopes * problem.domain.width)[~has_variance].sum()
            has_error = unconstrained_variation < 0.1 * sigma and not is_constant(
                name, values, sigma
            )
            error = float(sigma) if has_error else None
        derived[name] = Estimate(float(values[0]), error)
    return derived | global_estimates


def compute_derived_with_pivot(
    problem: Problem, points: Array, center: Array, covariance: Array | None
) -> tuple[dict[str, Array], dict[str, Estimate]]:
    """Compute the derived quantities, including those at the pivot redshift if there is one.

    Args:
        problem: The problem.
        points: The points at which to compute them, (n, d).
        center: The point at which the pivot is located, (d,).
        covariance: The covariance at `center`, (d, d), or None.

    Returns:
        The quantities that each point has, (n,), including w_p; and those that describe the whole
        result, z_p and the figure of merit.
    """
    derived, pivot = problem.derived(points), _find_pivot(problem, center, covariance)
    if pivot is None:
        return derived, {}
    global_estimates = {"zp": Estimate(pivot.z, None), "FoM": Estimate(pivot.figure_of_merit, None)}
    return derived | {"wp": problem.predict("w", pivot.z, points)}, global_estimates


class Pivot(NamedTuple):
    """The redshift at which w has the smallest variance, and 1 / √det Cov(w, wa)."""

    z: float
    figure_of_merit: float


def _find_pivot(problem: Problem, point: Array, covariance: Array | None) -> Pivot | None:
    """Return the pivot of any model with w and wa (Albrecht et al. 2006, astro-ph/0609591).

    It is None if either has no error, or if the variance of w(z) has no minimum inside the grid.
    """
    if covariance is None or not {"w", "wa"} <= set(problem.names):
        return None
    pair_indices = [problem.names.index(name) for name in ("w", "wa")]
    has_variance, (points, steps) = (
        np.isfinite(covariance.diagonal()),
        build_stencil(problem, point),
    )
    if (
        not has_variance[pair_indices].all()
        or (determinant := np.linalg.det(covariance[np.ix_(pair_indices, pair_indices)])) <= 0
    ):
        return None
    try:
        w = problem.predict("w", _PIVOT_REDSHIFTS, points)
    except InputError:
        return None
    slopes = ((w[1:] - w[0]) / steps[:, None])[has_variance]
    variances = np.sum(slopes * (covariance[np.ix_(has_variance, has_variance)] @ slopes), axis=0)
    if not 0 < (min_index := int(variances.argmin())) < len(_PIVOT_REDSHIFTS) - 1:
        return None
    previous_variance, min_variance, next_variance = variances[min_index - 1 : min_index + 2]
    shift = (previous_variance - next_variance) / (
        2 * (previous_variance - 2 * min_variance + next_variance)
    )
    return Pivot(
        float(_PIVOT_REDSHIFTS[min_index] + shift * _PIVOT_REDSHIFTS[1]), float(determinant**-0.5)
    )


class ChainColumns(NamedTuple):
    """Derived quantities, and the χ² of each data set and prior, each (n,)."""

    derived: dict[str, Array]
    chi2_parts: dict[str, Array]

    @property
    def finite_derived(self) -> dict[str, Array]:
        """The derived quantities that are finite for every sample, as getdist requires."""
        return {name: row for name, row in self.derived.items() if np.isfinite(row).all()}


def estimate_from_chain(
    name: str, values: Array, weights: Array, columns_without_error: Iterable[Array]
) -> Estimate:
    """Return the weighted mean and σ of the derived quantity `name`, with `values` (n,).

    A constant has no σ, and neither has a quantity that is correlated with any of
    `columns_without_error`, each (n,).
    """
    mean, covariance = compute_weighted_moments(values[:, None], weights)
    error = float(covariance[0, 0] ** 0.5)
    has_error = not is_constant(name, values, error) and all(
        abs(compute_correlation(values, other, weights)) < DEPENDENCE_CORRELATION
        for other in columns_without_error
    )
    return Estimate(float(mean[0]), error if has_error else None)
