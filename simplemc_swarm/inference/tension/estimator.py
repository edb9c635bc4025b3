"""The analyzer `tension`: three posteriors, and three measures of how well they agree."""

from collections.abc import Collection
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, match_name, prefix_input_errors
from ...core.parameters import split_tokens
from ...core.problem import Problem
from ...core.settings import split_comma_list
from ...samplers.base import compute_weighted_moments
from ..analyzer import AnalysisContext, analyze_problem
from ..refits.problem_batch import require_residuals
from ..refits.run_state import Estimator, RunState
from ..sample import SamplingAnalyzer
from ..validation import describe_early_rule_effect
from .calibration import simulate_statistics
from .dataset_posterior import DatasetPosterior
from .linear_model import LinearModel
from .parameter_shift import compute_shift_chi2, compute_shift_p_value, fit_gaussian_mixture
from .partition import partition_terms
from .quantities import ShiftQuantities, choose_quantities
from .result import Measure, TensionResult
from .weighted_chi2 import compute_tail_probability

#: With fewer shared dimensions than this, a p-value from the χ² distribution is meaningless.
_MIN_DIMENSION_COUNT = 0.2
#: Number of samples of each side that the result stores for figures.
_STORED_DRAW_COUNT = 4000
#: The loss in χ² follows a χ² distribution unless a weight is negative beyond this fraction of the
#: largest, as it is where both sides measure a direction that a shared term constrains.
_MAX_NEGATIVE_WEIGHT_FRACTION = 0.01
#: With smaller weights, the Monte Carlo error of the mean χ² would dominate the suspiciousness.
_MIN_SUSPICIOUSNESS_WEIGHT = 0.2


