"""Comoving distances and the age, from any E²."""

from functools import partial

import numpy as np

from ..core.arrays import NAN, Array, sum_squares
from .adaptive_quadrature import QuadratureRule
from .evaluation_plan import BackgroundSolution, EvaluationPlan, ObservableFunction
from .observables import Observables
from .quadrature import Grid

#: The largest accepted norm of the integrand's last Chebyshev coefficients. The integrand is 1 at
#: z = 0, and the error of a distance is well below this norm.
DISTANCE_TOLERANCE = 2e-6
#: 1 / H0, in Gyr / h.
_HUBBLE_TIME = 9.777922
#: The age is integrated to this ln(1+z); less than 1e-8 of it lies beyond.
_AGE_LIMIT = 12.0


def provide_distances(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `D_M`, the transverse comoving distance, and `D_H` = 1/E, both in c/H0.

    A point whose E² almost vanishes, so that its distances diverge, is reported as unsolved.
    """
    space, limits, hubble_x = (
        plan.space,
        *(np.log1p(plan.requirements.get_redshifts(k)) for k in ("D_M", "D_H")),
    )
    # The grid also spans the redshifts of D_H, so that a divergence below them is detected.
    end, has_limits = max(limits.max(initial=0), hubble_x.max(initial=0)), len(limits) > 0
    rows, limits = plan.add_samples(hubble_x), limits if has_limits else np.array([end])
    quadrature = plan.add_quadrature(
        build_distance_rule, limits, plan.model.get_breakpoints(space), end=end
    )
    quadrature.select_initial_level(space.likely_probes)
    is_flat, curvature_row = space.fixed.get("Ok") == 0, space.row["Ok"]

    def compute_distances(solution: BackgroundSolution) -> Observables:
        radial, inverse_e = solution.integrals[quadrature], solution.inverse_e[rows]
        if not has_limits:
            return {"D_M": radial[:0], "D_H": np.where(np.isnan(radial), NAN, inverse_e)}
        distance = (
            radial
            if is_flat
            else compute_transverse_distance(radial, solution.table[curvature_row])
        )
        return {"D_M": distance, "D_H": inverse_e}

    return compute_distances


def provide_age(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `age_of_universe` = ∫ dz / ((1+z) H), in Gyr."""
    breakpoints, h_row = [*plan.model.get_breakpoints(plan.space), 2.5], plan.space.row["h"]
    quadrature = plan.add_quadrature(
        partial(build_distance_rule, power=0), np.array([_AGE_LIMIT]), breakpoints
    )
    quadrature.select_initial_level(plan.space.likely_probes, resolved_fraction=0.9, max_order=64)
    return lambda solution: {
        "age_of_universe": _HUBBLE_TIME / solution.table[h_row] * solution.integrals[quadrature][0]
    }


def build_distance_rule(
    grid: Grid, tolerance: float = DISTANCE_TOLERANCE, power: int = 1
) -> QuadratureRule:
    """Return the rule for ∫ (1+z)^power dx / E up to each limit of `grid`, with x = ln(1+z).

    Args:
        grid: The nodes and the upper limits.
        tolerance: The largest accepted norm of the integrand's last Chebyshev coefficients.
        power: 1 gives the radial comoving distance, and 0 the lookback time.
    """
    weight = np.exp(power * grid.nodes)
    integrate_to_limits = grid.optimize_linear_map(
        lambda f: grid.integrate_to_limits(f * weight, grid.limits), len(grid.limits)
    )
    compute_tail = grid.optimize_panel_map(lambda f: grid.compute_tail(f * weight) / tolerance)

    def integrate_distances(table: Array, inverse_e: Array) -> tuple[Array, Array]:
        return integrate_to_limits(inverse_e), sum_squares(compute_tail(inverse_e))

    return QuadratureRule(grid.nodes, integrate_distances)


def compute_transverse_distance(radial: Array, curvature: Array) -> Array:
    """Return D_M = sinh(√Ok χ) / √Ok, (k, n), which is a sine for Ok < 0.

    Args:
        radial: The radial comoving distance χ in c/H0, (k, n).
        curvature: Ok, (n,).
    """
    sqrt_curvature = np.maximum(np.sqrt(np.abs(curvature)), 1e-100)
    angle = radial * sqrt_curvature
    distance = np.sinh(angle)
    is_closed = curvature < 0
    distance[:, is_closed] = np.sin(angle[:, is_closed])
    distance /= sqrt_curvature
    return distance
