"""The `sample` function and its analyzer, which finds basins, samples them and summarizes."""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from ..core.arrays import Array
from ..core.errors import match_name, require_type
from ..core.problem import Problem
from ..core.settings import read_settings
from ..optimizers.base import AGREEMENT_TOLERANCE
from ..parallel.checkpoint import Journal
from ..parallel.pool import distribute_evaluations
from ..samplers.base import Chain, Sampler, compute_weighted_moments
from ..samplers.catalog import SAMPLERS
from ..samplers.importance import Importance
from . import prior
from .analyzer import (
    AnalysisContext,
    Analyzer,
    PathStem,
    ProgressCallback,
    Sections,
    analyze_problem,
)
from .failures import FailureLog
from .fit import find_initial_fit, run_global_fit, run_local_fit
from .fit_result import FitResult
from .limits import (
    collect_truncation_warnings,
    compute_one_sided_interval,
    compute_weighted_quantiles,
    find_limits,
)
from .regions import RegionSampler
from .result import build_result_settings
from .sample_result import SampleResult

#: The minimum effective sample size of a converged result.
_MIN_ESS = 200
#: The quantiles that enclose the central 68.27% of a distribution.
_CENTRAL_68_QUANTILES = (0.158655, 0.841345)


def sample(
    problem: Problem,
    analyzer: str = "emcee",
    *,
    seed: int | None = None,
    nproc: int = 1,
    checkpoint: PathStem | None = None,
    progress: ProgressCallback | None = None,
    **keys: Any,
) -> SampleResult:
    """Sample the posterior, starting from every basin that a global search finds.

    Args:
        problem: The problem to sample. Its bounds are the flat prior.
        analyzer: ``emcee``, ``nested``, ``mcmc``, ``importance`` or ``smc``.
        seed: The same seed gives the same result. None draws one, which the result records.
        nproc: The number of processes that evaluate a costly likelihood.
        checkpoint: The stem of a directory's name. An interrupted run then resumes when it is
            repeated, and ends with the same result.
        progress: A function that receives progress messages.
        **keys: The keys of the sampler's INI section, such as ``walkers`` or ``nsamp``.

    Returns:
        The samples (n, d) with their weights and summary, and ln Z if the sampler gives it.
    """
    require_type("analyzer", analyzer, str, "the name of a sampler")
    name = match_name(analyzer.strip(), SAMPLERS, "sampler")
    sampling_analyzer = SamplingAnalyzer.from_sections(name, {name: keys | {"nproc": nproc}})
    return analyze_problem(
        sampling_analyzer, problem, AnalysisContext.from_seed(seed, progress=progress), checkpoint
    )


@dataclass
class SamplingAnalyzer(Analyzer):
    """The analyzer that runs a sampler, after the global search from which it starts."""

    name: str
    sampler: Sampler

    result_class = SampleResult

    @classmethod
    def from_sections(cls, name: str, sections: Sections) -> Self:
        return cls(name, read_settings(SAMPLERS[name], sections.get(name, {}), name))

    def get_options(self) -> dict[str, Any]:
        return self.sampler.as_dict()

    def get_file_suffix(self, problem: Problem) -> str:
        return self.name + self.sampler.get_file_suffix(problem)

    def check_input(self, problem: Problem, context: AnalysisContext) -> None:
        self.sampler.check_problem(problem)

    def run_analysis(self, problem: Problem, context: AnalysisContext) -> SampleResult:
        start_time, sampler, seed = time.perf_counter(), self.sampler, context.seed
        best, warnings = find_initial_fit(problem, context, sampler.nproc)
        journal = Journal(context.checkpoint) if context.checkpoint else None
        flat_problem = prior.build_log_problem(problem)
        starting_fit = (
            best if flat_problem is problem else run_global_fit(flat_problem, seed, sampler.nproc)
        )
        boxed_problem, starting_fit = prior.prepare_sampling_region(
            flat_problem, starting_fit, seed, sampler.nproc
        )
        fit_evaluations = best.n_evaluations + (
            0 if starting_fit is best else starting_fit.n_evaluations
        )
        failure_log = FailureLog(problem)
        with (
            distribute_evaluations(boxed_problem, sampler.nproc) as distributed,
            np.errstate(all="ignore"),
        ):
            monitored = failure_log.monitor_problem(
                distributed, partial(prior.convert_from_logarithms, problem)
            )
            region_sampler = RegionSampler(sampler, seed, journal, context.progress)
            chain = region_sampler.sample_posterior(
                monitored, prior.select_significant_basins(starting_fit)
            )
        fit_evaluations += region_sampler.setup_evaluations
        if chain.kind == "nested":
            # The samples are shuffled, since SimpleMC's readers treat a falling χ² as burn-in.
            order = np.random.default_rng([seed, 4]).permutation(len(chain.weights))
            chain = chain._replace(**{key: getattr(chain, key)[order] for key in chain._fields[:3]})
        chain.diagnostics["resumed_evaluations"] = journal.resumed_count if journal else 0
        warnings += sampler.format_unused_key_warnings()
        if not starting_fit.converged:
            warnings.append("the search for basins did not converge, so a mode may be missing")
        samples = prior.convert_from_logarithms(problem, chain.points.T).T
        external_failures, external_warnings = failure_log.check_posterior(samples, chain.weights)
        evidence_fields, evidence_warnings = _compute_evidence(problem, boxed_problem, chain, seed)
        chain = chain._replace(failed_checks=(*chain.failed_checks, *external_failures))
        warnings += external_warnings + evidence_warnings
        chi2 = -2 * chain.log_density
        if chi2.min() < best.chi2 - AGREEMENT_TOLERANCE:
            lowest_sample = problem.domain.wrap_periodic(
                samples[chi2.argmin(), :, None], problem.bounds[:, 0]
            )
            best = run_local_fit(problem, lowest_sample[:, 0])
            fit_evaluations += best.n_evaluations
            warnings.append("the sampler found a lower χ² than the search that it started from")
        return SampleResult(
            **_build_result_fields(problem, best, chain, samples, warnings),
            **evidence_fields,
            analyzer=self.name,
            seed=seed,
            evaluations={
                "best fit": fit_evaluations,
                "sampling": region_sampler.sampling_evaluations,
            },
            settings=build_result_settings(problem, self.name, self.get_options()),
            seconds=time.perf_counter() - start_time,
        )


