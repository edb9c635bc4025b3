"""The ranges of the parameters: prior bounds, search box, and reach of local searches."""

from collections.abc import Sequence

import numpy as np

from .arrays import Array, Mask
from .parameters import Parameter

#: Number of periods by which the reach of a periodic parameter extends beyond each bound.
_MAX_PERIOD_COUNT = 20
#: Largest distance from an edge that counts as on the edge, as a fraction of the box width.
EDGE_TOLERANCE = 1e-10


class Domain:
    """Three nested ranges of the d free parameters.

    Attributes:
        bounds: The flat prior, (d, 2).
        box: The region that searches and samplers map to the unit cube, (d, 2). It equals the
            bounds, unless those are very wide, or periodic with a different wraparound point.
        reach: The limits of local searches, (d, 2). It equals the bounds, unless those are only the
            package's defaults.
        is_soft_edge: Whether each edge of the reach is neither a physical limit nor set by the
            user, (d, 2). A result on such an edge is unconstrained in that direction.
        width: The width of the box, (d,).
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.bounds = np.array([(p.low, p.high) for p in parameters], dtype=float)
        self.box = np.array([p.box or (p.low, p.high) for p in parameters], dtype=float)
        self.reach = np.array([p.reach or (p.low, p.high) for p in parameters], dtype=float)
        self.is_soft_edge: Mask = np.array([[p.reach is not None] for p in parameters]) & (
            self.reach != [[p.floor] for p in parameters]
        )
        self.width = self.box[:, 1] - self.box[:, 0]
        #: The indices of the periodic parameters.
        self.periodic = np.flatnonzero([p.periodic for p in parameters])
        self.reach[self.periodic] += _MAX_PERIOD_COUNT * np.outer(
            self.width[self.periodic], (-1, 1)
        )
        self.is_soft_edge[self.periodic] = False
        self.bounds.flags.writeable = False
        self._columns = tuple(
            row[:, None].copy() for row in (self.box.T[0], self.width, *self.reach.T)
        )

    @property
    def hard_edges(self) -> Array:
        """The reach, (d, 2), with each soft edge replaced by infinity."""
        return np.where(self.is_soft_edge, [-np.inf, np.inf], self.reach)

    def from_unit(self, unit: Array) -> Array:
        """Map coordinates of the box, (d, n), to parameter values within reach."""
        corner, width, lowest, highest = self._columns
        values = unit * width
        values += corner
        np.maximum(np.minimum(values, highest, out=values), lowest, out=values)
        return self.wrap_periodic(values, self.box[:, 0]) if len(self.periodic) else values

    def to_unit(self, values: Array) -> Array:
        """Map parameter values, (d, n), to coordinates of the box."""
        return (values - self._columns[0]) / self._columns[1]

    def wrap_periodic(self, values: Array, period_starts: Array) -> Array:
        """Return `values`, (d, n), with periodic parameters wrapped into one period.

        Args:
            values: Parameter values, (d, n).
            period_starts: The lower end of each parameter's period, (d,).
        """
        if not len(self.periodic):
            return values
        values = values.copy()
        for index in self.periodic:
            period = self.width[index]
            values[index] -= period * np.floor((values[index] - period_starts[index]) / period)
        return values

    def wrap_around_center(self, values: Array, center: Array) -> Array:
        """Return `values`, (d, n), with periodic ones within half a period of `center`, (d,)."""
        return self.wrap_periodic(values, center - self.width / 2)

    def is_on_edge(self, values: Array) -> Mask:
        """Return whether `values`, (d, n), are on the lower and upper edge of reach, (d, 2, n)."""
        distances = np.abs(values[:, None] - self.reach[..., None])
        return distances < EDGE_TOLERANCE * self.width[:, None, None]

    def is_on_soft_edge(self, values: Array) -> Mask:
        """Return whether each of `values`, (d, n), is on a soft edge of the reach, (d, n)."""
        lower, upper = (self.is_on_edge(values) & self.is_soft_edge[..., None]).swapaxes(0, 1)
        return lower | upper
