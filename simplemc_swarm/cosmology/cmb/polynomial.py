"""A sparse multivariate polynomial with several outputs."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Indices

#: A term, as the sorted indices of the variables that are multiplied; () is the constant.
Monomial = tuple[int, ...]


class _DegreeTerms(NamedTuple):
    """The terms of one degree. Each is a parent term of the previous degree times a variable."""

    rows: slice
    parents: Indices
    variables: Indices


class Polynomial:
    """A callable from variables (v, n) to outputs (m, n).

    Args:
        monomials: The terms of the polynomial.
        coefficients: The coefficient of each term in each output, (m, len(monomials)).
    """

    def __init__(self, monomials: Sequence[Monomial], coefficients: Array) -> None:
        required_monomials = {
            monomial[:degree] for monomial in monomials for degree in range(len(monomial) + 1)
        }
        self.monomials = sorted(required_monomials, key=lambda monomial: (len(monomial), monomial))
        row_by_monomial = {monomial: index for index, monomial in enumerate(self.monomials)}
        self.coefficients = np.zeros((len(coefficients), len(row_by_monomial)))
        np.add.at(
            self.coefficients.T,
            [row_by_monomial[monomial] for monomial in monomials],
            coefficients.T,
        )
        self._degrees = []
        for _, group in groupby(self.monomials[1:], len):
            degree_monomials = list(group)
            parents, variables = np.array(
                [(row_by_monomial[monomial[:-1]], monomial[-1]) for monomial in degree_monomials]
            ).T
            self._degrees.append(
                _DegreeTerms(
                    slice(
                        row_by_monomial[degree_monomials[0]],
                        row_by_monomial[degree_monomials[-1]] + 1,
                    ),
                    parents,
                    variables,
                )
            )

    def __call__(self, variables: Array) -> Array:
        terms = np.empty((len(self.monomials), variables.shape[1]))
        terms[0] = 1
        for rows, parents, factors in self._degrees:
            np.multiply(terms.take(parents, axis=0), variables.take(factors, axis=0), terms[rows])
        return self.coefficients.dot(terms)

    def substitute_constants(self, constants: Mapping[int, float]) -> Polynomial:
        """Return the smaller polynomial in which `constants`, by index, are substituted."""
        factors = np.array([np.prod([constants.get(i, 1) for i in m]) for m in self.monomials])
        (kept_indices,) = factors.nonzero()
        monomials = [
            tuple(i for i in self.monomials[k] if i not in constants) for k in kept_indices
        ]
        return Polynomial(monomials, self.coefficients[:, kept_indices] * factors[kept_indices])

    def get_linear_coefficients(self, variables: Sequence[int]) -> Array:
        """Return the derivatives by `variables` at the origin, (m, len(variables))."""
        return self.coefficients[:, [self.monomials.index((index,)) for index in variables]]
