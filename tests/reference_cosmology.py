"""A reference cosmology by adaptive quadrature, which shares no code with the package."""

import math
from functools import cache

import numpy as np
from scipy.integrate import quad
from scipy.interpolate import CubicSpline

#: The photon density today, Ω_γ h².
PHOTON_DENSITY = 4.48130979e-7 * 2.7255**4
#: The neutrino temperature today, as kT in eV.
NEUTRINO_KT = (4 / 11) ** (1 / 3) * (3.044 / 3) ** 0.25 * 2.7255 * 8.617333e-5


@cache
def _build_log_energy_spline():
    def integrate_energy(y):
        return quad(lambda q: q * q * math.hypot(q, y) / (math.exp(q) + 1), 0, 60, epsrel=1e-12)[0]

    log_y = np.linspace(-12, 10, 500)
    return CubicSpline(
        log_y, [math.log(15 / math.pi**4 * integrate_energy(math.exp(u))) for u in log_y]
    )


def compute_e_squared(z, Om, h=0.6821, Ok=0.0, w=-1.0, wa=0.0, mnu=0.06, Nnu=3.044, **_):
    def compute_massive_neutrino_density(x):
        energy = np.exp(_build_log_energy_spline()(np.log(mnu / NEUTRINO_KT / x)))
        return PHOTON_DENSITY / h**2 * (4 / 11) ** (4 / 3) * 3.044 / 3 * x**4 * energy

    x = 1 + z
    radiation = PHOTON_DENSITY / h**2 * (1 + 7 / 8 * (4 / 11) ** (4 / 3) * (Nnu - 3.044 / 3))
    dark_energy = (1 - Om - Ok - radiation) * x ** (3 * (1 + w + wa)) * np.exp(-3 * wa * z / x)
    return (
        (Om - compute_massive_neutrino_density(1)) * x**3
        + compute_massive_neutrino_density(x)
        + radiation * x**4
        + Ok * x**2
        + dark_energy
    )


def compute_transverse_distance(z, e_squared_at, Ok=0.0, steps=()):
    """Return D_M in units of c/H0."""
    quad_options = {
        "epsabs": 0,
        "epsrel": 1e-10,
        "limit": 500,
        "points": [s for s in steps if s < z] or None,
    }
    radial = quad(lambda t: e_squared_at(t) ** -0.5, 0, z, **quad_options)[0]
    if Ok == 0:
        return radial
    root = math.sqrt(abs(Ok))
    return (math.sinh if Ok > 0 else math.sin)(root * radial) / root


def compute_neutrino_correction(z, Om, h, mnu=0.06, **_):
    """Return fσ8 over s8 δ'(z) / δ(0) for one species; test_neutrino_growth.py checks the fit."""
    fraction, mass = mnu / 93.06 / (Om * h**2), mnu * Om**0.5
    clustered = 0.366 * mass / (mass + 0.224) + 0.582 * np.log1p(z) * mass / (mass + 0.382)
    return 1 / (1 - fraction * (1 - clustered))
