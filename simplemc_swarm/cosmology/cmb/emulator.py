"""The CMB's spectra and σ8, as polynomials in the features of `features.py`.

A feature outside its training range is clipped to that range, and the spectra are extrapolated
linearly in the few features that the data constrain best. The extrapolation is not physical: it
only gives optimizers a gradient toward the training range.
"""

from collections.abc import Mapping

import numpy as np

from ...core.arrays import Array, Mask, sum_squares
from ..evaluation_plan import BackgroundSolution, EvaluationPlan, ObservableFunction
from ..observables import Observables, Requirements
from . import features, history_validation, late_time
from .coefficients import EmulatorCoefficients, build_polynomial, load_emulator_coefficients
from .features import AMPLITUDE_FEATURE, EARLY_FEATURES, FEATURE_ROWS
from .spectra import LOG_A, LOW_ELLS

#: The number of low multipoles.
_LOW_ELL_COUNT = LOW_ELLS.stop - LOW_ELLS.start
#: The description of the limit that each row of `cmb_beyond` tests.
RANGE_LIMIT_DESCRIPTIONS = (
    "ω_b, ω_c, θ*, ns and N_eff together",
    "tau",
    "logA",
    "h",
    "Ok",
    "mnu",
    "dark energy before z = 50",
    "dark energy and growth after z = 50",
    "the amplitude of lensing",
    *history_validation.HISTORY_LIMITS,
)
#: The first row of each group of features that is tested against its training range.
_FEATURE_GROUP_STARTS = [FEATURE_ROWS[name] for name in ("Nnu", "tau", "logA", "h", "Ok")]
_FEATURE_GROUP_STARTS += [
    FEATURE_ROWS[features.MASS_FEATURES[0]],
    FEATURE_ROWS[features.EARLY_FRACTION_FEATURES[0]],
    FEATURE_ROWS[late_time.FEATURE_NAMES[0]],
    len(FEATURE_ROWS),
]


def provide_spectra(plan: EvaluationPlan) -> ObservableFunction:
    """Provide the required ones of the CMB observables below.

    `EmulatorCoefficients` holds the bases that convert modes and nodes to full spectra.

    Observables:
        `cmb_peaks`: The modes of TT, TE and EE, (modes, n).
        `cmb_low_tt`, `cmb_low_ee`: D_ℓ in µK² from ℓ = 2 to 29, (28, n).
        `cmb_lensing`: PP over the fiducial at some multipoles, (nodes, n).
        `cmb_s8`: σ8 of all matter today, (n,).
        `cmb_beyond`: 1 where a point exceeds each of `RANGE_LIMIT_DESCRIPTIONS`, (limits, n).
    """
    plan.add_requirements(Requirements("logA", "tau", "Alens"))
    emulator, required_names = load_emulator_coefficients(), plan.requirements.names
    compute_features = features.prepare_features(plan, emulator.power)
    low, high = np.vstack((emulator.ranges, emulator.smoothing_ranges)).T[..., None]
    constant_features = _clip_constant_features(
        features.find_constant_features(plan.model, plan.space), emulator
    )
    lensing_polynomial = build_polynomial(
        emulator.lensing_terms, emulator.lensing_factors
    ).substitute_constants(constant_features)
    peak_polynomial = build_polynomial(emulator.peak_terms, emulator.peak_factors)
    low_ell_polynomial = build_polynomial(
        emulator.low_terms, emulator.low_factors
    ).substitute_constants(constant_features)
    extrapolated_rows = [*range(len(EARLY_FEATURES)), len(FEATURE_ROWS)]
    slopes, peak_polynomial = (
        peak_polynomial.get_linear_coefficients(extrapolated_rows),
        peak_polynomial.substitute_constants(constant_features),
    )
    check_history = (
        history_validation.prepare_history_check(plan) if "cmb_beyond" in required_names else None
    )
    origin, feature_count = emulator.origin[:, None], len(FEATURE_ROWS)

    def compute_spectra(solution: BackgroundSolution) -> Observables:
        observables = solution.observables
        values = np.empty((len(low), solution.table.shape[1]))
        np.subtract(compute_features(solution), origin, out=values[:feature_count])
        clipped = np.empty_like(values)
        np.minimum(
            np.maximum(values[:feature_count], low[:feature_count]),
            high[:feature_count],
            out=clipped[:feature_count],
        )

        lensing_values = lensing_polynomial(clipped)
        lensing_values[0] += values[FEATURE_ROWS["growth"]] + values[FEATURE_ROWS["logA"]] / 2
        lensing_values[1:] += values[FEATURE_ROWS[AMPLITUDE_FEATURE]]
        np.exp(lensing_values, out=lensing_values)
        lensing_values[1:] *= observables["Alens"]
        results = {"cmb_s8": lensing_values[0], "cmb_lensing": lensing_values[1:]}
        emulator.smoothing.dot(lensing_values[1:] - 1, out=values[feature_count:])
        np.minimum(
            np.maximum(values[feature_count:], low[feature_count:]),
            high[feature_count:],
            out=clipped[feature_count:],
        )

        log_amplitude = observables["logA"] - LOG_A.value
        if "cmb_peaks" in required_names:
            modes = peak_polynomial(clipped) + slopes.dot(
                values[extrapolated_rows] - clipped[extrapolated_rows]
            )
            results["cmb_peaks"] = modes * np.exp(log_amplitude - 2 * observables["tau"])
        if "cmb_low_tt" in required_names or "cmb_low_ee" in required_names:
            low_ell_spectra = np.exp(low_ell_polynomial(clipped) + log_amplitude)
            results |= {
                "cmb_low_tt": low_ell_spectra[:_LOW_ELL_COUNT],
                "cmb_low_ee": low_ell_spectra[_LOW_ELL_COUNT:],
            }
        if check_history:
            integral = values[FEATURE_ROWS["dark_energy_0"]] + origin[FEATURE_ROWS["dark_energy_0"]]
            is_outside = (
                _find_out_of_range_groups(values, clipped),
                check_history(solution, integral),
            )
            results["cmb_beyond"] = np.vstack(is_outside).astype(float)
        return results

    return compute_spectra


def _clip_constant_features(
    constants: Mapping[int, float], emulator: EmulatorCoefficients
) -> dict[int, float]:
    """Return the constant features by row, centered and clipped to their training ranges."""
    return {
        row: float(np.clip(value - emulator.origin[row], *emulator.ranges[row]))
        for row, value in constants.items()
    }


def _find_out_of_range_groups(values: Array, clipped: Array) -> Mask:
    """Return where each group of features is outside its training range, (groups, n)."""
    is_outside: Mask = np.logical_or.reduceat(
        np.abs(values - clipped) > 1e-9, _FEATURE_GROUP_STARTS
    )
    is_outside[0] = sum_squares(values[: len(EARLY_FEATURES)]) > features.TRAINING_RADIUS**2
    return is_outside
