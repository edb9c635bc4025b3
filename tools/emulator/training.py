"""From CAMB's samples to the emulator's table."""

import camb
import numpy as np
from scipy.interpolate import CubicSpline

from simplemc_swarm.cosmology.cmb import features, late_time
from simplemc_swarm.cosmology.cmb.camb_backend import build_camb_parameters, compute_camb_spectra
from simplemc_swarm.cosmology.cmb.coefficients import EmulatorCoefficients
from simplemc_swarm.cosmology.cmb.features import (
    AMPLITUDE_FEATURE,
    EARLY_FEATURES,
    EARLY_FRACTION_FEATURES,
    FEATURE_NAMES,
    FEATURE_ROWS,
    MASS_FEATURES,
)
from simplemc_swarm.cosmology.cmb.spectra import LOG_A, LOW_ELLS, MAX_ELL
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer

from .regression import fit_greedily
from .samples import SPACE, build_model, compute_observables

#: The terms of each polynomial, and the modes of the peaks.
LENSING_TERMS, PEAK_TERMS, LOW_TERMS, MODES = 170, 220, 85, 36
#: PP is interpolated between these multipoles.
NODES = np.array([2, 5, 10, 20, 35, 60, 100, 150, 220, 320, 450, 640, 900, 1300, 2000, MAX_ELL])
SMOOTHING_VARIABLES = 4
#: With more early dark energy than this, the error in χ² passes 0.4.
MAX_FRACTION = 0.0055
#: The trained range of mnu, in eV.
MASSES = (-0.6, 1.2)
ELL = np.arange(MAX_ELL + 1)
_START = {"Om": 0.3115, "Obh2": 0.02241, "h": 0.6763, "ns": 0.9667}
FIDUCIAL = SPACE.build_table(np.array([[_START.get(p.name, p.value)] for p in SPACE.free]))


def fit_power():
    """Return the factors of `compute_power_terms`, from the fiducial non-linear power spectrum."""
    parameters = build_camb_parameters(build_model(1), SPACE, FIDUCIAL)
    # A higher amplitude shows the power of universes that have grown further than ours.
    boost = 2.0
    parameters.InitPower.As *= boost
    power = camb.get_matter_power_interpolator(
        parameters, zmax=60, kmax=300, hubble_units=False, k_hunit=False, nz_step=100
    )
    background = camb.get_background(parameters)
    z = np.expm1(np.linspace(0, np.log(55), 400))
    linear = np.sqrt(power.P(z, 0.004))
    contrast = boost**0.5 * linear / linear[-1] / 55

    rng = np.random.default_rng(0)
    x = rng.uniform(0.02, np.log(40), 6000)
    radial = background.comoving_radial_distance(np.expm1(x))
    distance = radial * np.exp(rng.normal(0, 0.2, len(x)) / np.exp(x))
    reached = np.interp(np.expm1(x), z, contrast) / boost**0.5 * np.exp(rng.normal(0, 0.1, len(x)))
    own_z = np.interp(-reached, -contrast, z)
    kernel = np.square(1 - radial / 13900) * np.exp(3 * x) / background.h_of_z(np.expm1(x))
    terms, factors = late_time.compute_power_terms(distance, reached).T, []
    for multipole in late_time.MULTIPOLES:
        values = power.P(own_z, (multipole + 0.5) / distance, grid=False)
        weight = np.sqrt(kernel * values) + 0.02 * np.sqrt(kernel * values).max()
        factors.append(np.linalg.lstsq(terms * weight[:, None], np.log(values) * weight)[0])
    return np.array(factors)


def compute_variables(table, species, power):
    def provider(plan):
        find = features.prepare_features(plan, power)
        return lambda universe: {"variables": find(universe)}

    def observe(model):
        own = prepare_observer(
            model._replace(providers=(("variables", provider),)), SPACE, Requirements("variables")
        )
        return lambda table: own(table)["variables"]

    return compute_observables(table, species, observe)


def _compute_errors(fiducial):
    """Rough errors of TT, TE and EE at each multipole, (3, ℓ): a little better than Planck's."""
    beam = ELL**2 / (2 * np.pi) * np.exp(np.square(ELL * 7e-4))
    tt, ee = fiducial.tt + 8e-5 * beam, fiducial.ee + 2.5e-4 * beam
    variances = np.array([2 * tt**2, tt * ee + fiducial.te**2, 2 * ee**2]) / (1.2 * ELL + 1)
    return np.where((LOW_ELLS.stop <= ELL) & (ELL <= 2508), np.sqrt(variances), np.inf)


def _fit_lensing(samples, values, fiducial):
    interpolation = np.zeros((len(ELL), len(NODES)))
    interpolation[2:] = CubicSpline(np.log(NODES), np.eye(len(NODES)))(np.log(ELL[2:]))
    # Each multipole counts by its share of the signal to noise of today's measurements.
    worth = np.sqrt(ELL[2:] * 0.3) / (1 + (ELL[2:] / 40) ** 0.95 + (ELL[2:] / 1500) ** 4)
    design = interpolation[2:] * worth[:, None]
    ratios = np.linalg.lstsq(design, samples.spectra[3, 2:] * (worth / fiducial.pp[2:])[:, None])[0]
    logs = (
        np.log(ratios / samples.table[SPACE.row["Alens"]]) - values[FEATURE_ROWS[AMPLITUDE_FEATURE]]
    )
    log_s8 = np.log(samples.s8) - values[FEATURE_ROWS["growth"]] - values[FEATURE_ROWS["logA"]] / 2
    metric = np.zeros((len(NODES) + 1, len(NODES) + 1))
    metric[0, 0], metric[1:, 1:] = 40, np.linalg.qr(design, "r")
    rows = [row for row in range(len(FEATURE_NAMES)) if row != FEATURE_ROWS["tau"]]
    terms, factors = fit_greedily(
        values, rows, np.vstack((log_s8, logs)), samples.weight, metric, LENSING_TERMS
    )
    return ratios, terms, factors, interpolation * fiducial.pp[:, None]


