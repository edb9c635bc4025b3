"""A mixture of Student-t distributions, and fitting it to weighted points."""

import math
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Indices

#: Default degrees of freedom. The tails are heavy enough to cover a non-Gaussian posterior.
DEFAULT_DOF = 7.0
#: Degrees of freedom at which the components are effectively Gaussian.
GAUSSIAN_DOF = 1e7


class Mixture(NamedTuple):
    """A mixture of k multivariate Student-t distributions.

    Attributes:
        weights: The components' probabilities, shape (k,).
        centers: Their locations, shape (k, d).
        scales: Their scale matrices, shape (k, d, d).
        degrees_of_freedom: The value that all components have.
    """

    weights: Array
    centers: Array
    scales: Array
    degrees_of_freedom: float = DEFAULT_DOF

    @classmethod
    def from_points(cls, points: Array, count: int) -> Mixture:
        """Fit a mixture of `count` components to `points`, (n, d)."""
        weights = np.full(len(points), 1 / len(points))
        mixture = cls(np.ones(1), points.mean(axis=0)[None], np.atleast_2d(np.cov(points.T))[None])
        while len(mixture.weights) < count:
            mixture = mixture.split_component()
            for _ in range(4):
                mixture = mixture.refit_components(points, weights)
        return mixture

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        """Draw points, (count, d), grouped by component."""
        stretch = np.sqrt(
            self.degrees_of_freedom / rng.chisquare(self.degrees_of_freedom, (count, 1))
        )
        points = rng.standard_normal((count, self.centers.shape[1])) * stretch
        groups = np.split(points, np.cumsum(rng.multinomial(count, self.weights))[:-1])
        factors = np.linalg.cholesky(self.scales)
        parts = zip(self.centers, groups, factors, strict=True)
        return np.concatenate([center + group @ factor.T for center, group, factor in parts])

    def _evaluate_components(self, points: Array) -> tuple[Array, Array]:
        """Return ln(weight × density) and the squared Mahalanobis distance, each (k, n)."""
        size, dof = points.shape[1], self.degrees_of_freedom
        factors = np.linalg.cholesky(self.scales)
        columns = np.ascontiguousarray(points.T)
        distances = np.empty((len(self.weights), len(points)))
        inverses = np.linalg.inv(factors)
        for row, center, inverse in zip(distances, self.centers, inverses, strict=True):
            whitened = inverse @ (columns - center[:, None])
            np.einsum("in,in->n", whitened, whitened, out=row)
        constant = math.lgamma((dof + size) / 2) - math.lgamma(dof / 2)
        constant -= size / 2 * math.log(dof * math.pi)
        log_norms = constant + np.log(self.weights) - np.log(factors.diagonal(0, 1, 2)).sum(axis=1)
        return log_norms[:, None] - (dof + size) / 2 * np.log1p(distances / dof), distances

    def compute_log_density(self, points: Array) -> Array:
        logs, _ = self._evaluate_components(points)
        return compute_log_sum_exp(logs)

    def assign_components(self, points: Array) -> Indices:
        """Return the index of the most probable component of each point, shape (n,)."""
        return np.asarray(self._evaluate_components(points)[0].argmax(axis=0))

    def refit_components(self, points: Array, weights: Array) -> Mixture:
        """Return the mixture after one weighted expectation-maximization step (Cappé et al. 2008).

        Each scale is shrunk toward its old value with the weight of d + 2 points, which keeps
        it regular.
        """
        # With few parameters, NumPy is far faster along the points.
        columns = np.ascontiguousarray(points.T)
        logs, distances = self._evaluate_components(columns.T)
        responsibilities = np.exp(logs - compute_log_sum_exp(logs)) * weights
        mixture_weights, size = responsibilities.sum(axis=1), points.shape[1]
        centers, scales = self.centers.copy(), self.scales.copy()
        for k in (mixture_weights > 1e-100).nonzero()[0]:
            update_fraction = 1 / (
                1 + (size + 2) * np.sum((responsibilities[k] / mixture_weights[k]) ** 2)
            )
            point_weights = (
                responsibilities[k]
                / mixture_weights[k]
                * (self.degrees_of_freedom + size)
                / (self.degrees_of_freedom + distances[k])
            )
            center = columns @ point_weights / point_weights.sum()
            offsets = columns - center[:, None]
            scales[k] += update_fraction * ((offsets * point_weights) @ offsets.T - scales[k])
            scales[k] += np.diag(1e-12 * scales[k].diagonal())
            centers[k] += update_fraction * (center - centers[k])
        # No component is dropped, because a low weight may increase in a later round.
        mixture_weights = np.maximum(mixture_weights, 0.002)
        return Mixture(
            mixture_weights / mixture_weights.sum(), centers, scales, self.degrees_of_freedom
        )

    def split_component(self) -> Mixture:
        """Return the mixture with its highest-weight component split along its longest axis."""
        k = int(self.weights.argmax())
        variances, axes = np.linalg.eigh(self.scales[k])
        offset = 0.7 * np.sqrt(variances[-1]) * axes[:, -1]
        order = [*range(len(self.weights)), k]
        mixture_weights, centers, scales = (
            self.weights[order],
            self.centers[order],
            self.scales[order],
        )
        mixture_weights[[k, -1]] /= 2
        centers[[k, -1]] += [offset, -offset]
        scales[[k, -1]] -= np.outer(offset, offset)
        return Mixture(mixture_weights, centers, scales, self.degrees_of_freedom)

    def with_defensive_component(self, weight: float) -> Mixture:
        """Add one component twice as wide as the whole, to bound the weights in the tails."""
        mean = self.weights @ self.centers
        offsets = self.centers - mean
        covariance = (
            np.tensordot(self.weights, self.scales, 1) + (offsets.T * self.weights) @ offsets
        )
        return self._add_component(weight, mean, 4 * covariance)

    def with_covering_component(self, points: Array, weight: float) -> Mixture:
        """Add one component, of probability `weight`, that is wider than `points`, (n, d)."""
        offsets = points - points.mean(axis=0)
        floor = 0.25 * self.scales[self.weights.argmax()]
        return self._add_component(
            weight, points.mean(axis=0), 2 * offsets.T @ offsets / len(points) + floor
        )

    def _add_component(self, weight: float, center: Array, scale: Array) -> Mixture:
        return self.join_mixture(Mixture(np.ones(1), center[None], scale[None]), weight)

    def join_mixture(self, other: Mixture, weight: float) -> Mixture:
        """Add the components of `other`, which together get the probability `weight`."""
        return Mixture(
            np.append(self.weights * (1 - weight), other.weights * weight),
            np.vstack((self.centers, other.centers)),
            np.concatenate((self.scales, other.scales)),
            self.degrees_of_freedom,
        )


def compute_log_sum_exp(logs: Array) -> Array:
    """Return ln Σ exp(`logs`) over the first axis, without overflow."""
    maximum = logs.max(axis=0)
    return maximum + np.log(np.exp(logs - maximum).sum(axis=0))
