"""Sample a posterior in boxes that resolve it, and combine the chains.

A sampler works in one unit cube, which is the bounds unless they are far wider than the errors.
Each mode then gets a separate box. Boxes grow until they contain the posterior, and merge if they
overlap, so that the chains sample disjoint parts of it and their weights are their integrals.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.problem import Problem
from ..parallel.checkpoint import Journal
from ..samplers.base import Chain, ProgressCallback, Sampler, Target, normalize_log_weights
from ..samplers.importance import Importance
from ..samplers.mixture import Mixture
from . import search_region
from .fisher import estimate_initial_covariance
from .fit_result import Basin
from .randomized_mle import draw_perturbed_minima

#: The maximum number of components of a region's initial mixture, which has one for each basin.
_MAX_COMPONENTS = 12
#: The probe step, as a fraction of the box. It makes a mode's box 10³ to 10⁴ conditional σ wide.
_BOX_STEP = 1e-4
#: The width of the margin at each edge of a box, as a fraction of the box.
_MARGIN = 0.1
#: A box grows if a margin holds more than this fraction of the posterior.
_MAX_MARGIN_FRACTION = 1e-4
#: The distance by which that edge then moves, in widths of the box.
_GROWTH_FACTOR = 30.0


class _Region(NamedTuple):
    """A `box`, (d, 2), the `basins` in it in order of χ², and its `chain` once it is sampled."""

    box: Array
    basins: list[Basin]
    chain: Chain | None = None


class RegionSampler:
    """A runner that applies one sampler to every region of a posterior.

    Args:
        sampler: The sampler.
        seed: Its seed.
        journal: Records the evaluations, so that a run can resume.
        progress: Receives the sampler's progress.
    """

    def __init__(
        self,
        sampler: Sampler,
        seed: int,
        journal: Journal | None,
        progress: ProgressCallback | None,
    ) -> None:
        self._sampler, self._seed, self._journal, self._progress = sampler, seed, journal, progress
        self.setup_evaluations = self.sampling_evaluations = 0

    def sample_posterior(self, problem: Problem, basins: Sequence[Basin]) -> Chain:
        """Sample the posterior around `basins`, which are in order of χ².

        Returns:
            A chain whose points are parameter values, and whose `log_integral` is the logarithm of
            the mean of exp(-χ²/2) over the bounds.
        """
        regions = self._find_regions(problem, basins)
        while pending_indices := [
            index for index, region in enumerate(regions) if region.chain is None
        ]:
            region = regions[index := pending_indices[0]]
            chain = self._sample_region(self._sampler, problem, region, index)
            box = _expand_box(problem, region.box, chain)
            is_final = np.array_equal(box, region.box)
            regions[index] = _Region(box, region.basins, chain if is_final else None)
            regions = _merge_overlapping(regions)
        chains = [region.chain for region in regions if region.chain]
        if len(chains) == 1:
            return chains[0]
        # MCMC gives no integral, so the relative weights then come from importance sampling.
        integrals = [
            chain if chain.log_integral else self._sample_region(Importance(), problem, region, i)
            for i, (region, chain) in enumerate(zip(regions, chains, strict=True))
        ]
        return _combine_chains(chains, integrals)

    def _find_regions(self, problem: Problem, basins: Sequence[Basin]) -> list[_Region]:
        """Return disjoint regions that contain `basins`, each in a box that resolves χ²."""
        axes = search_region.find_boxed_axes(problem)
        if not axes.any():
            return [_Region(problem.domain.box, list(basins))]
        bounded_problem = problem.with_parameters(
            [parameter._replace(reach=None) for parameter in problem.parameters]
        )
        regions = []
        for basin in basins:
            boxed_problem, cost = search_region.find_widest_box(
                bounded_problem, _get_point(basin), axes, _BOX_STEP
            )
            self.setup_evaluations += cost
            regions.append(_Region(boxed_problem.domain.box, [basin]))
        return _merge_overlapping(regions)

    def _sample_region(
        self, sampler: Sampler, problem: Problem, region: _Region, index: int
    ) -> Chain:
        """Return the chain of the region `index`, in the units of `sample_posterior`."""
        center = _get_point(region.basins[0])
        parameters = [
            # A cold start must lie in the box.
            parameter._replace(
                box=(low, high), value=parameter.value if low <= parameter.value <= high else value
            )
            if parameter.box and not parameter.periodic
            else parameter
            for parameter, (low, high), value in zip(
                problem.parameters, region.box.tolist(), center.tolist(), strict=True
            )
        ]
        boxed_problem = problem.with_parameters(parameters)
        initial_mixture = self._build_initial_mixture(
            boxed_problem, region.basins[:_MAX_COMPONENTS]
        )
        can_draw_minima = boxed_problem.least_squares and boxed_problem.is_cheap
        draw_minima = (
            partial(draw_perturbed_minima, boxed_problem, center) if can_draw_minima else None
        )
        target = Target(boxed_problem, self._journal, self._progress, draw_minima)
        chain = sampler.draw_chain(
            target, initial_mixture, np.random.default_rng([self._seed, 1, index])
        )
        self.sampling_evaluations += target.n_evaluations
        if chain.log_integral:
            log_volume = float(
                np.log(boxed_problem.domain.width / np.ptp(problem.bounds, axis=1)).sum()
            )
            log_integral, error = chain.log_integral
            chain = chain._replace(log_integral=(log_integral + log_volume, error))
        return chain._replace(points=boxed_problem.domain.from_unit(chain.points.T).T)

    def _build_initial_mixture(self, problem: Problem, basins: Sequence[Basin]) -> Mixture:
        """Return Laplace's approximation at each basin, in the unit cube."""
        domain = problem.domain
        centers = domain.wrap_periodic(
            np.array([_get_point(basin) for basin in basins]).T, domain.box[:, 0]
        )
        scales, costs = zip(
            *(estimate_initial_covariance(problem, point) for point in centers.T), strict=True
        )
        self.setup_evaluations += sum(costs)
        log_masses = (np.linalg.slogdet(scales)[1] - [basin.chi2 for basin in basins]) / 2
        fractions = np.maximum(normalize_log_weights(log_masses), 0.02)
        return Mixture(fractions / fractions.sum(), domain.to_unit(centers).T, np.array(scales))


