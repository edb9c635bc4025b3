"""The parametric bootstrap: Algorithm 1 of the eagle paper, for any covariance.

Data drawn from N(y, C) shift the whitened residuals by a standard normal vector. Priors are
perturbed like any other residual row. Compressed supernova data have the same noise, because their
basis is orthonormal.
"""

import numpy as np

from ...core.arrays import Array, Indices, Mask
from ...core.citations import EAGLE_PAPER
from ...core.errors import FitError
from ...core.formatting import TextTable
from ...core.problem import Problem
from ...core.storage import Arrays
from ...optimizers.local_step import CONSTRAINT_MARGIN
from .. import fisher
from ..analyzer import AnalysisContext
from ..fit_result import FitResult
from ..result import Result
from ..sample import summarize_samples
from ..sample_result import SampleResult
from .problem_batch import (
    MIN_SOFT_EDGE_GAIN,
    ProblemBatch,
    build_parameter_quantity,
    require_residuals,
)
from .refit import PILOT_TASK_COUNT, Refitter, refit_locally
from .run_state import Estimator, RefitCount, RunState, get_competing_minima

#: If more than this fraction of the refits lie on a bound, the bound is within 2σ.
_MAX_BOUND_FRACTION = 0.025
#: A parameter's scatter depends on a soft edge if omitting the refits that the edge limits changes
#: it by more than this fraction.
_MAX_SCATTER_CHANGE = 0.03
#: A parameter gets no error if another parameter's soft edge causes this fraction of its scatter.
_MAX_EDGE_SCATTER_FRACTION = 0.25
#: Number of refits at which each parameter is tested for an effect on the residuals.
_PROBE_COUNT = 200
#: Step of that test, as a fraction of the search region.
_PROBE_STEP = 1e-3
#: A parameter has no effect if the whitened residuals would change by less than this across the
#: whole search region.
_MIN_RESIDUAL_CHANGE = 0.1


class BootstrapResult(SampleResult, frozen=True, kw_only=True):
    """Refits of perturbed data, stored as samples. They are not a posterior."""

    is_posterior = False

    __repr__ = SampleResult.__repr__

    def build_details(self) -> list[TextTable | str]:
        return Result.build_details(self)

    def describe_convergence(self) -> str:
        return f"refits by {self.options['optimizers'][0]['name']}"


class Bootstrap(Estimator, frozen=True):
    """Refits of perturbed data."""

    citations = (EAGLE_PAPER,)

    result_class = BootstrapResult

    #: Number of refits.
    n: RefitCount = 2000

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        require_residuals(problem, "a bootstrap")

    def run(self, state: RunState) -> BootstrapResult:
        problem, guesses = state.problem.strip_for_workers(), get_competing_minima(state.best)
        refitter = state.select_refitter(
            ProblemBatch(problem, problem.draw_noise(state.rng, PILOT_TASK_COUNT)), guesses
        )

        if refitter.method and not refitter.method.polish:
            _check_unpolished_refits(state, problem, refitter)

        def refit_chunk(tasks: Indices, rng: np.random.Generator) -> Arrays:
            """Refit one chunk of perturbed data sets. The returned χ² is that of the real data."""
            batch = ProblemBatch(problem, problem.draw_noise(rng, len(tasks)))
            chunk_refits = refitter.fit_batch(batch, guesses, rng)
            is_valid, chi2 = np.isfinite(chunk_refits.chi2), chunk_refits.chi2.copy()
            chi2[is_valid] = problem.compute_chi2(chunk_refits.points[:, is_valid])
            arrays = chunk_refits._replace(
                chi2=chi2, evaluations=chunk_refits.evaluations + is_valid
            ).to_arrays()
            return arrays | {
                "stopped": batch.estimate_soft_edge_gain(chunk_refits.points) > MIN_SOFT_EDGE_GAIN
            }

        chunk_size = refitter.choose_chunk_size(problem, guesses.shape[2])
        refits = state.workers.run_stage(
            "refits", refit_chunk, self.n, chunk_size, refitter.is_slow(problem)
        )
        is_valid = np.isfinite(refits["chi2"])
        if is_valid.sum() < 2:
            raise FitError(f"{self.n - is_valid.sum()} of {self.n} refits found no valid point")
        samples, unconverged_count = (
            refits["points"][is_valid],
            int((is_valid & ~refits["rested"]).sum()),
        )
        failure_count = self.n - len(samples)
        state.report_failures(failure_count, self.n, "refits found no valid point and are left out")
        state.report_failures(unconverged_count, self.n, "refits did not converge; they are kept")
        bound_fractions = problem.domain.is_on_edge(samples.T).any(axis=1).mean(axis=1)
        is_edge_limited, is_often_on_bound = (
            refits["stopped"][is_valid],
            bound_fractions > _MAX_BOUND_FRACTION,
        )
        status = _diagnose_invalid_errors(
            problem, state.best, samples, is_edge_limited, is_often_on_bound
        )
        state.warnings += [
            f"no error for {', '.join(name for name in status if status[name] == reason)}: "
            f"{reason}; compute a profile likelihood instead"
            for reason in dict.fromkeys(status.values())
        ]
        fields = summarize_samples(
            problem, state.best, samples, np.ones(len(samples)), refits["chi2"][is_valid]
        )
        has_no_error = [name in status for name in problem.names]
        fields["errors"] |= dict.fromkeys(status)
        fields["covariance"][has_no_error] = fields["covariance"][:, has_no_error] = np.nan
        return state.build_result(
            BootstrapResult,
            [refitter],
            **fields,
            status=status,
            fisher_covariance=state.best.covariance,
            ess=float(len(samples)),
            kind="uncorrelated",
            diagnostics={
                "refits": self.n,
                "failed": failure_count,
                "not_at_rest": unconverged_count,
                "on_bound": dict(zip(problem.names, bound_fractions.tolist(), strict=True)),
            },
        )


