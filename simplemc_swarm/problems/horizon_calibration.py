"""Detect data that measure the sound horizon in Mpc, and so replace the default prior on ω_b."""

import numpy as np

from ..core.arrays import Array, Mask
from ..core.parameters import ParameterSpace
from ..core.vectorization import enter_trial_mode
from ..cosmology.catalog import MODELS
from ..cosmology.model import S8
from ..cosmology.observables import Observables, Requirements
from ..cosmology.providers import prepare_observer
from ..likelihoods.gaussian import DeferredData, LikelihoodData

#: The factors on lengths. They are 0.2% apart, so that a narrow top-hat prior contains one.
_SCALE_FACTORS = np.geomspace(0.8, 1.25, 201)
#: A row that changes by less than this fraction of its size is constant up to rounding.
_RELATIVE_TOLERANCE = 1e-8


def calibrates_sound_horizon(data: LikelihoodData, space: ParameterSpace) -> bool:
    """Return whether a row of `data` depends on both the sound horizon and the unit of length.

    Arguments alone cannot decide it: a function of `DM` and `rd` may use only their ratio, as BAO
    does. Such a ratio is invariant when every length is scaled by the same factor, and r_d is not.

    Args:
        data: A data set or a prior on a derived quantity.
        space: The parameters of the problem.
    """
    if not ("r_star" in data.needs.scalars or data.needs.scalars >= {"h", "bao_scale"}):
        return False
    bound_data = data.bind_parameters(space) if isinstance(data, DeferredData) else data
    reference = _observe_reference(bound_data.needs, space)

    def find_varying_rows(**powers: int) -> Mask:
        """Return which rows change when each observable is scaled by its power of a factor."""
        scaled = {
            name: values * _SCALE_FACTORS ** powers.get(name, 0)
            for name, values in reference.items()
        }
        with enter_trial_mode(), np.errstate(all="ignore"):
            rows = bound_data.predict(scaled)
        is_finite = np.isfinite(rows)
        finite_rows: Array = np.where(is_finite, rows, 0)
        magnitude = np.abs(finite_rows).max(axis=1) + 1
        is_varying = np.ptp(finite_rows, axis=1) > _RELATIVE_TOLERANCE * magnitude
        return is_varying | (is_finite.any(axis=1) & ~is_finite.all(axis=1))

    # bao_scale is c / (H0 r_d), r_star is in Mpc, and distances are in c / H0.
    uses_horizon = find_varying_rows(bao_scale=-1, r_star=1)
    uses_length_unit = find_varying_rows(h=-1, r_star=1)
    return bool((uses_horizon & uses_length_unit).any())


def _observe_reference(needs: Requirements, space: ParameterSpace) -> Observables:
    """Return the parameters' starting values, and the other observables of the default ΛCDM."""
    model = MODELS["LCDM"]
    lcdm_space = ParameterSpace(
        p.with_fixed_value() for p in (*model.get_all_parameters("phy"), S8)
    )
    start_values = {
        name: np.array([space.parameters[name].value]) for name in needs.scalars & set(space.row)
    }
    other_needs = Requirements(*needs.scalars.difference(start_values), **needs.redshifts)
    return (
        prepare_observer(model, lcdm_space, other_needs)(lcdm_space.build_table(np.empty((0, 1))))
        | start_values
    )
