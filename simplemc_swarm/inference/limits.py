"""Detect posteriors that a bound truncates, and quote them as one-sided limits."""

from collections.abc import Mapping
from itertools import compress

import msgspec
import numpy as np

from ..core.arrays import Array
from ..core.formatting import append_power_of_ten, format_mantissas
from ..core.problem import Problem
from .confidence_levels import ONE_SIGMA

#: The confidence level of a one-sided limit.
LIMIT_LEVEL = 0.95
# A bound truncates a posterior if the zone next to it holds enough of the samples and of their
# variance. The following values detect a Gaussian that is truncated within about 2σ.
#: The width of that zone, as a fraction of the distance from the mean to the bound.
_EDGE_ZONE_WIDTH = 0.1
#: The fraction of the samples that the zone must exceed.
_MIN_EDGE_SAMPLE_FRACTION = 0.004
#: The fraction of the variance that the zone must exceed.
_MIN_EDGE_VARIANCE_FRACTION = 0.06
#: A quantity inherits the limit of a parameter with which its correlation exceeds this.
_INHERITANCE_CORRELATION = 0.95
#: A quantity with at least this correlation to a parameter without an error has none either.
DEPENDENCE_CORRELATION = 0.1
#: A bound affects a parameter whose correlation with the truncated one exceeds this.
_AFFECTED_CORRELATION = 0.05


class Limit(msgspec.Struct, frozen=True):
    """A 95% limit: one of `lower` and `upper`, or neither if the data constrain neither side."""

    lower: float | None
    upper: float | None
    #: A description of the bounds that truncate the posterior.
    bounds: str
    #: The posterior's σ, which sets the number of significant digits.
    scale: float
    #: Whether only a physical bound truncates it, so that no choice of prior affects the others.
    physical: bool = False

    def format_inequality(self, low: str, high: str) -> str:
        """Return "< `high`" or "> `low`" for the side that the data constrain; empty for none."""
        if self.upper is not None:
            return f"< {high}"
        return "" if self.lower is None else f"> {low}"

    def __str__(self) -> str:
        endpoint = self.upper or self.lower or 0.0
        (mantissa,), exponent = format_mantissas([endpoint], self.scale or abs(endpoint) or 1.0)
        inequality = self.format_inequality(*[append_power_of_ten(mantissa, exponent)] * 2)
        return f"{inequality} ({LIMIT_LEVEL:.0%})" if inequality else "unconstrained"


def compute_weighted_quantiles(values: Array, weights: Array, levels: tuple[float, ...]) -> Array:
    """Return the weighted quantiles of `values`, (n,) or (n, d), along their first axis."""
    return np.quantile(values, levels, 0, weights=weights, method="inverted_cdf")


def find_limits(problem: Problem, samples: Array, weights: Array) -> dict[str, Limit]:
    """Return the limit of each parameter whose posterior, `samples` (n, d), a bound truncates."""
    limits = {}
    for index, parameter in enumerate(problem.parameters):
        values = samples[:, index]
        edges, names = _find_effective_bounds(problem, index, values)
        is_truncated_below, is_truncated_above = (
            _is_truncated(values, weights, edge) for edge in edges
        )
        if parameter.periodic and is_truncated_below and is_truncated_above:
            limits[parameter.name] = _build_limit(
                values,
                weights,
                is_truncated_below,
                is_truncated_above,
                "its period",
                is_physical=True,
            )
        elif not parameter.periodic and (is_truncated_below or is_truncated_above):
            bounds = " and ".join(compress(names, (is_truncated_below, is_truncated_above)))
            is_physical = bool(not is_truncated_above and edges[0] == parameter.floor)
            limits[parameter.name] = _build_limit(
                values, weights, is_truncated_below, is_truncated_above, bounds, is_physical
            )
    columns = dict(zip(problem.names, samples.T, strict=True))
    return limits | find_inherited_limits(limits, columns, columns, weights)


def find_inherited_limits(
    limits: Mapping[str, Limit],
    parameters: Mapping[str, Array],
    quantities: Mapping[str, Array],
    weights: Array,
) -> dict[str, Limit]:
    """Return limits for quantities that are almost fully correlated with a limited parameter.

    For example, H0 inherits the limit of h.

    Args:
        limits: The known limits, by name.
        parameters: The samples of each parameter, (n,), by name.
        quantities: The samples of each quantity that may inherit a limit, (n,), by name.
        weights: The weights of the samples, (n,).
    """
    inherited = {}
    for name, values in quantities.items():
        if name in limits:
            continue
        for source in (candidate for candidate in parameters if candidate in limits):
            limit = limits[source]
            coefficient = compute_correlation(values, parameters[source], weights)
            if abs(coefficient) > _INHERITANCE_CORRELATION:
                is_truncated_below, is_truncated_above = limit.lower is None, limit.upper is None
                truncated_sides = (
                    (is_truncated_below, is_truncated_above)
                    if coefficient > 0
                    else (is_truncated_above, is_truncated_below)
                )
                inherited[name] = _build_limit(
                    values, weights, *truncated_sides, limit.bounds, limit.physical
                )
                break
    return inherited


