"""The observables that native data sets need, read from a SimpleMC model's current state."""

from typing import Any

import numpy as np

from ...core.arrays import Array, Lazy
from ...core.errors import InputError
from ...core.parameters import ParameterSpace
from ...cosmology.catalog import MODELS
from ...cosmology.expansion import prepare_e_squared
from ...cosmology.model import MNU, NNU, OBH2, OK, OM, S8, Friedmann, H, Model
from ...cosmology.observables import EARLY_UNIVERSE_OBSERVABLES, Observables, Requirements
from ...cosmology.providers import Observer, prepare_observer
from ...likelihoods.gaussian import BoundData, GaussianData

#: The parameters of the native computation of growth and last scattering.
_STANDARD_SPACE = ParameterSpace((OM, OBH2, H, OK, MNU, NNU, S8))


def build_theory_observer(
    theory: Any, space: ParameterSpace, datasets: BoundData, needs: Requirements
) -> Observer:
    """Return a function from a parameter table for one point to the observables in `needs`.

    Distances come from the model's methods, which it may override, as tired light does. Growth
    and last scattering are computed natively from its E².
    """
    is_candle = [
        isinstance(data, GaussianData) and data.has_standard_candles
        for data in datasets.values()
        for _ in data.needs.get_redshifts("D_M")
    ]
    distances = list(zip(needs.get_redshifts("D_M").tolist(), is_candle, strict=True))
    hubble_z = needs.get_redshifts("D_H").tolist()
    growth = {name: z for name, z in needs.redshifts.items() if name == "growth"}
    native_needs = Requirements(
        *(needs.scalars & EARLY_UNIVERSE_OBSERVABLES - set(space.row)), **growth
    )
    if native_needs.scalars and not theory.RHSquared_a(1e-7) * 1e-28 > 1e-5:
        raise InputError(f"the CMB needs radiation, which {type(theory).__name__} leaves out")
    get_native_observer = Lazy(
        lambda: prepare_observer(_wrap_as_native_model(theory), _STANDARD_SPACE, native_needs)
    )

    def compute_observables(table: Array) -> Observables:
        parameter_values = {name: table[row] for name, row in space.row.items()}
        observables = (
            get_native_observer()(_build_standard_table(theory, parameter_values))
            if native_needs.names
            else {}
        )
        observables |= {
            name: parameter_values[name] for name in needs.scalars & parameter_values.keys()
        }
        if needs.names & {"D_M", "D_H", "bao_scale"}:
            scale = theory.prefactor()
            lengths = [
                10 ** (theory.distance_modulus(z) / 5) / (1 + z)
                if uses_modulus
                else theory.DaOverrd(z) / scale
                for z, uses_modulus in distances
            ]
            observables["D_M"], observables["bao_scale"] = (
                require_real(lengths)[:, None],
                require_real([scale]),
            )
            observables["D_H"] = require_real([theory.HIOverrd(z) / scale for z in hubble_z])[
                :, None
            ]
        return observables | {
            name: require_real([getattr(theory, name)])
            for name in needs.scalars - observables.keys()
        }

    return compute_observables


def require_real(values: Any) -> Array:
    """Return `values` as a float array; raise `ComplexWarning` for a nonzero imaginary part."""
    array = np.array(values)
    if np.iscomplexobj(array) and array.imag.any():
        raise np.exceptions.ComplexWarning
    return array.real.astype(float, copy=False)


def _build_standard_table(theory: Any, parameters: Observables) -> Array:
    """Return the parameter table of `_STANDARD_SPACE` at the model's current values."""
    values = {p.name: p.value for p in _STANDARD_SPACE.free} | {"Ok": theory.Curv}
    values |= {name: getattr(theory, name) for name in ("Om", "Obh2", "h") if hasattr(theory, name)}
    if hasattr(theory, "Omnuh2") and not theory.Omnuh2:
        values["mnu"] = 0.0
    values |= {name: parameters[name][0] for name in ("mnu", "Nnu", "s8") if name in parameters}
    return _STANDARD_SPACE.build_table(
        np.array([[values[p.name]] for p in _STANDARD_SPACE.free], dtype=float)
    )


def _wrap_as_native_model(theory: Any) -> Model:
    """Return a native `Model` with the E² of the SimpleMC model `theory`."""

    def prepare_friedmann(x: Array, space: ParameterSpace) -> Friedmann:
        scale_factors = np.exp(-x[:, 0]).tolist()
        lcdm = prepare_e_squared(MODELS["LCDM"], space, x)

        def compute_e_squared(table: Array, standard: Array, remainder: Array) -> Array:
            # The difference is zero unless the data define radiation differently.
            model_e_squared = require_real([theory.RHSquared_a(a) for a in scale_factors])[:, None]
            return model_e_squared + (standard + remainder - lcdm(table))

        return compute_e_squared

    return Model(type(theory).__name__, "", friedmann=prepare_friedmann)
