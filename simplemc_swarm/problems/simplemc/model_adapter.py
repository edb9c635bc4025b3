"""An adapter that gives a native model the interface that SimpleMC's likelihoods expect."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.parameters import ParameterSpace
from ...cosmology import relics
from ...cosmology.expansion import HUBBLE_DISTANCE, prepare_e_squared
from ...cosmology.model import S8, Model, TableFunction
from ...cosmology.observables import Requirements
from ...cosmology.providers import Observer, prepare_observer


def adapt_native_model(model: Model, space: ParameterSpace, horizon_method: str) -> Any:
    """Return a SimpleMC model with the E² and r_d of `model`. It inherits all other methods."""
    base: Any = importlib.import_module("simplemc.models.LCDMCosmology").LCDMCosmology
    parameter_class = importlib.import_module("simplemc.cosmo.Parameter").Parameter
    observe = prepare_observer(model, space, Requirements("bao_scale"), horizon_method)
    handles = [parameter_class(p.name, p.value, 0, (p.low, p.high), p.label) for p in space.free]

    expansions: dict[float, TableFunction] = {}

    def get_expansion(a: float) -> TableFunction:
        """Return the cached function from a parameter table to E² at the scale factor `a`."""
        if a not in expansions:
            if len(expansions) > 20_000:
                expansions.clear()
            expansions[a] = prepare_e_squared(model, space, np.array([[-np.log(a)]]))
        return expansions[a]

    class NativeModelAdapter(base):  # type: ignore[misc]
        swarm_space = space

        def build_swarm_observer(self, needs: Requirements) -> Observer:
            return prepare_observer(model, space, needs, horizon_method)

        def freeParameters(self) -> list[Any]:
            return handles

        def updateParams(self, pars: Sequence[Any]) -> bool:
            values = space.fixed | {p.name: p.value for p in pars}
            self._table = space.build_table(np.array([[values[p.name]] for p in space.free]))
            self.Om, self.h, self.Curv = values["Om"], values["h"], values["Ok"]
            self.Obh2, self.s8 = values.get("Obh2"), values.get("s8", S8.value)
            self.prefact, self.varyPrefactor = values.get("Pr"), "Pr" in values
            self.Omnuh2 = float(relics.compute_massive_neutrino_density(1.0, values["mnu"]))
            self.Ocb = self.Om - self.Omnuh2 / self.h**2
            self.rd = HUBBLE_DISTANCE / (self.h * observe(self._table)["bao_scale"][0])
            return True

        def RHSquared_a(self, a: float) -> float:
            return float(get_expansion(float(a))(self._table)[0, 0])

    theory = NativeModelAdapter()
    theory.setNoObh2prior()
    return theory
