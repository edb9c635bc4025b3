"""Intervals by Feldman & Cousins (1998), with the other parameters at their profiled values.

At each value of the quantity, mocks are drawn from the best fit with that value fixed. The value is
in the interval if the data's Δχ² is below the mocks' quantile at the confidence level. All values
use the same noise, so that the threshold is a smooth curve.
"""

from typing import Annotated

import msgspec
import numpy as np

from ...core.arrays import Array, Indices
from ...core.errors import FitError, InputError
from ...core.problem import Problem
from ...core.storage import Arrays
from ..analyzer import AnalysisContext
from .intervals import CONFIDENCE_LEVELS, ProfileScan
from .problem_batch import ProblemBatch, require_residuals
from .profile import Profile, build_profile_result
from .profile_scan import ProfileScanner
from .refit import PILOT_TASK_COUNT
from .results import ProfileResult
from .run_state import RunState, get_competing_minima


class FeldmanCousins(Profile, frozen=True):
    """Intervals that are calibrated on mocks."""

    citations = ("Feldman & Cousins 1998, physics/9711021",)

    #: Number of mocks at each calibrated value.
    n: Annotated[int, msgspec.Meta(ge=20, le=10**6)] = 2000
    #: Number of values of the quantity at which mocks are drawn.
    mock_points: Annotated[int, msgspec.Meta(ge=2, le=100)] = 20

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        require_residuals(problem, "a Feldman-Cousins interval")
        if not self.parameters or max(map(len, self.get_groups(problem))) > 1:
            received = ", ".join(map(" ".join, self.parameters))
            raise InputError(
                f"parameters: expected single names separated by commas, got {received!r}"
            )
        super().check(problem, context)

    def run(self, state: RunState) -> ProfileResult:
        scanner, scans = self.compute_scans(state)
        return build_profile_result(
            state, scanner, [self._calibrate_scan(state, scanner, scan) for scan in scans]
        )

    def _calibrate_scan(
        self, state: RunState, scanner: ProfileScanner, scan: ProfileScan
    ) -> ProfileScan:
        """Return `scan` with the critical values of Δχ² that mocks give at each grid value."""
        problem, quantity = (
            state.problem.strip_for_workers(),
            scanner.resolve_quantity(scan.names[0]),
        )
        (valid_indices,) = np.isfinite(scan.delta_chi2).nonzero()
        sample_indices = (
            np.linspace(0, len(valid_indices) - 1, self.mock_points).round().astype(int)
        )
        grid_indices = valid_indices[np.unique(sample_indices)]
        values, true_points = (
            scan.axes[0][grid_indices],
            np.array(list(scan.points.values()))[:, grid_indices],
        )
        true_rows, minima, value_count = (
            problem.compute_rows(true_points),
            get_competing_minima(state.best),
            len(grid_indices),
        )

        def build_guesses(points: Array) -> Array:
            """Return `points` (d, n), each with the competing minima, as guesses (d, n, k)."""
            other_minima = minima[..., 1:].repeat(points.shape[1], axis=1)
            return np.concatenate((points[..., None], other_minima), axis=2)

        pilot_indices = np.arange(PILOT_TASK_COUNT) % value_count
        pilot = ProblemBatch(
            problem, true_rows[:, pilot_indices] + problem.draw_noise(state.rng, PILOT_TASK_COUNT)
        )
        if scanner.refitter.method is None:
            selected = state.select_refitter(pilot, build_guesses(true_points[:, pilot_indices]))
            scanner.refitter = selected._replace(
                learned_guesses=scanner.refitter.learned_guesses + selected.learned_guesses
            )
        refitter = scanner.refitter._replace(uses_guesses=True)

        def fit_mock_chunk(mocks: Indices, rng: np.random.Generator) -> Arrays:
            """Fit each mock at each value, with the quantity fixed and then free."""
            value_indices = np.tile(np.arange(value_count), len(mocks))
            offsets = true_rows[:, value_indices] + problem.draw_noise(rng, len(mocks)).repeat(
                value_count, axis=1
            )
            batch = ProblemBatch(problem, offsets, [(quantity, values[value_indices])])
            fixed_fits = refitter.fit_batch(
                batch, build_guesses(true_points[:, value_indices]), rng
            )
            free_fits = refitter.fit_batch(
                ProblemBatch(problem, offsets), build_guesses(fixed_fits.points), rng
            )
            delta_chi2 = np.maximum(
                batch.correct_penalized_chi2(fixed_fits.points, fixed_fits.chi2) - free_fits.chi2, 0
            )
            return {
                "delta_chi2": delta_chi2.reshape(-1, value_count),
                "rested": fixed_fits.converged & free_fits.converged & np.isfinite(delta_chi2),
                "evaluations": fixed_fits.evaluations + free_fits.evaluations,
            }

        chunk_size = max(1, refitter.choose_chunk_size(problem, minima.shape[2]) // value_count)
        mocks = state.workers.run_stage(
            "mocks", fit_mock_chunk, self.n, chunk_size, refitter.is_slow(problem)
        )
        state.report_failures(
            (~mocks["rested"]).sum(),
            self.n * value_count,
            "fits to mocks failed or did not converge",
        )
        mock_delta_chi2 = np.where(np.isfinite(mocks["delta_chi2"]), mocks["delta_chi2"], np.nan)
        if np.isnan(mock_delta_chi2).all(axis=0).any():
            raise FitError(f"no mock could be fitted at some values of {quantity.name}")
        quantiles = np.nanquantile(mock_delta_chi2, CONFIDENCE_LEVELS, axis=0)
        critical = np.array([np.interp(scan.axes[0], values, row) for row in quantiles])
        return msgspec.structs.replace(scan, critical=critical, n_mocks=self.n)
