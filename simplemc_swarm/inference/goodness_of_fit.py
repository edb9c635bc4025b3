"""Compute the p-value of a fit's χ², and detect gross misfits."""

import math
from collections.abc import Mapping

import numpy as np

from ..core.problem import Problem

#: A χ² with a lower p-value is a gross misfit. This corresponds to 3.9σ.
_MISFIT_P_VALUE = 1e-4
#: The prefix of the warning about a gross misfit.
MISFIT_PREFIX = "gross misfit"


def compute_chi2_probability(chi2: float, dof: int) -> float:
    """Return P(χ² ≥ `chi2`) for `dof` degrees of freedom (Abramowitz & Stegun, 26.4.4, 26.4.5).

    SciPy has this function, but importing SciPy takes far longer than a fit.
    """
    half_chi2, is_odd = max(chi2, 1e-300) / 2, dof % 2
    powers = np.arange(dof // 2) + is_odd / 2
    log_terms = (
        powers * math.log(half_chi2) - half_chi2 - [math.lgamma(power + 1) for power in powers]
    )
    return min(float(np.exp(log_terms).sum()) + is_odd * math.erfc(math.sqrt(half_chi2)), 1.0)


def count_degrees_of_freedom(problem: Problem, flat_direction_count: int) -> int | None:
    """Return the number of data points and priors minus that of the constrained parameters.

    Args:
        problem: The problem.
        flat_direction_count: The number of directions in parameter space that do not change χ², and
            so use no degree of freedom.

    Returns:
        The degrees of freedom; None if the χ² of any term has no known distribution.
    """
    if not all(term.degrees_of_freedom for term in problem.terms):
        return None
    return max(
        sum(term.degrees_of_freedom for term in problem.terms)
        - len(problem.names)
        + flat_direction_count,
        0,
    )


def check_goodness_of_fit(
    problem: Problem, chi2_parts: Mapping[str, float], dof: int | None
) -> list[str]:
    """Return one warning if the χ² of any term, or else the total, is a gross misfit.

    Args:
        problem: The problem.
        chi2_parts: The χ² of each data set and prior at the best fit, by name.
        dof: The degrees of freedom of the total χ²; None if they are unknown.
    """
    term_cases = [
        (f"{term.name} has", chi2_parts[term.name], term.degrees_of_freedom)
        for term in problem.terms
    ]
    total_case = ("the fit has", sum(chi2_parts.values()), dof or 0)
    for candidates in (term_cases, [total_case]):
        descriptions = [
            f"{subject} χ² = {chi2:.1f} for {case_dof} "
            f"degree{'' if case_dof == 1 else 's'} of freedom"
            for subject, chi2, case_dof in candidates
            if case_dof and compute_chi2_probability(chi2, case_dof) < _MISFIT_P_VALUE
        ]
        if descriptions:
            return [
                f"{MISFIT_PREFIX}: {'; '.join(descriptions)}. The model does not describe these "
                "data, or they disagree, or their units or errors are wrong; the errors below "
                "assume otherwise"
            ]
    return []
