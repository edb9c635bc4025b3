"""The assignment of a problem's terms to each side of a tension, or to both."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.errors import InputError, match_name, prefix_input_errors
from ...core.problem import Problem


class Partition(NamedTuple):
    """Names of data terms. Priors on parameters are on every side that has the parameter.

    Attributes:
        first: The data sets of the first side, including the shared ones.
        second: The data sets of the second side, including the shared ones.
        derived_priors: The priors on derived quantities that neither side names, so both get them.
    """

    first: list[str]
    second: list[str]
    derived_priors: list[str]

    @property
    def shared_datasets(self) -> list[str]:
        return [name for name in self.first if name in self.second]

    def build_part(self, problem: Problem, names: Sequence[str]) -> Problem:
        """Return the problem on these data sets, with all of its priors."""
        return problem.select_datasets(dict.fromkeys((*names, *self.derived_priors), ()))


def partition_terms(problem: Problem, between: Sequence[str]) -> Partition:
    """Divide the data terms of a problem.

    Args:
        problem: The problem of both sides together.
        between: One combination such as ``"DESI_DR2+BBN"``, which is compared with the rest; two,
            which may share data sets; or none, for the first data set.
    """
    names = [term.name for term in problem.data_terms]
    priors = [f"{name}_prior" for name in problem.spec.derived_priors]
    with prefix_input_errors("between"):
        first, *others = (
            [
                match_name(word.rpartition(":")[2].strip(), names, "data set")
                for word in entry.split("+")
            ]
            for entry in between or names[:1]
        )
        remaining_names = [name for name in names if name not in first]
        # With no other data set left, the data are compared with the priors.
        second = (
            others[0]
            if others
            else [name for name in remaining_names if name not in priors] or remaining_names
        )
        unassigned = [name for name in remaining_names if name not in second]
        if set(unassigned) - set(priors) or {*first} <= {*second} or {*second} <= {*first}:
            raise InputError(
                f"expected two combinations that cover {'+'.join(names)}, each with a data set "
                f"that the other lacks; got {'+'.join(first)} and {'+'.join(second) or 'nothing'}"
            )
    return Partition(first, second, unassigned)
