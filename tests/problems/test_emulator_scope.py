"""The emulator's scope over the whole expansion history, and the check against CAMB."""

import numpy as np
import pytest
from scipy.integrate import quad

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.cosmology.catalog import find_model
from simplemc_swarm.cosmology.cmb import camb_backend
from simplemc_swarm.cosmology.cmb.emulator import RANGE_LIMIT_DESCRIPTIONS
from simplemc_swarm.cosmology.cmb.history_validation import HISTORY_LIMITS
from simplemc_swarm.cosmology.cmb.spectra import SPECTRA_PARAMETERS
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer
from simplemc_swarm.problems.emulator_scope import EmulatorCheck

EARLY, INTERMEDIATE, LATE, UNRESOLVED = HISTORY_LIMITS
PLANCK = {"Om": 0.3162, "Obh2": 0.02236, "h": 0.6728}


def compute_relative_background(z):
    """Return E² of ΛCDM in units of its dark energy."""
    return 1 + 0.46 * (1 + z) ** 3 * (1 + (1 + z) / 3400)


def compute_peak_density(z, amplitude, center, width):
    profile = np.exp(-0.5 * (np.log((1 + z) / (1 + center)) / width) ** 2)
    return 1 + amplitude * compute_relative_background(z) * profile


def compute_step_density(z, amplitude, center, width):
    profile = (1 + np.tanh(np.log((1 + z) / (1 + center)) / width)) / 2
    return 1 + amplitude * compute_relative_background(z) * profile


def define_history(density, **keywords):
    parameters = {"amplitude": (0, 1e-3), "center": (1, 2), "width": (0.1, 0.2)}
    return sw.define_model(density=density, parameters=parameters, **keywords)


def make_point(model, **values):
    """Return the model, a space of fixed parameters, and the table of that one point."""
    model = find_model(model) if isinstance(model, str) else model
    parameters = (*model.get_all_parameters("phy"), *SPECTRA_PARAMETERS)
    space = ParameterSpace(p.with_fixed_value((PLANCK | values).get(p.name)) for p in parameters)
    return model, space, space.build_table(np.empty((0, 1)))


@np.errstate(all="ignore")
def find_exceeded_limits(model, space, table):
    """Return the HISTORY_LIMITS that the last point of the table exceeds."""
    exceeded = prepare_observer(model, space, Requirements("cmb_beyond"))(table)["cmb_beyond"][
        :, -1
    ]
    return {name for name, flag in zip(RANGE_LIMIT_DESCRIPTIONS, exceeded, strict=True) if flag} & {
        *HISTORY_LIMITS
    }


@pytest.mark.parametrize("center", [65, 320, 2200, 3e4, 1e7, 1e9])
@pytest.mark.parametrize(
    ("density", "amplitude", "width"),
    [
        (compute_peak_density, 0.002, 0.002),
        (compute_peak_density, -0.002, 0.02),
        (compute_step_density, 0.001, 0.01),
    ],
)
def test_early_peak_dip_or_step_exceeds_scope(density, amplitude, width, center):
    point = make_point(define_history(density), amplitude=amplitude, center=center, width=width)
    assert EARLY in find_exceeded_limits(*point)


@pytest.mark.parametrize(
    ("amplitude", "center", "width", "expected"),
    [
        (0.2, 6.4, 0.1, {INTERMEDIATE}),
        (-0.1, 11, 0.1, {INTERMEDIATE}),
        (2.0, 1.2, 0.1, {LATE}),
        (0.1, 1.2, 0.1, set()),
        (0.02, 11, 0.1, set()),
    ],
)
def test_only_large_late_peaks_exceed_scope(amplitude, center, width, expected):
    model = define_history(compute_peak_density)
    point = make_point(model, amplitude=amplitude, center=center, width=width)
    assert find_exceeded_limits(*point) == expected


def test_peak_omitted_by_quadrature_exceeds_scope():
    """The distance in θ* either includes a narrow peak, or the point is out of scope."""

    def compute_distance(point):
        observables = prepare_observer(*point[:2], Requirements("theta_star", "r_star"))(point[2])
        return (observables["r_star"] / observables["theta_star"])[0] * PLANCK["h"] / 2997.92458

    model, shape = define_history(compute_peak_density), {"center": 6.4, "width": 0.003}
    baseline, peaked = (make_point(model, amplitude=value, **shape) for value in (0.0, 0.2))

    def compute_integrand(z):
        matter_density = PLANCK["Om"] * (1 + z) ** 3
        dark_energy = 1 - PLANCK["Om"]
        with_peak = matter_density + dark_energy * compute_peak_density(z, 0.2, **shape)
        return with_peak**-0.5 - (matter_density + dark_energy) ** -0.5

    expected = quad(compute_integrand, 6.2, 6.6)[0]
    change = compute_distance(peaked) - compute_distance(baseline)
    is_resolved = change == pytest.approx(expected, rel=0.05)
    assert find_exceeded_limits(*peaked) == (set() if is_resolved else {UNRESOLVED})
    model = define_history(compute_peak_density, breakpoints=[6.25, 6.55])
    assert not find_exceeded_limits(*make_point(model, amplitude=0.2, **shape))


