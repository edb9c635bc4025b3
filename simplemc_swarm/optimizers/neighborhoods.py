"""Topologies of a local-best swarm (section 4.3 of the PSO paper).

Each topology gives the indices of every particle's neighbors, including the particle itself.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array, Indices

#: Number of pairwise distances that are held in memory at once.
_PAIRS_PER_BLOCK = 1 << 16


def build_ring(member_count: int, neighbor_count: int) -> Indices:
    """Return the adjacent indices, half on each side, shape (member_count, neighbor_count + 1)."""
    offsets = np.arange(neighbor_count + 1) - neighbor_count // 2
    return (np.arange(member_count)[:, None] + offsets) % member_count


def build_von_neumann(member_count: int) -> Indices:
    """Return the four neighbors on a near-square grid that is wrapped into a twisted torus."""
    columns = round(math.sqrt(member_count))
    return (
        np.arange(member_count)[:, None] + np.array([0, -1, 1, -columns, columns])
    ) % member_count


def build_pyramid(member_count: int) -> Indices:
    """Return the neighbors among close-packed spheres in a tetrahedron, filled from its apex."""
    layers = itertools.count()
    stack = ((n - i, i - j, j) for n in layers for i in range(n + 1) for j in range(i + 1))
    index = {site: number for number, site in enumerate(itertools.islice(stack, member_count))}
    corners = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    edges = [np.subtract(a, b).tolist() for a, b in itertools.permutations(corners, 2)]
    moves = [(0, 0, 0), *edges]
    rows = [
        [index.get((i + di, j + dj, k + dk), particle_index) for di, dj, dk in moves]
        for (i, j, k), particle_index in index.items()
    ]
    return np.array(rows)


def draw_random_neighbors(
    rng: np.random.Generator, runs: int, member_count: int, neighbor_count: int
) -> Indices:
    """Draw neighbors with replacement, shape (runs, member_count, neighbor_count + 1)."""
    offsets = rng.integers(1, max(member_count, 2), (runs, member_count, neighbor_count + 1))
    offsets[..., 0] = 0
    return (np.arange(member_count)[:, None] + offsets) % member_count


def find_nearest_neighbors(points: Array, count: int, norm: int) -> Indices:
    """Return the `count` closest particles in the L1 or L2 norm, shape (runs, members, count)."""
    _, runs, member_count = points.shape
    indices = np.empty((runs, member_count, count), dtype=np.intp)
    measure = np.abs if norm == 1 else np.square
    for run_slice, query_slice in iterate_pair_blocks(runs, member_count, member_count):
        distances = sum(
            measure(x[run_slice, query_slice, None] - x[run_slice, None]) for x in points
        )
        indices[run_slice, query_slice] = np.argpartition(distances, count - 1)[..., :count]
    return indices


def iterate_pair_blocks(
    runs: int, queries: int, member_count: int
) -> Iterator[tuple[slice, slice]]:
    """Yield slices of runs and queries whose distances to all members fit in the CPU's cache."""
    query_step = max(1, _PAIRS_PER_BLOCK // member_count)
    run_step = max(1, query_step // queries)
    for run, query in itertools.product(range(0, runs, run_step), range(0, queries, query_step)):
        yield slice(run, run + run_step), slice(query, query + query_step)