def compute_one_sided_interval(limit: Limit, values: Array, weights: Array) -> list[float] | None:
    """Return the 68% interval that begins at the bound, and so contains the mode.

    It is None if the data constrain neither side.
    """
    if limit.upper is not None:
        return compute_weighted_quantiles(values, weights, (0, ONE_SIGMA)).tolist()
    if limit.lower is not None:
        return compute_weighted_quantiles(values, weights, (1 - ONE_SIGMA, 1)).tolist()
    return None


def collect_truncation_warnings(
    limits: Mapping[str, Limit], columns: Mapping[str, Array], weights: Array
) -> list[str]:
    """Return a warning for each non-physical bound that truncates the posterior.

    The warning also names the other `columns`, each (n,), that the bound affects.
    """
    names_by_bound: dict[str, list[str]] = {}
    for name, limit in limits.items():
        if not limit.physical:
            names_by_bound.setdefault(limit.bounds, []).append(name)
    warnings = []
    for bounds, names in names_by_bound.items():
        affected_names = [
            other
            for other, values in columns.items()
            if other not in names
            and abs(compute_correlation(values, columns[names[0]], weights)) > _AFFECTED_CORRELATION
        ]
        suffix = f", which also shapes {', '.join(affected_names)}" if affected_names else ""
        warnings.append(f"the posterior of {', '.join(names)} is cut by {bounds}{suffix}")
    return warnings


def compute_correlation(first: Array, second: Array, weights: Array) -> float:
    """Return the weighted correlation of two columns, (n,); 0 if either is constant."""
    (first_variance, covariance), (_, second_variance) = np.cov(
        first, second, aweights=weights, ddof=0
    )
    return (
        float(covariance / np.sqrt(first_variance * second_variance))
        if first_variance * second_variance > 0
        else 0.0
    )


def _is_truncated(values: Array, weights: Array, edge: float) -> bool:
    """Return whether the bound at `edge` truncates the distribution of `values`, (n,)."""
    distance = abs(edge - np.average(values, weights=weights))
    edge_fraction = np.average(np.abs(values - edge) < _EDGE_ZONE_WIDTH * distance, weights=weights)
    variance = _compute_standard_deviation(values, weights) ** 2
    return bool(
        edge_fraction > _MIN_EDGE_SAMPLE_FRACTION
        and edge_fraction * distance**2 > _MIN_EDGE_VARIANCE_FRACTION * variance
    )


def _compute_standard_deviation(values: Array, weights: Array) -> float:
    return float(np.sqrt(np.cov(values, aweights=weights, ddof=0)))


def _build_limit(
    values: Array,
    weights: Array,
    is_truncated_below: bool,
    is_truncated_above: bool,
    bounds: str,
    is_physical: bool,
) -> Limit:
    lower, upper = compute_weighted_quantiles(
        values, weights, (1 - LIMIT_LEVEL, LIMIT_LEVEL)
    ).tolist()
    lower = None if is_truncated_below else lower
    upper = None if is_truncated_above else upper
    return Limit(lower, upper, bounds, _compute_standard_deviation(values, weights), is_physical)


def _find_effective_bounds(problem: Problem, index: int, values: Array) -> tuple[Array, list[str]]:
    """Return the two bounds of the parameter `index`, and their descriptions.

    A constraint on that parameter alone also counts as a bound. A periodic parameter's bounds are
    one period apart, and centered on the range of its samples, `values` (n,).
    """
    parameter = problem.parameters[index]
    edges, names = (
        problem.bounds[index].copy(),
        [parameter.describe_bound(0), parameter.describe_bound(1)],
    )
    if parameter.periodic:
        return (values.min() + values.max() + np.array([-1, 1]) * np.ptp(edges)) / 2, names
    for constraint in problem.constraints:
        if np.flatnonzero(constraint.slopes).tolist() == [index]:
            position = -constraint.constant / constraint.slopes[index]
            side = int(constraint.slopes[index] > 0)
            if edges[0] < position < edges[1]:
                edges[side], names[side] = position, f"the constraint {constraint.text}"
    return edges, names
