"""Maps that straighten a curved posterior, fitted to its samples by least squares.

Points are probits u = Φ⁻¹(x) of the unit cube, of shape (d, n), so there are no bounds and the
flat prior is a unit normal. A map takes each coordinate in turn to z = (u - mean) / σ, where the
mean is quadratic in the earlier coordinates, and ln σ is linear in them (Parno & Marzouk 2018,
arXiv:1412.5492). The latent z is then taken to be Student's t.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr

from ..core.arrays import Array, Indices, Mask, sum_squares
from .mixture import Mixture, compute_log_sum_exp

#: Degrees of freedom of the latent Student-t distribution.
_LATENT_DOF = 20.0
#: With many parameters, only the first few enter products, so that there are about this many.
_MAX_PRODUCT_TERMS = 1000
#: A regression term is dropped if its square is below this multiple of its variance, and shrunk
#: if it is near that.
_SHRINKAGE_THRESHOLD = 1.5
#: Number of Fisher scoring iterations for ln σ.
_SCALE_STEPS = 4
#: Candidate centers of `_JohnsonTransform`, in σ. A distant center gives skewness.
_SKEWS = (-4.0, -2.0, -0.7, 0.0, 0.7, 2.0, 4.0)
#: Its candidate widths, in σ. A small width gives heavy tails.
_WIDTHS = (1.5, 3.0)


class TriangularMap:
    """A triangular transport map, fitted to `points`, (d, n), of effective sample size `ess`.

    In a funnel, the coordinate that the others predict best sets their width, so it goes first.
    """

    def __init__(self, points: Array, ess: float, is_funnel: bool = False) -> None:
        size = len(points)
        self._order = np.roll(_order_coordinates(points), int(is_funnel))
        points = points[self._order]
        unit = ndtr(points)
        self._unit_mean = unit.mean(axis=1, keepdims=True)
        self._whiten = np.linalg.inv(np.linalg.cholesky(_compute_regularized_covariance(unit)))
        self._mean = points.mean(axis=1, keepdims=True)
        self._sigma = np.sqrt(_compute_regularized_covariance(points).diagonal())[:, None]
        self._partner_counts = np.minimum(np.arange(1, size), _MAX_PRODUCT_TERMS // size)
        #: How many products, and how many linear terms, come before each coordinate.
        self._product_counts = np.append(0, self._partner_counts.cumsum())
        self._linear_counts = 1 + 2 * np.arange(size)
        self._fit_coefficients(points, ess)

    def _fit_coefficients(self, points: Array, ess: float) -> None:
        """Fit each coordinate's conditional mean, its conditional ln σ, and its tails."""
        linear, products = self._build_terms(points)
        size = len(points)
        # The first coordinate that may use each term.
        first_coordinates = np.append(
            (np.arange(len(linear)) + 1) // 2, np.arange(1, size).repeat(self._partner_counts)
        )
        terms = np.vstack((linear, products))
        regression = _Regression(terms, first_coordinates, size, ess)
        factors = regression.fit_coefficients(points, is_kept=np.arange(len(terms)) < len(linear))
        self._linear_coefficients, self._product_coefficients = np.split(
            factors, [len(linear)], axis=1
        )

        # Fisher scoring of the Gaussian likelihood, safe from outliers.
        squares = np.square(points - factors @ terms) + np.square(1e-6 * self._sigma)
        regression = _Regression(linear, first_coordinates[: len(linear)], size, ess)
        log_variances = np.log(squares.mean(axis=1, keepdims=True))
        for _ in range(_SCALE_STEPS):
            working = log_variances + np.minimum(squares * np.exp(-log_variances), 30) - 1
            self._scale_coefficients = (
                regression.fit_coefficients(working, is_kept=np.arange(len(linear)) == 0) / 2
            )
            log_variances = 2 * self._scale_coefficients @ linear
        log_scales = self._scale_coefficients @ linear
        self._min_log_scale, self._max_log_scale = log_scales.min(axis=1), log_scales.max(axis=1)
        self._tails = _JohnsonTransform((points - factors @ terms) * np.exp(-log_scales))

    def _allocate_terms(self, count: int) -> tuple[Array, Array]:
        linear = np.empty((self._linear_counts[-1], count))
        linear[0] = 1
        return linear, np.empty((self._product_counts[-1], count))

    def _add_terms(
        self, k: int, values: Array, centered: Array, linear: Array, products: Array
    ) -> None:
        """Fill in the terms of coordinate `k`: its whitened x, its scaled u, and the products."""
        centered[k] = ndtr(values) - self._unit_mean[k]
        whitened = linear[1 + 2 * k] = self._whiten[k, : k + 1] @ centered[: k + 1]
        linear[2 + 2 * k] = (values - self._mean[k]) / self._sigma[k]
        new_products = products[self._product_counts[k] : self._product_counts[k + 1]]
        np.multiply(linear[1 : 2 * len(new_products) : 2], whitened, out=new_products)

    def _build_terms(self, points: Array) -> tuple[Array, Array]:
        """Return the linear terms and the product terms of the regression, each (terms, n)."""
        (linear, products), centered = self._allocate_terms(points.shape[1]), np.empty(points.shape)
        for k, values in enumerate(points[:-1]):
            self._add_terms(k, values, centered, linear, products)
        return linear, products

    def to_latent(self, points: Array) -> tuple[Array, Array]:
        """Return the latent z, (d, n), and ln of the map's density at `points`, (n,)."""
        points, size = points[self._order], len(points)
        linear, products = self._build_terms(points)
        log_scales = np.clip(
            self._scale_coefficients @ linear,
            self._min_log_scale[:, None],
            self._max_log_scale[:, None],
        )
        latent = points - self._linear_coefficients @ linear - self._product_coefficients @ products
        latent, log_slope = self._tails.to_normal(latent * np.exp(-log_scales))
        log_norm = math.lgamma((_LATENT_DOF + size) / 2) - math.lgamma(_LATENT_DOF / 2)
        log_norm -= size / 2 * math.log((_LATENT_DOF - 2) * math.pi)
        log_kernel = (_LATENT_DOF + size) / 2 * np.log1p(sum_squares(latent) / (_LATENT_DOF - 2))
        return latent, log_norm - log_kernel + log_slope - log_scales.sum(axis=0)

    def from_latent(self, latent: Array) -> Array:
        """Return the probits, (d, n), whose latent coordinates are `latent`, (d, n)."""
        linear, products = self._allocate_terms(latent.shape[1])
        points, centered = np.empty((2, *latent.shape))
        latent = self._tails.from_normal(latent)
        for k, (linear_count, product_count) in enumerate(
            zip(self._linear_counts, self._product_counts, strict=True)
        ):
            log_scale = self._scale_coefficients[k, :linear_count] @ linear[:linear_count]
            values = latent[k] * np.exp(
                np.clip(log_scale, self._min_log_scale[k], self._max_log_scale[k])
            )
            values += self._linear_coefficients[k, :linear_count] @ linear[:linear_count]
            values += self._product_coefficients[k, :product_count] @ products[:product_count]
            points[self._order[k]] = values
            if k + 1 < len(latent):
                self._add_terms(k, values, centered, linear, products)
        return points


