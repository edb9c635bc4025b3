"""The registry of scalar quantities that are derived from the parameters."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.vectorization import get_argument_names
from .expansion import HUBBLE_DISTANCE
from .observables import Observables


class DerivedQuantity(NamedTuple):
    """A LaTeX label, and a function whose arguments name parameters or scalar observables."""

    label: str
    function: Callable[..., Array]


#: The derived quantities by name. H0 is in km/s/Mpc, rd and hrd in Mpc, and Age in Gyr.
DERIVED_QUANTITIES = {
    "H0": DerivedQuantity("H_0", lambda h: 100 * h),
    "Ol": DerivedQuantity(r"\Omega_\Lambda", lambda dark_energy_today: dark_energy_today),
    "hrd": DerivedQuantity("h r_d", lambda bao_scale: HUBBLE_DISTANCE / bao_scale),
    "rd": DerivedQuantity("r_d", lambda h, bao_scale: HUBBLE_DISTANCE / (h * bao_scale)),
    "s8": DerivedQuantity(r"\sigma_8", lambda cmb_s8: cmb_s8),
    "S8": DerivedQuantity("S_8", lambda s8, Om: s8 * np.sqrt(Om / 0.3)),
    "Age": DerivedQuantity(r"{\rm Age}", lambda age_of_universe: age_of_universe),
    "q0": DerivedQuantity("q_0", lambda deceleration_today: deceleration_today),
    "zacc": DerivedQuantity(r"z_{\rm acc}", lambda onset_of_acceleration: onset_of_acceleration),
    "zcross": DerivedQuantity(r"z_\times", lambda phantom_crossing: phantom_crossing),
}
#: The LaTeX label of each quantity.
LABELS = {name: quantity.label for name, quantity in DERIVED_QUANTITIES.items()}
#: The parameters and observables that each quantity is computed from.
_INPUT_NAMES = {
    name: get_argument_names(quantity.function) for name, quantity in DERIVED_QUANTITIES.items()
}


def get_required_inputs(
    requested: Collection[str] | None, available: Collection[str]
) -> frozenset[str]:
    """Return the names of the parameters and observables that the requested quantities need.

    Args:
        requested: Names of derived quantities, or None for all of them.
        available: The inputs that can be computed. A quantity that needs any other is skipped.
    """
    requested_inputs = [
        inputs for name, inputs in _INPUT_NAMES.items() if requested is None or name in requested
    ]
    return frozenset().union(
        *(input_names for input_names in requested_inputs if set(input_names).issubset(available))
    )


def compute_derived_quantities(observables: Observables) -> dict[str, Array]:
    """Return every derived quantity whose inputs are in `observables`, by name."""
    return {
        name: DERIVED_QUANTITIES[name].function(*(observables[input_name] for input_name in inputs))
        for name, inputs in _INPUT_NAMES.items()
        if observables.keys() >= set(inputs)
    }