def _get_point(basin: Basin) -> Array:
    return np.array(list(basin.point.values()))


def _expand_box(problem: Problem, box: Array, chain: Chain) -> Array:
    """Return `box`, (d, 2), with each edge that the chain approaches moved towards its bound."""
    expanded, fractions = box.copy(), chain.weights / chain.weights.sum()
    for index in np.flatnonzero(search_region.find_boxed_axes(problem)):
        width = np.ptp(box[index])
        distances = np.abs(chain.points[:, index, None] - box[index])
        is_approached = fractions @ (distances < _MARGIN * width) > _MAX_MARGIN_FRACTION
        edges = box[index] + _GROWTH_FACTOR * width * is_approached * (-1, 1)
        expanded[index] = np.clip(edges, *problem.bounds[index])
    return expanded


def _merge_overlapping(regions: list[_Region]) -> list[_Region]:
    """Replace overlapping regions by their bounding box, until all are disjoint."""
    regions = list(regions)
    while True:
        for (first_index, first), (second_index, second) in combinations(enumerate(regions), 2):
            lows, highs = np.array([first.box, second.box]).transpose(2, 0, 1)
            if (lows.max(axis=0) < highs.min(axis=0)).all():
                box = np.column_stack((lows.min(axis=0), highs.max(axis=0)))
                basins = sorted(first.basins + second.basins, key=lambda basin: basin.chi2)
                regions[first_index] = _Region(box, basins)
                del regions[second_index]
                break
        else:
            return regions


def _combine_chains(chains: Sequence[Chain], integrals: Sequence[Chain]) -> Chain:
    """Join the `chains` of disjoint regions, weighted by the `log_integral` of `integrals`."""
    log_integrals, errors = np.array([chain.log_integral for chain in integrals]).T
    fractions = normalize_log_weights(log_integrals)
    sample_count = sum(len(chain.weights) for chain in chains)
    weights = [
        chain.weights * (fraction * sample_count / chain.weights.sum())
        for chain, fraction in zip(chains, fractions, strict=True)
    ]
    total_log_integral = (
        float(np.logaddexp.reduce(log_integrals)),
        float(np.linalg.norm(fractions * errors)),
    )
    dominant_chain = chains[int(fractions.argmax())]
    return Chain(
        np.concatenate([chain.points for chain in chains]),
        np.concatenate(weights),
        np.concatenate([chain.log_density for chain in chains]),
        float(1 / np.sum(fractions**2 / [chain.ess for chain in chains])),
        dominant_chain.kind,
        dominant_chain.diagnostics | {"regions": len(chains)},
        failed_checks=tuple(
            dict.fromkeys(text for source in (*chains, *integrals) for text in source.failed_checks)
        ),
        cautions=tuple(dict.fromkeys(text for chain in chains for text in chain.cautions)),
        log_integral=total_log_integral if dominant_chain.log_integral else None,
    )
