"""The measures of tension on mocks in which both combinations of data have the same true point.

Each mock is refitted. Its posteriors are computed by reweighting one common set of samples. These
are drawn from the posterior of noiseless data with errors √2 times as large, which covers the
posteriors of all mocks.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Indices, sum_squares
from ...core.errors import InputError
from ...core.problem import Problem
from ...core.storage import Arrays
from ..analyzer import AnalysisContext
from ..refits.problem_batch import ProblemBatch
from ..refits.refit import PILOT_TASK_COUNT, Refitter
from ..refits.run_state import RunState
from ..sample import SamplingAnalyzer
from .dataset_posterior import DatasetPosterior, evaluate_quantities
from .parameter_shift import compute_shift_chi2
from .quantities import ShiftQuantities
from .result import MEASURE_LABELS

#: Maximum number of common samples that are requested for each side.
_MAX_SAMPLE_COUNT = 40_000
#: Fewer samples are requested if samples times residual rows would exceed this, to limit memory.
_MAX_RESIDUAL_COUNT = 4_000_000
#: Number of mocks per chunk, for a vectorized likelihood.
_CHUNK_SIZE = 100
#: Below this median effective sample size, the reweighted posteriors are too noisy to use.
_MIN_ESS = 30


class _MockSide(NamedTuple):
    """The data that are needed to analyze the mocks of one side."""

    problem: Problem
    #: The parameters from which the mocks are drawn, (d, 1).
    true_point: Array
    refitter: Refitter
    #: By term, the basis that compresses its whitened noise to its rows; None if uncompressed.
    bases: dict[str, Array | None]
    #: The residual rows of the N common samples, minus those of the true point, (m, N).
    rows: Array
    #: Their quantities of the shift, minus the true values, (N, k).
    quantities: Array
    #: Their log weights with the sampled likelihood divided out, (N,).
    log_weights: Array

    def analyze_mocks(self, whitened_noise: dict[str, Array], rng: np.random.Generator) -> Arrays:
        """Fit each mock and reweight the samples to it, given its whitened noise by term.

        Each returned χ² includes the priors, and is relative to its value at the true point, which
        cancels in the measures.
        """
        mock_count = next(iter(whitened_noise.values())).shape[1]
        parts = []
        for name, basis in self.bases.items():
            term_noise = (
                whitened_noise[name]
                if name in whitened_noise
                else rng.standard_normal((1, mock_count))
            )
            parts.append(term_noise if basis is None else basis.T @ term_noise)
        noise = np.vstack(parts)
        offsets = self.problem.compute_rows(self.true_point) + noise
        fits = self.refitter.fit_batch(
            ProblemBatch(self.problem, offsets), self.true_point[..., None], rng
        )
        residuals = self.problem.compute_rows(fits.points) - offsets
        chi2 = sum_squares(self.rows) - 2 * noise.T @ self.rows
        log_posterior = self.log_weights - chi2 / 2
        weights = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        means, quantity_count = weights @ self.quantities, self.quantities.shape[1]
        products = (self.quantities[:, :, None] * self.quantities[:, None]).reshape(
            chi2.shape[1], -1
        )
        return {
            "best": sum_squares(residuals) - sum_squares(noise),
            "mean_chi2": np.vecdot(weights, chi2),
            "mean": means,
            "covariance": (weights @ products).reshape(mock_count, quantity_count, quantity_count)
            - means[:, :, None] * means[:, None],
            "ess": 1 / np.vecdot(weights, weights),
            "rested": fits.converged,
            "evaluations": fits.evaluations,
        }


def _prepare_mock_side(
    state: RunState,
    problem: Problem,
    true_values: dict[str, Array],
    quantities: ShiftQuantities | None,
) -> _MockSide:
    """Draw the common samples of one side, and select the refitter for its mocks."""
    if missing_names := set(problem.names) - true_values.keys():
        raise InputError(
            f"mocks need a true value of {min(missing_names)}, which the joint fit lacks"
        )
    true_point = np.array([true_values[name] for name in problem.names])
    true_rows, minimal_problem = problem.compute_rows(true_point), problem.strip_for_workers()
    widened_problem = problem.with_evaluator(
        lambda points: (minimal_problem.compute_rows(points) - true_rows) / np.sqrt(2)
    )
    keys = {"nsamp": min(_MAX_SAMPLE_COUNT, max(_MAX_RESIDUAL_COUNT // problem.n_rows, 2000))}
    chain = SamplingAnalyzer.from_sections("importance", {"importance": keys}).run_analysis(
        widened_problem, AnalysisContext(state.seed)
    )
    state.fit_evaluation_count += chain.n_evaluations
    thinning = slice(None, None, 1 + len(chain.weights) // (keys["nsamp"] + 1))
    samples = chain.samples[thinning]
    quantity_offsets = np.empty((len(samples), 0))
    if quantities:
        points = np.vstack((true_point.T, samples))
        values = quantities.subtract_controls(
            problem, points, quantities.evaluate_points(problem, points)
        )
        quantity_offsets = values[1:] - values[0]
    pilot = ProblemBatch(
        minimal_problem, true_rows + problem.draw_noise(state.rng, PILOT_TASK_COUNT)
    )
    return _MockSide(
        minimal_problem,
        true_point,
        state.select_refitter(pilot, true_point[..., None]),
        {term.name: problem.get_reduction_basis(term.name) for term in problem.terms},
        problem.compute_rows(samples.T) - true_rows,
        np.nan_to_num(quantity_offsets),
        np.log(chain.weights[thinning]) + chain.sample_chi2[thinning] / 2,
    )


def simulate_statistics(
    state: RunState,
    sides: Sequence[DatasetPosterior],
    shared_problem: Problem | None,
    shared_priors: Collection[str],
    quantities: ShiftQuantities | None,
    mock_count: int,
) -> dict[str, Array]:
    """Compute the statistic of each measure on mocks. A shared term has one draw for all sides.

    Args:
        state: The running analysis.
        sides: The first, the second, and both together.
        shared_problem: The problem on the shared data sets alone, if there are any.
        shared_priors: The names of the shared priors that `shared_problem` does not hold.
        quantities: The quantities of the parameter shift.
        mock_count: The number of mocks.

    Returns:
        The statistics (count,) by the name of the measure, for those that mocks can calibrate.
    """
    joint = sides[-1].problem
    true_values = evaluate_quantities(joint, sides[-1].posterior.best_point[None], None)
    mock_sides = [
        _prepare_mock_side(state, side.problem, true_values, quantities) for side in sides
    ]
    bases = mock_sides[-1].bases
    if shared_problem:
        mock_sides.append(_prepare_mock_side(state, shared_problem, true_values, None))
    # The workers get plain arrays, and not the closure that evaluates the quantities.
    rescaling = quantities.rescaling if quantities else np.empty((0, 0))
    sizes = {
        term.name: term.rows if (basis := bases[term.name]) is None else len(basis)
        for term in joint.terms
    }

    def analyze_chunk(mocks: Indices, rng: np.random.Generator) -> Arrays:
        whitened_noise = {
            name: rng.standard_normal((size, len(mocks))) for name, size in sizes.items()
        }
        summaries = [side.analyze_mocks(whitened_noise, rng) for side in mock_sides]
        means, covariances = (
            [summary[key] for summary in summaries[:2]] for key in ("mean", "covariance")
        )
        # Alone, a prior has χ² = 0 at its best fit and 1 on average.
        prior_chi2 = sum(sum_squares(whitened_noise[name]) for name in shared_priors)
        signs = (-1, -1, 1, 1)[: len(summaries)]
        loss, mean_loss = (
            signs @ np.array([summary[key] for summary in summaries]) - prior_chi2
            for key in ("best", "mean_chi2")
        )
        return {
            "parameter_shift": compute_shift_chi2(means, covariances, rescaling),
            "goodness_of_fit": loss,
            "suspiciousness": mean_loss + len(shared_priors),
            "ess": np.min([summary["ess"] for summary in summaries], axis=0),
            "rested": np.all([summary["rested"] for summary in summaries], axis=0),
            "evaluations": np.sum([summary["evaluations"] for summary in summaries], axis=0),
        }

    arrays = state.workers.run_stage(
        "mocks", analyze_chunk, mock_count, _CHUNK_SIZE if joint.is_cheap else 1
    )
    state.report_failures((~arrays["rested"]).sum(), mock_count, "fits to mocks did not converge")
    if np.median(arrays["ess"]) < _MIN_ESS:
        state.warnings.append(
            "mocks calibrate only the goodness of fit, because their median effective sample "
            f"size is below {_MIN_ESS} with this many parameters"
        )
        return {"goodness_of_fit": arrays["goodness_of_fit"]}
    return {name: arrays[name] for name in MEASURE_LABELS}