@pytest.mark.parametrize("point_count", [1, 200])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("waCDM", {"w": -1.0, "wa": 0.7}),
        ("owaCDM", {"w": -0.4, "wa": -3.0, "Ok": -0.03, "mnu": 0.5}),
        ("BinnedDensity4", {"f1": 1.3, "f2": 0.6, "f3": -0.5}),
        ("LsCDM", {}),
        ("Holographic", {}),
    ],
)
def test_smooth_or_declared_history_is_in_scope_on_both_grids(name, values, point_count):
    model, space, table = make_point(name, **values)
    assert not find_exceeded_limits(model, space, table.repeat(point_count, axis=1))


@pytest.mark.usefixtures("cmb_directory")
def test_fit_with_high_redshift_peak_is_extrapolated():
    model = sw.define_model(density=lambda z: compute_peak_density(z, 0.05, 3e4, 0.25))
    result = sw.fit(sw.load_problem(model, "PlanckSpectra"), "maxlike", seed=1)
    assert (result.converged, result.quote("h")) == (False, "extrapolated")
    assert EARLY in result.warnings[0]


def compute_oscillating_w(z):
    return -1 + 0.2 * np.sin(8 * np.log1p(z))


@pytest.mark.usefixtures("cmb_directory")
@pytest.mark.parametrize(
    ("model", "values"),
    [
        ("Binned6", {"w0": 0.3, "w1": -2.0, "w2": -1.5}),
        (sw.define_model(w=compute_oscillating_w), {}),
    ],
)
def test_camb_checks_model_whose_tangent_has_positive_early_w(model, values):
    pytest.importorskip("camb")
    problem = sw.load_problem(model, "PlanckSpectra+ACTLensing")
    h = np.linspace(0.6, 0.7, 201)
    values = dict(zip(problem.names, problem.start, strict=True)) | values
    values |= {"h": h, "Om": 0.143 / h**2}
    points = np.column_stack(np.broadcast_arrays(*values.values()))
    errors, failures = problem.physics.compute_emulation_error(
        points[[problem.chi2(points).argmin()]].T
    )
    assert failures == {}
    assert errors == pytest.approx([0], abs=0.2)


@pytest.mark.usefixtures("cmb_directory")
def test_camb_check_omits_draws_that_data_exclude(monkeypatch):
    """With the spectra alone, the degeneracy of Om, h and Ok is strongly curved."""
    pytest.importorskip("camb")
    problem = sw.load_problem("oLCDM", "PlanckSpectra", check_with_camb=10)
    monkeypatch.setattr(
        EmulatorCheck, "compute_chi2_error", lambda _, points: (problem.chi2(points.T), {})
    )
    result = sw.fit(problem, "maxlike", seed=1)
    assert (
        problem.chi2(result.draw_samples(10, np.random.default_rng(0))).max() > result.chi2 + 1000
    )
    assert len(result.exact_check.at_samples) == 10
    assert max(result.exact_check.at_samples) < result.chi2 + 45


def test_hmcode_receives_exact_cpl_parameters():
    pytest.importorskip("camb")
    dark_energy = camb_backend.build_camb_parameters(
        *make_point("waCDM", w=-0.42, wa=-1.75)
    ).DarkEnergy
    assert (dark_energy.w, dark_energy.wa) == pytest.approx((-0.42, -1.75), abs=1e-3)


def test_camb_receives_high_redshift_density():
    camb = pytest.importorskip("camb")
    shape, z = {"amplitude": 0.3, "center": 3e4, "width": 0.25}, np.array([2e4, 3e4, 5e4])
    parameters = camb_backend.build_camb_parameters(
        *make_point(define_history(compute_peak_density), **shape)
    )
    density, _ = camb.get_background(parameters).get_dark_energy_rho_w(1 / (1 + z))
    assert density == pytest.approx(compute_peak_density(z, **shape), rel=0.01)


def test_density_that_underflows_is_not_reported_as_negative():
    pytest.importorskip("camb")
    model = sw.define_model(density=lambda z: np.exp(-(z**2) / 9))
    assert camb_backend.build_camb_parameters(*make_point(model)).DarkEnergy.use_tabulated_w


def test_camb_failure_names_its_cause(monkeypatch):
    camb = pytest.importorskip("camb")
    with pytest.raises(camb_backend.CambUnsupportedError, match=r"negative density.* at z = 1\.\d"):
        camb_backend.compute_camb_spectra(*make_point("BinnedDensity4", f3=-0.5))

    def raise_camb_error(parameters):
        raise camb.CAMBError("HMCode INTEGRATE,\nIntegration timed out")

    monkeypatch.setattr(camb, "get_results", raise_camb_error)
    with pytest.raises(camb_backend.CambUnsupportedError, match="INTEGRATE, Integration timed out"):
        camb_backend.compute_camb_spectra(*make_point("LCDM"))
