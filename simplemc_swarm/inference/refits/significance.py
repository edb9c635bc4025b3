"""The significance of an alternative model over a null model, from mocks of the null."""

import numpy as np

from ...core.arrays import Array, Indices
from ...core.errors import FitError, InputError
from ...core.problem import Problem
from ...core.storage import Arrays
from ..analyzer import AnalysisContext
from ..fit import center_on_fit, run_global_fit
from ..goodness_of_fit import compute_chi2_probability
from .nested_models import (
    MAX_ROW_COUNT,
    compute_row_overlap,
    count_extra_parameters,
    fit_null_prediction,
)
from .problem_batch import ProblemBatch, require_residuals
from .refit import PILOT_TASK_COUNT, Refitter
from .results import SignificanceResult
from .run_state import Estimator, RefitCount, RunState, get_competing_minima


class Significance(Estimator, frozen=True):
    """One model against another, from mocks."""

    result_class = SignificanceResult
    model_key = "null"

    #: The name of the null model.
    null: str = "LCDM"
    #: Number of mocks.
    n: RefitCount = 2000

    def __post_init__(self) -> None:
        if not self.null.strip():
            raise InputError(f"null: expected the name of a model, got {self.null!r}")

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        assert context.other_problem
        for candidate in (problem, context.other_problem):
            require_residuals(candidate, "a significance from mocks")
        _check_same_data(context.other_problem, problem)

    def run(self, state: RunState) -> SignificanceResult:
        assert state.context.other_problem
        null_best = run_global_fit(state.context.other_problem, state.seed, self.nproc)
        state.fit_evaluation_count += null_best.n_evaluations
        if not null_best.converged:
            state.failed_checks.append("the search for the null's best fit did not converge")
        null, null_point = (
            center_on_fit(state.context.other_problem, null_best),
            null_best.best_point[:, None],
        )
        nested_point, degrees_of_freedom, evaluation_count = fit_null_prediction(
            null, null_point, state.problem, get_competing_minima(state.best), state.rng
        )
        state.fit_evaluation_count += evaluation_count
        mocks, refitters = self._simulate_delta_chi2(
            state, null, null_point, get_competing_minima(null_best), nested_point
        )
        mock_delta_chi2 = mocks["gain"][np.isfinite(mocks["gain"])]
        if len(mock_delta_chi2) < 2:
            raise FitError(
                f"only {len(mock_delta_chi2)} of {self.n} mocks have a valid fit; 2 are needed"
            )
        state.report_failures(
            self.n - len(mock_delta_chi2), self.n, "mocks had no valid fit and are left out"
        )
        state.report_failures((~mocks["rested"]).sum(), self.n, "fits to mocks did not converge")
        observed_delta_chi2 = null_best.chi2 - state.best.chi2
        # Ties count against the alternative, because Δχ² is often exactly 0 for nested models.
        exceeding_count = int((mock_delta_chi2 >= observed_delta_chi2 - 1e-4).sum())
        p_value = (exceeding_count + 1) / (len(mock_delta_chi2) + 1)
        if exceeding_count < 10:
            state.warnings.append(
                f"only {exceeding_count} mocks exceed the data; raise n for a precise p-value"
            )
        state.warnings += _build_nesting_warnings(null, state.problem, observed_delta_chi2)
        return state.build_result(
            SignificanceResult,
            refitters,
            null=null.spec.model or "the null",
            null_chi2=null_best.chi2,
            null_best_fit=null_best.best_fit,
            delta_chi2=observed_delta_chi2,
            extra_parameters=count_extra_parameters(null, state.problem),
            mock_delta_chi2=mock_delta_chi2,
            n_exceeding=exceeding_count,
            p_value=p_value,
            p_value_error=(p_value * (1 - p_value) / len(mock_delta_chi2)) ** 0.5,
            asymptotic_p_value=compute_chi2_probability(observed_delta_chi2, degrees_of_freedom)
            if degrees_of_freedom
            else None,
        )

    def _simulate_delta_chi2(
        self,
        state: RunState,
        null: Problem,
        null_point: Array,
        null_guesses: Array,
        nested_point: Array,
    ) -> tuple[Arrays, list[Refitter]]:
        """Fit both models to mocks of the null.

        Args:
            state: The running analysis, whose problem is the alternative.
            null: The problem of the null model.
            null_point: The null's best fit, as a column, from which the mocks are drawn.
            null_guesses: Starting points for the null, (null parameters, 1, k).
            nested_point: The alternative's fit to the null's prediction, (d, 1).

        Returns:
            The arrays of all mocks, in which "gain" is the null's χ² minus the alternative's; and
                the refitters of the null and the alternative.
        """
        matrix, null_shared, alternative_shared = compute_row_overlap(null, state.problem)
        null, alternative = null.strip_for_workers(), state.problem.strip_for_workers()
        true_rows = null.compute_rows(null_point)
        # The null's rows determine only part of the alternative's noise. The rest is independent.
        variances, axes = np.linalg.eigh(np.eye(len(matrix)) - matrix @ matrix.T)
        noise_factor = axes * np.sqrt(np.maximum(variances, 0))
        # An assumed prior is not a measurement, so it has the same mean in every mock.
        for parameter in alternative.parameters:
            if parameter.prior and parameter.prior_is_assumed:
                noise_factor[alternative.rows_by_term[f"prior_{parameter.name}"]] = 0

        def draw_offsets(rng: np.random.Generator, count: int) -> tuple[Array, Array]:
            """Draw `count` mocks, as residual offsets of the null and of the alternative."""
            offsets = true_rows + null.draw_noise(rng, count)
            return offsets, matrix @ offsets + noise_factor @ alternative.draw_noise(rng, count)

        guesses = np.concatenate(
            (nested_point[..., None], get_competing_minima(state.best)[..., 1:]), axis=2
        )
        pilot_offsets = draw_offsets(state.rng, PILOT_TASK_COUNT)
        null_refitter = state.select_refitter(
            ProblemBatch(null, pilot_offsets[0]), null_guesses
        )._replace(uses_guesses=True)
        alternative_refitter = state.select_refitter(
            ProblemBatch(alternative, pilot_offsets[1]), guesses
        )._replace(uses_guesses=True)

        def fit_mock_chunk(mocks: Indices, rng: np.random.Generator) -> Arrays:
            offsets, alternative_offsets = draw_offsets(rng, len(mocks))
            null_fits = null_refitter.fit_batch(ProblemBatch(null, offsets), null_guesses, rng)
            alternative_fits = alternative_refitter.fit_batch(
                ProblemBatch(alternative, alternative_offsets), guesses, rng
            )
            # Each χ² omits the part of the mock data that its compressed rows do not span.
            omitted_chi2 = alternative_shared @ alternative_offsets**2 - null_shared @ offsets**2
            return {
                "gain": null_fits.chi2 - alternative_fits.chi2 + omitted_chi2,
                "rested": null_fits.converged & alternative_fits.converged,
                "evaluations": null_fits.evaluations + alternative_fits.evaluations,
            }

        chunk_size = min(
            null_refitter.choose_chunk_size(null, null_guesses.shape[2]),
            alternative_refitter.choose_chunk_size(alternative, guesses.shape[2]),
        )
        return state.workers.run_stage(
            "mocks", fit_mock_chunk, self.n, chunk_size, alternative_refitter.is_slow(alternative)
        ), [null_refitter, alternative_refitter]


