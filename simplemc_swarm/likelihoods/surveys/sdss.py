"""The Gaussian BAO measurements of SDSS and 6dFGS."""

import numpy as np

from ...core.arrays import Array
from ...cosmology.expansion import HUBBLE_DISTANCE
from ...cosmology.observables import Observables, Requirements
from ..bao import (
    DH,
    DM,
    DV,
    AnisotropicMeasurement,
    IsotropicMeasurement,
    build_bao_data,
    build_independent_bins,
    compute_lengths_over_rd,
)
from ..gaussian import GaussianData, PlotView
from ..noise import build_correlated_noise, build_independent_noise, build_symmetric_matrix

#: The fiducial sound horizon of BOSS, in Mpc.
_BOSS_FIDUCIAL_RD = 147.78
#: The LaTeX label of BOSS's rescaled distance, which is in Mpc.
_BOSS_DM_LABEL = r"D_M\,r_d^{\rm fid}/r_d"
#: The LaTeX label of BOSS's rescaled expansion rate, which is in km/s/Mpc.
_BOSS_H_LABEL = r"H\,r_d/r_d^{\rm fid}"


def build_dr12_data() -> GaussianData:
    """Return the BAO-only consensus of BOSS DR12 (Alam et al. 2017).

    The values at each redshift are D_M (147.78 Mpc / r_d) and then H (r_d / 147.78 Mpc).
    """
    z = np.array([0.38, 0.51, 0.61])
    values = np.array([1512.39, 81.2087, 1975.22, 90.9029, 2306.68, 98.9647])
    covariance = build_symmetric_matrix(
        (624.707,),
        (23.729, 5.60873),
        (325.332, 11.6429, 905.777),
        (8.34963, 2.33996, 29.3392, 5.42327),
        (157.386, 6.39263, 515.271, 16.1422, 1375.12),
        (3.57778, 0.968056, 14.1013, 2.85334, 40.4327, 6.25936),
    )

    def compute_curves(_: Array, observables: Observables) -> dict[str, Array]:
        distance_unit = _BOSS_FIDUCIAL_RD * observables["bao_scale"]
        hubble_rate = 100 * HUBBLE_DISTANCE / (distance_unit * observables["D_H"])
        return {_BOSS_DM_LABEL: distance_unit * observables["D_M"], _BOSS_H_LABEL: hubble_rate}

    return GaussianData(
        values,
        build_correlated_noise(covariance),
        Requirements("bao_scale", D_M=z, D_H=z),
        lambda observables: np.concatenate(tuple(compute_curves(z, observables).values())),
        PlotView(z.repeat(2), (_BOSS_DM_LABEL, _BOSS_H_LABEL) * 3, compute_curves),
        lambda rows: rows[[0, 3, 1, 4, 2, 5]],
    )


def build_dr16_data() -> GaussianData:
    """Return the Gaussian BAO of Alam et al. 2021.

    The tracers are BOSS galaxies at two redshifts, eBOSS red galaxies, and eBOSS quasars.
    """
    values = (10.23406, 24.98058, 13.36595, 22.31656, 17.85824, 19.32575, 30.6876, 13.2609)
    covariance = build_symmetric_matrix(
        (0.0286052,),
        (-0.04939281, 0.5307187),
        (0.01489688, -0.02423513, 0.04147534),
        (-0.01387079, 0.1767087, -0.04873962, 0.3268589),
        (0.1076634,),
        (-0.0583182, 0.2838176),
        (0.637316,),
        (0.1706891, 0.3046842),
    )
    z = np.repeat([0.38, 0.51, 0.698, 1.48], 2)
    data = build_bao_data(z, np.array(values), (DM, DH) * 4, build_correlated_noise(covariance))
    return data._replace(labels=tuple(np.repeat(["BOSS1", "BOSS2", "LRG", "QSO"], 2).tolist()))


def build_uncorrelated_dr16_data() -> GaussianData:
    """Return Table 3 of Alam et al. 2021 without correlations, as in SimpleMC's DR16BAO."""
    return build_independent_bins(
        IsotropicMeasurement(0.15, 4.47, 0.17, tracer="MGS"),
        IsotropicMeasurement(0.85, 18.33, 0.60, tracer="ELG"),
        AnisotropicMeasurement(0.38, 10.23, 0.17, 25.0, 0.76, tracer="BOSS1"),
        AnisotropicMeasurement(0.51, 13.36, 0.21, 22.33, 0.58, tracer="BOSS2"),
        AnisotropicMeasurement(0.70, 17.86, 0.33, 19.33, 0.53, tracer="LRG"),
        AnisotropicMeasurement(1.48, 30.69, 0.80, 13.26, 0.50, tracer="QSO"),
        AnisotropicMeasurement(2.33, 37.6, 1.9, 8.93, 0.28, tracer="Lya"),
        AnisotropicMeasurement(2.33, 37.3, 1.7, 9.08, 0.34, tracer="LyaxQSO"),
    )


def build_6dfgs_data() -> GaussianData:
    """Return the 6dFGS measurement r_s / D_V = 0.336 ± 0.015 (Beutler et al. 2011).

    Their r_s, from the formula of Eisenstein & Hu, is 153.9 Mpc where the true r_d is 149.8 Mpc.
    """
    z, rs_over_rd = np.array([0.106]), 153.9 / 149.8

    def compute_curves(redshifts: Array, observables: Observables) -> dict[str, Array]:
        return {"r_s/D_V": rs_over_rd / compute_lengths_over_rd(redshifts, observables)[DV]}

    return GaussianData(
        np.array([0.336]),
        build_independent_noise(np.array([0.015])),
        Requirements("bao_scale", D_M=z, D_H=z),
        lambda observables: compute_curves(z, observables)["r_s/D_V"],
        PlotView(z, ("r_s/D_V",), compute_curves),
    )
