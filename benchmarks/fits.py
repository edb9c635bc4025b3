"""The cosmological fits of the optimizer benchmarks.

The last two multimodal models were not used to tune `auto`.
"""

import numpy as np
from scipy.special import erf

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import Parameter
from simplemc_swarm.cosmology.model import PR, Model


def _build_reader(space, *names):
    rows = [space.row[name] for name in names]
    return lambda table: table[rows]


def compute_rippled_density(x, space):
    """f = 1 + A [sin(k z + φ) - sin φ]: ripples in the density itself, periodic in z."""
    z, read = np.expm1(x), _build_reader(space, "A", "k", "phi")

    def density(table):
        amplitude, frequency, phase = read(table)
        return 1 + amplitude * (np.sin(frequency * z + phase) - np.sin(phase))

    return density


def compute_two_bumps_density(x, space):
    """w = -1 plus two Gaussian bumps of width 0.05 in ln(1+z), each of free height and place."""
    width, read = 0.05 * np.sqrt(2), _build_reader(space, "A1", "x1", "A2", "x2")

    def compute_integral(height, center):
        rise = erf((x - center) / width) + erf(center / width)
        return height * width * np.sqrt(np.pi) / 2 * rise

    def density(table):
        first_height, first_center, second_height, second_center = read(table)
        return np.exp(
            3
            * (
                compute_integral(first_height, first_center)
                + compute_integral(second_height, second_center)
            )
        )

    return density


def _build_model(name, density, **bounds):
    extra = [Parameter(key, (low + high) / 2, low, high) for key, (low, high) in bounds.items()]
    return Model(
        name, "", (PR.with_bounds(25, 35), *extra), density, radiation=False, prefact="pre"
    )


RIPPLES = _build_model(
    "Ripples", compute_rippled_density, A=(0, 0.5), k=(1, 30), phi=(0, 2 * np.pi)
)
TWO_BUMPS = _build_model(
    "TwoBumps", compute_two_bumps_density, A1=(-3, 3), x1=(0, 1.2), A2=(-3, 3), x2=(0, 1.2)
)


def build_smooth_fits():
    return {
        "oLCDM": sw.load_problem("oLCDM", "DESI"),
        "waCDM": sw.load_problem("waCDM", "DESI_DR2+Union3"),
    }


def build_multimodal_fits():
    return {
        "OscCDM": sw.load_problem("OscCDM", "DESI_DR2+Union3"),
        "Ripples": sw.load_problem(RIPPLES, "DESI+Union3"),
        "TwoBumps": sw.load_problem(TWO_BUMPS, "DESI_DR2+Union3"),
    }