class Tension(Estimator, frozen=True):
    """The tension between two combinations of the data."""

    citations = (
        "Raveri & Doux 2021, arXiv:2105.03324",
        "Raveri & Hu 2019, arXiv:1806.04649",
        "Handley & Lemos 2019, arXiv:1902.04029",
    )
    result_class = TensionResult
    text_readers: ClassVar = {
        "between": split_comma_list,
        "quantities": split_tokens,
        "models": split_comma_list,
    }

    #: One combination, which is compared with the rest; or two, which may share data sets. By
    #: default, the first data set is compared with the rest.
    between: tuple[str, ...] = ()
    #: The quantities of the parameter shift. By default, all that both combinations measure.
    quantities: tuple[str, ...] = ()
    #: In a run of several models, the names of those to test. By default, all.
    models: tuple[str, ...] = ()
    #: Number of mocks that calibrate the measures.
    n: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = 0

    def __post_init__(self) -> None:
        if len(self.between) > 2:
            raise InputError(
                "between: expected one or two combinations, as in 'DESI_DR2+BBN, SH0ES', "
                f"got {len(self.between)}"
            )

    def applies_to(self, problem: Problem) -> bool:
        try:
            partition_terms(problem, self.between)
        except InputError:
            return False
        return not self.models or problem.spec.model.lower() in map(str.lower, self.models)

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        if self.n:
            require_residuals(problem, "a calibration on mocks")
        partition = partition_terms(problem, self.between)
        for names in (partition.first, partition.second):
            side = partition.build_part(problem, names)
            valid_names = [*side.names, *side.derived(side.start)]
            with prefix_input_errors(f"quantities of {'+'.join(names)}"):
                for name in self.quantities:
                    match_name(name, valid_names, "quantity")

    def run(self, state: RunState) -> TensionResult:
        partition = partition_terms(state.problem, self.between)
        side_problems = [partition.build_part(state.problem, names) for names in partition[:2]]
        sides = [
            self._sample_posterior(state, problem) for problem in (*side_problems, state.problem)
        ]
        first, second, joint = sides
        first_terms, second_terms = (set(problem.rows_by_term) for problem in side_problems)
        shared_terms = first_terms & second_terms
        model = LinearModel.from_problem(
            state.problem,
            (first_terms - shared_terms, second_terms - shared_terms, shared_terms),
            [side.embed_best_point(joint) for side in sides],
        )

        # The sides count each shared term twice and the joint fit once, so it is added back.
        loss = joint.chi2_summary - first.chi2_summary - second.chi2_summary
        shared_problem, shared_priors = None, sorted(shared_terms)
        if partition.shared_datasets:
            shared_problem = partition.build_part(state.problem, partition.shared_datasets)
            loss += self._sample_posterior(state, shared_problem).chi2_summary
            shared_priors = sorted(shared_terms.difference(shared_problem.rows_by_term))
        loss += _summarize_prior_chi2(state.problem, shared_priors)
        dof = first.dimension_count + second.dimension_count - joint.dimension_count
        dof -= model.shared_dimension_count
        dimension_count = dof + model.remeasured_dimension_count

        requested = [match_name(name, joint.gradients, "quantity") for name in self.quantities]
        quantity_count = (
            max(round(dimension_count), 1) if dimension_count >= _MIN_DIMENSION_COUNT else 0
        )
        quantities = choose_quantities(sides, model, requested, quantity_count)
        samples = [_evaluate_samples(side, quantities) for side in sides[:2]] if quantities else []
        shift, shift_chi2 = (
            _measure_shift(samples, quantities, state.rng) if quantities else (None, 0)
        )
        measures = {"parameter_shift": shift} | _measure_losses(
            loss, dof, dimension_count, model.compute_chi2_weights()
        )
        if not any(measures.values()):
            state.failed_checks.append("the two combinations measure nothing in common")
        if self.n:
            observed = dict(zip(measures, (shift_chi2, *loss[:2]), strict=True))
            simulated = simulate_statistics(
                state, sides, shared_problem, shared_priors, quantities, self.n
            )
            for name, mocks in simulated.items():
                if measure := measures[name]:
                    mocks = mocks[np.isfinite(mocks)]
                    exceeding_count = int((mocks >= observed[name]).sum())
                    measures[name] = msgspec.structs.replace(
                        measure, mocks=mocks, n_exceeding=exceeding_count
                    )
        side_moments = [
            compute_weighted_moments(side_samples.values, side_samples.weights)
            for side_samples in samples
        ]
        result = state.build_result(
            TensionResult,
            [],
            **measures,
            sides=["+".join(names) for names in partition[:2]],
            compared=quantities.names if quantities else [],
            side_estimates=[
                list(zip(mean.tolist(), np.sqrt(covariance.diagonal()).tolist(), strict=True))
                for mean, covariance in side_moments
            ]
            or [[], []],
            side_draws=[
                state.rng.choice(
                    side_samples.values,
                    _STORED_DRAW_COUNT,
                    p=side_samples.weights / side_samples.weights.sum(),
                )
                for side_samples in samples
            ],
        )
        for side in sides[:2]:
            if side.posterior.is_extrapolated:
                return result.mark_extrapolated(
                    f"{side.problem.spec.title} leaves the trained range of the CMB's emulator"
                )
        return result

    def _sample_posterior(self, state: RunState, problem: Problem) -> DatasetPosterior:
        """Sample the posterior of `problem`, and record its cost and warnings in `state`."""
        sampling = SamplingAnalyzer.from_sections(
            "importance", {"importance": {"nproc": self.nproc}}
        )
        best = state.best if problem is state.problem else None
        context = AnalysisContext(state.seed, best=best, progress=state.context.progress)
        posterior = analyze_problem(sampling, problem, context)
        state.fit_evaluation_count += posterior.n_evaluations
        if not posterior.converged:
            state.failed_checks.append(f"the posterior of {problem.spec.title} did not converge")
        for effect in describe_early_rule_effect(posterior, problem):
            state.warnings.append(f"on {problem.spec.datasets}, {effect}")
        return DatasetPosterior.from_posterior(posterior.problem or problem, posterior)


class _Samples(NamedTuple):
    """The samples of one side at which all k quantities of the shift are defined."""

    #: The quantities, (n, k).
    values: Array
    #: The quantities minus their control variates, (n, k).
    controlled_values: Array
    weights: Array
    effective_size: float


def _evaluate_samples(side: DatasetPosterior, quantities: ShiftQuantities) -> _Samples:
    points, weights = side.posterior.samples, side.posterior.weights
    values = quantities.evaluate_points(side.problem, points)
    controlled = quantities.subtract_controls(side.problem, points, values)
    is_valid = np.isfinite(controlled).all(axis=1)
    return _Samples(values[is_valid], controlled[is_valid], weights[is_valid], side.posterior.ess)


