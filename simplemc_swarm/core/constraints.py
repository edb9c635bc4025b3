"""Inequalities between parameters, such as ``w + wa < 0``. Their text is never executed."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array, Mask
from .errors import InputError, match_name

#: An unsigned decimal number, with an optional exponent.
_NUMBER_PATTERN = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
#: One term of a sum. The groups are the sign, the coefficient and the name.
_TERM_PATTERN = re.compile(rf"\s*([+-])\s*(?:({_NUMBER_PATTERN})\s*(?:\*\s*)?)?([A-Za-z_]\w*)?\s*")


class UnknownQuantityError(InputError):
    """A constraint names something that is neither a parameter nor derivable in this problem."""


class Constraint(NamedTuple):
    """The inequality ``slopes @ point + constant < 0``, or a nonlinear `predicate`."""

    text: str
    slopes: Array
    constant: float
    #: For a nonlinear constraint: maps points (d, n) to whether each satisfies it, (n,).
    predicate: Callable[[Array], Mask] | None = None
    #: For a smooth nonlinear constraint: maps points to values that are negative if it is
    #: satisfied.
    violation_function: Callable[[Array], Array] | None = None

    def is_satisfied(self, columns: Array) -> Mask:
        """Return whether each of the points `columns`, (d, n), satisfies the constraint."""
        if self.predicate:
            return self.predicate(columns)
        return self.slopes.dot(columns) < -self.constant

    def is_equivalent_to(self, other: Constraint) -> bool:
        has_same_coefficients = self.constant == other.constant and np.array_equal(
            self.slopes, other.slopes
        )
        return has_same_coefficients and self.predicate is other.predicate


def parse_constraint(text: str, names: Sequence[str], fixed: Mapping[str, float]) -> Constraint:
    """Parse a linear inequality.

    Args:
        text: Two sums of names and numbers, separated by <, <=, > or >=.
        names: The variables, in the order of the resulting slopes.
        fixed: Values of fixed parameters, which are added to the constant.

    Raises:
        UnknownQuantityError: If `text` has a name that is in neither `names` nor `fixed`.
        InputError: If `text` is not such an inequality.
    """
    sides = re.split(r"([<>])=?", text.replace("−", "-"))
    syntax_message = (
        f"expected an inequality of parameters and numbers, such as w + wa < 0, got '{text}'"
    )
    if len(sides) != 3:
        raise InputError(syntax_message)
    slopes, constant = np.zeros(len(names)), 0.0
    direction = 1 if sides[1] == "<" else -1
    for side, orientation in ((sides[0].strip(), direction), (sides[2].strip(), -direction)):
        side, position = side if side.startswith(("+", "-")) else f"+{side}", 0
        while position < len(side):
            term = _TERM_PATTERN.match(side, position)
            if not term or not (term[2] or term[3]):
                raise InputError(syntax_message)
            factor = orientation * float(term[1] + (term[2] or "1"))
            try:
                name = term[3] and match_name(term[3], [*names, *fixed], "parameter")
            except InputError as error:
                raise UnknownQuantityError(str(error)) from None
            if name in names:
                slopes[names.index(name)] += factor
            else:
                constant += factor * fixed.get(name, 1.0)
            position = term.end()
    if "=" in text:
        constant = float(np.nextafter(constant, -np.inf))
    return Constraint(text, slopes, constant)


def build_function_constraint(
    text: str, function: Callable[[Array], Array], constant: float, probes: Array
) -> Constraint:
    """Build the constraint ``function(points) + constant < 0``.

    If `function` is proportional to one parameter, as H0 is to h, the constraint is linear.

    Args:
        text: The inequality as the user wrote it.
        function: Maps points (d, n) to values (n,).
        constant: The constant term.
        probes: Points (d, n) on which proportionality is tested.
    """
    values = function(probes)
    for index, row in enumerate(probes):
        factor = float(f"{values[-1] / row[-1]:.9g}") if row[-1] else 0.0
        if np.allclose(values, factor * row, rtol=1e-12, atol=0):
            return Constraint(text, factor * np.eye(len(probes))[index], constant)

    def compute_violation(points: Array) -> Array:
        return function(points) + constant

    return Constraint(
        text,
        np.zeros(len(probes)),
        -1.0,
        lambda points: compute_violation(points) < 0,
        compute_violation,
    )


def linearize_constraint(
    compute_violation: Callable[[Array], Array],
    from_unit: Callable[[Array], Array],
    unit_points: Array,
) -> tuple[Array, Array]:
    """Linearize a nonlinear constraint by finite differences.

    Args:
        compute_violation: Maps parameter values (d, n) to values (n,) that are negative where the
            constraint is satisfied.
        from_unit: Maps unit-cube coordinates (d, n) to parameter values.
        unit_points: Points of the unit cube, (k, d).

    Returns:
        The signed distance beyond the constraint's boundary, (k,), and its unit normal, (k, d).
    """
    point_count, dimension = unit_points.shape
    steps = np.copysign(1e-6, 0.5 - unit_points)
    stencil = unit_points[:, None] + steps[:, None] * np.eye(dimension + 1, dimension, -1)
    values = compute_violation(from_unit(stencil.reshape(-1, dimension).T)).reshape(
        point_count, dimension + 1
    )
    slopes = (values[:, 1:] - values[:, :1]) / steps
    gradient_norms = np.linalg.norm(slopes, axis=1)
    return values[:, 0] / gradient_norms, slopes / gradient_norms[:, None]
