"""Curved posteriors of 30 parameters whose evidence and widths are known.

Each is a unit normal z in disguise: its residuals are z(x), and the bounds cut off nothing that
matters, or cut a coordinate exactly in half.
"""

from typing import NamedTuple

import numpy as np

import simplemc_swarm as sw

SIZE, REACH = 30, 25.0


class Case(NamedTuple):
    problem: sw.Problem
    log_evidence: float
    widths: np.ndarray


def _build_case(residuals, log_jacobian, widths, bounds):
    """`log_jacobian` is ln |dx/dz|, and counts any cuts too."""
    log_integral = len(widths) / 2 * np.log(2 * np.pi) + log_jacobian
    log_evidence = log_integral - np.log(np.ptp(bounds, axis=1)).sum()
    return Case(sw.Problem.from_residuals(residuals, bounds), log_evidence, np.array(widths))


def build_bananas(size=SIZE, bend=0.5, thickness=0.1, turn=None):
    """In each pair, x2 = bend (x1² - 1) ± thickness. `turn` rotates the whole."""
    turn = np.eye(size) if turn is None else turn

    def residuals(points):
        first, second = (points @ turn).T.reshape(2, size // 2, -1)
        return np.vstack((first, (second - bend * (first**2 - 1)) / thickness)).T

    variances = np.repeat([1, 2 * bend**2 + thickness**2], size // 2)
    widths, bounds = np.sqrt(turn**2 @ variances), [(-REACH, REACH)] * size
    return _build_case(residuals, size / 2 * np.log(thickness), widths, bounds)


def build_turned_bananas(size=SIZE):
    """Milder ones, which lie along none of the axes."""
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    return build_bananas(size, bend=0.15, thickness=0.3, turn=turn)


def build_cut_shell(size=SIZE, thickness=0.02):
    """Return a case whose last coordinate follows the squared norm of the positive others."""
    others = size - 1

    def residuals(points):
        height = np.square(points[:, :-1]).sum(axis=1) / others
        return np.column_stack((points[:, :-1], (points[:, -1] - height) / thickness))

    widths = [np.sqrt(1 - 2 / np.pi)] * others + [np.sqrt(2 / others + thickness**2)]
    bounds = [(0, 6)] * others + [(-1, 9)]
    return _build_case(residuals, np.log(thickness) - others * np.log(2), widths, bounds)


def build_funnel(size=SIZE, spread=0.3):
    """Return a case whose first coordinate is ln of the others' width. It has only a χ²."""

    def compute_chi2(points):
        scale, rest = points[:, 0], np.square(points[:, 1:]).sum(axis=1)
        return (scale / spread) ** 2 + rest * np.exp(-2 * scale) + 2 * (size - 1) * scale

    widths = [spread] + [np.exp(spread**2)] * (size - 1)
    bounds = [(-4, 4)] + [(-REACH, REACH)] * (size - 1)
    known = _build_case(np.asarray, np.log(spread), widths, bounds)
    return known._replace(problem=sw.Problem.from_chi2(compute_chi2, bounds))


CASES = (build_bananas, build_turned_bananas, build_cut_shell, build_funnel)
