"""The input features of the emulator's polynomials, computed from a solved background."""

from collections.abc import Callable

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace
from ..evaluation_plan import BackgroundSolution, EvaluationPlan
from ..expansion import prepare_standard_components
from ..model import Model
from ..observables import Requirements
from ..relics import STANDARD_NEFF
from . import late_time
from .spectra import LOG_A, TAU

#: The features that determine the acoustic peaks. N_eff comes first, so that its whitened feature
#: is zero at the standard value.
EARLY_FEATURES = ("Nnu", "Obh2", "Och2", "theta_star", "ns")
#: The center of their training region. With the covariance below, it approximates Planck's
#: posterior with N_eff free (arXiv:1807.06209).
TRAINING_CENTER = np.array([STANDARD_NEFF, 0.02241, 0.1194, 0.0104113, 0.9667])
#: Their standard deviations.
_SIGMAS = np.array([0.19, 0.00022, 0.0029, 4.8e-6, 0.0085])
#: Their correlation matrix.
_CORRELATIONS = np.array(
    [
        [1.0, 0.75, 0.89, -0.75, 0.86],
        [0.75, 1.0, 0.51, -0.42, 0.79],
        [0.89, 0.51, 1.0, -0.77, 0.61],
        [-0.75, -0.42, -0.77, 1.0, -0.54],
        [0.86, 0.79, 0.61, -0.54, 1.0],
    ]
)
#: The Cholesky factor of their covariance.
TRAINING_CHOLESKY_FACTOR = _SIGMAS[:, None] * np.linalg.cholesky(_CORRELATIONS)
#: The radius of the training region, in whitened units.
TRAINING_RADIUS = 9.0
#: The matrix from offsets from the center to whitened features.
_WHITENING = np.linalg.inv(TRAINING_CHOLESKY_FACTOR)

#: The scales c, in eV, of the neutrino mass features m / (|m| + c). No term contains two such
#: features, so the spectra continue to negative masses as odd functions.
_MASS_SCALES = np.array([[0.03], [0.1], [0.3], [1.0], [5.0]])
#: The groups of mass features. Three massive neutrinos act differently from one, and differently
#: again where a low N_eff lowers their temperature.
_MASS_FEATURE_KINDS = ("any", "three", "cooled")
#: The names of the mass features.
MASS_FEATURES = tuple(
    f"mass_{kind}_{i}" for kind in _MASS_FEATURE_KINDS for i in range(len(_MASS_SCALES))
)
#: The Limber integral that represents the amplitude of lensing. The others are relative to it.
AMPLITUDE_FEATURE = "lensing_150"
#: The ln(1+z) at which dark energy's fraction of E² is sampled, beyond the late-time integrals.
EARLY_FRACTION_X = np.log([150.0, 1000.0, 4000.0])
#: The names of those fractions.
EARLY_FRACTION_FEATURES = tuple(f"early_share_{index}" for index in range(len(EARLY_FRACTION_X)))
#: The names of all features, in row order.
FEATURE_NAMES = (
    *EARLY_FEATURES,
    "tau",
    "logA",
    "h",
    "Ok",
    *MASS_FEATURES,
    *EARLY_FRACTION_FEATURES,
    *late_time.FEATURE_NAMES,
)
#: The row of each feature, by name.
FEATURE_ROWS = {name: row for row, name in enumerate(FEATURE_NAMES)}
#: The rows of the mass features.
_MASS_ROWS = slice(FEATURE_ROWS[MASS_FEATURES[0]], FEATURE_ROWS[MASS_FEATURES[-1]] + 1)


