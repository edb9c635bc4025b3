"""Scale the search box, the region in which searches and samplers work, to the curvature of χ².

Finite differences and starting points are fractions of the box, so it must resolve χ². It is only a
numerical device: minima, errors and ln Z refer to the bounds.
"""

import numpy as np

from ..core.arrays import Array, Mask
from ..core.problem import Problem

#: A box is too wide if the second difference of χ² exceeds 1 at this fraction of its width.
_PROBE_STEP = 1e-5
#: The width of a shrunk box as a fraction of the previous one, which leaves it at least 100σ wide.
SHRINK_FACTOR = 1e-3
#: Floating point cannot take differences in a box narrower than this fraction of its coordinates.
MIN_RELATIVE_WIDTH = 1e-7
#: The maximum number of tenfold reductions of a box, since none resolves a discontinuity of χ².
_MAX_DECADES = 30
#: With this step, `find_widest_box` gives 10 to 100 conditional σ, which suits a search best.
SEARCH_BOX_STEP = 1e-2
#: BFGS stalls in a box whose widths, in units of σ, differ by much more than this factor.
_MAX_ASPECT_RATIO = 100
#: Two steps of this fraction of the bounds fit on at least one side of any point.
_FLATNESS_STEP = 0.24
#: The positions of the probes along each axis, in steps.
_PROBE_OFFSETS = np.array([0, 1, 2, -1, -2])


def get_probe_cost(problem: Problem) -> int:
    """Return the number of evaluations that `find_unresolved_axes` makes."""
    return len(_PROBE_OFFSETS) * len(problem.names)


def find_boxed_axes(problem: Problem) -> Mask:
    """Return, for each parameter, whether its box is only a part of its range: (d,)."""
    return np.array(
        [parameter.box is not None and not parameter.periodic for parameter in problem.parameters]
    )


@np.errstate(all="ignore")
def find_unresolved_axes(problem: Problem, point: Array, step: float = _PROBE_STEP) -> Mask:
    """Return the axes, (d,), along which χ² is sharply curved, or invalid, on both sides.

    Args:
        problem: Its box sets the length of the steps.
        point: The center of the probes, (d,).
        step: The distance between probes, as a fraction of the box.
    """
    domain = problem.domain
    points = point[:, None] + np.kron(np.diag(step * domain.width), _PROBE_OFFSETS)
    is_inside = ((points >= domain.reach[:, :1]) & (points <= domain.reach[:, 1:])).all(axis=0)
    chi2 = problem.compute_chi2(np.where(is_inside, points, point[:, None]))
    central, *sides = np.where(is_inside, chi2, np.inf).reshape(len(point), -1).T
    curvatures = [np.abs(central - 2 * near + far) for near, far in (sides[:2], sides[2:])]
    is_unresolved: Mask = np.isfinite(central) & ~(np.fmin(*curvatures) < 1)
    is_unresolved &= domain.width > 10 * MIN_RELATIVE_WIDTH * np.abs(point)
    is_unresolved[domain.periodic] = False
    return is_unresolved


def center_box(problem: Problem, point: Array, widths: Array, axes: Mask) -> Problem:
    """Return the problem with `point` as its start, and a new box around that.

    Args:
        problem: The problem.
        point: The center, (d,).
        widths: The widths of the box, (d,), before it is clipped to the hard bounds. A parameter
            whose width covers its hard bounds gets its bounds as its box.
        axes: The parameters whose box changes, (d,). Periodic ones never do.
    """
    half_widths = np.maximum(widths, MIN_RELATIVE_WIDTH * np.abs(point)) / 2
    hard_bounds = problem.domain.reach
    boxes = np.clip(point + np.outer((-1, 1), half_widths), *hard_bounds.T).T
    parameters = []
    for index, parameter in enumerate(problem.parameters):
        box = parameter.box
        if axes[index] and not parameter.periodic:
            low, high = boxes[index].tolist()
            box = None if (boxes[index] == hard_bounds[index]).all() else (low, high)
        parameters.append(parameter._replace(value=float(point[index]), box=box))
    return problem.with_parameters(parameters)


def shrink_search_region(problem: Problem, point: Array) -> Problem | None:
    """Return the problem in a smaller box around `point`, (d,); None if its box resolves χ²."""
    axes = find_unresolved_axes(problem, point)
    if not axes.any():
        return None
    return center_box(problem, point, SHRINK_FACTOR * problem.domain.width, axes)


def find_widest_box(
    problem: Problem, point: Array, axes: Mask, step: float = _PROBE_STEP, budget: float = np.inf
) -> tuple[Problem, int]:
    """Find the widest box around `point` that resolves χ²: the bounds, unless they are too wide.

    Args:
        problem: The problem.
        point: The center, (d,).
        axes: The parameters whose box may change, (d,).
        step: A narrowed box is between 0.1 / `step` and 1 / `step` conditional σ wide.
        budget: The maximum number of evaluations. If it is too small, `problem` is returned.

    Returns:
        The problem in that box, and the number of evaluations.
    """
    resized_problem = center_box(problem, point, np.full(len(point), np.inf), axes)
    evaluation_count = 0
    for _ in range(_MAX_DECADES):
        if evaluation_count + get_probe_cost(problem) > budget:
            return problem, evaluation_count
        evaluation_count += get_probe_cost(problem)
        unresolved_axes = axes & find_unresolved_axes(resized_problem, point, step)
        if not unresolved_axes.any():
            break
        resized_problem = center_box(
            resized_problem, point, resized_problem.domain.width / 10, unresolved_axes
        )
    return resized_problem, evaluation_count


def balance_starting_box(problem: Problem, budget: float) -> tuple[Problem, int]:
    """Replace a starting region whose widths are out of proportion to the curvature of χ².

    Args:
        problem: The problem. Without a starting region, or a valid start, it is returned as it is.
        budget: The maximum number of evaluations.

    Returns:
        The problem to search, and the number of evaluations.
    """
    if not find_boxed_axes(problem).any() or budget < 2 * get_probe_cost(problem):
        return problem, 0
    if np.isinf(problem.chi2(problem.start)):
        return problem, 1
    axes = np.array(
        [not (parameter.reach or parameter.periodic) for parameter in problem.parameters]
    )
    # A parameter without effect at the start has no scale there, so it keeps its box.
    unboxed_problem = center_box(problem, problem.start, np.full(len(axes), np.inf), axes)
    axes &= find_unresolved_axes(unboxed_problem, problem.start, _FLATNESS_STEP)
    evaluation_count = 1 + get_probe_cost(problem)
    balanced_problem, cost = find_widest_box(
        problem, problem.start, axes, SEARCH_BOX_STEP, budget - evaluation_count
    )
    ratios = np.append(problem.domain.width / balanced_problem.domain.width, 1)
    is_unbalanced = ratios.max() > _MAX_ASPECT_RATIO * ratios.min()
    return (balanced_problem if is_unbalanced else problem), evaluation_count + cost
