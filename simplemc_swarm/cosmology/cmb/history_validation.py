"""Test whether the emulator's features describe a model's whole expansion history.

The features sample the history at a few redshifts and quadrature nodes, so they can omit a peak or
a step. These tests compare them with the history on a dense grid. They run on the points of a
result, and never inside χ². The tolerances were set by comparing peaked histories with CAMB.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from ...core.arrays import Array, Mask
from ..distances import compute_transverse_distance
from ..evaluation_plan import BackgroundSolution, EvaluationPlan
from ..expansion import HUBBLE_DISTANCE, prepare_e_squared, prepare_standard_components
from ..growth import INITIAL_REDSHIFT
from ..observables import Requirements
from ..quadrature import stack_nodes
from ..recombination import REFERENCE_ONE_PLUS_Z
from .features import EARLY_FRACTION_X

#: What a failure of each test means, in the order of the result's rows.
HISTORY_LIMITS = (
    "dark energy before z = 50, which must be close to a power of 1 + z with w <= 0",
    "dark energy from z = 5 to 50, which must have no large peak or step",
    "dark energy after z = 5, whose fraction of E² must not rise by over 0.25 into the past",
    "a feature of dark energy that is too narrow for the quadrature (give breakpoints around it)",
)

#: ln(1+z) at z = 5, which separates the late and the intermediate tests.
_X_LATE = float(np.log(6.0))
#: ln(1+z) at z = 50, which separates the intermediate and the early tests.
_X_EARLY = float(np.log(1 + INITIAL_REDSHIFT))
#: ln(1+z) at the reference epoch of last scattering.
_X_LAST_SCATTERING = float(np.log(REFERENCE_ONE_PLUS_Z))
#: The grid ends at nucleosynthesis, z = 10¹⁰, where the expansion rate sets the helium abundance.
_X_END = float(np.log(1e10))
#: The fine cell width in x = ln(1+z). Each cell has the two nodes of a Gauss rule. After z = 5,
#: where
#: dark energy dominates E², cells are half as wide.
_FINE_CELL_WIDTH = 0.005
#: The cell width for the points of a batch beyond the first `_FINE_POINT_COUNT`.
_COARSE_CELL_WIDTH = 0.05
#: The first points of a batch use the fine cells. That covers the best fit and all points of a fit,
#: and enough samples of a posterior to find a narrow feature that many of them have.
_FINE_POINT_COUNT = 128
#: The x through which the reference power laws pass: three for z = 5 to 50, and two before that.
_ANCHORS = np.append(np.linspace(_X_LATE, _X_EARLY, 3), EARLY_FRACTION_X[:2])[:, None]
#: Points per evaluation of the model, which limits each array to a few MB.
_CHUNK_SIZE = 32

#: The allowed deviation from the power law before z = 50, as a fraction of E². It moves χ² by 0.1.
_EARLY_ABSOLUTE_TOLERANCE = 1e-4
#: The additional allowed deviation, relative to the power law.
_EARLY_RELATIVE_TOLERANCE = 0.05
#: The increase of that relative tolerance per unit of a. It admits the factor exp(3 wa a) of CPL.
_EARLY_RELATIVE_TOLERANCE_PER_A = 10.0
#: The allowed ∫ |deviation| dx of dark energy's fraction of E², from z = 5 to 50.
_INTERMEDIATE_TOLERANCE = 0.015
#: The allowed rise of that fraction from any z to a higher one, up to z = 5. The error in χ² grows
#: as its square, and is about 0.7 for a peak at this limit.
_MAX_LATE_RISE = 0.25
#: The allowed relative error of the distance to last scattering: 0.1 of Planck's error on θ*.
_DISTANCE_TOLERANCE = 3e-5
#: The allowed error of the feature `dark_energy_0`, which is ∫ fraction dx up to z = 50.
_FRACTION_INTEGRAL_TOLERANCE = 1e-3


def prepare_history_check(plan: EvaluationPlan) -> Callable[[BackgroundSolution, Array], Mask]:
    """Return the function that tests each point's history.

    Its arguments are the solved background, and the feature `dark_energy_0` of each point, (n,).
    It returns True where a point exceeds each of `HISTORY_LIMITS`, (4, n). NaN exceeds a limit.
    """
    plan.add_requirements(Requirements("theta_star", "r_star", "z_star", "h", "Ok"))
    model, space = plan.model, plan.space
    if model.dark_energy is None and model.friedmann is None:
        return lambda _, integral: np.zeros((len(HISTORY_LIMITS), len(integral)), bool)
    variable_breakpoints = [x for x in model.get_breakpoints(space) if callable(x)]
    fixed_breakpoints = np.array([x for x in model.get_breakpoints(space) if not callable(x)])[
        :, None
    ]

    def prepare_grid(cell_width: float, *breakpoints: Array) -> Callable[[Array], Array]:
        # With an edge at each breakpoint, the Gauss rule stays accurate across a step.
        edges = stack_nodes(_build_cell_edges(cell_width), fixed_breakpoints, *breakpoints)
        return _prepare_measures(plan, np.sort(np.clip(edges, 0, _X_END), axis=0))

    prepare_shared_grid = cache(prepare_grid)

    def measure_chunk(table: Array, start: int) -> Array:
        chunk = table[:, start : start + _CHUNK_SIZE]
        cell_width = _FINE_CELL_WIDTH if start < _FINE_POINT_COUNT else _COARSE_CELL_WIDTH
        if not variable_breakpoints:
            return prepare_shared_grid(cell_width)(chunk)
        return prepare_grid(
            cell_width, *(np.nan_to_num(x(chunk))[None] for x in variable_breakpoints)
        )(chunk)

    @np.errstate(all="ignore")
    def check_history(solution: BackgroundSolution, fraction_integral: Array) -> Mask:
        table, observables = solution.table, solution.observables
        early_excess, deviation, late_rise, dense_integral, radial, last_slope = np.hstack(
            [measure_chunk(table, start) for start in range(0, table.shape[1], _CHUNK_SIZE)]
        )
        radial += last_slope * np.log((1 + observables["z_star"]) / REFERENCE_ONE_PLUS_Z)
        distance = (
            compute_transverse_distance(radial[None], observables["Ok"])[0]
            * HUBBLE_DISTANCE
            / observables["h"]
        )
        distance_error = distance * observables["theta_star"] / observables["r_star"] - 1
        is_resolved = np.abs(distance_error) <= _DISTANCE_TOLERANCE
        is_resolved &= np.abs(dense_integral - fraction_integral) <= _FRACTION_INTEGRAL_TOLERANCE
        return ~np.array(
            [
                early_excess <= 0,
                deviation <= _INTERMEDIATE_TOLERANCE,
                late_rise <= _MAX_LATE_RISE,
                is_resolved,
            ]
        )

    return check_history


def _build_cell_edges(cell_width: float) -> Array:
    """Return cell edges from x = 0 to `_X_END` that include the limits of each test, (k, 1)."""
    limits = (0, _X_LATE, _X_EARLY, _X_LAST_SCATTERING, _X_END)
    widths = (cell_width / 2, cell_width, cell_width, cell_width)
    segments = [
        np.linspace(low, high, round((high - low) / width), endpoint=False)
        for (low, high), width in zip(pairwise(limits), widths, strict=True)
    ]
    return np.concatenate((*segments, [_X_END]))[:, None]


def _prepare_measures(plan: EvaluationPlan, edges: Array) -> Callable[[Array], Array]:
    """Return the function from a table to six measures of each history, (6, n).

    They are the largest deviation before z = 50 less its tolerance; the integrated deviation from
    z = 5 to 50; the largest rise after z = 5; the feature `dark_energy_0`; and the radial distance
    to `REFERENCE_ONE_PLUS_Z` in c/H0, with its derivative by x there.

    Args:
        plan: Gives the model and its parameters.
        edges: Sorted cell edges in x = ln(1+z), (k + 1, 1) or (k + 1, n).
    """
    widths = np.diff(edges, axis=0).repeat(2, axis=0) / 2
    offsets = np.tile([1 - 3**-0.5, 1 + 3**-0.5], len(edges) - 1)[:, None]
    x = edges[:-1].repeat(2, axis=0) + offsets * widths
    nodes = stack_nodes(x, _ANCHORS, np.array([[_X_LAST_SCATTERING]]))
    get_e_squared = prepare_e_squared(plan.model, plan.space, nodes)
    get_standard = prepare_standard_components(plan.model, plan.space, nodes)

    def select_cells(low: float, high: float) -> tuple[slice, Array]:
        """Return the rows that any point has in this range of x, and their weights in it."""
        is_inside = (low < x) & (x < high)
        first_row, last_row = np.flatnonzero(is_inside.any(axis=1))[[0, -1]]
        return slice(first_row, last_row + 1), (widths * is_inside)[first_row : last_row + 1]

    early_rows, early_weights = select_cells(_X_EARLY, np.inf)
    intermediate_rows, intermediate_weights = select_cells(_X_LATE, _X_EARLY)
    late_rows, late_weights = select_cells(0, _X_LATE)
    growth_rows, growth_weights = select_cells(0, _X_EARLY)
    distance_rows, distance_weights = select_cells(0, _X_LAST_SCATTERING)
    distance_weights = distance_weights * np.exp(x[distance_rows])
    get_matter = plan.space.build_linear_function(
        np.zeros_like(x[growth_rows]), Om=np.exp(3 * x[growth_rows]), Ok=np.exp(2 * x[growth_rows])
    )
    relative_tolerance = _EARLY_RELATIVE_TOLERANCE_PER_A * np.exp(-x[early_rows])
    relative_tolerance += _EARLY_RELATIVE_TOLERANCE

    def compute_measures(table: Array) -> Array:
        e_squared = get_e_squared(table)
        density = e_squared - get_standard(table)
        anchors = density[len(x) : -1]

        def interpolate_density(index: int, rows: slice, max_w: float) -> Array:
            """Return the power law from anchor `index` to the next, with -3 <= w <= max_w."""
            start, end = _ANCHORS[index : index + 2]
            exponent = np.log(anchors[index + 1] / anchors[index]) / (end - start)
            # fmax also replaces the NaN of a density that changes sign between the anchors.
            exponent = np.fmin(np.fmax(exponent, -6), 3 * (1 + max_w))
            return anchors[index] * np.exp(exponent * (x[rows] - start))

        reference = interpolate_density(3, early_rows, max_w=0)
        excess = np.abs(density[early_rows] - reference) - relative_tolerance * np.abs(reference)
        excess = np.where(early_weights > 0, excess / np.abs(e_squared[early_rows]), 0)
        reference = np.where(
            x[intermediate_rows] < _ANCHORS[1],
            *(interpolate_density(index, intermediate_rows, max_w=1 / 3) for index in (0, 1)),
        )
        deviation = np.abs(density[intermediate_rows] - reference) / e_squared[intermediate_rows]
        fraction = density[late_rows] / e_squared[late_rows]
        rise = fraction - np.minimum.accumulate(fraction, axis=0)
        return np.array(
            [
                excess.max(axis=0) - _EARLY_ABSOLUTE_TOLERANCE,
                (deviation * intermediate_weights).sum(axis=0),
                np.where(late_weights > 0, rise, 0).max(axis=0),
                ((1 - get_matter(table) / e_squared[growth_rows]) * growth_weights).sum(axis=0),
                (distance_weights / np.sqrt(e_squared[distance_rows])).sum(axis=0),
                REFERENCE_ONE_PLUS_Z / np.sqrt(e_squared[-1]),
            ]
        )

    return compute_measures
