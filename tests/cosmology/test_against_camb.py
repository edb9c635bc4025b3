from itertools import product

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.cosmology.expansion import HUBBLE_DISTANCE
from simplemc_swarm.cosmology.sound_horizon import TESTED_RANGES

from ..helpers import compute_observables

camb = pytest.importorskip("camb")
from tools import calibrate_early_universe as tool  # noqa: E402
from tools.calibrate_early_universe import compute_camb_derived  # noqa: E402

FIDUCIAL_POINT = {"Om": 0.3, "Obh2": 0.022, "h": 0.7}


def compute_early_universe(points):
    """Return r_d, r* and z* for CPL, with shape (n, 3), ignoring the default bounds."""
    points = [{"w": -1.0, "wa": 0.0, "Ok": 0.0, "mnu": 0.06, "Nnu": 3.044} | p for p in points]
    scalars = compute_observables("owaCDM", points, scalars={"bao_scale", "z_star", "r_star"})
    r_drag = HUBBLE_DISTANCE / scalars["bao_scale"] / [p["h"] for p in points]
    return np.column_stack((r_drag, scalars["r_star"], scalars["z_star"]))


def assert_matches_camb(points, tolerance, min_point_count):
    expected = np.array([compute_camb_derived(**point)[:3] for point in points])
    is_finite = np.isfinite(expected[:, 0])
    assert is_finite.sum() >= min_point_count
    assert compute_early_universe(points)[is_finite] == pytest.approx(
        expected[is_finite], rel=tolerance
    )


@pytest.mark.parametrize(
    ("draw_points", "tolerance"),
    [(tool.draw_real, 4e-6), (tool.draw_typical, 4e-5), (tool.draw_wide, 2e-4)],
)
def test_early_universe_matches_camb_at_held_out_points(draw_points, tolerance):
    values = draw_points(np.random.default_rng(99), 80)
    assert_matches_camb(
        [{name: row[i] for name, row in values.items()} for i in range(80)], tolerance, 40
    )


@pytest.mark.parametrize(
    ("Om", "h", "Ok"),
    [(0.01, 0.72, 0.5), (0.01, 1.5, 0), (1, 0.33, -0.5), (2, 0.2, 0), (2, 1.5, 0.5)],
)
def test_early_universe_matches_camb_at_corners_of_tested_ranges(Om, h, Ok):
    corners = [dict(zip(TESTED_RANGES, c, strict=True)) for c in product(*TESTED_RANGES.values())]
    assert_matches_camb(
        [corner | {"Om": Om, "h": h, "Ok": Ok} for corner in corners], 3e-4, min_point_count=2
    )


@pytest.mark.parametrize(("early_w", "speedup"), [(0.05, 0.8), (0.1, 1.2), (0.2, 1.2), (0, 20)])
def test_early_universe_matches_camb_with_early_dark_energy(early_w, speedup):
    values = {"Om": 0.3, "Obh2": 0.05, "h": np.array(0.7), "mnu": 0.06, "Nnu": 3.044}
    assert_matches_camb(
        [tool.add_early_energy(values, early_w, speedup, onset=0.0)], 3e-4, min_point_count=1
    )


@pytest.mark.parametrize(
    "out_of_range_values",
    [
        {"Obh2": 0.00499},
        {"Obh2": 0.1001},
        {"Nnu": 0.99},
        {"Nnu": 6.01},
        {"mnu": 5.01},
        {"w": 1.0, "wa": -0.7},  # H is a thousand times too large
    ],
)
def test_early_universe_is_nan_outside_tested_ranges(out_of_range_values):
    inside, outside = compute_early_universe([FIDUCIAL_POINT, FIDUCIAL_POINT | out_of_range_values])
    assert np.isfinite(inside).all()
    assert np.isnan(outside).all()


@pytest.mark.parametrize(("Om", "h"), [(0.143, 0.4), (0.5, 0.4), (0.1, 0.9), (0.5, 0.9)])
@pytest.mark.parametrize("Obh2", [0.02, 0.022])
def test_sound_horizon_matches_camb_at_corners_of_bounds(Om, Obh2, h):
    actual = sw.load_problem("LCDM", "DESI").derived([Om, Obh2, h])["rd"]
    assert actual == pytest.approx(compute_camb_derived(Om, Obh2, h)[0], rel=1e-5)


def test_age_and_dark_energy_density_match_camb():
    parameters = camb.set_params(
        H0=67,
        ombh2=0.0224,
        omch2=0.12,
        omk=0.05,
        mnu=0.06,
        w=-0.8,
        wa=-0.7,
        dark_energy_model="ppf",
    )
    background = camb.get_background(parameters)
    derived = sw.load_problem("owaCDM", "DESI").derived(
        [parameters.omegam, 0.0224, 0.67, -0.8, -0.7, 0.05]
    )
    # CAMB integrates the age to 1e-4 only; test_cosmology.py holds the tighter check.
    assert derived["Age"] == pytest.approx(background.get_derived_params()["age"], rel=1e-8)
    assert derived["Ol"] == pytest.approx(background.get_Omega("de"), abs=5e-8)


def test_brieden_option_matches_simplemc():
    """147.6435 Mpc is what SimpleMC a268fe5 computes at its starting point."""
    problem = sw.load_problem("LCDM", "DESI", sound_horizon="brieden", parameters={"Nnu": 3.046})
    assert problem.derived(problem.start)["rd"] == pytest.approx(147.6435, rel=1e-4)


def test_theta_star_matches_camb_within_cmb_prior():
    """Draw ω_b and ω_bc within 4σ, Ok, w and wa; then choose the h that minimizes χ²."""
    rng, problem = np.random.default_rng(7), sw.load_problem("owaCDM", "CMB")
    checked_count = 0
    for w, wa, Ok, u, v in rng.uniform([-2, -3, -0.05, -4, -4], [0, 1, 0.05, 4, 4], (60, 5)):
        Obh2, h = 0.02223 + 0.000146 * u, np.linspace(0.4, 0.9, 2000)
        Om = (0.14272 + 0.00122 * v) / h**2
        points = np.column_stack(np.broadcast_arrays(Om, Obh2, h, w, wa, Ok))
        chi2 = problem.chi2(points)
        if w + wa < 0 and chi2.min() < 100:
            point = dict(zip(problem.names, points[chi2.argmin()], strict=True))
            actual = compute_observables("owaCDM", [point], scalars={"theta_star"})["theta_star"]
            assert actual == pytest.approx(compute_camb_derived(**point)[3], rel=3e-6)
            checked_count += 1
    assert checked_count > 25


@pytest.mark.parametrize(("w", "wa"), [(-1, 0), (-0.7, -1.1), (-1.3, 0.3)])
def test_growth_matches_camb_perturbations(w, wa):
    """CAMB's own σ8 has scale dependence and clustering dark energy, which are below 0.02% here."""
    z = np.array([1.5, 0.8, 0.3, 0.0])
    camb_arguments = {"H0": 68, "ombh2": 0.0224, "omch2": 0.12, "mnu": 0.0, "w": w, "wa": wa}
    parameters = camb.set_params(**camb_arguments, dark_energy_model="ppf", WantCls=False)
    parameters.set_matter_power(redshifts=list(z), kmax=1.0, silent=True)
    results = camb.get_results(parameters)
    point = {"Om": parameters.omegam, "h": 0.68, "w": w, "wa": wa, "s8": results.get_sigma8()[-1]}
    actual = compute_observables("waCDM", [point | {"mnu": 0.0}], growth_z=z)["growth"][:, 0]
    assert actual == pytest.approx(results.get_fsigma8(), rel=2e-4)
