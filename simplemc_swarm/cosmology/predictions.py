"""The registry of predicted quantities that are functions of redshift."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.vectorization import get_argument_names
from .expansion import HUBBLE_DISTANCE
from .observables import Observables, Requirements


class Prediction(NamedTuple):
    """A LaTeX label, and a function whose arguments name `z`, parameters or observables."""

    label: str
    function: Callable[..., Array]

    @property
    def inputs(self) -> tuple[str, ...]:
        return get_argument_names(self.function)

    def compute_values(self, observables: Observables, z: Array) -> Array:
        """Return the quantity, (k, n), from the `observables` at the redshifts `z`, (k, 1)."""
        return self.function(*(z if name == "z" else observables[name] for name in self.inputs))


def _build_distance_prediction(symbol: str, function: Callable[..., Array]) -> Prediction:
    """Return a prediction whose label is `symbol` with the unit Mpc."""
    return Prediction(symbol + r"\ [{\rm Mpc}]", function)


#: The predictions by name. The observables D_M and D_H are in c/H0.
PREDICTIONS = {
    "E": Prediction("H/H_0", lambda D_H: 1 / D_H),
    "H": Prediction(r"H\ [{\rm km/s/Mpc}]", lambda D_H, h: 100 * h / D_H),
    "DH": _build_distance_prediction("D_H", lambda D_H, h: HUBBLE_DISTANCE / h * D_H),
    "DM": _build_distance_prediction("D_M", lambda D_M, h: HUBBLE_DISTANCE / h * D_M),
    "DA": _build_distance_prediction("D_A", lambda z, D_M, h: HUBBLE_DISTANCE / h * D_M / (1 + z)),
    "DL": _build_distance_prediction("D_L", lambda z, D_M, h: HUBBLE_DISTANCE / h * D_M * (1 + z)),
    "DV": _build_distance_prediction(
        "D_V", lambda z, D_M, D_H, h: HUBBLE_DISTANCE / h * np.cbrt(z * D_M**2 * D_H)
    ),
    "mu": Prediction(
        r"\mu\ [{\rm mag}]",
        lambda z, D_M, h: 5 * np.log10(HUBBLE_DISTANCE / h * D_M * (1 + z)) + 25,
    ),
    "DM_over_rd": Prediction("D_M/r_d", lambda D_M, bao_scale: D_M * bao_scale),
    "DH_over_rd": Prediction("D_H/r_d", lambda D_H, bao_scale: D_H * bao_scale),
    "DV_over_rd": Prediction(
        "D_V/r_d", lambda z, D_M, D_H, bao_scale: np.cbrt(z * D_M**2 * D_H) * bao_scale
    ),
    "fs8": Prediction(r"f\sigma_8", lambda growth: growth),
    "w": Prediction("w", lambda equation_of_state: equation_of_state),
    "density": Prediction(r"\rho_{\rm DE}/\rho_{\rm DE,0}", lambda dark_energy: dark_energy),
    "q": Prediction("q", lambda deceleration: deceleration),
    "Om": Prediction("Om(z)", lambda z, D_H: (D_H**-2 - 1) / ((1 + z) ** 3 - 1)),
    "phi": Prediction(r"\phi\ [M_{\rm Pl}]", lambda field: field),
}
#: The observables that depend on the redshift, with the highest supported redshift of each.
MAX_REDSHIFTS = {
    **dict.fromkeys(("D_M", "D_H", "dark_energy", "deceleration"), 2000.0),
    **dict.fromkeys(("growth", "equation_of_state", "field"), 20.0),
}


def build_requirements(predictions: Iterable[Prediction], z: Array) -> Requirements:
    """Return the observables that `predictions` require at the redshifts `z`, (k,)."""
    inputs = {name for prediction in predictions for name in prediction.inputs} - {"z"}
    return Requirements(
        *inputs.difference(MAX_REDSHIFTS), **dict.fromkeys(sorted(inputs & set(MAX_REDSHIFTS)), z)
    )