def prepare_features(
    plan: EvaluationPlan, power_coefficients: Array
) -> Callable[[BackgroundSolution], Array]:
    """Return the function from a solved background to the features, (len(FEATURE_NAMES), n).

    Args:
        plan: The plan to which the features' requirements are added.
        power_coefficients: The coefficients for `add_late_time_quadrature`.
    """
    plan.add_requirements(Requirements("theta_star", "Obch2"))
    space, quadrature = plan.space, late_time.add_late_time_quadrature(plan, power_coefficients)
    compute_fractions = prepare_dark_energy_fractions(plan, EARLY_FRACTION_X)
    identity, species_count = np.eye(len(EARLY_FEATURES)), plan.model.massive_neutrinos
    parameter_matrix = _WHITENING @ space.build_linear_matrix(
        -TRAINING_CENTER, Nnu=identity[0], Obh2=identity[1] - identity[2], ns=identity[4]
    )
    observable_matrix = _WHITENING[:, 2:4].copy()
    rows = [space.row[name] for name in ("tau", "logA", "h", "Ok", "mnu", "Nnu")]
    relative_lensing_rows = [
        FEATURE_ROWS[name]
        for name in late_time.FEATURE_NAMES
        if "lensing" in name and name != AMPLITUDE_FEATURE
    ]

    def compute_features(solution: BackgroundSolution) -> Array:
        table, observables = solution.table, solution.observables
        tau, log_amplitude, h, curvature, mass, n_eff = table[rows]
        values = np.empty((len(FEATURE_NAMES), table.shape[1]))
        values[: len(EARLY_FEATURES)] = parameter_matrix.dot(table)
        values[: len(EARLY_FEATURES)] += observable_matrix.dot(
            (observables["Obch2"], observables["theta_star"])
        )
        values[FEATURE_ROWS["tau"]] = np.log(tau / TAU.value)
        values[FEATURE_ROWS["logA"]] = log_amplitude - LOG_A.value
        values[FEATURE_ROWS["h"]] = np.log(h)
        values[FEATURE_ROWS["Ok"]] = curvature * np.square(h)
        values[_MASS_ROWS] = compute_mass_features(mass, n_eff, species_count)
        values[
            FEATURE_ROWS[EARLY_FRACTION_FEATURES[0]] : FEATURE_ROWS[EARLY_FRACTION_FEATURES[-1]] + 1
        ] = compute_fractions(solution)
        values[-len(late_time.FEATURE_NAMES) :] = solution.integrals[quadrature]
        values[relative_lensing_rows] -= values[FEATURE_ROWS[AMPLITUDE_FEATURE]]
        return values

    return compute_features


def prepare_dark_energy_fractions(
    plan: EvaluationPlan, x: Array
) -> Callable[[BackgroundSolution], Array]:
    """Return the function that gives dark energy's fraction of E² at x = ln(1+z), (k, n)."""
    rows, compute_standard = (
        plan.add_samples(x),
        prepare_standard_components(plan.model, plan.space, x[:, None]),
    )
    return lambda solution: (
        1 - compute_standard(solution.table) * np.square(solution.inverse_e[rows])
    )


def find_constant_features(model: Model, space: ParameterSpace) -> dict[int, float]:
    """Return the values of the features that the fixed parameters determine, by row."""
    fixed, species_count = space.fixed, model.massive_neutrinos
    # A free parameter is tested at two values, on either side of the standard N_eff. A feature is
    # constant if both give the same result.
    mass, n_eff = (fixed.get(name, np.array([2.0, 4.0])) * np.ones(2) for name in ("mnu", "Nnu"))
    pairs = zip(MASS_FEATURES, compute_mass_features(mass, n_eff, species_count), strict=True)
    constant_features = {
        FEATURE_ROWS[name]: float(first) for name, (first, second) in pairs if first == second
    }
    if fixed.get("Nnu") == STANDARD_NEFF:
        constant_features[FEATURE_ROWS["Nnu"]] = 0.0
    if fixed.get("Ok") == 0:
        constant_features[FEATURE_ROWS["Ok"]] = 0.0
    return constant_features


def compute_mass_features(mass: Array, n_eff: Array, species_count: int) -> Array:
    """Return the `MASS_FEATURES` as rows, from `mass` in eV and `n_eff`, each (n,)."""
    saturating = mass / (np.abs(mass) + _MASS_SCALES)
    three_species = saturating * (species_count == 3)
    return np.vstack(
        (saturating, three_species, three_species * np.maximum(STANDARD_NEFF - n_eff, 0))
    )
