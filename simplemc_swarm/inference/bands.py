"""Express a result's uncertainty for figures: bands around curves, and covariances for ellipses."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.model_interface import PlotCurves, QuantileBand
from ..core.problem import Problem
from .error_propagation import build_stencil, compute_derived_with_pivot
from .result import Result

#: The number of draws from which a band's quantiles are computed.
_DRAW_COUNT = 2000


def _draw_seeded_samples(result: Result) -> Array:
    """Return points, (n, d), from the result's uncertainty. Every call gives the same points."""
    return result.draw_samples(_DRAW_COUNT, np.random.default_rng(result.seed))


def require_problem(result: Result, purpose: str) -> Problem:
    """Return the result's problem, or raise an `InputError` that says `purpose` needs one."""
    if result.problem is None:
        raise InputError(
            f"{purpose} needs problem=, since that of {result.title} cannot be rebuilt: "
            "it contains user-defined or SimpleMC code, or its files have changed"
        )
    return result.problem


@np.errstate(all="ignore")
def compute_fitted_curves(result: Result) -> PlotCurves:
    """Return the data with the fitted curves, and w(z); no curves if the result has no problem."""
    if result.problem is None:
        return PlotCurves([], None)
    return result.problem.physics.compute_plot_curves(
        result.best_point, _draw_seeded_samples(result)
    )


def compute_prediction_band(
    result: Result, quantity: str, z: Array, pivot: tuple[Array, Array] | None = None
) -> QuantileBand:
    """Return the best fit's prediction of a quantity, with its uncertainty band.

    Args:
        result: The result whose uncertainty the band shows.
        quantity: A name that `Problem.predict` accepts.
        z: The redshifts, (k,).
        pivot: Redshifts and weights, each (m,). Every draw is then shifted so that its weighted
            mean at those redshifts equals the best fit's.
    """
    points = np.vstack((result.best_point, _draw_seeded_samples(result)))
    predict = partial(require_problem(result, f"a figure of {quantity}").predict, quantity)
    values = predict(z, points)
    if pivot:
        means = values @ [
            pivot[1] @ np.interp(pivot[0], z, basis_vector) for basis_vector in np.eye(len(z))
        ]
        values += (means[0] - means)[:, None]
    return QuantileBand.from_samples(z, values.T)


def compute_joint_covariance(result: Result, names: Sequence[str]) -> Array:
    """Return the first-order covariance, (k, k), of k parameters or derived quantities.

    Each of `names` must have an error.
    """
    assert result.covariance is not None
    free_names, identity = list(result.best_fit), np.eye(len(result.best_fit))
    gradients = dict(zip(free_names, identity, strict=True))
    if not set(names) <= set(free_names):
        problem = require_problem(result, "an ellipse of a derived quantity")
        points, steps = build_stencil(problem, result.best_point)
        derived = compute_derived_with_pivot(problem, points, result.best_point, result.covariance)[
            0
        ]
        gradients |= {name: (values[1:] - values[0]) / steps for name, values in derived.items()}
    jacobian = np.array([gradients[name] for name in names])
    return jacobian @ np.nan_to_num(result.covariance) @ jacobian.T
