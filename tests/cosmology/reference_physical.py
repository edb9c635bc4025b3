"""Reference solutions of the physical models with SciPy, from the papers' equations.

Each solver returns E²(z) for one point. The time variable is N = ln a.
"""

import math
from functools import cache

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from .. import reference_cosmology as reference

SOLVER_OPTIONS = {"method": "DOP853", "rtol": 1e-11, "atol": 1e-14, "dense_output": True}


def compute_standard_density(z, Om, h, Ok=0.0, **_):
    """Return the density of matter, curvature and radiation, in critical densities today."""
    return reference.compute_e_squared(z, Om, h, Ok) - compute_dark_energy_density_today(Om, h, Ok)


@cache
def compute_dark_energy_density_today(Om, h, Ok=0.0, **_):
    return reference.compute_e_squared(1.0, Om, h, Ok) - reference.compute_e_squared(
        1.0, Om, h, Ok, w=-1e4
    )


def compute_cold_matter_density(Om, h, **_):
    return Om - 0.06 / 93.06 / h**2


def solve_scalar_field(potential_shape, start, point, sign=1, first_z=1e4):
    """Return E²(z) and φ(z) for `potential_shape(φ)` = V, V', or None without a solution.

    The field starts at rest, and the lowest amplitude that gives E(0) = 1 is found by shooting.
    """
    log_a = np.linspace(-math.log1p(first_z), 0, 4000)
    log_standard_density = reference.CubicSpline(
        log_a, [math.log(compute_standard_density(math.expm1(-n), **point)) for n in log_a]
    )

    def compute_field_density(amplitude, phi, speed):
        return amplitude * potential_shape(phi)[0] + sign * speed**2 / 6

    def integrate_field(amplitude):
        def compute_derivatives(n, state):
            rate = math.sqrt(
                math.exp(log_standard_density(n)) + compute_field_density(amplitude, *state)
            )
            force = 3 * sign * amplitude * potential_shape(state[0])[1]
            return state[1] / rate, -3 * state[1] - force / rate

        return solve_ivp(
            compute_derivatives, log_a[[0, -1]], (start, 0), **SOLVER_OPTIONS | {"rtol": 1e-10}
        )

    def compute_density_excess(amplitude):
        return compute_field_density(
            amplitude, *integrate_field(amplitude).y[:, -1]
        ) - compute_dark_energy_density_today(**point)

    low = (
        0.3
        * compute_dark_energy_density_today(**point)
        / potential_shape(start if first_z <= 1e4 else 1.0)[0]
    )
    while compute_density_excess(low) > 0:
        low /= 4
    for _ in range(14):
        if compute_density_excess(1.5 * low) > 0:
            break
        low *= 1.5
    else:
        return None
    amplitude = brentq(compute_density_excess, low, 1.5 * low, rtol=1e-10)
    state = integrate_field(amplitude).sol
    return (
        lambda z: (
            compute_standard_density(z, **point)
            + compute_field_density(amplitude, *state(-math.log1p(z)))
        ),
        lambda z: state(-math.log1p(z))[0],
    )


def solve_potential_model(name, point):
    lam, alpha = point.get("lam"), point.get("alpha")
    if name == "ExpPotential":
        return solve_scalar_field(
            lambda p: (math.exp(-lam * p), -lam * math.exp(-lam * p)), 0, point
        )
    if name == "QuadraticPotential":
        return solve_scalar_field(lambda p: (p**2, 2 * p), 2 / lam, point)
    if name == "AxionPotential":
        f = 10 ** point["log10f"]
        start = f * 10 ** point["log10theta"]
        return solve_scalar_field(
            lambda p: (1 + math.cos(p / f), -math.sin(p / f) / f), start, point
        )
    # Start far below the tracker solution, early enough for the field to converge to it.
    start = 1e9 ** (-3.5 / (alpha + 2))
    return solve_scalar_field(
        lambda p: (abs(p) ** -alpha, -alpha * abs(p) ** (-alpha - 1)), start, point, 1, 1e9
    )


def solve_interaction(rate, point, w=lambda z: -1.0):
    """Return E²(z) and ρ_m(z), for Q = rate(E, ρ_c, ρ_m, ρ_de)."""
    matter, baryons = compute_cold_matter_density(**point), point["Obh2"] / point["h"] ** 2

    def compute_e_squared(z, state):
        return compute_standard_density(z, **point) - matter * (1 + z) ** 3 + state[0] + state[1]

    def compute_derivatives(n, state):
        z = math.expm1(-n)
        e = math.sqrt(compute_e_squared(z, state))
        energy_transfer = rate(e, state[0] - baryons * (1 + z) ** 3, *state) / e
        return energy_transfer - 3 * state[0], -energy_transfer - 3 * (1 + w(z)) * state[1]

    state = solve_ivp(
        compute_derivatives,
        (0, -12),
        (matter, compute_dark_energy_density_today(**point)),
        **SOLVER_OPTIONS,
    ).sol
    return lambda z: compute_e_squared(z, state(-math.log1p(z))), lambda z: state(-math.log1p(z))[0]


INTERACTION_RATES = {
    "InteractingDE": lambda p: lambda e, rho_c, matter, rho_de: p["xi"] * e * rho_de,
    "InteractingDM": lambda p: lambda e, rho_c, matter, rho_de: p["xi"] * e * rho_c,
    "RunningVacuum": lambda p: lambda e, rho_c, matter, rho_de: 3 * p["nu"] * e * matter,
}


