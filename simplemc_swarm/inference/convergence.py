"""Check whether a fit has converged, and describe each failed check and warning."""

from collections.abc import Sequence

import numpy as np

from ..core.problem import Problem
from ..optimizers.base import AGREEMENT_TOLERANCE, Method, OptimizationOutcome
from . import fisher
from .fit_result import Basin

#: Another minimum within this χ² of the best one holds a significant part of the posterior.
_COMPETING_DELTA_CHI2 = 4.0
#: The fraction of a method's independent searches that must agree on the best fit.
_MIN_AGREEING_FRACTION = 0.75
#: A smaller predicted reduction of χ² confirms a minimum that has a flat direction.
_MAX_FLAT_REDUCTION = 1e-4


def check_convergence(
    method: Method,
    outcome: OptimizationOutcome,
    errors: fisher.FisherErrors | None,
    alternative_chi2: float,
) -> list[str]:
    """Return a message for each failed convergence check; none if the fit has converged.

    Args:
        method: The optimizer.
        outcome: The outcome of its searches.
        errors: The errors at the best fit; None if they were not computed.
        alternative_chi2: The lowest χ² of any wider search; inf if there was none.
    """
    failures, values, winner = [], outcome.search.best_value, outcome.best_run_index
    # Along an exactly flat direction, rounding errors can keep the polish moving at the minimum.
    is_confirmed = (
        errors is not None
        and errors.flat_direction_count > 0
        and errors.predicted_reduction < _MAX_FLAT_REDUCTION
    )
    if method.polish and not outcome.polished[winner] and not is_confirmed:
        failures.append("the local minimizer reached its evaluation limit before it converged")
    if errors and errors.predicted_reduction > AGREEMENT_TOLERANCE:
        reduction = errors.predicted_reduction
        description = (
            f"can fall by about {reduction:.2g} nearby"
            if np.isfinite(reduction)
            else "is not quadratic"
        )
        advice = "" if method.polish else "; set polish = True"
        if {fisher.OPEN_BELOW, fisher.OPEN_ABOVE} & set(errors.status.values()):
            failures.append("χ² still falls at the end of the widest range that is searched")
        else:
            failures.append(f"the best point is not a smooth minimum: χ² {description}{advice}")
    if alternative_chi2 < values[winner] - AGREEMENT_TOLERANCE:
        failures.append(
            f"a wider search reaches χ² = {alternative_chi2:.3f}; "
            "analyzername = auto finds that minimum"
        )
    if not method.polish and not errors and len(values) == 1:
        failures.append("nothing checked that this is a minimum; set polish or compute_errors")
    if outcome.minima and not outcome.minima.complete.all():
        failures.append(
            "the budget was exhausted before enough searches agreed; raise max_evaluations"
        )
    if np.mean(values <= values[winner] + AGREEMENT_TOLERANCE) < _MIN_AGREEING_FRACTION:
        advice = "analyzername = auto searches wider" if method.polish else "set polish = True"
        failures.append(f"too few searches agree on the best fit; {advice}")
    return failures


def collect_search_warnings(
    method: Method, outcome: OptimizationOutcome, basins: Sequence[Basin]
) -> list[str]:
    """Return warnings if the searches indicate more than one minimum."""
    warnings, values = [], outcome.search.best_value
    if values.max() - values.min() > AGREEMENT_TOLERANCE:
        listed_values = ", ".join(f"{value:.3f}" for value in np.sort(values)[:8])
        ellipsis = ", ..." if len(values) > 8 else ""
        warnings.append(
            f"{len(values)} independent searches disagree: χ² = {listed_values}{ellipsis}"
        )
    if (
        method.polish
        and len(basins) > 1
        and (delta_chi2 := basins[1].chi2 - basins[0].chi2) < _COMPETING_DELTA_CHI2
    ):
        warnings.append(
            f"another minimum lies only Δχ² = {delta_chi2:.2f} above the best; "
            "the errors describe the best one alone"
        )
    return warnings


def collect_error_warnings(
    problem: Problem, basins: Sequence[Basin], errors: fisher.FisherErrors
) -> list[str]:
    """Return warnings about parameters that have no error, or lie within 1σ of a bound."""
    warnings, best_basin = [], basins[0]
    for reason in dict.fromkeys(errors.status.values()):
        names = ", ".join(name for name, status in errors.status.items() if status == reason)
        warnings.append(f"no error for {names}: {reason}")
        if reason in (fisher.AT_LOWER_BOUND, fisher.AT_UPPER_BOUND):
            warnings[-1] += "; the other errors hold it fixed there, and may be too small"
    sigmas = np.sqrt(errors.covariance.diagonal())
    edges = problem.domain.hard_edges
    for name, sigma, (low, high) in zip(problem.names, sigmas, edges, strict=True):
        if min(best_basin.point[name] - low, high - best_basin.point[name]) < sigma:
            warnings.append(f"{name} is within 1σ of a bound, which its error does not reflect")
    return warnings
