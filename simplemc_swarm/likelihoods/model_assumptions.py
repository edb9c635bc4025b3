"""The assumptions that a compressed prior makes about the model's parameters."""

from collections.abc import Iterable
from typing import NamedTuple

from ..core.errors import InputError
from ..core.parameters import ParameterSpace
from ..cosmology.model import MNU, NNU


class Assumption(NamedTuple):
    """The assumption that the parameter `name` is fixed within `tolerance` of `value`."""

    name: str
    value: float
    tolerance: float
    #: The alternative that the error message suggests if the assumption is violated.
    advice: str

    def is_satisfied(self, space: ParameterSpace) -> bool:
        """Return whether the parameter is absent from `space`, or fixed at the assumed value."""
        if self.name not in space.row:
            return True
        parameter = space.parameters[self.name]
        return not parameter.free and abs(parameter.value - self.value) <= self.tolerance


#: N_eff has its standard value. The tolerance admits the older value, 3.046.
STANDARD_RADIATION = Assumption(
    NNU.name, NNU.value, 0.005, "no compressed CMB prior holds otherwise; use PlanckSpectra or BBN"
)
#: The sum of the neutrino masses has its default value, to within 0.001 eV.
STANDARD_NEUTRINO_MASS = Assumption(MNU.name, MNU.value, 1e-3, "CMB holds for any neutrino mass")


def check_assumptions(
    dataset_name: str, assumptions: Iterable[Assumption], space: ParameterSpace
) -> None:
    """Raise InputError if `space` violates an assumption of the data set `dataset_name`."""
    for assumption in assumptions:
        if not assumption.is_satisfied(space):
            raise InputError(
                f"{dataset_name} holds only for {assumption.name} = {assumption.value:g}; "
                f"{assumption.advice}"
            )
