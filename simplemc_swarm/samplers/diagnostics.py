"""Checks of chains, whose shape is (steps, chains, d), and of importance weights."""

import numpy as np

from ..core.arrays import Array

#: Chains that enter the autocorrelation time; more add cost and little precision.
_CHAINS_FOR_TAU = 64


def compute_autocorrelation_time(chains: Array) -> float:
    """Return the maximum over the parameters, in steps, or the chain length if no chain moved."""
    from emcee.autocorr import integrated_time

    subset = chains[:, :_CHAINS_FOR_TAU]
    moved = (subset != subset[:1]).any(axis=0).all(axis=1)
    if not moved.any():
        return float(len(chains))
    return float(np.clip(integrated_time(subset[:, moved], tol=0).max(), 1, len(chains)))


def compute_gelman_rubin(chains: Array) -> float:
    """Return R - 1: the variance between chains over that within them, in the worst direction."""
    means = chains.mean(axis=0)
    offsets = (chains - means).reshape(-1, chains.shape[2])
    try:
        whiten = np.linalg.inv(np.linalg.cholesky(offsets.T @ offsets / len(offsets)))
    except np.linalg.LinAlgError:
        return np.inf
    return float(np.linalg.eigvalsh(np.atleast_2d(np.cov(whiten @ means.T)))[-1])


def count_stuck_chains(chains: Array, log_density: Array) -> int:
    """Count the chains that never moved, or whose mean ln(posterior) is far below the median."""
    mean_log_density = log_density.mean(axis=0)
    is_low = mean_log_density < np.median(mean_log_density) - 4 * np.sqrt(chains.shape[2]) - 4
    return int(np.count_nonzero(is_low | (chains == chains[:1]).all(axis=(0, 2))))


def estimate_pareto_k(weights: Array) -> float:
    """Estimate the shape of the weights' upper tail (Zhang & Stephens 2009; Vehtari et al. 2024).

    Above 0.7, an importance-sampling estimate cannot be trusted.
    """
    size = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    if size < 10:
        return np.inf
    top = np.sort(np.partition(weights, -size - 1)[-size - 1 :])
    tail = top[1:] - top[0]
    if tail[size // 4] <= 0:
        return np.inf if tail[-1] > 0 else -np.inf
    grid = 30 + int(np.sqrt(size))
    rates = 1 / tail[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * tail[size // 4])
    shapes = np.log1p(-rates[:, None] * tail).mean(axis=1)
    fit = size * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(fit - fit.max()))
    return float(np.log1p(-rate * tail).mean())
