"""Measurements of summary statistics: the compressed CMB, nucleosynthesis (BBN), H0 and S8."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace
from ...cosmology.derived import DERIVED_QUANTITIES
from ...cosmology.model import S8
from ...cosmology.observables import Observables, Requirements
from ..gaussian import DeferredData, GaussianData
from ..model_assumptions import STANDARD_NEUTRINO_MASS, STANDARD_RADIATION
from ..noise import Noise, build_correlated_noise, build_independent_noise, build_symmetric_matrix

#: The mean N_eff of the joint constraint on ω_b and N_eff of Schöneberg 2024 (arXiv:2401.15054).
#: Version 3 of the paper has ΔN_eff = -0.14 ± 0.21 relative to 3.044.
BBN_NEFF_MEAN = 2.904
#: A problem that uses BBN_NEFF_MEAN cites this, and a saved result without it used the old mean.
BBN_NEFF_CITATION = "Schöneberg 2024, arXiv:2401.15054v3"
#: The mean N_eff with which saved results that lack that citation are rebuilt.
OLD_BBN_NEFF_MEAN = 3.034
#: The mean ω_b of the joint constraint.
_BBN_BARYON_MEAN = 0.02196
#: The covariance of ω_b and N_eff in the joint constraint.
_BBN_COVARIANCE = build_symmetric_matrix((4.0311226e-7,), (7.30390042e-5, 4.52831584e-2))
#: The mean and σ of ω_b for the standard N_eff, from the same paper.
_BBN_STANDARD_BARYON_PRIOR = (0.02218, 0.00055)
#: The derivative with respect to N_eff of the mean ω_b at a given N_eff.
BBN_BARYON_NEFF_SLOPE = float(_BBN_COVARIANCE[0, 1] / _BBN_COVARIANCE[1, 1])


def _build_scalar_data(means: Mapping[str, float], noise: Noise) -> GaussianData:
    """Return a data set that measures the scalar observables named by the keys of `means`."""
    return GaussianData(
        np.array(list(means.values())),
        noise,
        Requirements(*means),
        lambda observables: np.array([observables[name] for name in means]),
    )


def build_single_measurement(name: str, mean: float, sigma: float) -> GaussianData:
    """Return a Gaussian measurement of the scalar observable `name`."""
    return _build_scalar_data({name: mean}, build_independent_noise(np.array([sigma])))


def _add_upper_error(data: GaussianData, upper_error: float) -> GaussianData:
    """Return the single measurement `data`, with σ = `upper_error` for predictions above it."""
    error_ratio, predict_symmetric = data.noise.variances[0] ** 0.5 / upper_error, data.predict

    def predict_rows(peak: float, observables: Observables) -> Array:
        offset = predict_symmetric(observables) - peak
        return peak + np.where(offset > 0, error_ratio * offset, offset)

    return data._replace(
        predict=partial(predict_rows, data.values[0]),
        center_prediction=lambda center: partial(predict_rows, predict_symmetric(center).item()),
    )


def build_time_delay_data() -> GaussianData:
    """Return TDCOSMO's measurement H0 = 71.6 +3.9 -3.3 km/s/Mpc."""
    return _add_upper_error(build_single_measurement("h", 0.716, 0.033), 0.039)


def build_cosmic_shear_data(value: float, upper_error: float, lower_error: float) -> GaussianData:
    """Return a measurement of S8 with asymmetric errors."""

    def predict_rows(observables: Observables) -> Array:
        return DERIVED_QUANTITIES["S8"].function(observables["s8"], observables["Om"])[None]

    noise = build_independent_noise(np.array([lower_error]))
    data = GaussianData(
        np.array([value]), noise, Requirements("s8", "Om"), predict_rows, parameters=(S8,)
    )
    return _add_upper_error(data, upper_error)


def compute_bbn_baryon_prior(n_eff: float, neff_mean: float = BBN_NEFF_MEAN) -> tuple[float, float]:
    """Return the mean and σ of ω_b from BBN, conditional on N_eff = `n_eff`."""
    mean = _BBN_BARYON_MEAN + BBN_BARYON_NEFF_SLOPE * (n_eff - neff_mean)
    variance = _BBN_COVARIANCE[0, 0] - BBN_BARYON_NEFF_SLOPE * _BBN_COVARIANCE[0, 1]
    return mean, float(np.sqrt(variance))


def build_bbn_data(neff_mean: float = BBN_NEFF_MEAN) -> DeferredData:
    """Return the BBN constraint on ω_b, and also on N_eff if that is a free parameter."""

    def bind_parameters(space: ParameterSpace) -> GaussianData:
        if STANDARD_RADIATION.is_satisfied(space):
            return build_single_measurement("Obh2", *_BBN_STANDARD_BARYON_PRIOR)
        if "Nnu" in space.fixed:
            data = build_single_measurement(
                "Obh2", *compute_bbn_baryon_prior(space.fixed["Nnu"], neff_mean)
            )
            return data._replace(note="ω_b at this N_eff")
        data = _build_scalar_data(
            {"Obh2": _BBN_BARYON_MEAN, "Nnu": neff_mean}, build_correlated_noise(_BBN_COVARIANCE)
        )
        return data._replace(note="ω_b and N_eff together")

    return DeferredData(Requirements("Obh2"), (), bind_parameters)


def build_early_universe_prior() -> GaussianData:
    """Return the CMB prior on θ*, ω_b and ω_bc of Appendix A of DESI DR2.

    The means are the unrounded ones of Lemos & Lewis's chain. The third of them includes the
    neutrino density. DESI nevertheless compares it with ω_b + ω_c, and so does this function, in
    order to reproduce DESI's results.
    """
    means = {"theta_star": 0.01041027, "Obh2": 0.02223208, "Obch2": 0.14207901}
    covariance = 1e-9 * build_symmetric_matrix(
        (0.006621,), (0.12444, 21.344), (-1.1929, -94.001, 1488.4)
    )
    return _build_scalar_data(means, build_correlated_noise(covariance))._replace(
        assumptions=(STANDARD_RADIATION,)
    )


def build_distance_priors() -> GaussianData:
    """Return the distance priors R, l_A and ω_b of Planck 2018 TT, TE, EE + lowE.

    The values are from the appendix of Chen, Huang & Wang 2019.
    """
    means = {"R": 1.750235, "lA": 301.4707, "Obh2": 0.02235976}
    precision = build_symmetric_matrix(
        (94392.3971,), (-1360.4913, 161.4349), (1664517.2916, 3671.6180, 79719182.5162)
    )
    data = _build_scalar_data(means, build_correlated_noise(np.linalg.inv(precision).astype(float)))
    return data._replace(assumptions=(STANDARD_RADIATION, STANDARD_NEUTRINO_MASS))
