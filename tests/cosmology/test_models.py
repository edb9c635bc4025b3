"""Every model against its defining formula, by adaptive quadrature and an ODE solver."""

import math
from functools import partial

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq
from scipy.special import hyp2f1

import simplemc_swarm as sw
from simplemc_swarm.cosmology.catalog import MODEL_NAMES, MODELS, find_model

from .. import reference_cosmology as reference
from ..helpers import compute_observables
from . import reference_reconstructions as reconstructions
from .test_physical_models import POINTS as PHYSICAL_MODEL_POINTS

Z = np.array([0.02, 0.4, 1.1, 1.9, 2.33, 3.5])
EDGES = np.expm1(np.linspace(0, math.log(3.4), 4))
BREAKPOINTS = (*EDGES[1:], 1.7, 3.5)
BASE_POINT = {"Om": 0.32, "Obh2": 0.0223, "h": 0.67}
OMEGA_DE = reference.compute_e_squared(1.0, **BASE_POINT) - reference.compute_e_squared(
    1.0, **BASE_POINT, w=-100
)


def compute_e_squared_without_dark_energy(z):
    return reference.compute_e_squared(z, **BASE_POINT) - OMEGA_DE


def build_e_squared_from_density(density):
    return lambda z: compute_e_squared_without_dark_energy(z) + OMEGA_DE * density(z) / density(0)


def build_e_squared_from_w(w):
    def compute_density(z):
        steps = [step for step in BREAKPOINTS if step < z] or None
        return math.exp(3 * quad(lambda t: (1 + w(t)) / (1 + t), 0, z, points=steps)[0])

    return build_e_squared_from_density(compute_density)


def build_emergent_e_squared(delta):
    def compute_density(z, equality):
        return 1 - math.tanh(delta * math.log10((1 + z) / (1 + equality)))

    equality = brentq(
        lambda t: 0.68 * compute_density(t, t) / compute_density(0, t) - 0.32 * (1 + t) ** 3,
        -0.5,
        3,
    )
    return build_e_squared_from_density(partial(compute_density, equality=equality))


def build_chaplygin_e_squared(alpha):
    dust = 0.32 - (0.0223 + 0.06 / 93.06) / 0.67**2
    gas = dust + OMEGA_DE
    a_s = 1 - (dust / gas) ** (1 + alpha)
    return lambda z: (
        compute_e_squared_without_dark_energy(z)
        - dust * (1 + z) ** 3
        + gas * (a_s + (1 - a_s) * (1 + z) ** (3 + 3 * alpha)) ** (1 / (1 + alpha))
    )


def build_brane_e_squared(wq, Oq):
    """Return E²(z) from the numerical solution of E² + 2 r E = ρ."""

    def compute_fluid_density(z):
        return compute_e_squared_without_dark_energy(z) + Oq * (1 + z) ** (3 + 3 * wq)

    r = (compute_fluid_density(0) - 1) / 2
    return lambda z: (
        brentq(lambda e: e * e + 2 * r * e - compute_fluid_density(z), 0.5, 1e4, xtol=1e-13) ** 2
    )


def build_standard_case(**changes):
    return changes, partial(reference.compute_e_squared, **BASE_POINT, **changes)


def build_reconstruction_case(name):
    point = reconstructions.POINTS[name]
    return point, build_e_squared_from_density(reconstructions.build_density(name, point))


def compute_polynomial_e_squared(z, Ok=0.0):
    return 0.32 * (1 + z) ** 3 + (0.2 + Ok) * (1 + z) ** 2 - 0.3 * (1 + z) + 0.78 - Ok


