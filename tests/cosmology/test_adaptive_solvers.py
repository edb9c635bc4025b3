"""The adaptive methods that solve a point again where the fast ones fail."""

import camb
import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.solver_failures import evaluate_with_failures
from simplemc_swarm.cosmology.roots import find_nearest_root, solve_by_secant
from simplemc_swarm.cosmology.runge_kutta import integrate_batch

from . import scipy_reference

REDSHIFTS = np.array([0.3, 1.0, 2.33])


class Oscillator:
    """y'' = -ω² y, where the only constant is ω."""

    def compute_background(self, time, constants):
        return time

    def compute_derivatives(self, time, state, background, constants):
        return np.array([state[1], -(constants[0] ** 2) * state[0]])

    def get_error_floor(self, state, background, constants):
        return np.ones_like(state)


@np.errstate(all="ignore")
def integrate_oscillators(frequencies):
    start = np.array([[1.0], [0.0]]).repeat(len(frequencies), axis=1)
    constants, settings = np.array([frequencies]), {"tolerance": 1e-10, "max_step": 1.0}
    return integrate_batch(Oscillator(), constants, 0 * start[0], start, 3.0, **settings)


def test_integrator_gives_each_point_its_own_steps():
    times, frequencies = np.linspace(0, 3, 50)[:, None], [0.5, 7.0, 40.0]
    together = integrate_oscillators([*frequencies, 1e5])
    values, _ = together.interpolate_states(times, np.arange(4))
    assert values[:, :3] == pytest.approx(np.cos(times * frequencies), abs=1e-7)
    assert together.is_exhausted.tolist() == [False, False, False, True]
    assert np.isnan(values[-1, 3])
    alone, _ = integrate_oscillators([7.0]).interpolate_states(times, np.arange(1))
    assert alone[:, 0] == pytest.approx(values[:, 1], abs=1e-12)


@np.errstate(all="ignore")
def test_secant_method_rejects_false_convergence_after_jump():
    root, _ = solve_by_secant(lambda x: np.exp(x) - 300, np.array([[1.0, 5.0]]))
    assert np.isnan(root[0, 0])
    assert root[0, 1] == pytest.approx(np.log(300), rel=1e-14)


@np.errstate(all="ignore")
def test_nearest_root_has_requested_slope_and_is_no_pole():
    grid = np.linspace(-4, 4, 80)[:, None].repeat(2, axis=1)
    roots = find_nearest_root(lambda x: np.sin(x - 0.5), grid, np.array([1, -1]))
    assert roots == pytest.approx([0.5, 0.5 - np.pi], abs=1e-12)
    assert np.isnan(find_nearest_root(lambda x: 1 / (x - 0.3), grid)).all()


def compute_peak_density(z, fraction, center, width):
    profile = np.exp(-0.5 * ((np.log1p(z) - center) / width) ** 2)
    return 1 + fraction * 3 / 7 * (1 + z) ** 3 * (1 + (1 + z) / 3400) * profile


@pytest.fixture(scope="module")
def peak_problem():
    bounds = {"fraction": (0, 0.8), "center": (5, 11), "width": (0.05, 1)}
    model = sw.define_model(density=compute_peak_density, parameters=bounds)
    derived = {"zstar": lambda z_star: z_star, "rstar": lambda r_star: r_star}
    return sw.load_problem(model, "DESI_DR2", derived=derived)


@pytest.mark.parametrize(
    ("fraction", "redshift", "width"),
    [(0.3, 3500, 0.4), (0.3, 1100, 0.08), (0.5, 800, 0.1), (0.8, 1000, 1), (0.3, 2e4, 0.05)],
)
def test_sound_horizon_with_early_peak_matches_camb(peak_problem, fraction, redshift, width):
    settings, peak = camb.CAMBparams(), (fraction, np.log(redshift), width)
    settings.set_cosmology(H0=70, ombh2=0.0224, omch2=0.1)
    settings.omch2 = 0.3 * 0.7**2 - 0.0224 - settings.omnuh2
    x = np.linspace(0, 18, 6000)
    w = np.gradient(np.log(compute_peak_density(np.expm1(x), *peak)), x, edge_order=2) / 3 - 1
    settings.DarkEnergy = camb.dark_energy.DarkEnergyPPF()
    settings.DarkEnergy.set_w_a_table(np.exp(-x[::-1]), w[::-1])
    expected = camb.get_background(settings).get_derived_params()
    observed = peak_problem.derived([0.3, 0.0224, 0.7, *peak])
    assert [observed[name] for name in ("rd", "rstar", "zstar")] == pytest.approx(
        [expected[name] for name in ("rdrag", "rstar", "zstar")], rel=6e-5
    )