def _build_result_fields(
    problem: Problem, best: FitResult, chain: Chain, samples: Array, warnings: list[str]
) -> dict[str, Any]:
    """Return the fields of a `SampleResult` that follow from the chain and the best fit.

    `samples`, (n, d), are the chain's points as parameter values.
    """
    failed_checks, weights = chain.failed_checks, chain.weights
    if chain.ess < _MIN_ESS and not failed_checks:
        failed_checks = (
            f"there are only {chain.ess:.0f} effective samples; {_MIN_ESS} are needed",
        )
    fields = summarize_samples(problem, best, samples, weights, -2 * chain.log_density)
    columns = dict(zip(problem.names, fields["samples"].T, strict=True))
    limits = find_limits(problem, fields["samples"], weights)
    for name, limit in limits.items():
        if interval := compute_one_sided_interval(limit, columns[name], weights):
            fields["intervals"][name] = interval
    warnings = [*chain.cautions, *warnings, *collect_truncation_warnings(limits, columns, weights)]
    return fields | {
        **{key: getattr(best, key) for key in ("best_fit", "chi2", "chi2_parts", "n_data", "dof")},
        **{key: getattr(chain, key) for key in ("ess", "kind", "diagnostics")},
        "limits": limits,
        "fisher_covariance": best.covariance,
        "converged": not failed_checks,
        "warnings": (*best.critical_warnings, *failed_checks, *warnings, *problem.cautions),
    }


def _compute_evidence(
    problem: Problem, sampled_problem: Problem, chain: Chain, seed: int
) -> tuple[dict[str, Any], list[str]]:
    """Return the fields of a result that give ln Z for the normalized prior, and any warnings.

    Args:
        problem: The user's problem.
        sampled_problem: The same problem, in the coordinates that were sampled.
        chain: Its `log_integral` is the logarithm of the mean of exp(-χ²/2) over the bounds.
        seed: The seed for integrating priors that have no analytic normalization.
    """
    if chain.log_integral is None:
        return {}, []
    log_integral, error = chain.log_integral
    chain.diagnostics["log_evidence_as_simplemc"] = log_integral
    log_evidence, warnings = log_integral - prior.compute_log_prior_mass(sampled_problem), []
    physics = problem.physics
    if isinstance(physics, prior.HasPriorTerms) and (
        prior_problem := physics.build_prior_problem(problem)
    ):
        normalization = SamplingAnalyzer("importance", Importance()).run_analysis(
            prior_problem, AnalysisContext(seed)
        )
        assert normalization.log_evidence is not None
        assert normalization.log_evidence_error is not None
        log_evidence -= normalization.log_evidence
        error = math.hypot(error, normalization.log_evidence_error)
        if not normalization.converged:
            warnings.append(
                f"the integral of the prior of {', '.join(prior_problem.names)} did not converge, "
                f"so ln Z may be wrong: {normalization.warnings[0]}"
            )
    return {"log_evidence": log_evidence, "log_evidence_error": error}, warnings


def summarize_samples(
    problem: Problem, best: FitResult, samples: Array, weights: Array, chi2: Array
) -> dict[str, Any]:
    """Return the fields of a `SampleResult` that follow from its samples.

    Args:
        problem: The problem.
        best: The best fit, near which periodic parameters are unwrapped.
        samples: The parameter values, (n, d).
        weights: Their weights, (n,).
        chi2: Their χ², (n,).
    """

    def map_by_name(values: Array) -> dict[str, Any]:
        return dict(zip(problem.names, values.tolist(), strict=True))

    samples = _unwrap_periodic_samples(problem, best, samples, weights)
    mean, covariance = compute_weighted_moments(samples, weights)
    return {
        "mean": map_by_name(mean),
        "errors": map_by_name(np.sqrt(covariance.diagonal())),
        "intervals": map_by_name(
            compute_weighted_quantiles(samples, weights, _CENTRAL_68_QUANTILES).T
        ),
        "covariance": covariance,
        "samples": samples,
        "weights": weights,
        "sample_chi2": chi2,
        "best_sample_chi2": float(chi2.min()),
    }


def _unwrap_periodic_samples(
    problem: Problem, best: FitResult, samples: Array, weights: Array
) -> Array:
    """Return `samples` with each periodic parameter within half a period of its circular mean.

    Of the equivalent circular means, the one nearest to the best fit is used.
    """
    domain, center = problem.domain, best.best_point
    for index in domain.periodic:
        width_per_radian = domain.width[index] / (2 * np.pi)
        phases = np.exp(1j * (samples[:, index] - center[index]) / width_per_radian)
        center[index] += width_per_radian * np.angle(weights @ phases)
    return domain.wrap_around_center(samples.T, center).T
