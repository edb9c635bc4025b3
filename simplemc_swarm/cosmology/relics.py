"""Photons and neutrinos, in CAMB's conventions. Densities are ω = Ω h²."""

import numpy as np

from ..core.arrays import Array

#: The CMB temperature today, in K.
T_CMB = 2.7255
#: ω of photons today.
PHOTON_DENSITY = 4.48130979e-7 * T_CMB**4
#: The effective number of neutrino species in the standard model.
STANDARD_NEFF = 3.044

#: Boltzmann's constant, in eV / K.
_BOLTZMANN = 8.617333e-5
#: The fourth power of the ratio of the neutrino and photon temperatures.
_NEUTRINO_TO_PHOTON = (4 / 11) ** (4 / 3)
#: The N_eff of one massive species, which is slightly hotter than (4/11)^(1/3) T_CMB.
_N_EFF_PER_MASSIVE_SPECIES = STANDARD_NEFF / 3
#: The temperature today, in eV, of a species that contributes 1 to N_eff.
_NEUTRINO_TEMPERATURE = (4 / 11) ** (1 / 3) * T_CMB * _BOLTZMANN


def _build_fermi_dirac_rule(order: int) -> tuple[Array, Array]:
    """Return Gauss nodes and weights for the weight function (15/π⁴) q² / (e^q + 1) on q > 0.

    The method is that of Golub & Welsch 1969.
    """
    step = 0.05
    q = np.exp(np.arange(-8, 4.5, step))
    weight = 15 / np.pi**4 * step * q**3 / (np.exp(q) + 1)
    basis, _ = np.linalg.qr(np.sqrt(weight)[:, None] * np.vander(q / 10, order, increasing=True))
    nodes, vectors = np.linalg.eigh(basis.T @ (q[:, None] * basis))
    return nodes, weight.sum() * vectors[0] ** 2


#: The nodes, in units of the temperature, and the weights of the integral over momentum.
_MOMENTA, _WEIGHTS = _build_fermi_dirac_rule(8)


def compute_massive_neutrino_density(
    one_plus_z: Array | float,
    mass: Array | float,
    n_eff_per_species: Array | float = _N_EFF_PER_MASSIVE_SPECIES,
) -> Array:
    """Return ω(z) of one massive neutrino species. The arguments broadcast.

    Args:
        one_plus_z: 1 + z.
        mass: The mass in eV. A negative mass subtracts from the density of a massless neutrino what
            the positive mass adds (Elbers et al., arXiv:2407.10965).
        n_eff_per_species: The contribution of this species to N_eff.
    """
    mass_squared = np.square(mass / (_NEUTRINO_TEMPERATURE * n_eff_per_species**0.25 * one_plus_z))
    energy = np.sqrt(mass_squared[..., None] + _MOMENTA**2) @ _WEIGHTS
    if np.less(mass, 0).any():
        energy = np.where(np.less(mass, 0), 2 * _MOMENTA @ _WEIGHTS - energy, energy)
    return PHOTON_DENSITY * _NEUTRINO_TO_PHOTON * n_eff_per_species * one_plus_z**4 * energy


def compute_neutrino_density_today(
    mass: Array | float, n_eff: Array | float, species_count: int = 1
) -> Array:
    """Return the ω of neutrinos that Om includes. `mass` is the sum over the species, in eV."""
    return (
        compute_massive_neutrino_density(1.0, mass)
        * (_compute_n_eff_per_species(n_eff, species_count) / _N_EFF_PER_MASSIVE_SPECIES) ** 0.75
    )


def compute_excess_density(
    one_plus_z: Array, mass: Array | float, n_eff: Array | float, species_count: int = 1
) -> Array:
    """Return ω(z) of photons and neutrinos, minus the part that Om (1+z)³ already includes.

    `mass` is the sum over the `species_count` massive species, in eV.
    """
    n_eff_per_species = _compute_n_eff_per_species(n_eff, species_count)
    massless = PHOTON_DENSITY * (
        1 + 7 / 8 * _NEUTRINO_TO_PHOTON * (n_eff - species_count * n_eff_per_species)
    )
    massive = species_count * compute_massive_neutrino_density(
        one_plus_z, mass / species_count, n_eff_per_species
    )
    return (
        massless * one_plus_z**4
        + massive
        - compute_neutrino_density_today(mass, n_eff, species_count) * one_plus_z**3
    )


def _compute_n_eff_per_species(n_eff: Array | float, species_count: int) -> Array | float:
    """Return the contribution of each massive species to N_eff.

    If `n_eff` is too low to leave any massless neutrinos, CAMB lowers the temperature of the
    massive ones.
    """
    if np.less(n_eff, species_count * _N_EFF_PER_MASSIVE_SPECIES).any():
        return np.clip(n_eff / species_count, 1 / 3, _N_EFF_PER_MASSIVE_SPECIES)
    return _N_EFF_PER_MASSIVE_SPECIES
