"""Compare results: the agreement of analyzers on one problem, and of models on the same data."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.spec import ProblemSpec
from ..optimizers.base import AGREEMENT_TOLERANCE
from .confidence_levels import ONE_SIGMA, compute_wilks_threshold, convert_to_sigma
from .goodness_of_fit import compute_chi2_probability
from .provenance import has_same_data as has_same_data
from .provenance import resolve_spec
from .refits.nested_models import MAX_ROW_COUNT, fit_null_prediction
from .result import Result
from .sample_result import SampleResult

#: The attributes of a result by which models are compared.
CRITERIA = ("chi2", "aic", "bic", "dic", "log_evidence")
# Beyond any of the following limits, the Fisher approximation misrepresents the posterior.
#: The distance of the best fit from the posterior mean, in σ.
_MAX_SHIFT = 0.3
#: The ratio of the Fisher error to the posterior's σ, or its inverse.
_MAX_ERROR_RATIO = 1.2
#: The absolute skewness of a marginal posterior.
_MAX_SKEWNESS = 0.5
#: The difference between the posterior mass in a 68% ellipse and its nominal value.
_MAX_COVERAGE_ERROR = 0.07


class ComparisonRow(NamedTuple):
    """One result in a comparison.

    Attributes:
        label: The analyzer's name, numbered if the group has it more than once.
        result: The result.
        shifts: Each estimate minus the reference's mean, in the reference's σ, by parameter name.
        error_ratios: Each error divided by the reference's, by parameter name.
        differences: Each of `CRITERIA` minus that of the first model on the same data.
    """

    label: str
    result: Result
    shifts: dict[str, float]
    error_ratios: dict[str, float]
    differences: dict[str, float]


class ComparisonGroup(NamedTuple):
    """The results of one problem. `reference` is the converged sampler with the most samples."""

    title: str
    spec: ProblemSpec
    rows: list[ComparisonRow]
    reference: ComparisonRow | None
    remarks: list[str]
    #: The name of the first model that was fitted to the same data.
    baseline: str

    @property
    def representative_row(self) -> ComparisonRow:
        """The row that represents the problem: the reference, or else that with the lowest χ²."""
        return self.reference or min(self.rows, key=lambda row: round(row.result.chi2, 2))


def compare_results(results: Sequence[Result], with_wilks: bool = True) -> list[ComparisonGroup]:
    """Group the results by problem, and compare them within and between the groups.

    Args:
        results: The results. The first model on each combination of data sets is its baseline.
        with_wilks: Whether to check the conditions of Wilks' theorem, which takes one fit for each
            group, and to give the significance of Δχ² where they hold.
    """
    by_problem: dict[bytes, list[Result]] = {}
    for result in results:
        by_problem.setdefault(resolve_spec(result, list(results)).identity, []).append(result)
    groups: list[ComparisonGroup] = []
    for group_results in by_problem.values():
        spec = group_results[0].spec
        baseline = next(
            candidates
            for candidates in by_problem.values()
            if candidates is group_results
            or any(itertools.starmap(has_same_data, itertools.product(group_results, candidates)))
        )
        sample_results = [result for result in group_results if isinstance(result, SampleResult)]
        reference = max(
            sample_results,
            key=lambda sampled: (sampled.is_posterior, sampled.converged, sampled.ess),
            default=None,
        )
        rows, dof = [], find_wilks_dof(group_results[0], baseline[0]) if with_wilks else None
        for label, result in zip(
            number_duplicates([member.analyzer for member in group_results]),
            group_results,
            strict=True,
        ):
            differences = (
                {}
                if baseline is group_results
                else compute_criterion_differences(result, baseline, dof)
            )
            rows.append(
                ComparisonRow(
                    label, result, *_compare_with_reference(result, reference), differences
                )
            )
        reference_row = next((row for row in rows if row.result is reference), None)
        remarks = _describe_agreement(rows, reference) + describe_fisher_accuracy(reference)
        groups.append(
            ComparisonGroup(spec.title, spec, rows, reference_row, remarks, baseline[0].spec.model)
        )
    titles = number_duplicates([group.title for group in groups])
    return [group._replace(title=title) for group, title in zip(groups, titles, strict=True)]


def number_duplicates(names: Sequence[str]) -> list[str]:
    """Return `names` with " (2)", " (3)" and so on appended to repeated names."""
    return [
        f"{name} ({names[:i].count(name) + 1})" if name in names[:i] else name
        for i, name in enumerate(names)
    ]


def _compare_with_reference(
    result: Result, reference: SampleResult | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the `shifts` and the `error_ratios` of a `ComparisonRow` for `result`."""
    if reference is None or result is reference:
        return {}, {}
    widths = {name: error for name, error in reference.errors.items() if error}
    shifts = {}
    for name, width in widths.items():
        shift = result.estimates[name] - reference.mean[name]
        if period := reference.spec.periods.get(name):
            shift = math.remainder(shift, period)
        shifts[name] = shift / width
    return shifts, {name: error / widths[name] for name in widths if (error := result.errors[name])}


@np.errstate(all="ignore")
def find_wilks_dof(result: Result, null: Result) -> int | None:
    """Return the degrees of freedom of Δχ² from `null`; None unless Wilks' conditions hold.

    It is also None if the conditions cannot be checked cheaply.
    """
    if len(result.best_fit) <= len(null.best_fit) or result.is_extrapolated or null.is_extrapolated:
        return None
    null_problem, alternative_problem = null.problem, result.problem
    if not (
        null_problem
        and alternative_problem
        and alternative_problem.is_cheap
        and alternative_problem.least_squares
        and alternative_problem.n_rows <= MAX_ROW_COUNT
    ):
        return None
    truth, start = null.best_point[:, None], result.best_point[:, None, None]
    return fit_null_prediction(
        null_problem, truth, alternative_problem, start, np.random.default_rng(0)
    ).degrees_of_freedom