def _measure_shift(
    samples: list[_Samples], quantities: ShiftQuantities, rng: np.random.Generator
) -> tuple[Measure, float]:
    """Return the parameter shift, and the χ² between the means, which mocks are compared with."""
    scale = samples[0].controlled_values.std(axis=0)
    first, second = (
        fit_gaussian_mixture(
            side_samples.controlled_values / scale,
            side_samples.weights,
            side_samples.effective_size,
            rng,
        )
        for side_samples in samples
    )
    p_value = compute_shift_p_value(
        first, second, rng, quantities.rescaling * scale / scale[:, None]
    )
    means, covariances = zip(
        *(
            compute_weighted_moments(side_samples.controlled_values, side_samples.weights)
            for side_samples in samples
        ),
        strict=True,
    )
    shift_chi2 = float(compute_shift_chi2(means, covariances, quantities.rescaling))
    return Measure(p_value, None, float(len(scale))), shift_chi2


def _summarize_prior_chi2(problem: Problem, term_names: Collection[str]) -> Array:
    """Return the minimum, mean and variance of χ² for these Gaussian priors alone, (3,).

    Each prior is truncated to the bounds of its parameter.
    """
    parameters, summary = (
        {f"prior_{parameter.name}": parameter for parameter in problem.parameters},
        np.zeros(3),
    )
    for name in term_names:
        parameter, limits = parameters.get(name), np.array([-np.inf, np.inf])
        if parameter and parameter.prior and not parameter.prior_dependency:
            limits = (
                np.array([parameter.low, parameter.high]) - parameter.prior[0]
            ) / parameter.prior[1]
        peak = np.clip(0, *limits)
        # The midpoint rule, out to where the density is negligible.
        low, high = np.clip(limits, peak - 8, peak + 8)
        edges = np.linspace(low, high, 2001)
        chi2 = np.square(edges[1:] + edges[:-1]) / 4
        mean, variance = compute_weighted_moments(chi2[:, None], np.exp((peak**2 - chi2) / 2))
        summary += (peak**2, mean[0], variance[0, 0])
    return summary


def _build_chi2_measure(chi2: float, dof: float, statistic: float) -> Measure | None:
    """Return a measure whose p-value is the tail of a χ² distribution; None if dof is near 0."""
    from scipy.special import chdtrc

    if dof < _MIN_DIMENSION_COUNT:
        return None
    return Measure(float(chdtrc(dof, max(chi2, 0))), float(statistic), float(dof))


def _measure_losses(
    loss: Array, dof: float, dimension_count: float, weights: Array
) -> dict[str, Measure | None]:
    """Return Q_DMAP of Raveri & Hu (2019), and the suspiciousness of Handley & Lemos (2019).

    For Gaussian posteriors with d shared dimensions, d - 2 ln S equals Q_DMAP.

    Args:
        loss: The `chi2_summary` of the joint fit and the shared terms, minus those of the sides.
        dof: The mean of Q_DMAP without tension.
        dimension_count: The number of directions in which the sides can disagree.
        weights: The result of `LinearModel.compute_chi2_weights`.
    """
    best_loss, log_s, shared_dimensions = float(loss[0]), -loss[1] / 2, -loss[2] / 2
    has_negative_weight = weights.min() < -_MAX_NEGATIVE_WEIGHT_FRACTION * weights.max()
    if dimension_count < _MIN_DIMENSION_COUNT:
        return dict.fromkeys(("goodness_of_fit", "suspiciousness"))
    if not has_negative_weight:
        return {
            "goodness_of_fit": _build_chi2_measure(best_loss, dof, best_loss),
            "suspiciousness": _build_chi2_measure(
                shared_dimensions - 2 * log_s, shared_dimensions, log_s
            ),
        }
    p_value = compute_tail_probability(best_loss, weights)
    suspiciousness = None
    if weights.max() > _MIN_SUSPICIOUSNESS_WEIGHT:
        probability = compute_tail_probability(weights.sum() - 2 * log_s, weights)
        suspiciousness = Measure(probability, float(log_s), dimension_count)
    return {
        "goodness_of_fit": Measure(p_value, best_loss, dimension_count),
        "suspiciousness": suspiciousness,
    }
