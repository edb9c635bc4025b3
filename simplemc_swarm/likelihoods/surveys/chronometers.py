"""Cosmic chronometers: H(z) in km/s/Mpc, from the ages of galaxies."""

import numpy as np

from ...core.arrays import Array
from ...cosmology.observables import Observables, Requirements
from ..gaussian import GaussianData, PlotView, build_scaling_design
from ..noise import Noise, build_correlated_noise, build_independent_noise

#: z, H and σ, as compiled by Gómez-Valent & Amendola 2018.
_COMPILATION_ROWS = (
    (0.07, 69, 19.6),
    (0.09, 69, 12),
    (0.12, 68.6, 26.2),
    (0.17, 83, 8),
    (0.179, 75, 4),
    (0.199, 75, 5),
    (0.2, 72.9, 29.6),
    (0.27, 77, 14),
    (0.28, 88.8, 36.6),
    (0.352, 83, 14),
    (0.3802, 83, 13.5),
    (0.4, 95, 17),
    (0.4004, 77, 10.2),
    (0.4247, 87.1, 11.2),
    (0.4497, 92.8, 12.9),
    (0.47, 89, 50),
    (0.4783, 80.9, 9),
    (0.48, 97, 62),
    (0.593, 104, 13),
    (0.68, 92, 8),
    (0.781, 105, 12),
    (0.875, 125, 17),
    (0.88, 90, 40),
    (0.9, 117, 23),
    (1.037, 154, 20),
    (1.3, 168, 17),
    (1.363, 160, 33.6),
    (1.43, 177, 18),
    (1.53, 140, 14),
    (1.75, 202, 40),
    (1.965, 186.5, 50.4),
)
#: Moresco et al. 2020: z, H and σ with BC03 models, and the systematic errors in percent from the
#: initial mass function and from the stellar model. Each of those is fully correlated across z.
_MORESCO_ROWS = (
    (0.1791, 74.91, 3.8069262, 0.47, 5.4),
    (0.1993, 74.96, 4.9001352, 0.47, 5.4),
    (0.3519, 82.78, 13.94843, 0.47, 5.4),
    (0.3802, 83, 13.54, 0.47, 5.4832),
    (0.4004, 76.97, 10.18, 0.47, 5.8064),
    (0.4247, 87.08, 11.24, 0.47, 6.1952),
    (0.4497, 92.78, 12.9, 0.4651, 6.032),
    (0.4783, 80.91, 9.044, 0.4448, 5.9029),
    (0.5929, 103.8, 12.49752, 0.348, 6.1522),
    (0.6797, 91.6, 7.961872, 0.47, 5.6583),
    (0.7812, 104.5, 12.19515, 0.4525, 5.05),
    (0.8754, 125.1, 16.70085, 0.4698, 2.7973),
    (1.037, 153.7, 19.6736, 0.2532, 3.3988),
    (1.363, 160, 32.63, 0.1924, 2.34),
    (1.965, 186.5, 49.58, 0.2, 2.34),
)


def build_hubble_data(z: Array, values: Array, noise: Noise) -> GaussianData:
    """Return a data set of H in km/s/Mpc, where `z` and `values` have shape (N,)."""

    def compute_hubble_rate(observables: Observables) -> Array:
        """Return H in units of 100 km/s/Mpc."""
        return observables["h"] / observables["D_H"]

    view = PlotView(
        z, ("H",) * len(z), lambda _, observables: {"H": 100 * compute_hubble_rate(observables)}
    )
    return GaussianData(
        values,
        noise,
        Requirements("h", D_H=z),
        compute_hubble_rate,
        view,
        build_scaling_design(100.0),
    )


def build_compilation_data() -> GaussianData:
    """Return the 31 independent measurements compiled by Gómez-Valent & Amendola 2018."""
    z, values, errors = np.transpose(_COMPILATION_ROWS)
    return build_hubble_data(z, values, build_independent_noise(errors))


def build_moresco_data() -> GaussianData:
    """Return the 15 measurements of Moresco et al. 2020, with their systematic covariance."""
    z, values, errors, *percent_errors = np.transpose(_MORESCO_ROWS)
    systematic_errors = np.array(percent_errors) * values / 100
    return build_hubble_data(
        z,
        values,
        build_correlated_noise(np.diag(errors**2) + systematic_errors.T @ systematic_errors),
    )
