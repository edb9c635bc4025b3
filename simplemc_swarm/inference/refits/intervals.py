"""A profile likelihood on its grid, and the intervals and contours that follow from it."""

from typing import Self

import msgspec
import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.formatting import append_power_of_ten, format_mantissas
from ..confidence_levels import ONE_SIGMA, TWO_SIGMA, compute_wilks_threshold

#: The confidence levels at which the critical values of Δχ² from mocks are stored.
CONFIDENCE_LEVELS = np.sort([*np.arange(1, 100) / 100, ONE_SIGMA, TWO_SIGMA, 0.995, 0.9973, 0.999])


class Interval(tuple[float, float]):
    """A confidence interval, as the tuple (low, high).

    Attributes:
        open: For each end, whether the allowed range ends before the data constrain it.
        pieces: The (low, high) of each disjoint part. Several minima can give several parts.
    """

    open: tuple[bool, bool]
    pieces: list[tuple[float, float]]

    @classmethod
    def from_margin(cls, values: Array, margin: Array) -> Self:
        """Return the interval in which `margin` is at most zero.

        Args:
            values: The grid, in increasing order, (n,).
            margin: Interpolated linearly between the values, (n,); NaN where they are unphysical.
        """
        # The padding makes an interval that extends to an end of the grid open there.
        is_inside = np.concatenate(([False], margin <= 0, [False]))
        values, margin = (np.concatenate(([np.nan], array, [np.nan])) for array in (values, margin))
        ends, is_open = [], []
        for i in np.flatnonzero(is_inside[1:] != is_inside[:-1]):
            inner, outer = (i, i + 1) if is_inside[i] else (i + 1, i)
            fraction = margin[inner] / (margin[inner] - margin[outer])
            is_open.append(bool(np.isnan(fraction)))
            step = 0.0 if is_open[-1] else fraction * (values[outer] - values[inner])
            ends.append(float(values[inner] + step))
        if not ends:
            raise InputError("the interval lies outside the range of the profile")
        interval = cls((ends[0], ends[-1]))
        interval.open = is_open[0], is_open[-1]
        interval.pieces = list(zip(ends[::2], ends[1::2], strict=True))
        return interval

    def __str__(self) -> str:
        width = min(high - low for low, high in self.pieces)
        ends = [end for piece in self.pieces for end in piece]
        mantissas, exponent = format_mantissas(ends, width if width > 0 else 1e-3, 3)
        pairs = list(zip(mantissas[::2], mantissas[1::2], strict=True))
        piece_texts = [append_power_of_ten(" to ".join(pair), exponent) for pair in pairs]
        open_below, open_above = self.open
        if open_below and open_above and len(piece_texts) == 1:
            return "unconstrained"
        if open_below:
            piece_texts[0] = "< " + append_power_of_ten(pairs[0][1], exponent)
        if open_above:
            piece_texts[-1] = "> " + append_power_of_ten(pairs[-1][0], exponent)
        return " or ".join(piece_texts)


class ProfileScan(msgspec.Struct, frozen=True):
    """A profile in one or two quantities. Arrays have the grid's shape; NaN is unphysical."""

    #: The profiled quantities, and the grid values of each.
    names: list[str]
    axes: list[Array]
    delta_chi2: Array
    #: The χ² of each data set and prior, and the value of each parameter, along the profile.
    chi2_parts: dict[str, Array]
    points: dict[str, Array]
    #: For a single quantity, whether the grid extends to each end of its allowed range.
    complete: list[bool]
    #: The quantile of the mocks' Δχ² at each of `CONFIDENCE_LEVELS`, (levels, grid values).
    critical: Array | None = None
    n_mocks: int = 0
    #: 1 where a soft edge limited another parameter, so that the true Δχ² may be lower.
    stopped: Array | None = None

    def compute_threshold(self, level: float, from_mocks: bool = True) -> Array:
        """Return the critical Δχ² for confidence `level` at each grid value.

        It comes from the mocks if there are any and `from_mocks` is true, and otherwise from Wilks'
        theorem.
        """
        asymptotic = np.full(len(self.axes[0]), compute_wilks_threshold(level))
        if self.critical is None or not from_mocks:
            return asymptotic
        return np.array([np.interp(level, CONFIDENCE_LEVELS, column) for column in self.critical.T])

    def compute_interval(self, level: float = ONE_SIGMA, from_mocks: bool = True) -> Interval:
        """Return the interval at confidence `level`.

        Raises:
            InputError: If there are too few mocks for `level`, or the grid ends in the interval.
        """
        if from_mocks and self.n_mocks and level > CONFIDENCE_LEVELS[-1]:
            raise InputError(
                f"level: expected at most {CONFIDENCE_LEVELS[-1]} with mocks, got {level:g}"
            )
        if from_mocks and 0 < self.n_mocks * (1 - level) < 4:
            raise InputError(f"{self.n_mocks} mocks are too few for level={level:g}; raise n")
        return self._interpolate_interval(level, from_mocks)

    def compute_interval_error(self, level: float) -> float:
        """Return the Monte Carlo error of the interval's less certain end; 0 without mocks."""
        self.compute_interval(level)  # Raises InputError if the interval is not available.
        level_error = (level * (1 - level) / self.n_mocks) ** 0.5 if self.n_mocks else 0.0
        narrow, wide = (
            self._interpolate_interval(level + step, True) for step in (-level_error, level_error)
        )
        return float(np.abs(np.subtract(wide, narrow)).max() / 2)

    def _interpolate_interval(self, level: float, from_mocks: bool) -> Interval:
        """Return the interval, without checking that the mocks suffice for `level`."""
        # √Δχ² is linear for a Gaussian, and nearly so for most profiles.
        margin = np.sqrt(self.delta_chi2) - np.sqrt(self.compute_threshold(level, from_mocks))
        if any(margin[end] <= 0 and not self.complete[end] for end in (0, -1)):
            raise InputError(
                f"the profile of {self.names[0]} ends within its {level:.2%} interval; "
                "raise max_delta_chi2, or widen its range"
            )
        interval = Interval.from_margin(self.axes[0], margin)
        if self.stopped is not None:
            lower, upper = np.interp(interval, self.axes[0], np.nan_to_num(self.stopped)) > 0
            interval.open = interval.open[0] or bool(lower), interval.open[1] or bool(upper)
        return interval

    def compute_contours(self, level: float = ONE_SIGMA) -> list[Array]:
        """Return the lines, each (n, 2), around the joint confidence region of two quantities."""
        from contourpy import contour_generator

        generator = contour_generator(self.axes[0], self.axes[1], np.sqrt(self.delta_chi2).T)
        return [
            np.asarray(line) for line in generator.lines(compute_wilks_threshold(level, 2) ** 0.5)
        ]
