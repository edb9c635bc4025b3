"""ln Z by bridge sampling, between a posterior's chains and draws of a known density."""

import numpy as np

from ..core.arrays import Array

#: Maximum number of fixed-point iterations.
_MAX_ITERATIONS = 100


def estimate_log_evidence(
    chain_log_ratios: Array, draw_log_ratios: Array, ess: float
) -> tuple[float, float]:
    """Return ln Z and its error (Meng & Wong 1996; Frühwirth-Schnatter 2004).

    Args:
        chain_log_ratios: ln(posterior / density) along independent chains, shape (steps,
            chains).
        draw_log_ratios: The same ratio at draws of the density, shape (n,).
        ess: Effective sample size of the chains.
    """
    log_odds, log_integral = np.log(ess / len(draw_log_ratios)), float(np.median(chain_log_ratios))
    for _ in range(_MAX_ITERATIONS):
        # These are the probabilities that each point belongs to the other set.
        chains = 1 / (1 + np.exp(chain_log_ratios - log_integral + log_odds))
        draws = 1 / (1 + np.exp(log_integral - log_odds - draw_log_ratios))
        change = np.log(draws.mean() / chains.mean()) - log_odds
        log_integral += change
        if not abs(change) > 1e-8:
            break
    parts = chains.mean(axis=0), draws
    variance = sum(part.var() / part.mean() ** 2 / len(part) for part in parts)
    return float(log_integral), float(np.sqrt(variance))