def _build_nesting_warnings(null: Problem, alternative: Problem, delta_chi2: float) -> list[str]:
    """Return warnings for any evidence that the null is not nested in the alternative."""
    null_fixed, alternative_fixed = null.spec.fixed, alternative.spec.fixed
    names = [
        name
        for name in alternative_fixed
        if name in null.names
        or null_fixed.get(name, alternative_fixed[name]) != alternative_fixed[name]
    ]
    warnings = [f"the two models also differ in {', '.join(names)}"] if names else []
    if delta_chi2 < -0.01:
        warnings.append("the null fits the data better than this model does")
    return warnings


def _check_same_data(null: Problem, alternative: Problem) -> None:
    """Raise InputError unless mocks of the null can be fitted by both models alike."""
    sizes = [
        [(term.name, term.n_data) for term in problem.data_terms] for problem in (null, alternative)
    ]
    has_same_data = null.spec.replace(prefact=alternative.spec.prefact).has_data_of(
        alternative.spec
    )
    if sizes[0] != sizes[1] or not has_same_data:
        raise InputError(
            "the two models must be fitted to the same data sets, with the same options and "
            f"order; got {null.spec.datasets!r} and {alternative.spec.datasets!r}"
        )
    for independent, dependent in ((null, alternative), (alternative, null)):
        if (
            independent.spec.prefact == "pre"
            and "h" in independent.names
            and dependent.spec.prefact != "pre"
        ):
            raise InputError(
                f"{independent.spec.model} fits h and r_d independently, but "
                f"{dependent.spec.model} computes r_d from h, which would bias Δχ²; "
                'load both with prefact="pre"'
            )
    if (row_count := max(problem.n_rows for problem in (null, alternative))) > MAX_ROW_COUNT:
        raise InputError(
            f"significance: expected at most {MAX_ROW_COUNT} residual rows, got {row_count}"
        )
