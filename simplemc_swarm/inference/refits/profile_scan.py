"""Compute a profile likelihood: find its range, minimize on a grid, and refit from neighbors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Indices
from ...core.errors import InputError
from ...core.storage import Arrays
from ...optimizers.base import AGREEMENT_TOLERANCE
from ..confidence_levels import ONE_SIGMA, TWO_SIGMA, compute_wilks_threshold
from ..fisher import estimate_initial_covariance
from .intervals import Interval, ProfileScan
from .problem_batch import MIN_SOFT_EDGE_GAIN, ProblemBatch, ProfiledQuantity, resolve_quantity
from .refit import (
    GLOBAL_REFITTER,
    RefitBatch,
    Refitter,
    concatenate_refits,
    select_cheapest_refitter,
)
from .run_state import RunState, get_competing_minima, is_multimodal

#: Offsets of the coarse scan from the best fit, in σ.
_COARSE_OFFSETS = 1.5 ** np.arange(-2, 22)
#: Points more than this above the maximum requested Δχ² are not refined.
_DELTA_CHI2_MARGIN = 10.0
#: Maximum number of passes of refits from neighbors, and of steps that extend a range.
_MAX_PASSES = 30
#: Number of values outside the search region that are fitted at a time.
_OUTER_BATCH_SIZE = 3
#: The Δχ² of the intervals whose ends get additional grid points.
_THRESHOLDS = [compute_wilks_threshold(level) for level in (ONE_SIGMA, 0.9, TWO_SIGMA)]
#: The grid is refined until a point lies within this many σ of each such end.
_END_TOLERANCE = 0.01
#: Maximum number of those refinements.
_MAX_SUBDIVISIONS = 6


class ProfileMinima(NamedTuple):
    """The fixed values of the profiled quantities, (1 or 2, n), and the minimum at each."""

    values: Array
    refits: RefitBatch

    def select_points(self, indices: Indices) -> ProfileMinima:
        return ProfileMinima(
            self.values[:, indices], RefitBatch._make(field[..., indices] for field in self.refits)
        )

    def merge_sorted(self, other: ProfileMinima) -> ProfileMinima:
        """Return the points of both one-dimensional profiles, sorted and without duplicates."""
        values = np.hstack((self.values, other.values))
        refits = concatenate_refits(self.refits, other.refits)
        return ProfileMinima(values, refits).select_points(
            np.unique(values[0], return_index=True)[1]
        )


class ProfileScanner:
    """A scanner of profiles around the current best fit of `state`, up to `max_delta_chi2`.

    Attributes:
        best: The best fit, (d, 1).
        refitter: Fits the grid points. It is replaced if local searches turn out to miss minima.
    """

    def __init__(self, state: RunState, max_delta_chi2: float) -> None:
        self._state, self._max_delta_chi2 = state, max_delta_chi2
        self._problem = state.problem.strip_for_workers()
        self._competing_minima, self._best_chi2 = get_competing_minima(state.best), state.best.chi2
        self.best = self._competing_minima[:, :, 0]
        unit_covariance, evaluation_count = estimate_initial_covariance(
            self._problem, self.best[:, 0]
        )
        width = self._problem.domain.width
        self._covariance = unit_covariance * np.outer(width, width)
        state.fit_evaluation_count += evaluation_count
        needs_global = self._problem.is_cheap and is_multimodal(self._competing_minima)
        self.refitter = state.user_refitter or (GLOBAL_REFITTER if needs_global else Refitter())

    def resolve_quantity(self, name: str) -> ProfiledQuantity:
        return resolve_quantity(self._problem, name, self.best[:, 0], self._covariance)

    def minimize_1d(
        self, quantity: ProfiledQuantity, point_count: int, user_range: tuple[float, float] | None
    ) -> ProfileMinima:
        """Minimize on a uniform grid, refined near the best fit and the ends of the intervals.

        Args:
            quantity: The quantity to profile.
            point_count: The number of values in the uniform grid.
            user_range: The (low, high) of the grid; None extends it to the maximum Δχ².
        """
        ends = user_range or (quantity.low, quantity.high)
        minima = self._scan_coarsely(quantity, *ends)
        if not np.isfinite(minima.refits.chi2).any():
            raise InputError(
                f"[profile] {quantity.name} has no valid fit between {ends[0]:g} and {ends[1]:g}"
            )
        if user_range is None:
            (near_indices,) = (
                minima.refits.chi2 <= self._best_chi2 + self._max_delta_chi2
            ).nonzero()
            first, last = (
                max(int(near_indices[0]) - 1, 0),
                min(int(near_indices[-1]) + 1, len(minima.refits.chi2) - 1),
            )
            minima = minima.select_points(np.arange(first, last + 1))
            ends = self.find_crossings(minima, self._max_delta_chi2)
        minima = self._refit_from_neighbors(
            [quantity], self._add_values(quantity, minima, np.linspace(*ends, point_count))
        )
        if user_range is None:
            minima = self._extend_range(quantity, minima)
        if np.nanmin(self.compute_delta_chi2(minima)) > 1:
            return minima
        crossings = [self.find_crossings(minima, threshold, False) for threshold in _THRESHOLDS]
        minima = self._add_values(quantity, minima, np.ravel(crossings))
        for _ in range(_MAX_SUBDIVISIONS):
            if not len(values := self._subdivide_crossings(quantity, minima)):
                break
            minima = self._refit_from_neighbors(
                [quantity], self._add_values(quantity, minima, values)
            )
        return minima

    def _extend_range(self, quantity: ProfiledQuantity, minima: ProfileMinima) -> ProfileMinima:
        """Extend, in small steps, each end of the profile that is below the maximum Δχ²."""
        best_value = quantity.compute_values(self._problem, self.best)[0]
        for end, limit in ((0, quantity.low), (-1, quantity.high)):
            for _ in range(_MAX_PASSES):
                last = minima.values[0, end]
                if (
                    last == limit
                    or not self.compute_delta_chi2(minima)[end] < 0.9 * self._max_delta_chi2
                ):
                    break
                next_value = np.clip(
                    [best_value + 1.2 * (last - best_value)], quantity.low, quantity.high
                )
                minima = self._add_values(quantity, minima, next_value)
        return minima

    def _subdivide_crossings(self, quantity: ProfiledQuantity, minima: ProfileMinima) -> Array:
        """Return values that subdivide each grid step in which a threshold is poorly located.

        That is a step in which Δχ² crosses the threshold, but is far from it at both ends. Where χ²
        rises steeply, interpolation would put the interval's end at the inner point.
        """
        margins = np.sqrt(self.compute_delta_chi2(minima)) - np.sqrt(_THRESHOLDS)[:, None]
        before, after = margins[:, :-1], margins[:, 1:]
        is_unresolved = (before * after < 0) & (
            np.minimum(abs(before), abs(after)) > _END_TOLERANCE
        )
        is_wide = np.diff(minima.values[0]) > _END_TOLERANCE / 10 * quantity.sigma
        (steps,) = (is_unresolved.any(axis=0) & is_wide).nonzero()
        point_count = 9 if self._problem.is_cheap else 3
        return np.linspace(minima.values[0, steps], minima.values[0, steps + 1], point_count)[
            1:-1
        ].ravel()

    def minimize_2d(
        self, quantities: Sequence[ProfiledQuantity], axes: Sequence[Array]
    ) -> ProfileMinima:
        """Minimize on the grid of two `quantities` that their `axes` span."""
        values = np.array(np.meshgrid(*axes, indexing="ij")).reshape(2, -1)
        minima = self._minimize_at(
            quantities, values, self._build_guesses(quantities, values), self.refitter
        )
        return self._refit_from_neighbors(quantities, minima, tuple(map(len, axes)))

    def compute_delta_chi2(self, minima: ProfileMinima) -> Array:
        """Return Δχ² from the best fit at each point, clipped at 0; NaN where it is unphysical."""
        chi2 = minima.refits.chi2
        return np.where(np.isfinite(chi2), np.maximum(chi2 - self._best_chi2, 0), np.nan)

    def find_crossings(
        self, minima: ProfileMinima, delta_chi2: float, include_unphysical: bool = True
    ) -> tuple[float, float]:
        """Return the lowest and highest value at which a profile crosses `delta_chi2`.

        Args:
            minima: A one-dimensional profile.
            delta_chi2: The threshold.
            include_unphysical: If the profile becomes unphysical before it crosses the threshold,
                extend the range to the first unphysical value.
        """
        margin = np.sqrt(self.compute_delta_chi2(minima)) - delta_chi2**0.5
        low, high = Interval.from_margin(
            minima.values[0], np.nan_to_num(margin, nan=1e-9) if include_unphysical else margin
        )
        return low, high

    def build_scan(
        self, quantities: Sequence[ProfiledQuantity], axes: Sequence[Array], minima: ProfileMinima
    ) -> ProfileScan:
        """Arrange the `minima` on the grid of `axes`, and report unconverged points."""
        shape, is_valid = tuple(map(len, axes)), np.isfinite(minima.refits.chi2)

        def reshape_to_grid(values: Array) -> Array:
            """Reshape the values of the valid points to the grid, with NaN elsewhere."""
            grid = np.full(len(is_valid), np.nan)
            grid[is_valid] = values
            return grid.reshape(shape)

        points, first = minima.refits.points[:, is_valid], quantities[0]
        self._state.fit_evaluation_count += points.shape[1]
        is_unconverged = (
            is_valid
            & ~minima.refits.converged
            & (self.compute_delta_chi2(minima) < self._max_delta_chi2)
        )
        self._state.report_failures(
            int(is_unconverged.sum()), len(is_valid), "points of a profile did not converge"
        )
        fixed_values = list(zip(quantities, minima.values[:, is_valid], strict=True))
        gains = ProblemBatch(self._problem, None, fixed_values).estimate_soft_edge_gain(points)
        # Beyond the hard bounds, Δχ² would change by best_gain - gain. Only a decrease can bring
        # an excluded value into the interval, so only a decrease leaves an end open.
        best_gain = gains[minima.refits.chi2[is_valid].argmin()]
        is_edge_limited = gains - max(best_gain, 0) > MIN_SOFT_EDGE_GAIN
        if len(quantities) == 1 and (best_gain - gains > MIN_SOFT_EDGE_GAIN).any():
            self._state.warnings.append(
                f"at the minimum of the profile of {first.name}, χ² still decreases at another "
                "parameter's hard bound, so the interval is conservative"
            )
        return ProfileScan(
            [quantity.name for quantity in quantities],
            list(axes),
            self.compute_delta_chi2(minima).reshape(shape),
            {
                name: reshape_to_grid(part)
                for name, part in self._problem.chi2_parts(points.T).items()
            },
            {
                name: reshape_to_grid(row)
                for name, row in zip(self._problem.names, points, strict=True)
            },
            [bool(axes[0][0] <= first.low), bool(axes[0][-1] >= first.high)],
            stopped=reshape_to_grid(is_edge_limited.astype(float)),
        )

    def _scan_coarsely(self, quantity: ProfiledQuantity, low: float, high: float) -> ProfileMinima:
        """Minimize at a few values, over the part of [low, high] in which Δχ² is small."""
        mode_values = quantity.compute_values(self._problem, self._competing_minima[:, 0])
        steps = quantity.sigma * _COARSE_OFFSETS[:: 1 if self._problem.is_cheap else 2]
        uniform_values = np.linspace(*quantity.search_range, 13 if self._problem.is_cheap else 2)
        candidates = np.unique(
            np.clip(
                [
                    *mode_values,
                    *mode_values[0] + steps,
                    *mode_values[0] - steps,
                    *uniform_values,
                    low,
                    high,
                ],
                low,
                high,
            )
        )
        # Fits far outside the search region are slow and unreliable, so they are made only while
        # Δχ² stays small.
        interior = np.clip(
            [min(*mode_values, uniform_values[0]), max(*mode_values, uniform_values[-1])], low, high
        )
        minima = self._minimize_pilot_values(
            quantity, candidates[(candidates >= interior[0]) & (candidates <= interior[1])]
        )
        for end, outer_values in (
            (0, candidates[candidates < interior[0]][::-1]),
            (-1, candidates[candidates > interior[1]]),
        ):
            for first in range(0, len(outer_values), _OUTER_BATCH_SIZE):
                if (
                    minima.refits.chi2[end]
                    < self._best_chi2 + self._max_delta_chi2 + _DELTA_CHI2_MARGIN
                ):
                    minima = self._add_values(
                        quantity, minima, outer_values[first : first + _OUTER_BATCH_SIZE]
                    )
        return minima

    def _minimize_pilot_values(self, quantity: ProfiledQuantity, values: Array) -> ProfileMinima:
        """Minimize at `values`, and replace `refitter` if local searches miss minima there."""
        values = values[None]
        guesses = self._build_guesses([quantity], values)
        minima = self._refit_from_neighbors(
            [quantity], self._minimize_at([quantity], values, guesses, self.refitter)
        )
        if (
            self._problem.is_cheap
            and self.refitter.method is None
            and not self._state.user_refitter
        ):
            batch = ProblemBatch(
                self._problem, None, [(quantity, values[0])], self._best_chi2 + self._max_delta_chi2
            )
            selected, evaluation_count = select_cheapest_refitter(
                batch, minima.refits, self._state.rng
            )
            self._state.workers.n_evaluations += evaluation_count
            if selected.method or selected.learned_guesses:
                self.refitter = selected._replace(
                    learned_guesses=self.refitter.learned_guesses + selected.learned_guesses
                )
                new_refits = self._minimize_at([quantity], values, guesses, self.refitter).refits
                return self._refit_from_neighbors(
                    [quantity], ProfileMinima(values, minima.refits.merge_best(new_refits))
                )
        return minima

    def _add_values(
        self, quantity: ProfiledQuantity, minima: ProfileMinima, values: Array
    ) -> ProfileMinima:
        """Add `values` to a profile, starting each fit from the known minima on either side.

        Outside the known range, one start is extrapolated along the degeneracy direction, from the
        best fit through the outermost minimum.
        """
        known = minima.select_points(np.flatnonzero(np.isfinite(minima.refits.chi2)))
        upper_indices = np.searchsorted(known.values[0], values)
        neighbor_indices = np.clip(
            np.column_stack((upper_indices - 1, upper_indices)), 0, known.values.shape[1] - 1
        )
        starts, best_value = (
            known.refits.points[:, neighbor_indices],
            quantity.compute_values(self._problem, self.best),
        )
        known_distance = known.values[0, neighbor_indices[:, 1]] - best_value
        is_outside = (neighbor_indices[:, 0] == neighbor_indices[:, 1]) & (known_distance != 0)
        scale = (values - best_value)[is_outside] / known_distance[is_outside]
        starts[:, is_outside, 1] = self.best + scale * (starts[:, is_outside, 1] - self.best)
        return minima.merge_sorted(
            self._minimize_at([quantity], values[None], starts, self.refitter)
        )

    def _build_guesses(self, quantities: Sequence[ProfiledQuantity], values: Array) -> Array:
        """Return starts (d, n, k): the Gaussian prediction at `values`, then competing minima."""
        gradients = np.array([quantity.gradient for quantity in quantities])
        best_value = np.array(
            [quantity.compute_values(self._problem, self.best) for quantity in quantities]
        )
        response = self._covariance @ gradients.T
        predicted = self.best + response @ np.linalg.pinv(gradients @ response) @ (
            values - best_value
        )
        other_minima = self._competing_minima[..., 1:].repeat(values.shape[1], axis=1)
        return np.concatenate((predicted[..., None], other_minima), axis=2)

    def _minimize_at(
        self,
        quantities: Sequence[ProfiledQuantity],
        values: Array,
        guesses: Array,
        refitter: Refitter,
    ) -> ProfileMinima:
        """Minimize with `quantities` fixed at `values` (1 or 2, n), from `guesses` (d, n, k)."""
        problem, refitter = self._problem, refitter._replace(uses_guesses=True)
        chi2_cutoff = self._best_chi2 + self._max_delta_chi2 + _DELTA_CHI2_MARGIN

        def refit_chunk(tasks: Indices, rng: np.random.Generator) -> Arrays:
            batch = ProblemBatch(
                problem, None, list(zip(quantities, values[:, tasks], strict=True)), chi2_cutoff
            )
            refits = refitter.fit_batch(batch, guesses[:, tasks], rng)
            return refits._replace(
                chi2=batch.correct_penalized_chi2(refits.points, refits.chi2)
            ).to_arrays()

        chunk_size, task_count = (
            refitter.choose_chunk_size(problem, guesses.shape[2]),
            values.shape[1],
        )
        refits = self._state.workers.run_stage(
            "points", refit_chunk, task_count, chunk_size, refitter.is_slow(problem)
        )
        return ProfileMinima(
            values,
            RefitBatch(
                refits["points"].T, refits["chi2"], refits["rested"], np.zeros(task_count, int)
            ),
        )

    def _refit_from_neighbors(
        self,
        quantities: Sequence[ProfiledQuantity],
        minima: ProfileMinima,
        shape: tuple[int, ...] = (-1,),
    ) -> ProfileMinima:
        """Refit the points of a grid of `shape` from their neighbors, until none improves."""
        indices = np.arange(minima.values.shape[1]).reshape(shape)
        padded, interior = np.pad(indices, 1, "edge"), (slice(1, -1),) * indices.ndim
        shifts = [(step, axis) for axis in range(indices.ndim) for step in (1, -1)]
        neighbors = np.column_stack([np.roll(padded, *shift)[interior].ravel() for shift in shifts])
        chi2_cutoff = (
            self._best_chi2
            + self._max_delta_chi2
            + (_DELTA_CHI2_MARGIN if indices.ndim == 1 else 0)
        )
        refits, is_updated = minima.refits, np.ones(indices.size, dtype=bool)
        for _ in range(_MAX_PASSES):
            is_source = is_updated & (refits.chi2 < chi2_cutoff)
            tasks = np.flatnonzero(is_source[neighbors].any(axis=1))
            if not len(tasks):
                break
            starts = refits.points[:, neighbors[tasks]]
            new_refits = self._minimize_at(
                quantities, minima.values[:, tasks], starts, Refitter()
            ).refits
            previous_chi2, refits = refits.chi2, refits.merge_best(new_refits, tasks)
            is_updated = refits.chi2 < previous_chi2 - AGREEMENT_TOLERANCE / 10
        return minima._replace(refits=refits)