def _compute_smoothing(ratios):
    """Return the mean amplitude of lensing, and the main ways in which its shape varies."""
    worth = np.exp(-np.square(np.log(NODES / 200)) / 3)
    mean = worth / worth.sum()
    shape = worth[:, None] ** 0.5 * (np.eye(len(NODES)) - mean)
    directions = np.linalg.svd(shape @ (ratios - 1), full_matrices=False).U
    return np.vstack((mean, directions[:, : SMOOTHING_VARIABLES - 1].T @ shape))


def _fit_peaks(samples, values, fiducial):
    log_amplitude, tau = samples.table[[SPACE.row["logA"], SPACE.row["tau"]]]
    scaled = samples.spectra[:3] * np.exp(2 * tau - log_amplitude + LOG_A.value)
    scaled = scaled.reshape(-1, len(tau))
    white = scaled / _compute_errors(fiducial).reshape(-1, 1)
    weighted = white * samples.weight
    variances, directions = np.linalg.eigh(weighted.T @ weighted)
    mixing = (
        samples.weight[:, None] * (directions / np.sqrt(np.abs(variances)))[:, : -MODES - 1 : -1]
    )
    modes, first = (white @ mixing).T @ white, [*range(len(EARLY_FEATURES)), len(FEATURE_NAMES)]
    late = ("Ok", "growth", "decay_1", "squared_decay_1", "squared_decay_2", "early_dark_energy")
    rows = [
        *(
            FEATURE_ROWS[k]
            for k in (*EARLY_FEATURES, "tau", *MASS_FEATURES, *EARLY_FRACTION_FEATURES, *late)
        ),
        *range(len(FEATURE_NAMES), len(values)),
    ]
    terms, factors = fit_greedily(
        values, rows, modes, samples.weight, np.eye(MODES), PEAK_TERMS, first
    )
    return terms, factors, (scaled @ mixing).reshape(3, len(ELL), MODES)


def _fit_low(samples, values, fiducial):
    spectra = np.vstack((samples.spectra[0, LOW_ELLS], samples.spectra[2, LOW_ELLS]))
    logs = np.log(spectra) - (samples.table[SPACE.row["logA"]] - LOG_A.value)
    # Planck measures TT in two bins, and EE at each multipole with about this noise in µK².
    bins = np.kron(np.eye(2), np.ones(14)) * fiducial.tt[LOW_ELLS]
    bins *= 14 / bins.sum(axis=1, keepdims=True)
    each = np.concatenate(
        (np.full(28, 0.5), 0.3 + 3 * fiducial.ee[LOW_ELLS] / (fiducial.ee[LOW_ELLS] + 0.02))
    )
    metric = np.vstack((np.hstack((bins, 0 * bins)), np.diag(each)))
    rows = [
        row for row, name in enumerate(FEATURE_NAMES) if "lensing" not in name and name != "logA"
    ]
    return fit_greedily(values, rows, logs, samples.weight, metric, LOW_TERMS, most_degree=9)


def _compute_ranges(values):
    """Return the range of each variable, without its few most extreme samples."""
    return np.quantile(values, (0.001, 0.999), axis=1).T


def train(samples):
    power = fit_power()
    fiducial = compute_camb_spectra(build_model(1), SPACE, FIDUCIAL).spectra
    origin = compute_variables(FIDUCIAL, 1, power)[:, 0]
    origin[[FEATURE_ROWS[name] for name in (*EARLY_FEATURES, *MASS_FEATURES)]] = 0
    values = compute_variables(samples.table, samples.species, power) - origin[:, None]
    ranges = _compute_ranges(values)
    ranges[: len(EARLY_FEATURES)] = -features.TRAINING_RADIUS, features.TRAINING_RADIUS
    ranges[FEATURE_ROWS["tau"]] = np.log(np.array([0.01, 0.2]) / FIDUCIAL[SPACE.row["tau"]])
    # A share as small as a cosmological constant's does nothing, whatever its sign.
    fractions = [FEATURE_ROWS[name] for name in EARLY_FRACTION_FEATURES]
    ranges[fractions, 0], ranges[fractions, 1] = (
        -1e-4,
        np.minimum(ranges[fractions, 1], MAX_FRACTION),
    )
    ranges[[FEATURE_ROWS[name] for name in MASS_FEATURES]] = features.compute_mass_features(
        np.array(MASSES), np.ones(2), 3
    )

    ratios, lensing_terms, lensing_factors, lensing_basis = _fit_lensing(samples, values, fiducial)
    smoothing = _compute_smoothing(ratios)
    smoothed = smoothing @ (ratios - 1)
    peak_terms, peak_factors, peak_basis = _fit_peaks(
        samples, np.vstack((values, smoothed)), fiducial
    )
    low_terms, low_factors = _fit_low(samples, values, fiducial)
    return EmulatorCoefficients(
        power=power,
        origin=origin,
        ranges=ranges,
        lensing_terms=lensing_terms,
        lensing_factors=lensing_factors,
        lensing_basis=lensing_basis,
        smoothing=smoothing,
        smoothing_ranges=_compute_ranges(smoothed),
        peak_terms=peak_terms,
        peak_factors=peak_factors,
        peak_basis=peak_basis.astype(np.float32),
        low_terms=low_terms,
        low_factors=low_factors,
    )