def compute_two_slope_potential(phi, log_ratio):
    return np.exp(-0.1 * phi) + 10**log_ratio * np.exp(-10 * phi)


def test_field_that_rolls_from_steep_onto_flat_slope_matches_scipy():
    model = sw.define_model(potential=compute_two_slope_potential, parameters={"log_ratio": (2, 4)})
    background = scipy_reference.Background(0.31, 0.68, 0.0224, 0.0)
    history = scipy_reference.solve_field(
        background, lambda phi: compute_two_slope_potential(phi, 3.0), 0.0
    )
    expected = np.sqrt([history.e_squared(x) for x in np.log1p(REDSHIFTS)])
    observed = sw.load_problem(model, "DESI_DR2").predict("E", REDSHIFTS, [0.31, 0.0224, 0.68, 3])
    assert observed == pytest.approx(expected, rel=1e-6)


def test_exponential_potential_has_solution_exactly_within_its_scaling_fraction():
    """With λ² > 3, Ω_φ tends to 3 / λ² (Copeland, Liddle & Wands 1998), after a small overshoot."""
    problem = sw.load_problem("ExpPotential", "DESI_DR2")
    points = np.array([[0.1155, 0.022, 0.7, 1.8338], [0.08, 0.022, 0.7, 1.9]]).T
    chi2, failures = evaluate_with_failures(problem.compute_chi2, points)
    assert (np.isfinite(chi2).tolist(), failures) == ([True, False], {})


def test_friedmann_equation_keeps_branch_that_connects_to_today():
    """E² - b E⁴ = ρ + A has two roots, which merge at high z. Beyond that there is none."""
    model = sw.define_model(
        friedmann=lambda E2, rho, amplitude, b: E2 - b * E2**2 - rho - amplitude,
        parameters={"b": (0, 0.01)},
    )
    problem = sw.load_problem(model, "HD", parameters={"Om": 0.3, "h": 0.7, "Obh2": 0.022})
    background, z = scipy_reference.Background(0.3, 0.7, 0.022, 0.0), np.array([1, 3.3, 3.32, 3.4])
    source = np.array([background.compute_density(x) for x in np.log1p(z)])
    source += 0.99 - background.compute_density(0.0)
    with np.errstate(invalid="ignore"):
        expected = np.sqrt((1 - np.sqrt(1 - 0.04 * source)) / 0.02)
    assert np.isnan(expected).tolist() == [False, False, False, True]
    observed = [problem.predict("E", each, [0.01]) for each in z]
    assert observed == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_divergent_sound_horizon_is_reported_as_unsolved():
    """Where the term in E⁴ dominates, H ∝ 1 + z, and the horizon's integral has no limit."""
    model = sw.define_model(
        friedmann=lambda E2, rho, amplitude, p: E2 + 10**p * E2**2 - rho - amplitude,
        parameters={"p": (-40, -12)},
    )
    problem = sw.load_problem(model, "DESI_DR2", early_dark_energy=True)
    points = np.array([[0.3, 0.022, 0.7, -40], [0.3, 0.022, 0.7, -15]]).T
    chi2, failures = evaluate_with_failures(problem.compute_chi2, points)
    assert chi2[0] == pytest.approx(sw.load_problem("LCDM", "DESI_DR2").chi2(points[:3, 0]), 1e-4)
    assert [mask.tolist() for mask in failures.values()] == [[False, True]]
