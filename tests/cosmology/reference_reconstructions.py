"""The reconstructions of dark energy from their definitions, sharing no code with the product."""

import math

import numpy as np
from scipy.integrate import solve_ivp

MAX_LOG_REDSHIFT = math.log(4.5)
_WEIGHTS = {f"g{j}": g for j, g in enumerate((-0.4, -0.9, 0.7, 1.1, -1.3, 0.8, 1.5, -1.2))}
#: For each model, a point away from ΛCDM.
POINTS = {
    "LOG": {"w": -0.7, "wa": -0.7},
    "EXP": {"w": -0.7, "wa": -0.8},
    "Thawing": {"w": -0.8},
    "AlgebraicThawing": {"w": -0.5, "p": 12.0},
    "Mirage": {"w": -0.7},
    "BinnedDensity3": {"f1": 1.2, "f2": 0.5},
    "Chebyshev3": {"C0": 1.4, "C1": 0.7, "C2": 0.1, "C3": 0.2},
    "ChebyshevDensity3": {"C1": -0.4, "C2": -0.1, "C3": 0.12},
    "GP": {"lnA": -0.9, "lnL": -0.8} | _WEIGHTS,
    "GPDensity": {"lnA": -1.2, "lnL": -0.8} | _WEIGHTS,
}


def build_gaussian_process(point, is_zero_today):
    """Return g(x), with modes from the kernel's Fourier transform at the point's lnL."""
    frequencies = np.arange(-60, 61) * 0.2
    amplitudes = np.sqrt(0.2 * np.exp(-(frequencies**2) / 2) / math.sqrt(2 * math.pi))

    def compute_fourier_basis(x):
        phases = np.multiply.outer(x, frequencies) / math.exp(point["lnL"])
        unconditioned = amplitudes * (np.cos(phases) + np.sin(phases))
        return (
            unconditioned
            - np.multiply.outer(unconditioned @ amplitudes, amplitudes) * is_zero_today
        )

    nodes = MAX_LOG_REDSHIFT * (1 + np.cos(np.pi * (np.arange(90) + 0.5) / 90)) / 2
    directions = np.linalg.svd(compute_fourier_basis(nodes), full_matrices=False)[2][:8]
    weights = np.sign(directions @ compute_fourier_basis(MAX_LOG_REDSHIFT)) * [
        point[f"g{j}"] for j in range(8)
    ]
    mixture = math.exp(point["lnA"]) * weights @ directions
    return lambda x: compute_fourier_basis(x) @ mixture


def _evaluate_chebyshev_series(point, z):
    angle = math.acos(min(2 * z / 3.5 - 1, 1))
    return sum(value * math.cos(int(name[1:]) * angle) for name, value in point.items())


def _build_equation_of_state(name, point):
    """Return w(a), and the ln(1+z) beyond which it is -1."""
    w, wa, p = (point.get(key) for key in ("w", "wa", "p"))
    if name == "GP":
        g = build_gaussian_process(point, is_zero_today=False)
        return lambda a: -1 + g(-math.log(a)), MAX_LOG_REDSHIFT
    if name.startswith("Chebyshev"):
        return lambda a: -_evaluate_chebyshev_series(point, 1 / a - 1), MAX_LOG_REDSHIFT
    return {
        "LOG": lambda a: w - wa * math.log(a),
        "EXP": lambda a: w - wa + wa * math.exp(1 - a),
        "Thawing": lambda a: w - 1.58 * (1 + w) * (1 - a),
        "Mirage": lambda a: w - 3.66 * (1 + w) * (1 - a),
        "AlgebraicThawing": lambda a: -1 + (1 + w) * a**p * (1.3 / (1 + 0.3 / a**3)) ** (1 - p / 3),
    }[name], 15.0


def build_density(name, point):
    """Return f(z), which is 1 today."""
    if name.startswith("BinnedDensity"):
        levels = [1, *point.values()]
        width = math.log(3.4) / len(levels)
        return lambda z: levels[min(int(math.log1p(z) / width), len(point))]
    if name.startswith("ChebyshevDensity"):
        return lambda z: (
            1 + _evaluate_chebyshev_series(point, z) - _evaluate_chebyshev_series(point, 0)
        )
    if name == "GPDensity":
        g = build_gaussian_process(point, is_zero_today=True)
        return lambda z: 1 + g(min(math.log1p(z), MAX_LOG_REDSHIFT))
    w, end = _build_equation_of_state(name, point)
    solver_options = {"method": "DOP853", "rtol": 1e-12, "atol": 1e-12, "dense_output": True}
    solution = solve_ivp(
        lambda x, _: [3 * (1 + w(math.exp(-x)))], (0, end), [0.0], **solver_options
    )
    return lambda z: np.exp(solution.sol(min(math.log1p(z), end))[0])
