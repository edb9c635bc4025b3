"""Monte Carlo errors of standard deviations, which a low-probability tail can dominate."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..core.arrays import Array

#: Largest relative Monte Carlo error of a standard deviation in a converged result.
SIGMA_TOLERANCE = 0.02
#: Without a heavy tail, a run may instead have this multiple of a Gaussian's error at its ESS.
_GAUSSIAN_ERROR_FACTOR = 2.0
#: A marginal with a higher kurtosis is heavy-tailed. A Gaussian has 3, and an exponential has 9.
_MAX_KURTOSIS = 10.0
#: With a lower ESS the error is not tested: the result already fails the check on the ESS itself.
_MIN_ESS = 100


def compute_squared_z_scores(points: Array, samples: Array, weights: Array) -> Array:
    """Return ((x - mean) / σ)² for each coordinate of `points`, with the same shape.

    Args:
        points: Shape (n, d).
        samples: The samples that define the mean and σ, shape (m, d).
        weights: Their weights, which sum to 1, shape (m,).
    """
    mean = weights @ samples
    variance = np.maximum(weights @ np.square(samples - mean), np.finfo(float).eps ** 2)
    return np.asarray(np.square(points - mean) / variance)


def has_heavy_tail(samples: Array, weights: Array) -> bool:
    """Return whether the kurtosis of any marginal exceeds `_MAX_KURTOSIS`.

    Args:
        samples: Shape (n, d).
        weights: Shape (n,), with any normalization.
    """
    weights = weights / weights.sum()
    kurtosis = weights @ np.square(compute_squared_z_scores(samples, samples, weights))
    return bool(kurtosis.max() > _MAX_KURTOSIS)


class SigmaError(NamedTuple):
    """The largest relative Monte Carlo error among the parameters' standard deviations.

    Attributes:
        relative_error: The error divided by the standard deviation.
        parameter_name: The parameter that has this error.
        tolerance: The largest `relative_error` that counts as converged.
    """

    relative_error: float
    parameter_name: str
    tolerance: float

    @classmethod
    def from_chains(
        cls, names: Sequence[str], chains: Array, ess: float, weights: Array | None = None
    ) -> Self:
        """Estimate the error from the scatter between chains, which includes autocorrelation.

        This is the delta method for a self-normalized estimate (Owen 2013, Monte Carlo theory,
        methods and examples, eq. 9.9), with each chain as one independent term.

        Args:
            names: The parameters' names, length d.
            chains: Shape (steps, chains, d). Independent samples are chains of one step.
            ess: Effective sample size of all chains together.
            weights: Shape (steps, chains), with any normalization. None means equal weights.
        """
        samples = chains.reshape(-1, len(names))
        weights = np.ones(len(samples)) if weights is None else weights.ravel()
        weights = weights / weights.sum()
        terms = weights[:, None] * (compute_squared_z_scores(samples, samples, weights) - 1)
        errors = np.linalg.norm(terms.reshape(chains.shape).sum(axis=0), axis=0) / 2
        tolerance = max(SIGMA_TOLERANCE, _GAUSSIAN_ERROR_FACTOR / (2 * ess) ** 0.5)
        if errors.max() > SIGMA_TOLERANCE and has_heavy_tail(samples, weights):
            tolerance = SIGMA_TOLERANCE
        if ess < _MIN_ESS:
            tolerance = np.inf
        return cls(float(errors.max()), names[int(errors.argmax())], float(tolerance))

    @property
    def is_converged(self) -> bool:
        return self.relative_error <= self.tolerance

    @property
    def sample_size_factor(self) -> float:
        """The factor on the sample size that is expected to give convergence; 1 if converged."""
        return 1.0 if self.is_converged else (self.relative_error / SIGMA_TOLERANCE) ** 2

    def format_failed_checks(self, advice: str) -> tuple[str, ...]:
        """Return the reason for non-convergence, followed by `advice`; empty if converged."""
        if self.is_converged:
            return ()
        return (
            f"the standard deviation of {self.parameter_name} has a Monte Carlo error of "
            f"{self.relative_error:.1%}, above the tolerance of {self.tolerance:.1%}, because a "
            f"few tail samples dominate it; {advice}",
        )
