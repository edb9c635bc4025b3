"""A proposal for the whole posterior, tails included, and Metropolis-Hastings jumps with it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ..core.arrays import Array
from .base import Target, compute_ess, normalize_log_weights
from .mixture import Mixture
from .tails import compute_squared_z_scores
from .weighting import draw_with_weights, temper_log_weights

#: With more parameters, a mixture is too inefficient as a proposal for jumps.
MAX_JUMP_DIMENSIONS = 9
#: Number of components that are fitted to the initial samples.
_INITIAL_COMPONENT_COUNT = 24
#: Maximum number of samples in that fit.
_MAX_FITTED_SAMPLE_COUNT = 5000
#: Each refinement round adds components at this many of the draws with the highest weights.
_ADDED_COMPONENT_COUNT = 3
#: Maximum number of rounds in `refine_tails`.
_REFINEMENT_ROUND_COUNT = 6
#: A chain is an outlier if its importance weight is this multiple of the median over the chains.
_OUTLIER_WEIGHT = 20.0
#: This fraction of the mixture is fitted to the square root of the posterior, which emphasizes
#: shallow minima and plateaus. A chain would stay in any that the mixture does not cover.
_TEMPERED_FRACTION = 0.25
#: Below this efficiency (ESS per draw), the weights are too noisy to refit the mixture.
_MIN_REFINEMENT_EFFICIENCY = 0.002
#: Efficiency from which a jump makes several trials, for a cheap likelihood.
_MIN_BATCHING_EFFICIENCY = 0.02
#: Number of those trials.
_BATCHED_TRIAL_COUNT = 4


class JumpKernel(NamedTuple):
    """Independence Metropolis-Hastings (Tierney 1994, Ann. Statist. 22, 1701, section 2.3.3).

    Attributes:
        proposal: A fixed mixture in the unit cube.
        trial_count: Successive trials per jump. They do not depend on the chain's position, so
            all are evaluated in one batch.
    """

    proposal: Mixture
    trial_count: int = 1

    def advance_chains(
        self,
        target: Callable[[Array], Array],
        rng: np.random.Generator,
        points: Array,
        log_density: Array,
        temperature: float = 1.0,
    ) -> tuple[Array, Array]:
        """Return each chain's position (n, d) and ln(posterior) (n,) after one jump.

        Args:
            target: Maps points (m, d) to ln(posterior), shape (m,).
            rng: Source of the trials and of the acceptance thresholds.
            points: Current positions, shape (n, d).
            log_density: ln(posterior) at `points`, shape (n,).
            temperature: The chains sample posterior^(1 / temperature).
        """
        chain_count = len(points)
        # Draws are grouped by component, and each chain needs draws of the whole mixture.
        trials = rng.permutation(self.proposal.draw_points(rng, self.trial_count * chain_count))
        points, log_density = np.vstack((points, trials)), np.append(log_density, target(trials))
        log_weights = log_density / temperature - self.proposal.compute_log_density(points)
        current, *trial_indices = np.arange(len(points)).reshape(-1, chain_count)
        for trial in trial_indices:
            threshold = log_weights[current] - rng.standard_exponential(chain_count)
            current = np.where(log_weights[trial] > threshold, trial, current)
        return points[current], log_density[current]

    def cover_outliers(self, points: Array, log_density: Array, temperature: float = 1.0) -> Self:
        """Return a kernel with more components where chains rarely accept a jump.

        Call it only at growing intervals, so that the adaptation diminishes (Roberts & Rosenthal
        2007, J. Appl. Probab. 44, 458).

        Args:
            points: The chains' positions, shape (n, d).
            log_density: ln(posterior) at `points`, shape (n,).
            temperature: The chains sample posterior^(1 / temperature).
        """
        log_weights = log_density / temperature - self.proposal.compute_log_density(points)
        highest = log_weights.argsort()[-_ADDED_COMPONENT_COUNT:]
        outliers = highest[log_weights[highest] > np.median(log_weights) + np.log(_OUTLIER_WEIGHT)]
        if not len(outliers):
            return self
        return self._replace(proposal=_add_components(self.proposal, points[outliers]))


def _add_components(mixture: Mixture, centers: Array) -> Mixture:
    """Add a component at each of `centers`, (n, d), with half its likeliest component's scale."""
    weights = np.full(len(centers), 1 / len(centers))
    added = Mixture(weights, centers, mixture.scales[mixture.assign_components(centers)] / 2)
    return mixture.join_mixture(added, 0.01 * len(centers))


def fit_jump_kernel(
    target: Target, samples: Array, basins: Mixture, rng: np.random.Generator
) -> JumpKernel:
    """Fit a kernel to approximate posterior samples, and refine it for the tails.

    Args:
        target: The posterior.
        samples: Equally weighted points in the unit cube, shape (n, d).
        basins: A mixture for known modes, which the samples may lack.
        rng: Source of the draws.
    """
    subset = rng.permutation(samples)[:_MAX_FITTED_SAMPLE_COUNT]
    mixture = Mixture.from_points(subset, _INITIAL_COMPONENT_COUNT).join_mixture(basins, 0.2)
    mixture, efficiency = refine_tails(target, mixture, rng)
    is_batched = target.problem.is_cheap and efficiency >= _MIN_BATCHING_EFFICIENCY
    return JumpKernel(
        mixture.with_defensive_component(0.05), _BATCHED_TRIAL_COUNT if is_batched else 1
    )


def refine_tails(
    target: Target, mixture: Mixture, rng: np.random.Generator
) -> tuple[Mixture, float]:
    """Refit a mixture to posterior × (1 + max z² / 2), where z are the parameters' z-scores.

    Each region then gets draws in proportion to its contribution to the mass or to a variance.
    Components are added where the weights are highest (Raftery & Bao 2010, Biometrics 66, 1162),
    so the mixture extends along a tail in each round.

    Args:
        target: The posterior.
        mixture: The initial approximation.
        rng: Source of the draws.

    Returns:
        The mixture, and the ESS per draw in the last round.
    """
    draw_count = (2000 if target.problem.is_cheap else 150) * (target.dimensions + 2)
    for round_index in range(_REFINEMENT_ROUND_COUNT):
        target.report_progress(
            f"fitting the tails, round {round_index + 1} of {_REFINEMENT_ROUND_COUNT}"
        )
        points, log_density, log_weights = draw_with_weights(
            target, mixture.with_defensive_component(0.1), rng, draw_count
        )
        weights = normalize_log_weights(log_weights)
        efficiency = compute_ess(weights) / draw_count
        if efficiency < _MIN_REFINEMENT_EFFICIENCY and round_index > 0:
            break
        tempered = normalize_log_weights(
            temper_log_weights(log_weights - log_density / 2, target.dimensions)
        )
        log_weights += np.log1p(compute_squared_z_scores(points, points, weights).max(axis=1) / 2)
        weights = normalize_log_weights(temper_log_weights(log_weights, target.dimensions))
        weights += _TEMPERED_FRACTION * (tempered - weights)
        mixture = _add_components(mixture, points[weights.argsort()[-_ADDED_COMPONENT_COUNT:]])
        # Truncation keeps one draw from collapsing a component (Ionides 2008, JCGS 17, 295).
        weights = np.minimum(weights, len(weights) ** -0.5)
        is_relevant = weights > 0.01 * weights.mean()
        for _ in range(2):
            mixture = mixture.refit_components(
                points[is_relevant], weights[is_relevant] / weights.sum()
            )
    return mixture, efficiency
