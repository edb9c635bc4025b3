"""Check that a model does not alter the epochs that compressed priors assume to be standard."""

import math
from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, Lazy, Mask
from ..core.errors import InputError
from ..core.model_interface import ScopeViolation
from ..core.parameters import ParameterSpace
from ..core.vectorization import enter_trial_mode
from .early_dark_energy_constraint import get_trial_points, prepare_densities
from .grid_policy import REFERENCE_SPACING, GridPolicy, get_grid_policy
from .model import Model

#: The ln(1+z) that shape the CMB's peaks: from the end of last scattering, back to before the
#: smallest measured scale entered the horizon.
_CMB_X_RANGE = math.log(500), math.log(2e5)
#: The spacing in ln(1+z) that resolves the built-in models in that range.
_SMOOTH_SPACING = 0.3
#: The largest fraction of E² that anything but matter and radiation may have in that range.
_MAX_CMB_FRACTION = 0.02
#: 1 + z when deuterium forms.
_BBN_ONE_PLUS_Z = np.array([[4e8]])
#: The fraction of E² at that epoch that moves BBN's ω_b by half its σ.
_MAX_BBN_FRACTION = 0.03


class EarlyUniverseScope:
    """The assumptions of a problem's compressed priors on its model's early expansion.

    Args:
        model: The model.
        space: Its parameters.
        cmb_dataset: The name of a compressed CMB prior among the data, if there is one.
        uses_bbn: Whether ω_b has a prior from nucleosynthesis.
    """

    def __init__(
        self, model: Model, space: ParameterSpace, cmb_dataset: str | None, uses_bbn: bool
    ) -> None:
        self._model, self._space = model, space
        has_dark_sector = bool(model.dark_energy or model.friedmann)
        self._cmb_dataset = cmb_dataset if has_dark_sector else None
        self._uses_bbn = uses_bbn and has_dark_sector
        is_smooth = get_grid_policy(space) is GridPolicy.ESTIMATED
        epochs = np.exp(
            np.arange(*_CMB_X_RANGE, _SMOOTH_SPACING if is_smooth else REFERENCE_SPACING)
        )
        self._cmb_fraction = Lazy(lambda: self._prepare_fraction(epochs[:, None]))
        self._bbn_fraction = Lazy(lambda: self._prepare_fraction(_BBN_ONE_PLUS_Z))

    @enter_trial_mode()
    def check_prior(self, is_allowed: Callable[[Array], Mask] | None) -> None:
        """Raise InputError if the median trial point alters last scattering under a CMB prior.

        Args:
            is_allowed: From points (d, n) to the mask of those that satisfy the constraints, or
                None if there are no constraints.
        """
        if not self._cmb_dataset:
            return
        points = get_trial_points(self._space)
        fractions = self._cmb_fraction()(points[:, is_allowed(points)] if is_allowed else points)
        fractions = fractions[~np.isnan(fractions)]
        if len(fractions) and (median := np.median(fractions)) > _MAX_CMB_FRACTION:
            raise InputError(
                f"{self._cmb_dataset} assumes that last scattering saw only matter and radiation, "
                f"to within {_MAX_CMB_FRACTION:.0%} of E² for 500 < z < 200000, but "
                f"{self._model.name} typically adds {median:.0%}. Narrow its bounds, or use BBN in "
                "place of that prior"
            )

    @enter_trial_mode()
    def find_violations(self, points: Array) -> list[ScopeViolation]:
        """Return each assumption, with the `points` (d, n) that violate it."""
        violations = []
        if self._cmb_dataset:
            assumption = (
                f"{self._cmb_dataset} holds only while dark energy is under "
                f"{_MAX_CMB_FRACTION:.0%} of E² for 500 < z < 200000"
            )
            mask = self._cmb_fraction()(points) > _MAX_CMB_FRACTION
            violations.append(ScopeViolation(assumption, mask, invalidates_result=True))
        if self._uses_bbn:
            assumption = (
                f"the BBN prior on Obh2 holds only while E² at z = 4e8 is within "
                f"{_MAX_BBN_FRACTION:.0%} of the standard value"
            )
            mask = self._bbn_fraction()(points) > _MAX_BBN_FRACTION
            violations.append(ScopeViolation(assumption, mask, invalidates_result=False))
        return violations

    def _prepare_fraction(self, one_plus_z: Array) -> Callable[[Array], Array]:
        """Return the function from points (d, n) to max |ρ_de / ρ_standard| over `one_plus_z`."""
        compute_densities = prepare_densities(self._model, self._space, one_plus_z)
        return lambda points: np.abs(np.divide(*compute_densities(points))).max(axis=0)