def solve_holographic(point):
    """Return E²(z) from d ln ρ / dN = -2 + 2 √Ω_de / c, in flat space (Li 2004)."""

    def compute_derivative(n, state):
        dark_energy_fraction = 1 / (
            1 + compute_standard_density(math.expm1(-n), **point) * math.exp(-state[0])
        )
        return -2 + 2 * math.sqrt(dark_energy_fraction) / point["c"]

    state = solve_ivp(
        compute_derivative,
        (0, -12),
        [math.log(compute_dark_energy_density_today(**point))],
        **SOLVER_OPTIONS,
    ).sol
    return lambda z: compute_standard_density(z, **point) + math.exp(state(-math.log1p(z))[0])


def solve_torsion(point):
    def compute_e_squared(z):
        rho, extra = (
            compute_standard_density(z, **point),
            compute_dark_energy_density_today(**point),
        )
        return brentq(lambda e2: e2 - extra * e2 ** point["b"] - rho, rho, 3 * rho + 9, rtol=1e-14)

    return compute_e_squared


def solve_non_metricity_scale(point):
    today = compute_standard_density(0, **point)
    return brentq(lambda lam: (1 - 2 * lam) * math.exp(lam) - today, 0, 0.5, rtol=1e-14)


def solve_non_metricity(point):
    lam = solve_non_metricity_scale(point)

    def compute_e_squared(z):
        rho = compute_standard_density(z, **point)
        return brentq(lambda e2: (e2 - 2 * lam) * math.exp(lam / e2) - rho, 2 * lam, rho + 9)

    return compute_e_squared


def build_cardassian_e_squared(point):
    today, n, q = compute_standard_density(0, **point), point["n"], point["q"]
    critical = today * (today**-q - 1) ** (1 / (q * (1 - n)))
    return lambda z: (
        (rho := compute_standard_density(z, **point))
        * (1 + (critical / rho) ** (q * (1 - n))) ** (1 / q)
    )


def build_early_axion_e_squared(point):
    epoch, dark_energy_fraction = 10 ** point["log10zc"], point["fEDE"]
    peak = (
        (compute_standard_density(epoch, **point) + compute_dark_energy_density_today(**point))
        * dark_energy_fraction
        / (1 - dark_energy_fraction)
    )

    def compute_fluid_density(z):
        return 2 * peak / (1 + ((1 + epoch) / (1 + z)) ** 4.5)

    return lambda z: (
        compute_standard_density(z, **point)
        + compute_dark_energy_density_today(**point)
        + compute_fluid_density(z)
        - compute_fluid_density(0)
    )


def solve_background(name, point):
    """Return E²(z), and ρ_m(z) where it is not Om (1+z)³. None if there is no solution."""
    if name.endswith("Potential"):
        return (solution := solve_potential_model(name, point)) and (solution[0], None)
    if name in INTERACTION_RATES:
        return solve_interaction(INTERACTION_RATES[name](point), point)
    solvers = {"Holographic": solve_holographic, "fT": solve_torsion, "fQ": solve_non_metricity}
    return (
        solvers
        | {"Cardassian": build_cardassian_e_squared, "AxionEDE": build_early_axion_e_squared}
    )[name](point), None


def build_gravity_strength(name, point, e_squared):
    """Return G_eff / G = 1 / f', from the Lagrangians f(T) and f(Q) by finite differences."""
    if name == "fT":
        b = point["b"]
        scale = compute_dark_energy_density_today(**point) / (1 - 2 * b)
        lagrangian = lambda t: t + scale * t**b  # noqa: E731
    elif name == "fQ":
        scale = solve_non_metricity_scale(point)
        lagrangian = lambda q: q * math.exp(scale / q)  # noqa: E731
    else:
        return lambda z: 1.0
    return lambda z: (
        2e-5 * (e2 := e_squared(z)) / (lagrangian(e2 * 1.00001) - lagrangian(e2 * 0.99999))
    )


def solve_growth(redshifts, point, e_squared, matter=None, strength=lambda z: 1.0):
    """Return fσ8 / σ8, from δ'' + (2 + E'/E + g) δ' = [(3/2) μ Ω_m - (2 + E'/E) g - g'] δ.

    g = Q / Hρ_m (Gómez-Valent, Solà & Basilakos 2015), and the velocities measure δ' + g δ.
    """
    matter = matter or (lambda z: compute_cold_matter_density(**point) * (1 + z) ** 3)

    def compute_backward_derivative(function, n):
        return (function(n) - function(n - 2e-4)) / 2e-4 * 2 - (
            function(n) - function(n - 4e-4)
        ) / 4e-4

    def compute_transfer_rate(n):
        return 3 + compute_backward_derivative(lambda t: math.log(matter(math.expm1(-t))), n)

    def compute_derivatives(n, state):
        z, (delta, speed) = math.expm1(-n), state
        friction = (
            2 + compute_backward_derivative(lambda t: math.log(e_squared(math.expm1(-t))), n) / 2
        )
        source_term = (
            1.5 * strength(z) * matter(z) / e_squared(z)
            - friction * compute_transfer_rate(n)
            - compute_backward_derivative(compute_transfer_rate, n)
        )
        return speed, source_term * delta - (friction + compute_transfer_rate(n)) * speed

    state = solve_ivp(compute_derivatives, (-8, 0), (1, 0.5), rtol=1e-6, dense_output=True).sol
    times = -np.log1p(redshifts)
    rates = (
        np.array([state(n)[1] + compute_transfer_rate(n) * state(n)[0] for n in times])
        / state(0)[0]
    )
    return rates * reference.compute_neutrino_correction(redshifts, **point)
