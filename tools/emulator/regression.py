"""Choose a polynomial's terms one at a time, each for what it adds to the fit."""

import numpy as np

from simplemc_swarm.cosmology.cmb.features import FEATURE_ROWS, MASS_FEATURES

_MASSES = {FEATURE_ROWS[name] for name in MASS_FEATURES}
#: What a term must reduce the squared error by, at least, as a share of its own size. It keeps out
#: terms that are nearly a sum of others, whose large factors would not carry to new universes.
_INDEPENDENT = 1e-7
_CAUTION = 4


def _is_allowed(monomial, max_degree):
    return len(monomial) <= max_degree and sum(row in _MASSES for row in monomial) <= 1


def fit_greedily(variables, rows, targets, weight, metric, count, first=(), max_degree=5):
    """Fit `targets` (m, n) with `count` terms in those `rows` of `variables` (v, n).

    Errors count as `metric @ error`, times `weight`. The `first` rows always get a linear term.
    Returns the terms, padded with -1, and their factors (m, count).
    """

    def compute_column(monomial):
        values = weight * variables[list(monomial)].prod(axis=0)
        return values / np.linalg.norm(values)

    residual = metric @ targets * weight
    chosen, visited, candidates = [], set(), []
    basis, pool = np.empty((0, len(weight))), np.empty((0, len(weight)))
    forced = [(), *((row,) for row in first)]
    while len(chosen) < count:
        if len(chosen) < len(forced):
            monomial = forced[len(chosen)]
        else:
            sizes = np.einsum("ij,ij->i", pool, pool)
            # What one sample gains by itself would not carry to others.
            alone = np.square(pool) @ np.square(residual).sum(axis=0)
            gains = np.square(residual @ pool.T).sum(axis=0) - _CAUTION * alone
            gains /= sizes + _INDEPENDENT
            gains[[candidate in chosen for candidate in candidates]] = -np.inf
            monomial = candidates[gains.argmax()]
        direction = compute_column(monomial)
        for _ in range(2):
            direction -= (basis @ direction) @ basis
        direction /= np.linalg.norm(direction)
        chosen.append(monomial)
        basis = np.vstack((basis, direction))
        residual -= np.outer(residual @ direction, direction)
        pool -= np.outer(pool @ direction, direction)

        children = {tuple(sorted((*monomial, row))) for row in rows} - visited
        children = sorted(child for child in children if _is_allowed(child, max_degree))
        if children:
            fresh = np.array([compute_column(child) for child in children])
            pool = np.vstack((pool, fresh - (fresh @ basis.T) @ basis))
            candidates += children
            visited.update(children)

    design = np.array([variables[list(monomial)].prod(axis=0) for monomial in chosen])
    scale = np.linalg.norm(design * weight, axis=1)
    solution, *_ = np.linalg.lstsq((design * weight).T / scale, (targets * weight).T)
    terms = np.full((count, max(map(len, chosen))), -1, dtype=np.int16)
    for row, monomial in zip(terms, chosen, strict=True):
        row[: len(monomial)] = monomial
    return terms, solution.T / scale
