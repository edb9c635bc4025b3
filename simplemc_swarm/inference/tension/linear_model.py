"""The linearized problem without tension, which gives the effect of terms that both sides share.

A prior or a data set on both sides correlates their fits (Raveri & Hu 2019, arXiv:1806.04649).
All matrices here are in the unit cube of the joint problem, at one point, so that a degeneracy
direction that the sides have in common is the same for both.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Mask
from ...core.problem import Problem
from ..error_propagation import build_stencil
from ..fisher import UNIFORM_CURVATURE

#: The step of second differences, as a fraction of the unit cube.
_HESSIAN_STEP = 1e-4
#: Regularizes a sum of singular Fisher matrices. It is far below the curvature of the bounds.
_RIDGE = 1e-2


class LinearModel(NamedTuple):
    """The Fisher matrices (d, d) of three disjoint groups of terms, and the rows they come from.

    Attributes:
        first: The Fisher matrix of the terms that only the first side has.
        second: The Fisher matrix of the terms that only the second side has.
        shared: The Fisher matrix of the terms that both sides have.
        jacobian: The Jacobian of the joint problem's rows, (m, d); zero for a row that is a χ².
        row_masks: The rows of each of the three groups, (m,).
    """

    first: Array
    second: Array
    shared: Array
    jacobian: Array
    row_masks: tuple[Mask, ...]

    @classmethod
    def from_problem(
        cls, joint: Problem, groups: Sequence[Collection[str]], best_points: Sequence[Array]
    ) -> LinearModel:
        """Differentiate the joint problem.

        Args:
            joint: The problem of both sides together.
            groups: The names of the first side's terms, the second's, and the shared ones.
            best_points: The best fit of each side and then of both, in the parameters of `joint`.
                A term that gives only χ² is differentiated at its side's, where its gradient does
                not contribute to its Hessian.
        """
        points, steps = build_stencil(joint, best_points[-1])
        rows = joint.compute_rows(np.vstack((points, 2 * points[0] - points[1:])).T)
        forward, backward = np.hsplit(rows[:, 1:] - rows[:, :1], 2)
        # Next to a constraint, only one direction may be valid.
        differences = np.where(np.isfinite(forward), forward, -backward)
        jacobian = np.nan_to_num(differences) / steps * joint.domain.width
        jacobian[~joint.is_residual] = 0
        matrices, masks = [], []
        for names, point in zip(groups, best_points, strict=True):
            mask = select_rows(joint, names)
            fisher = jacobian[mask].T @ jacobian[mask]
            if (chi2_rows := mask & ~joint.is_residual).any():
                fisher += _measure_curvature(joint, chi2_rows, point)
            matrices.append(fisher)
            masks.append(mask)
        first, second, shared = matrices
        return cls(first, second, shared, jacobian, tuple(masks))

    @property
    def side_covariances(self) -> tuple[Array, Array]:
        """The posterior covariance of each side, (d, d)."""
        return invert_fisher(self.first + self.shared), invert_fisher(self.second + self.shared)

    @property
    def shift_covariance(self) -> Array:
        """The covariance of the difference of the two best fits, without tension, (d, d).

        It is C₁ + C₂ - C₁ P C₂ - C₂ P C₁ for the shared Fisher matrix P.
        """
        first, second = self.side_covariances
        cross = first @ self.shared @ second
        return first + second - cross - cross.T

    @property
    def shared_dimension_count(self) -> float:
        """The number of directions that the shared terms constrain."""
        return _count_dimensions(self.shared)

    @property
    def remeasured_fisher(self) -> Array:
        """The Fisher matrix (d, d) of the shared terms' directions that each side also measures."""
        return _compute_parallel_sum(_compute_parallel_sum(self.first, self.shared), self.second)

    @property
    def remeasured_dimension_count(self) -> float:
        """The number of directions that the shared terms and each side all constrain."""
        return _count_dimensions(self.remeasured_fisher)

    def compute_chi2_weights(self) -> Array:
        """Return λ, such that the joint fit's loss in χ² is distributed as Σ λ χ²₁.

        A fit lowers χ² by gᵀ C g, where g is the sum of its groups' scores, which are independent
        and have their Fisher matrices as covariances. The loss is a quadratic form in those scores.
        """
        matrices = self.first, self.second, self.shared
        roots = [compute_matrix_power(matrix, 0.5) for matrix in matrices]
        form = np.zeros((3 * len(self.first),) * 2)
        for sign, included in ((1, (0, 2)), (1, (1, 2)), (-1, (0, 1, 2)), (-1, (2,))):
            score = np.hstack([root * (index in included) for index, root in enumerate(roots)])
            form += sign * score.T @ invert_fisher(score @ score.T) @ score
        return np.linalg.eigvalsh(form)


def select_rows(problem: Problem, term_names: Collection[str]) -> Mask:
    """Return the mask of the rows that these terms fill, (m,)."""
    terms = problem.terms
    return np.repeat([term.name in term_names for term in terms], [term.rows for term in terms])


def invert_fisher(fisher: Array) -> Array:
    """Return the covariance, with the bounds as a Gaussian prior of the same variance."""
    return np.linalg.inv(fisher + UNIFORM_CURVATURE * np.eye(len(fisher)))


def compute_matrix_power(matrix: Array, power: float) -> Array:
    """Raise a symmetric matrix to a power, with its negative eigenvalues set to zero."""
    eigenvalues, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(eigenvalues, 0) ** power) @ axes.T


def _count_dimensions(fisher: Array) -> float:
    """Return the effective number of directions that `fisher` constrains within the bounds."""
    return float(np.trace(fisher @ invert_fisher(fisher)))


def _compute_parallel_sum(first: Array, second: Array) -> Array:
    """Return the parallel sum (first⁻¹ + second⁻¹)⁻¹, whose range is the intersection of theirs."""
    product = first @ np.linalg.solve(first + second + _RIDGE * np.eye(len(first)), second)
    return (product + product.T) / 2


def _measure_curvature(problem: Problem, rows: Mask, point: Array) -> Array:
    """Return the positive semidefinite part of the Hessian of half the sum of these χ² `rows`."""
    steps, (low, high) = _HESSIAN_STEP * problem.domain.width, problem.domain.reach.T
    center, axes = np.clip(point, low + 2 * steps, high - 2 * steps), np.diag(steps)
    sums, differences = axes[:, None] + axes, axes[:, None] - axes
    offsets = np.array([sums, -sums, differences, -differences])
    values = problem.compute_rows((center + offsets).reshape(-1, len(point)).T)[rows].sum(axis=0)
    hessian = np.tensordot([1, 1, -1, -1], values.reshape(offsets.shape[:-1]), 1)
    return compute_matrix_power(np.nan_to_num(hessian) / (8 * _HESSIAN_STEP**2), 1)