def compute_criterion_differences(
    result: Result, baseline: Sequence[Result], dof: int | None
) -> dict[str, float]:
    """Return each of `CRITERIA` for `result`, minus its value for the baseline model.

    Args:
        result: The result to compare.
        baseline: The baseline model's results. One from the same analyzer is preferred.
        dof: The degrees of freedom of Wilks' theorem. If given, the key "sigma" holds the
            significance of the reduction of χ².
    """
    differences = {}
    ordered_baseline = sorted(baseline, key=lambda other: other.analyzer != result.analyzer)
    for key in CRITERIA:
        baseline_values = [
            baseline_value
            for other in ordered_baseline
            if (baseline_value := getattr(other, key, None)) is not None
        ]
        if baseline_values and (value := getattr(result, key, None)) is not None:
            differences[key] = value - baseline_values[0]
    if dof:
        differences["sigma"] = convert_to_sigma(compute_chi2_probability(-differences["chi2"], dof))
    return differences


def _describe_agreement(rows: Sequence[ComparisonRow], reference: SampleResult | None) -> list[str]:
    """Return sentences on whether the `rows` agree in χ², and the samplers with `reference`."""
    if len(rows) < 2:
        return []
    lowest_chi2 = min(row.result.chi2 for row in rows)
    excess_descriptions = [
        f"{row.label} by {row.result.chi2 - lowest_chi2:.3g}"
        for row in rows
        if row.result.chi2 > lowest_chi2 + AGREEMENT_TOLERANCE
    ]
    if excess_descriptions:
        remarks = [
            f"The lowest χ² is {lowest_chi2:.3f}; above it are {', '.join(excess_descriptions)}."
        ]
    else:
        remarks = [f"All {len(rows)} analyzers reach χ² = {lowest_chi2:.3f} within 0.01."]
    posterior_rows = [row for row in rows if row.result.is_posterior and row.shifts]
    if posterior_rows and reference:
        max_shift = max(abs(value) for row in posterior_rows for value in row.shifts.values())
        ratios = [ratio for row in posterior_rows for ratio in row.error_ratios.values()]
        max_width_difference = max((abs(ratio - 1) for ratio in ratios), default=1)
        verdict = (
            "agree with" if max_shift < 0.15 and max_width_difference < 0.1 else "DISAGREE with"
        )
        remarks.append(
            f"The other samplers {verdict} {reference.analyzer}: means differ by up to "
            f"{max_shift:.2f}σ, and widths by up to {max_width_difference:.0%}."
        )
    return remarks


def describe_fisher_accuracy(posterior: SampleResult | None) -> list[str]:
    """Return sentences on where the Fisher approximation misrepresents the sampled `posterior`."""
    if posterior is None or not posterior.is_posterior:
        return []
    fisher_covariance, names = posterior.fisher_covariance, list(posterior.best_fit)
    if (
        fisher_covariance is None
        or posterior.covariance is None
        or not posterior.covariance.diagonal().all()
    ):
        return []
    best_point, mean = posterior.best_point, np.array(list(posterior.mean.values()))
    widths = np.sqrt(posterior.covariance.diagonal())
    weights = posterior.weights / posterior.weights.sum()
    shifts, ratios = (best_point - mean) / widths, np.sqrt(fisher_covariance.diagonal()) / widths
    skews = weights @ ((posterior.samples - mean) / widths) ** 3
    remarks = []
    for name, shift, ratio, skew in zip(names, shifts, ratios, skews, strict=True):
        discrepancies = ["there is no Fisher error"] if np.isnan(ratio) else []
        if max(ratio, 1 / ratio) > _MAX_ERROR_RATIO:
            discrepancies.append(f"the Fisher error is {ratio:.2f} times the posterior's")
        if abs(shift) > _MAX_SHIFT:
            side = "above" if shift > 0 else "below"
            discrepancies.append(f"the best fit lies {abs(shift):.1f}σ {side} the mean")
        if abs(skew) > _MAX_SKEWNESS:
            side = "high" if skew > 0 else "low"
            discrepancies.append(f"the posterior has a long tail towards {side} values")
        if discrepancies:
            remarks.append(f"For {name}, {'; '.join(discrepancies)}.")
    coverages = {}
    for i, j in itertools.combinations(np.isfinite(fisher_covariance.diagonal()).nonzero()[0], 2):
        offsets, block = (
            posterior.samples[:, [i, j]] - best_point[[i, j]],
            fisher_covariance[np.ix_([i, j], [i, j])],
        )
        is_inside = np.vecdot(offsets @ np.linalg.inv(block), offsets) < compute_wilks_threshold(
            ONE_SIGMA, 2
        )
        coverages[names[i], names[j]] = float(weights @ is_inside)
    if coverages:
        pair = max(coverages, key=lambda pair: abs(coverages[pair] - ONE_SIGMA))
        if abs(coverages[pair] - ONE_SIGMA) > _MAX_COVERAGE_ERROR:
            remarks.append(
                f"The 68% ellipse in {pair[0]} and {pair[1]} holds "
                f"{coverages[pair]:.0%} of the posterior."
            )
    if not remarks:
        return ["The Fisher ellipses represent the posterior well."]
    return [
        "The Fisher ellipses misrepresent this posterior; quote the sampler's intervals.",
        *remarks,
    ]