#: A point away from ΛCDM, and E² there.
CASES = {
    "LCDMmasslessnu": ({}, partial(reference.compute_e_squared, **BASE_POINT, mnu=1e-7)),
    "noradLCDM": ({}, lambda z: 0.32 * (1 + z) ** 3 + 0.68),
    "nuLCDM": build_standard_case(mnu=0.7),
    "NeffLCDM": build_standard_case(Nnu=3.1),
    "NumuLCDM": build_standard_case(mnu=0.3, Nnu=3.0),
    "nuoLCDM": build_standard_case(mnu=0.3, Ok=-0.1),
    "nuwCDM": build_standard_case(mnu=0.3, w=-0.8),
    "nuwaCDM": build_standard_case(mnu=0.3, w=-0.8, wa=-0.7),
    "owaCDM": build_standard_case(w=-0.7, wa=-1.1, Ok=0.05),
    "Taylor4": (
        {"w": -0.8, "wa": -1.0, "w2": 2.0, "w3": -3.0, "w4": 1.5},
        build_e_squared_from_w(lambda z: np.polyval([1.5, -3, 2, -1, -0.8], z / (1 + z))),
    ),
    "JBP": ({"w": -0.8, "wa": -2.0}, build_e_squared_from_w(lambda z: -0.8 - 2 * z / (1 + z) ** 2)),
    "BA": (
        {"w": -0.8, "wa": -0.5},
        build_e_squared_from_w(lambda z: -0.8 - 0.5 * z * (1 + z) / (1 + z * z)),
    ),
    "Binned3": (
        {"w0": -0.6, "w1": -1.7, "w2": 0.2},
        build_e_squared_from_w(lambda z: (-0.6, -1.7, 0.2, -1)[np.searchsorted(EDGES[1:], z)]),
    ),
    "PEDE": ({}, build_e_squared_from_density(lambda z: 1 - math.tanh(math.log10(1 + z)))),
    "GEDE": ({"Delta": 2.5}, build_emergent_e_squared(2.5)),
    "GCG": ({"alpha": 0.4}, build_chaplygin_e_squared(0.4)),
    "DGP": ({"wq": -0.8, "Oq": 0.9}, build_brane_e_squared(-0.8, 0.9)),
    "sDGP": ({}, build_brane_e_squared(-1, 0)),
    "PolyCDM": (
        {"Om1": -0.3, "Om2": 0.2, "Ok": 0.1},
        partial(compute_polynomial_e_squared, Ok=0.1),
    ),
    "fPolyCDM": ({"Om1": -0.3, "Om2": 0.2}, compute_polynomial_e_squared),
    "LsCDM": ({"zdag": 1.7}, build_e_squared_from_density(lambda z: 1 if z <= 1.7 else -1)),
    **{name: build_reconstruction_case(name) for name in reconstructions.POINTS},
}


def test_every_model_has_reference_case():
    tested_elsewhere = {"LCDM", "oLCDM", "wCDM", "owCDM", "waCDM", "OscCDM"}
    assert set(MODELS) <= set(CASES) | tested_elsewhere | set(PHYSICAL_MODEL_POINTS)


@pytest.mark.parametrize("name", CASES)
def test_distances_match_adaptive_quadrature(name):
    point, e_squared = CASES[name]
    observables = compute_observables(name, [BASE_POINT | point], Z)
    curvature = point.get("Ok", 0)
    expected = [
        reference.compute_transverse_distance(z, e_squared, curvature, BREAKPOINTS) for z in Z
    ]
    assert observables["D_M"][:, 0] == pytest.approx(expected, rel=1e-7)
    assert observables["D_H"][:, 0] == pytest.approx([e_squared(z) ** -0.5 for z in Z], rel=1e-7)


@pytest.mark.parametrize(
    "name",
    ["noradLCDM", "owaCDM", "JBP", "PEDE", "LsCDM", "sDGP", "nuLCDM", *reconstructions.POINTS],
)
def test_growth_matches_ode_solver(name):
    """d/dt (a² dδ/dt) = 4π G_eff ρ a² δ, from z = 200 in the growing mode of Meszaros."""
    point, e_squared = CASES[name]
    neutrinos = point.get("mnu", 0.06) / 93.06 / 0.67**2 * (name != "noradLCDM")
    clustering = 0.32 - neutrinos

    def compute_derivatives(log_a, state):
        z = math.exp(-log_a) - 1
        e, gravity = math.sqrt(e_squared(z)), 1.0
        if name == "sDGP":
            matter = 0.32 * (1 + z) ** 3 / e**2
            gravity = (2 + 4 * matter**2) / (3 + 3 * matter**2)
        return state[1] * (1 + z) ** 2 / e, 1.5 * gravity * clustering * (1 + z) * state[0] / e

    a = 1 / 201
    equality = max(e_squared(200) * a**3 / 0.32 - 1, 0) * a
    start = (a + 2 / 3 * equality, a**3 * math.sqrt(e_squared(200)))
    solution = solve_ivp(
        compute_derivatives, (math.log(a), 0), start, rtol=1e-9, atol=1e-14, dense_output=True
    )
    rates = [solution.sol(-math.log1p(z))[1] * (1 + z) ** 2 / math.sqrt(e_squared(z)) for z in Z]
    actual = compute_observables(name, [BASE_POINT | point | {"s8": 0.8}], growth_z=Z)["growth"][
        :, 0
    ]
    if name != "noradLCDM":
        rates *= reference.compute_neutrino_correction(Z, **BASE_POINT | point)
    assert actual == pytest.approx(0.8 * np.array(rates) / solution.y[0, -1], rel=2e-4)


