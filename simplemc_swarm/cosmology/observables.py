"""The observables that data sets require of a model, and the type that holds their values."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array

#: The scalars that only the early universe gives, which prefact = pre leaves out.
RECOMBINATION_OBSERVABLES = frozenset({"theta_star", "z_star", "r_star"})
#: The observables that the CMB emulator provides.
SPECTRA_OBSERVABLES = frozenset(
    {"cmb_peaks", "cmb_low_tt", "cmb_low_ee", "cmb_lensing", "cmb_s8", "cmb_beyond"}
)
#: All observables that depend on last scattering.
LAST_SCATTERING_OBSERVABLES = RECOMBINATION_OBSERVABLES | SPECTRA_OBSERVABLES | {"R", "lA"}
#: All observables that require a model of the early universe.
EARLY_UNIVERSE_OBSERVABLES = LAST_SCATTERING_OBSERVABLES | {"Obh2", "Obch2"}

#: Values by name, of shape (n,) for a scalar and (k, n) at k redshifts. A column with NaN is an
#: unphysical point.
Observables = dict[str, Array]


class Requirements:
    """The required observables by name, such as ``Requirements("h", "bao_scale", D_M=z)``.

    A name is that of a parameter, or a key of `providers.PROVIDERS`. Adding two instances
    concatenates their redshifts in order.
    """

    def __init__(self, *scalars: str, **redshifts: Array) -> None:
        self.scalars, self.redshifts = frozenset(scalars), redshifts
        self.names = self.scalars.union(redshifts)

    def __add__(self, other: Requirements) -> Requirements:
        names = self.redshifts | other.redshifts
        concatenated = {
            name: np.concatenate((self.get_redshifts(name), other.get_redshifts(name)))
            for name in names
        }
        return Requirements(*self.scalars, *other.scalars, **concatenated)

    def get_redshifts(self, name: str) -> Array:
        """Return the redshifts at which observable `name` is required, (k,); k may be 0."""
        return self.redshifts.get(name, np.empty(0))

    def build_selector(self, preceding: Requirements) -> Callable[[Observables], Observables]:
        """Return the function that extracts these rows from ``preceding + self + ...``."""
        row_slices = [
            (
                name,
                slice(
                    len(preceding.get_redshifts(name)), len(preceding.get_redshifts(name)) + len(z)
                ),
            )
            for name, z in self.redshifts.items()
        ]

        def select_observables(observables: Observables) -> Observables:
            selected = observables.copy()
            for name, rows in row_slices:
                selected[name] = selected[name][rows]
            return selected

        return select_observables