def _find_constraint_pileups(problem: Problem, samples: Array) -> Mask:
    """Return which parameters, (d,), are in a linear constraint that too many `samples` lie on."""
    is_affected = np.zeros(len(problem.names), dtype=bool)
    for constraint in problem.constraints:
        margin = 10 * CONSTRAINT_MARGIN * np.linalg.norm(constraint.slopes * problem.domain.width)
        if (
            np.mean(samples @ constraint.slopes + constraint.constant > -margin)
            > _MAX_BOUND_FRACTION
        ):
            is_affected |= constraint.slopes != 0
    return is_affected


def _diagnose_invalid_errors(
    problem: Problem,
    best: FitResult,
    samples: Array,
    is_edge_limited: Mask,
    is_often_on_bound: Mask,
) -> dict[str, str]:
    """Return, by name, the reason why a parameter's scatter is not a valid error.

    Refits do not move along a flat direction, accumulate on a bound, and are truncated at a soft
    edge.

    Args:
        problem: The problem that was refitted.
        best: The fit to the real data.
        samples: The valid refits, (n, d).
        is_edge_limited: Whether a soft edge limited each refit, (n,).
        is_often_on_bound: Whether too many refits lie on a bound of each parameter, (d,).
    """
    status = {
        name: reason
        for name, reason in best.status.items()
        if reason in fisher.UNDETERMINED_STATUSES
    }
    depends_on_edge = np.ones(len(problem.names), dtype=bool)
    if (unlimited_count := (~is_edge_limited).sum()) > 1:
        sampling_error = 2 * np.sqrt(is_edge_limited.mean() / unlimited_count)
        change = np.abs(samples[~is_edge_limited].std(axis=0) - samples.std(axis=0))
        depends_on_edge = change > (_MAX_SCATTER_CHANGE + sampling_error) * samples.std(axis=0)
    depends_on_edge |= _estimate_soft_edge_scatter(
        problem, best, samples
    ) > _MAX_EDGE_SCATTER_FRACTION * samples.std(axis=0)
    has_no_effect = (
        _compute_no_effect_fraction(problem, samples[:_PROBE_COUNT]) > _MAX_BOUND_FRACTION
    )
    is_often_on_constraint = _find_constraint_pileups(problem, samples)
    for index, name in enumerate(problem.names):
        if depends_on_edge[index] or (
            is_often_on_bound[index] and problem.domain.is_soft_edge[index].all()
        ):
            status.setdefault(name, fisher.OPEN)
        elif is_often_on_bound[index] or is_often_on_constraint[index]:
            status.setdefault(name, "piled up on a bound")
        elif has_no_effect[index]:
            status.setdefault(name, "without effect in some refits")
    return status


def _estimate_soft_edge_scatter(problem: Problem, best: FitResult, samples: Array) -> Array:
    """Return each parameter's scatter (d,) due to refits with a parameter on a soft edge.

    The slope of χ² at the edge may be too small for those refits to count as limited by it, while
    correlated parameters still shift. `samples` has shape (n, d).
    """
    domain, point = problem.domain, best.best_point
    edge_fractions = domain.is_on_edge(samples.T).mean(axis=2) * domain.is_soft_edge
    shifts = np.zeros(len(point))
    for index, side in np.argwhere(edge_fractions > _MAX_BOUND_FRACTION):
        quantity = build_parameter_quantity(problem, problem.names[index])
        batch = ProblemBatch(problem, None, [(quantity, domain.reach[index, side, None])])
        edge_fit = refit_locally(batch, point[:, None, None])
        if np.isfinite(edge_fit.chi2[0]):
            shifts = np.maximum(
                shifts, abs(edge_fit.points[:, 0] - point) * edge_fractions[index, side] ** 0.5
            )
    return shifts


def _compute_no_effect_fraction(problem: Problem, samples: Array) -> Array:
    """Return the fraction (d,) of `samples` (n, d) at which each parameter changes no residual."""
    points, dimension_count = samples.T, samples.shape[1]
    steps = (
        np.copysign(_PROBE_STEP, 0.5 - problem.domain.to_unit(points))
        * problem.domain.width[:, None]
    )
    rows = problem.compute_rows(points)
    changes = [
        problem.compute_rows(points + steps * axis[:, None]) - rows
        for axis in np.eye(dimension_count)
    ]
    return np.mean(np.linalg.norm(changes, axis=1) < _MIN_RESIDUAL_CHANGE * _PROBE_STEP, axis=1)


def _check_unpolished_refits(state: RunState, problem: Problem, refitter: Refitter) -> None:
    """Record a failed check if an unpolished optimizer stops well above the minima.

    Such an optimizer adds scatter to the refits, which inflates the errors.
    """
    pilot = ProblemBatch(
        problem, problem.draw_noise(state.rng, PILOT_TASK_COUNT if problem.is_cheap else 2)
    )
    unpolished = refitter.fit_batch(pilot, get_competing_minima(state.best), state.rng)
    polished = refit_locally(pilot, unpolished.points[..., None])
    state.workers.n_evaluations += int(unpolished.evaluations.sum() + polished.evaluations.sum())
    chi2_excess = np.median(np.nan_to_num(unpolished.chi2 - polished.chi2))
    if chi2_excess > 0.1 * len(problem.names):
        state.failed_checks.append(
            f"refits stop about {chi2_excess:.2g} above their minima in χ², which widens the "
            "errors; set polish = True, or raise max_evaluations"
        )
