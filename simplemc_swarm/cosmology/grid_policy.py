"""How far the numerical grids of a model are trusted to detect all of its structure.

An error estimate uses only the samples at its nodes, so it misses a narrow peak between two nodes.
The built-in models have no such peaks. A user's model is compared with much denser reference
grids: on trial points when it is loaded, and on the points of every result.
"""

from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from ..core.arrays import Array
from ..core.parameters import Parameter, ParameterSpace

#: The largest gap between two nodes of a reference grid, in ln(1+z).
REFERENCE_SPACING = 0.025


class GridPolicy(Enum):
    """How the first grid of each integration is chosen. Error estimates refine it from there."""

    #: The cheapest grid whose error estimate passes on trial points.
    ESTIMATED = auto()
    #: The cheapest of those that also agrees with the reference grid on them.
    VERIFIED = auto()
    #: The reference grid.
    REFERENCE = auto()


class ModelSpace(ParameterSpace):
    """The parameters of a problem, with the policy for every grid that is prepared for them."""

    def __init__(self, parameters: Iterable[Parameter], grid_policy: GridPolicy) -> None:
        super().__init__(parameters)
        self.grid_policy = grid_policy


def get_grid_policy(space: ParameterSpace) -> GridPolicy:
    """Return the policy of a `ModelSpace`, or ESTIMATED for any other parameter space."""
    return space.grid_policy if isinstance(space, ModelSpace) else GridPolicy.ESTIMATED


def agrees_with_reference(values: Array, reference: Array, tolerance: Array | float) -> bool:
    """Return whether no value differs by more than `tolerance`. NaN on either side is ignored."""
    return not (np.abs(values - reference) > tolerance).any()
