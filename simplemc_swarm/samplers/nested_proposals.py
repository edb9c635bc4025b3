"""Uniform proposals for dynesty, drawn and evaluated many at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from dynesty.bounding import Ellipsoid, MultiEllipsoid
from dynesty.internal_samplers import InternalSampler, SamplerReturn

from ..core.arrays import Array
from .base import OPTIMAL_STEP_SCALE, is_in_unit_cube

#: Steps of a random walk per parameter.
_STEPS_PER_DIMENSION = 8
#: Acceptance rate to which the step scale is adapted.
_TARGET_ACCEPTANCE = 0.25


class ProposalBuffer:
    """A buffer of evaluated points, uniform in a bound around the current likelihood contour.

    The contour only shrinks, so points left from an earlier bound are still uniform within it.
    """

    def __init__(
        self, target: Any, rng: np.random.Generator, batch: int, uses_random_walk: bool
    ) -> None:
        self._draw = self._draw_by_random_walk if uses_random_walk else self._draw_uniform
        self._step_scale = OPTIMAL_STEP_SCALE / math.sqrt(2 * target.dimensions)
        self._target, self._rng, self._batch_size = target, rng, batch
        self._owner: Any = None
        self._threshold = -np.inf
        self._items: list[tuple[Array, float, int]] = []

    def __deepcopy__(self, memo: Any) -> ProposalBuffer:
        return self

    def pop_point(self, sampler: Any, threshold: float) -> tuple[Array, float, int]:
        """Return the next point with ln L above `threshold`, its ln L, and its evaluation count."""
        if sampler is not self._owner or threshold < self._threshold:
            self._items = []  # A dynamic run has gone back to a wider contour.
        self._owner, self._threshold, calls = sampler, threshold, 0
        while True:
            while self._items:
                point, log_like, cost = self._items.pop()
                calls += cost
                if log_like > threshold:
                    return point, log_like, calls
            before = self._target.n_evaluations
            points, log_likes = self._draw(sampler, threshold)
            (above,) = (log_likes > threshold).nonzero()
            evaluation_count = self._target.n_evaluations - before
            costs = np.diff(
                (above + 1) * evaluation_count // max(len(points), 1), prepend=0
            ).tolist()
            calls += evaluation_count - sum(costs)
            self._items = list(zip(points[above], log_likes[above].tolist(), costs, strict=True))

    def _draw_uniform(self, sampler: Any, threshold: float) -> tuple[Array, Array]:
        if sampler.bound.need_centers:
            sampler.bound.ctrs = sampler.live_u
        points = draw_uniformly(sampler.bound, self._rng, self._batch_size)
        points = points[is_in_unit_cube(points)]
        return points, self._target(points)

    def _draw_by_random_walk(self, sampler: Any, threshold: float) -> tuple[Array, Array]:
        """Move copies of live points by differences of others, within the likelihood contour."""
        rng, live = self._rng, sampler.live_u[sampler.live_logl > threshold]
        if not len(live) > 2:
            return self._draw_uniform(sampler, threshold)
        chosen = rng.integers(len(live), size=self._batch_size)
        points, log_likes = live[chosen], sampler.live_logl[sampler.live_logl > threshold][chosen]
        for _ in range(_STEPS_PER_DIMENSION * live.shape[1]):
            first, second = live[rng.integers(len(live), size=(2, self._batch_size))]
            trial = points + self._step_scale * (first - second)
            trial_likes = self._target(trial)
            inside = trial_likes > threshold
            points[inside], log_likes[inside] = trial[inside], trial_likes[inside]
            self._step_scale *= math.exp(0.1 * (inside.mean() - _TARGET_ACCEPTANCE))
        return points, log_likes


class InitialPointPool:
    """A substitute for dynesty's pool, which evaluates the initial live points in one batch."""

    def __init__(self, target: Any) -> None:
        self._target, self._cached_values = target, iter(())

    def get_log_likelihood(self, point: Array) -> float:
        return float(next(self._cached_values, None) or self._target(point[None])[0])

    def map(self, function: Callable[[Array], Any], points: Array) -> list[Any]:
        self._cached_values = iter(self._target(np.asarray(points)))
        return list(map(function, points))


@contextmanager
def patch_logsumexp() -> Iterator[None]:
    """Speed up dynesty's logsumexp of two numbers, which otherwise takes half of its time."""
    from dynesty import utils

    original = utils.logsumexp

    def compute_logsumexp(a: Any, b: Any = None, **options: Any) -> Any:
        if isinstance(a, list) and b == [0.5, -0.5] and a[0] > a[1]:
            return a[0] + math.log(-0.5 * math.expm1(a[1] - a[0]))
        return original(a, b=b, **options)

    utils.logsumexp = compute_logsumexp
    try:
        yield
    finally:
        utils.logsumexp = original


def draw_uniformly(bound: Any, rng: np.random.Generator, count: int) -> Array:
    """Draw up to `count` independent points in the union of the bound's ellipsoids, unordered."""
    if not isinstance(bound, Ellipsoid | MultiEllipsoid):
        return bound.samples(min(count, 16), rstate=rng)
    ellipsoids = getattr(bound, "ells", [bound])
    log_volumes = np.array([ellipsoid.logvol for ellipsoid in ellipsoids])
    volumes = np.exp(log_volumes - log_volumes.max())
    ellipsoid_indices = rng.choice(len(volumes), count, p=volumes / volumes.sum())
    points = rng.standard_normal((count, bound.ndim))
    points *= (rng.random(count) ** (1 / bound.ndim) / np.linalg.norm(points, axis=1))[:, None]
    for index, ellipsoid in enumerate(ellipsoids):
        is_member = ellipsoid_indices == index
        points[is_member] = ellipsoid.ctr + points[is_member] @ ellipsoid.axes.T
    covering = sum(np.vecdot((points - e.ctr) @ e.am, points - e.ctr) <= 1 for e in ellipsoids)
    # A point in q ellipsoids was q times as likely to be drawn.
    return points[rng.random(count) * covering < 1]


class BatchedProposals(InternalSampler):  # type: ignore[misc]
    """An adapter that serves dynesty's requests for single points from a `ProposalBuffer`."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._buffer = keywords["stock"]

    def prepare_sampler(self, loglstar: float, nested_sampler: Any, **_: Any) -> list[Any]:
        return [self._buffer.pop_point(nested_sampler, loglstar)]

    @staticmethod
    def sample(args: tuple[Array, float, int]) -> Any:
        point, log_like, calls = args
        return SamplerReturn(
            u=point,
            v=point,
            logl=log_like,
            ncalls=calls,
            evaluation_history=[],
            tuning_info=None,
            proposal_stats=None,
        )
