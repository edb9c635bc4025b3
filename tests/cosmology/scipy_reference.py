"""Expansion, distances, r_d and growth of any model with SciPy, one point at a time.

It shares no code with the product. Throughout, x = ln(1+z), and densities are in units of today's
critical density.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import constants
from scipy.integrate import quad, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from .. import reference_cosmology

#: The ln(1+z) up to which every history is computed.
MAX_X = 18.0
_ACCURACY = {"method": "DOP853", "rtol": 1e-10, "atol": 1e-13, "dense_output": True}


class Background:
    """Matter, curvature and radiation, for Om, h, Obh2 and Ok."""

    def __init__(self, Om, h, Obh2, Ok):
        self.Om, self.h, self.Obh2, self.Ok = Om, h, Obh2, Ok
        self.cold_matter = Om - 0.06 / 93.06 / h**2
        x = np.linspace(0, 10.5, 600)
        # With this w, dark energy vanishes at every z > 0.
        flat = reference_cosmology.compute_e_squared(np.expm1(x) + 1e-13, Om, h, w=-1e20)
        self._radiation = CubicSpline(x, (flat - Om * np.exp(3 * x)) * np.exp(-4 * x))
        self._early_radiation = float(self._radiation(x[-1])) + self._massive_term(x[-1])
        self.dark_energy_today = 1 - self.compute_e_squared(0.0)

    def _massive_term(self, x):
        return (self.Om - self.cold_matter) * math.exp(-x)

    def compute_density(self, x):
        """Matter and radiation."""
        if x < 10.5:
            radiation = float(self._radiation(x))
        else:
            radiation = self._early_radiation - self._massive_term(x)
        return self.Om * math.exp(3 * x) + radiation * math.exp(4 * x)

    def compute_e_squared(self, x):
        return self.compute_density(x) + self.Ok * math.exp(2 * x)


class History(NamedTuple):
    """Functions of x: E², and for matter that interacts, its density and Q / (H ρ_m)."""

    e_squared: Callable
    matter: Callable | None = None
    gain: Callable = lambda x: 0.0


def solve_density(background, density):
    scale = background.dark_energy_today / density(0.0)
    return History(lambda x: background.compute_e_squared(x) + scale * density(math.expm1(x)))


def solve_equation_of_state(background, w):
    def compute_derivative(x, _):
        return [3 * (1 + w(math.expm1(x)))]

    log_density = solve_ivp(compute_derivative, (0, MAX_X), [0], max_step=0.03, **_ACCURACY).sol
    return solve_density(background, lambda z: math.exp(log_density(math.log1p(z))[0]))


def solve_e_squared(background, e_squared):
    """Radiation is added, less its value today."""

    def compute_radiation(x):
        return background.compute_density(x) - background.Om * math.exp(3 * x)

    today = compute_radiation(0.0)
    return History(lambda x: e_squared(math.expm1(x)) + compute_radiation(x) - today)


def solve_field(background, potential, start, sign=1, first_x=21.0, max_log_amplitude=14):
    """From rest at φ = `start`. None if no amplitude gives E(0) = 1.

    The amplitude is raised in small steps from far below until the density today is too high.
    """

    def integrate_field(log_amplitude, rtol):
        amplitude = math.exp(log_amplitude)

        def compute_derivatives(x, state):
            phi, speed = state
            # A complex step gives the potential's derivative to rounding error.
            value = potential(phi + 1e-30j)
            density = amplitude * value.real + sign * speed**2 / 6
            rate = math.sqrt(max(background.compute_e_squared(x) + density, 1e-12))
            return -speed / rate, 3 * speed + 3e30 * sign * amplitude * value.imag / rate

        settings = {"method": "DOP853", "rtol": rtol, "atol": 1e-12 * (start or 1), "max_step": 0.5}
        solution = solve_ivp(
            compute_derivatives, (first_x, 0), (start, 0.0), dense_output=True, **settings
        ).sol

        def compute_density(x):
            phi, speed = solution(x)
            return amplitude * potential(phi) + sign * speed**2 / 6

        return compute_density

    def compute_excess(log_amplitude, rtol=1e-5):
        return integrate_field(log_amplitude, rtol)(0.0) - background.dark_energy_today

    high = math.log(0.05 / potential(start if first_x <= 21 else 1.0))
    while compute_excess(high) > 0:
        high -= 2
    limit = high + max_log_amplitude
    while compute_excess(high := high + 0.5) < 0:
        if high > limit:
            return None
    root = brentq(compute_excess, high - 0.51, high + 0.01, (1e-9,), xtol=1e-8)
    density = integrate_field(root, 1e-9)
    return History(lambda x: background.compute_e_squared(x) + density(x))


def solve_interaction(background, transfer, w):
    """`transfer(E, rho_de, rho_c, rho_m, z)` is Q. None if the solution becomes singular."""
    baryons = background.Obh2 / background.h**2

    def compute_quantities(x, state):
        matter, dark_energy = state[0] * math.exp(3 * x), state[1]
        others = background.compute_e_squared(x) - background.cold_matter * math.exp(3 * x)
        e_squared = others + matter + dark_energy
        rate = math.sqrt(e_squared) if e_squared > 0 else math.nan
        dark_matter = matter - baryons * math.exp(3 * x)
        flow = transfer(rate, dark_energy, dark_matter, matter, math.expm1(x)) / rate
        return e_squared, matter, flow

    def compute_derivatives(x, state):
        _, _, flow = compute_quantities(x, state)
        return -flow * math.exp(-3 * x), flow + 3 * (1 + w) * state[1]

    today = (background.cold_matter, background.dark_energy_today)
    solution = solve_ivp(compute_derivatives, (0, MAX_X), today, max_step=0.05, **_ACCURACY)
    if not solution.success:
        return None

    def interpolate_quantities(x):
        return compute_quantities(x, solution.sol(x))

    return History(
        lambda x: interpolate_quantities(x)[0],
        lambda x: interpolate_quantities(x)[1],
        lambda x: (v := interpolate_quantities(x))[2] / v[1],
    )


def solve_friedmann(background, residual):
    """`residual(E2, rho, amplitude)` is 0. The root is continued from today in small steps."""
    density_today = background.compute_density(0.0)
    amplitude = brentq(lambda value: residual(1.0, density_today, value), -20, 20, xtol=1e-14)
    grid = np.append(np.linspace(0, 3, 150, endpoint=False), np.linspace(3, MAX_X, 300))
    roots = [0.0]

    def find_root(x, guess, width):
        density = background.compute_density(x)

        def compute_residual(log_e_squared):
            return residual(math.exp(log_e_squared), density, amplitude)

        return brentq(compute_residual, guess - width / 10, guess + width, xtol=1e-13)

    try:
        for x in grid[1:]:
            roots.append(find_root(x, roots[-1], 0.5))
    except ValueError:
        return None
    spline = CubicSpline(grid, roots)
    return History(lambda x: math.exp(find_root(x, float(spline(x)), 0.02)))


def integrate_finely(function, low, high):
    """`quad` on short intervals, so that it cannot miss a narrow peak."""
    edges = np.linspace(low, high, 2 + int((high - low) / 0.2))
    return quad(function, low, high, points=edges[1:-1], limit=1000, epsrel=1e-8)[0]


def compute_distance(background, history, z):
    """D_M in Mpc."""
    radial = integrate_finely(
        lambda x: math.exp(x) / math.sqrt(history.e_squared(x)), 0, math.log1p(z)
    )
    root = complex(background.Ok) ** 0.5
    return 2997.92458 / background.h * (np.sinh(root * radial) / root if root else radial).real


def compute_growth(background, history, redshifts):
    """fσ8 / σ8, from the continuity and Euler equations. The velocity is u = -θ a² E."""
    matter = history.matter or (lambda x: background.cold_matter * math.exp(3 * x))

    def compute_derivatives(x, state):
        (contrast, velocity), scaled_rate = state, math.exp(-2 * x) * history.e_squared(x) ** 0.5
        pull = 1.5 * matter(x) * math.exp(-4 * x) / scaled_rate
        return history.gain(x) * contrast - velocity / scaled_rate, -pull * contrast

    start = (1.0, 0.5 * math.exp(-14) * history.e_squared(7.0) ** 0.5)
    settings = _ACCURACY | {"rtol": 1e-7, "max_step": 0.1}
    solution = solve_ivp(compute_derivatives, (7, 0), start, **settings).sol
    rates = [
        solution(x)[1] * math.exp(2 * x) / history.e_squared(x) ** 0.5 for x in np.log1p(redshifts)
    ]
    neutrinos = reference_cosmology.compute_neutrino_correction(
        redshifts, background.Om, background.h
    )
    return neutrinos * rates / solution(0)[0]


def compute_drag_horizon(background, history):
    """r_d in Mpc, with Peebles' three-level hydrogen atom and no helium electrons.

    That is about 0.1% from CAMB's, so only ratios of two histories are accurate.
    """
    hubble_today = 1e5 * background.h / (1e6 * constants.parsec)
    critical_density = 3 * hubble_today**2 / (8 * math.pi * constants.G) / background.h**2
    hydrogen_today = 0.755 * background.Obh2 * critical_density / 1.673575e-27
    thomson = constants.value("Thomson cross section") * constants.c
    loading_today = 0.75 * background.Obh2 / reference_cosmology.PHOTON_DENSITY
    binding = 13.598434 * constants.eV

    def compute_derivatives(x, state):
        ionized, energy = state[0], constants.k * 2.7255 * math.exp(x)
        hubble, hydrogen = (
            hubble_today * history.e_squared(x) ** 0.5,
            hydrogen_today * math.exp(3 * x),
        )
        scaled = energy / constants.k / 1e4
        capture = 1.14e-19 * 4.309 * scaled**-0.6166 / (1 + 0.6703 * scaled**0.53)
        states = (2 * math.pi * constants.m_e * energy / constants.h**2) ** 1.5
        release = capture * states * math.exp(-binding / 4 / energy)
        escape = 8 * math.pi * hubble / (121.567e-9**3 * hydrogen * max(1 - ionized, 1e-30))
        probability = (8.2246 + escape) / (8.2246 + escape + release)
        net_capture = capture * hydrogen * ionized**2
        net_capture -= release * (1 - ionized) * math.exp(-0.75 * binding / energy)
        drag = thomson * ionized * hydrogen * math.exp(x) / loading_today
        return probability * net_capture / hubble, drag / hubble

    settings = {"rtol": 1e-8, "atol": 1e-10, "max_step": 0.02, "dense_output": True}
    solution = solve_ivp(compute_derivatives, (7.6, 5), (1.0, 0.0), "LSODA", **settings).sol
    drag_x = brentq(lambda x: solution(x)[1] - solution(5)[1] - 1, 5, 7.6)

    def compute_integrand(x):
        return math.exp(x) / math.sqrt(
            3 * (1 + loading_today * math.exp(-x)) * history.e_squared(x)
        )

    decay = math.log(compute_integrand(MAX_X - 0.1) / compute_integrand(MAX_X)) / 0.1
    integral = integrate_finely(compute_integrand, drag_x, MAX_X) + compute_integrand(MAX_X) / decay
    return 2997.92458 / background.h * integral
