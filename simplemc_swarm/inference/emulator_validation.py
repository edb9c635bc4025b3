"""Check that a result lies in the trained range of the CMB emulator, and measure its error."""

from collections.abc import Mapping

import numpy as np

from ..core.arrays import Array
from ..core.problem import Problem
from .result import ExactCheck, Result

#: A result is extrapolated if a larger fraction of its points lies outside the trained range.
_MAX_OUTSIDE_FRACTION = 0.005
#: The largest shift of a mean, in σ, that the emulator may cause in a converged result.
_MAX_MEAN_SHIFT = 0.1
#: The largest error of the emulator's χ² at the best fit of a converged result.
_MAX_CHI2_ERROR = 0.5
#: The number of candidates drawn for each sample that CAMB checks.
_CANDIDATES_PER_SAMPLE = 200
#: A candidate is dropped if the p-value of its Δχ² is below this.
_MIN_SAMPLE_P_VALUE = 1e-6


@np.errstate(all="ignore")
def validate_emulator_range[R: Result](
    result: R, problem: Problem, other_problem: Problem | None
) -> R:
    """Return the result, marked as extrapolated if it leaves the emulator's trained range.

    With ``check_with_camb``, the returned result also has its `exact_check`.

    Args:
        result: The result to validate.
        problem: Its problem.
        other_problem: The problem of the second model, if the result has one.
    """
    if not problem.physics.find_extrapolated_points(result.best_point[:, None]):
        return result
    rng = np.random.default_rng([result.seed, 3])
    if problem.spec.exact_samples is not None:
        result = _check_against_camb(result, problem, problem.spec.exact_samples, rng)
    subject, exceeded_limits = (
        "this result",
        _find_exceeded_limits(problem, result.select_support_points(problem, rng)),
    )
    if other_problem and not exceeded_limits and result.other_fit is not None:
        subject, exceeded_limits = (
            f"the fit of {other_problem.spec.model}",
            _find_exceeded_limits(other_problem, result.other_fit),
        )
    if not exceeded_limits:
        return result
    return result.mark_extrapolated(
        f"{subject} leaves the trained range of the CMB's emulator in "
        f"{'; '.join(exceeded_limits)}. It is not a measurement. Add data or priors that keep it "
        "in range, or narrow the bounds"
    )


def _find_exceeded_limits(problem: Problem, points: Array) -> list[str]:
    """Return the limits of the trained range that `points`, (n, d), exceed.

    A limit counts if the first point exceeds it, or more than `_MAX_OUTSIDE_FRACTION` of all.
    """
    outside_masks = problem.physics.find_extrapolated_points(points.T)
    return [
        name
        for name, is_outside in outside_masks.items()
        if is_outside[:1].any() or is_outside.mean() > _MAX_OUTSIDE_FRACTION
    ]


def _check_against_camb[R: Result](
    result: R, problem: Problem, sample_count: int, rng: np.random.Generator
) -> R:
    """Return the result with the emulator's error at its best fit and `sample_count` draws."""
    draws = _draw_plausible_samples(result, problem, sample_count, rng)
    points = np.vstack((result.best_point, draws)).T
    (best_fit_error, *sample_errors), failures = problem.physics.compute_emulation_error(points)
    warnings = (*result.warnings, *_describe_failures(failures, len(draws)))
    draws, errors = (
        draws[np.isfinite(sample_errors)],
        np.array(sample_errors)[np.isfinite(sample_errors)],
    )
    shifts = {}
    if len(errors) > 2:
        # Weighting each sample by exp(error / 2) shifts the means by this, to first order.
        standardized = (draws - draws.mean(axis=0)) / draws.std(axis=0)
        shifts = dict(
            zip(problem.names, (errors @ standardized / (2 * len(errors))).tolist(), strict=True)
        )
    check = ExactCheck(
        float(best_fit_error) if np.isfinite(best_fit_error) else None, errors.tolist(), shifts
    )
    result = result.replace(exact_check=check, warnings=warnings)
    if check.largest_shift > _MAX_MEAN_SHIFT or abs(check.at_best_fit or 0) > _MAX_CHI2_ERROR:
        warning = f"the emulator's error matters here. {check}"
        return result.replace(converged=False, warnings=(warning, *result.warnings))
    return result


def _draw_plausible_samples(
    result: Result, problem: Problem, sample_count: int, rng: np.random.Generator
) -> Array:
    """Return up to `sample_count` draws, (n, d), without those that the data exclude.

    Along a curved degeneracy, most draws from a fit's covariance have a very large χ². The
    emulator's error there has no effect on the result.
    """
    from scipy.special import chdtri

    draws = result.draw_samples(sample_count * _CANDIDATES_PER_SAMPLE, rng)
    max_chi2 = problem.chi2(result.best_point) + chdtri(len(problem.names), _MIN_SAMPLE_P_VALUE)
    return draws[problem.chi2(draws) < max_chi2][:sample_count]


def _describe_failures(failures: Mapping[int, str], sample_count: int) -> list[str]:
    """Return warnings for the points that CAMB cannot compute. Index 0 is the best fit."""
    warnings = [f"the best fit is not checked: {failures[0]}"] if 0 in failures else []
    if causes := [cause for index, cause in failures.items() if index > 0]:
        warnings.append(
            f"{len(causes)} of {sample_count} samples are not checked; for the first, {causes[0]}"
        )
    return warnings
