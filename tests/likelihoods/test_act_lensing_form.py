"""ACT's `lens_only` form: the caution about it, and the estimate of its effect."""

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.likelihoods.catalog import DATASETS
from simplemc_swarm.problems.emulator_scope import get_lensing_cautions

pytestmark = pytest.mark.usefixtures("cmb_directory")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("PlanckSpectra", "ACTLensing"), ["ACTLensing"]),
        (("ACTSPTLensing", "plik_lite"), ["ACTSPTLensing"]),
        (("lowE", "ACTLensing"), []),
        (("PlanckSpectra", "PlanckLensingPR4"), []),
    ],
)
def test_caution_needs_uncorrected_lensing_and_primary_spectra(names, expected):
    cautions = get_lensing_cautions({name: DATASETS[name].load_data(None, None) for name in names})
    assert [caution.split()[0] for caution in cautions] == expected


def test_result_warns_of_lens_only_form():
    result = sw.fit(sw.load_problem("LCDM", "PlanckSpectra+ACTLensing"), "maxlike", seed=1)
    assert result.converged
    assert any("lens_only" in warning for warning in result.warnings)


def test_flat_sky_normalization_matches_planck_release():
    pytest.importorskip("camb")
    from tools import act_lensing_deviation as tool

    fiducial = tool.compute_fiducial_spectra()
    scaled = fiducial._replace(tt=1.01 * fiducial.tt, te=1.01 * fiducial.te, ee=1.01 * fiducial.ee)
    multipoles = DATASETS["PlanckLensingPR4"].load_data(None, None).view.z[:4]
    tilt = 1 + 0.01 * np.arange(len(fiducial.tt))[:, None] / 1500
    for spectra in (scaled, fiducial._replace(tt=tilt * fiducial.tt)):
        change = tool.compute_normalization_change(spectra, fiducial, multipoles, tool.PLANCK_MAPS)
        assert change == pytest.approx(tool.compute_planck_change(spectra, fiducial)[:4], rel=0.15)