class _JohnsonTransform:
    """Johnson's (1949) S_U form for each row of `values`, which have about unit variance.

    It follows their skew, and its tails are never light: a chain would stick in a heavier one.
    """

    def __init__(self, values: Array) -> None:
        subset = values[:, :: 1 + values.shape[1] // 2000]
        centers, widths = np.reshape(np.meshgrid(_SKEWS, _WIDTHS), (2, -1, 1, 1))
        scaled = (subset - centers) / widths
        transformed = np.arcsinh(scaled)
        sigmas = transformed.std(axis=2, keepdims=True) + 1e-9
        costs = np.log(widths * sigmas)[..., 0] + np.log1p(np.square(scaled)).mean(axis=2) / 2
        best, rows = costs.argmin(axis=0), np.arange(len(values))
        self._center, self._width = centers[best, 0], widths[best, 0]
        self._mean, self._sigma = (
            transformed[best, rows].mean(axis=1, keepdims=True),
            sigmas[best, rows],
        )

    def to_normal(self, values: Array) -> tuple[Array, Array]:
        """Return approximately standard normal values, (d, n), and ln of the Jacobian, (n,)."""
        scaled = (values - self._center) / self._width
        log_slope = -np.log1p(np.square(scaled)).sum(axis=0) / 2
        log_slope -= np.log(self._width * self._sigma).sum()
        return (np.arcsinh(scaled) - self._mean) / self._sigma, log_slope

    def from_normal(self, latent: Array) -> Array:
        return self._center + self._width * np.sinh(self._mean + self._sigma * latent)


class _Regression:
    """Least squares for each coordinate on the `terms`, (m, n), that it may use.

    `first_coordinates`, (m,), is the first coordinate that may use each term. The sets of terms
    are nested, so one Cholesky factor makes the terms orthonormal for all of them.
    """

    def __init__(self, terms: Array, first_coordinates: Indices, size: int, ess: float) -> None:
        self._terms, self._order, self._ess = (
            terms,
            first_coordinates.argsort(kind="stable"),
            ess,
        )
        gram = terms @ terms.T / terms.shape[1]
        gram += np.diag(1e-6 * gram.diagonal() + 1e-12)
        self._factor = np.linalg.cholesky(gram[np.ix_(self._order, self._order)])
        self._allowed = first_coordinates[self._order, None] <= np.arange(size)

    def fit_coefficients(self, values: Array, is_kept: Mask) -> Array:
        """Return the coefficients, (d, m), for `values`, (d, n).

        Terms without `is_kept` are shrunk by Breiman's (1995) garrote.
        """
        means = values.mean(axis=1)
        centered = values - means[:, None]
        moments = (self._terms @ centered.T / values.shape[1])[self._order]
        parts = solve_triangular(self._factor, moments, lower=True, check_finite=False)
        squares = np.square(parts * self._allowed)
        noise = (
            _SHRINKAGE_THRESHOLD * np.abs(centered.var(axis=1) - squares.sum(axis=0)) / self._ess
        )
        shrinkage = np.maximum(1 - noise / (squares + 1e-300), is_kept[self._order, None]).clip(
            0, 1
        )
        factors = solve_triangular(
            self._factor.T, parts * shrinkage * self._allowed, check_finite=False
        )
        factors[0] += means
        return np.asarray(factors[self._order.argsort()].T)


def _order_coordinates(points: Array) -> Indices:
    """Return an order in which coordinates that are nearly functions of the others come last."""
    centered = points - points.mean(axis=1, keepdims=True)
    covariance = _compute_regularized_covariance(np.vstack((centered, np.square(centered))))
    remaining, last_first = list(range(len(points))), []
    while remaining:
        rows, count = np.append(remaining, np.add(remaining, len(points))), len(remaining)
        precision = np.linalg.inv(covariance[np.ix_(rows, rows)])
        of_values, of_squares = np.split(precision.diagonal(), 2)
        # The variance of each, given the others and their squares.
        variances = 1 / (of_values - np.square(precision.diagonal(count)) / of_squares)
        # Only a nonlinear dependence benefits from coming late, so it outweighs a small
        # variance.
        nonlinear_ratios = (
            variances * np.linalg.inv(covariance[np.ix_(remaining, remaining)]).diagonal()
        )
        last_first.append(remaining.pop((variances * nonlinear_ratios**10).argmin()))
    return np.array(last_first[::-1])


def _compute_regularized_covariance(points: Array) -> Array:
    """Return the covariance of `points`, (d, n), which is regular even if they coincide."""
    covariance = np.atleast_2d(np.cov(points))
    return covariance + np.diag(1e-10 * covariance.diagonal() + 1e-30)


class TransportStructure(NamedTuple):
    """How many maps a transport has, and their kind."""

    maps: int = 1
    is_funnel: bool = False


class LatentPoints(NamedTuple):
    """The index of each point's map, (n,), its latent z, (d, n), and ln(mixture density), (n,)."""

    map_indices: Indices
    latent: Array
    log_density: Array


class Transport(NamedTuple):
    """A mixture of maps, for separate modes and for curvature that one map cannot follow."""

    weights: Array
    maps: tuple[TriangularMap, ...]

    @classmethod
    def from_points(cls, points: Array, ess: float, form: TransportStructure) -> Transport:
        """Cluster `points`, (d, n), of effective sample size `ess`, and fit one map per cluster."""
        size, total = points.shape
        labels = np.zeros(total, np.intp)
        if form.maps > 1:
            scaled = (points / points.std(axis=1, keepdims=True)).T
            labels = Mixture.from_points(scaled[:: 1 + total // 4000], form.maps).assign_components(
                scaled
            )
        sizes = np.bincount(labels)
        (kept,) = (sizes >= min(10 * (size + 2), sizes.max())).nonzero()
        maps = (
            TriangularMap(points[:, labels == k], ess * sizes[k] / total, form.is_funnel)
            for k in kept
        )
        return cls(sizes[kept] / sizes[kept].sum(), tuple(maps))

    def locate_points(self, points: Array, rng: np.random.Generator) -> LatentPoints:
        """Assign each point to a map, with the probability that it was drawn from that map."""
        latents, densities = zip(
            *(triangular_map.to_latent(points) for triangular_map in self.maps), strict=True
        )
        logs = np.log(self.weights)[:, None] + densities
        if len(logs) == 1:
            return LatentPoints(np.zeros(points.shape[1], np.intp), latents[0], logs[0])
        map_indices = (logs + rng.gumbel(size=logs.shape)).argmax(axis=0)
        return LatentPoints(
            map_indices,
            np.array(latents)[map_indices, :, np.arange(len(map_indices))].T,
            compute_log_sum_exp(logs),
        )

    def propose_points(self, start: LatentPoints, steps: Array, rng: np.random.Generator) -> Array:
        """Propose Crank-Nicolson moves, which leave the mixture invariant (Grumitt et al. 2024).

        `steps`, (n,), lie in (0, 1]. A step of 1 is an independent draw from any of the maps.
        """
        (size, count), is_new = start.latent.shape, steps == 1
        squared_scale = _LATENT_DOF - 2 + np.where(is_new, 0, sum_squares(start.latent))
        stretch = np.sqrt(squared_scale / rng.chisquare(_LATENT_DOF + size * ~is_new))
        points = rng.standard_normal((size, count)) * (steps * stretch)
        points += np.sqrt(1 - np.square(steps)) * start.latent
        if len(self.maps) == 1:
            return self.maps[0].from_latent(points)
        map_indices = np.where(
            is_new, rng.choice(len(self.maps), count, p=self.weights), start.map_indices
        )
        for index, triangular_map in enumerate(self.maps):
            points[:, map_indices == index] = triangular_map.from_latent(
                points[:, map_indices == index]
            )
        return points