@pytest.mark.parametrize("Om", [0.1, 0.3, 0.5])
def test_growth_matches_eagle_paper_equation_2_3(Om):
    def compute_density_contrast(a):
        return a * hyp2f1(1 / 3, 1, 11 / 6, a**3 * (1 - 1 / Om))

    z = np.append(0, Z)
    expected = (
        0.8
        * (
            compute_density_contrast(1.00001 / (1 + z))
            - compute_density_contrast(0.99999 / (1 + z))
        )
        / 2e-5
        / compute_density_contrast(1)
    )
    actual = compute_observables("noradLCDM", [{"Om": Om, "s8": 0.8}], growth_z=z)["growth"][:, 0]
    assert actual == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "values", "limit_model"),
    [
        *(
            (name, {}, "LCDM")
            for name in MODEL_NAMES
            if name.startswith(("nu", "N", "T", "B", "G", "J"))
        ),
        ("DGP", {"wq": -1, "Oq": 1 - 0.3038 - 7.8e-5}, "LCDM"),
        ("LsCDM", {"zdag": 1e5}, "LCDM"),
        ("OscCDM", {"A": 0}, "noradLCDM"),
        ("PolyCDM", {}, "noradLCDM"),
    ],
)
def test_model_reduces_to_lcdm_in_limit(name, values, limit_model):
    mass = {"mnu": 0.0} if name == "PolyCDM" else {}
    datasets = "DESI_DR2+HD+fs8" if name in ("NeffLCDM", "NumuLCDM") else "DESI_DR2+HD+fs8+CMB"
    model, lcdm = (
        sw.load_problem(key, datasets, parameters=overrides | mass)
        for key, overrides in ((name, values), (limit_model, {}))
    )
    start = dict(zip(model.names, model.start, strict=True)) | {"A": 0}
    parts = model.chi2_parts([start[key] for key in model.names])
    expected = lcdm.chi2_parts(lcdm.start)
    for term in datasets.split("+"):
        assert parts[term] == pytest.approx(expected[term], rel=1e-4, abs=2e-3)


def test_distances_are_accurate_for_different_switch_redshifts_in_batch():
    switch_redshifts = [1.0, 1.1, 1.9 - 1e-9, 1.9 + 1e-9, 2.9]
    observables = compute_observables(
        "LsCDM", [BASE_POINT | {"zdag": switch_redshift} for switch_redshift in switch_redshifts], Z
    )
    for switch_redshift, distances in zip(switch_redshifts, observables["D_M"].T, strict=True):
        e_squared = build_e_squared_from_density(
            lambda z, switch_redshift=switch_redshift: 1 if z <= switch_redshift else -1
        )
        expected = [
            reference.compute_transverse_distance(z, e_squared, 0, [switch_redshift]) for z in Z
        ]
        assert distances == pytest.approx(expected, rel=1e-8)


def test_custom_bin_edges_are_applied_and_validated():
    problem = sw.load_problem("Binned", "DESI_DR2", bin_edges="0, 0.5, 3", parameters={"w1": -0.9})
    constant_w = sw.load_problem("wCDM", "DESI_DR2", sound_horizon="camb")
    point = [0.3, 0.022, 0.68, -0.9]
    assert problem.chi2(point) == pytest.approx(constant_w.chi2(point), rel=1e-6)
    for name, edges in (("Binned3", [0, 1]), ("Binned", [0, 2, 1]), ("Taylor", None)):
        with pytest.raises(sw.InputError, match=r"needs|expected a name that ends in a number"):
            find_model(name, edges)


@pytest.mark.usefixtures("data_directory")
def test_twenty_bins_converge_from_four_seeds():
    problem = sw.load_problem("Binned20", "DESI_DR2+PantheonPlus+CMB")
    chi2 = [sw.fit(problem, seed=seed, min_searches=12, unseen_share=0.2).chi2 for seed in range(4)]
    assert np.ptp(chi2) < 1e-5
    assert max(chi2) < sw.fit(sw.load_problem("wCDM", "DESI_DR2+PantheonPlus+CMB"), seed=1).chi2
