"""The emulator's spectra and σ8 against CAMB's, and the emulator's components."""

import itertools

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.cosmology import relics
from simplemc_swarm.cosmology.catalog import find_model
from simplemc_swarm.cosmology.cmb import coefficients
from simplemc_swarm.cosmology.cmb.camb_backend import build_camb_parameters, compute_camb_spectra
from simplemc_swarm.cosmology.cmb.polynomial import Polynomial
from simplemc_swarm.cosmology.cmb.spectra import LOW_ELLS, SPECTRA_PARAMETERS
from simplemc_swarm.cosmology.observables import SPECTRA_OBSERVABLES, Requirements
from simplemc_swarm.cosmology.providers import prepare_observer

from ..helpers import CMB_REFERENCES

PLANCK_VALUES = {"Obh2": 0.02238, "ns": 0.966, "logA": 3.045, "tau": 0.054}


def build_fixed_model(name, species=1, omch2=0.12, **values):
    """Return the model, its fully fixed parameter space, and the table of that point."""
    model = find_model(name)._replace(massive_neutrinos=species)
    values = PLANCK_VALUES | values
    neutrino_density = relics.compute_neutrino_density_today(
        values.get("mnu", 0.06), values.get("Nnu", 3.044), species
    )
    values["Om"] = (values["Obh2"] + omch2 + neutrino_density) / values["h"] ** 2
    all_parameters = (*model.get_all_parameters("phy"), *SPECTRA_PARAMETERS)
    space = ParameterSpace(p.with_fixed_value(values.get(p.name)) for p in all_parameters)
    return model, space, space.build_table(np.empty((0, 1)))


def compute_emulated_observables(model, space, point):
    observables = prepare_observer(model, space, Requirements(*SPECTRA_OBSERVABLES))(point)
    return {name: values[..., 0] for name, values in observables.items()}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("waCDM", {"h": 0.637, "w": -0.42, "wa": -1.75}),
        ("oLCDM", {"h": 0.545, "Ok": -0.04}),
        ("wCDM", {"h": 0.93, "w": -1.77, "tau": 0.09, "logA": 3.11}),
        ("LCDM", {"h": 0.654, "mnu": 0.3, "species": 3, "Alens": 1.25}),
        ("LCDM", {"h": 0.648, "mnu": 0.2, "species": 3, "Nnu": 2.8, "omch2": 0.1163, "ns": 0.957}),
        ("Binned3", {"h": 0.668, "w0": -0.85, "w1": -1.3, "w2": -1.6}),
    ],
)
def test_spectra_and_s8_match_camb(name, values):
    pytest.importorskip("camb")
    case, emulator_coefficients = (
        build_fixed_model(name, **values),
        coefficients.load_emulator_coefficients(),
    )
    actual, (exact, s8) = compute_emulated_observables(*case), compute_camb_spectra(*case)
    assert not actual["cmb_beyond"].any()
    assert actual["cmb_s8"] == pytest.approx(s8, rel=1e-3)
    tt, te, ee = (emulator_coefficients.peak_basis @ actual["cmb_peaks"])[:, 30:2500]
    assert tt == pytest.approx(exact.tt[30:2500], rel=2e-3)
    assert ee[70:] == pytest.approx(exact.ee[100:2500], rel=2e-3)
    assert np.abs((te - exact.te[30:2500]) / np.sqrt(tt * ee))[20:].max() < 2e-3
    lensing = emulator_coefficients.lensing_basis @ actual["cmb_lensing"]
    assert lensing[10:1500] == pytest.approx(exact.pp[10:1500], rel=4e-3)
    assert actual["cmb_low_tt"] == pytest.approx(exact.tt[LOW_ELLS], rel=0.015)
    assert actual["cmb_low_ee"][:6] == pytest.approx(exact.ee[LOW_ELLS][:6], rel=0.02)


def build_reference_model(late_time):
    """Return the model of a reference point, and its fixed parameter values."""
    if late_time.get("kind") == "bins":
        steps = list(zip(np.diff([*late_time["ws"], -1]), (0.4, 0.8, 1.4, 2.4), strict=True))

        def compute_w(z):
            return late_time["ws"][0] + sum(
                size * (1 + np.tanh((z - edge) / 0.08)) / 2 for size, edge in steps
            )

        return sw.define_model(w=compute_w), {}
    if late_time.get("kind") == "osc":

        def compute_w(z):
            wave = np.sin(late_time["k"] * np.log1p(z) + late_time["phi"])
            return -1 + late_time["A"] * wave * np.exp(-((z / 5) ** 2))

        return sw.define_model(w=compute_w), {}
    return (
        ("PEDE", {}) if "kind" in late_time else ("owaCDM", {"w": -1, "wa": 0, "Ok": 0} | late_time)
    )


def test_chi2_matches_reference_points(cmb_points):
    errors = []
    for point in cmb_points:
        reference_values, (model, fixed) = (
            point["parameters"],
            build_reference_model(point["late_time"]),
        )
        h, neutrino_density = (
            reference_values["H0"] / 100,
            relics.compute_massive_neutrino_density(1.0, reference_values["mnu"]),
        )
        fixed |= {name: reference_values[name] for name in ("ns", "logA", "tau", "mnu")}
        fixed |= {"Obh2": reference_values["ombh2"], "h": h, "Nnu": reference_values["nnu"]}
        fixed["Om"] = (
            reference_values["ombh2"] + reference_values["omch2"] + neutrino_density
        ) / h**2
        problem = sw.load_problem(
            model,
            list(CMB_REFERENCES),
            parameters=fixed,
            allow_overlap=True,
            massive_neutrinos=reference_values["num_massive_neutrinos"],
        )
        parts = problem.chi2_parts([reference_values["A_planck"]])
        errors.append(
            [
                parts[name] + constant - point["chi2"][key]
                for name, (key, constant) in CMB_REFERENCES.items()
            ]
        )
    primary, lensing = np.split(np.transpose(errors), [3])
    total = primary.sum(axis=0) + lensing
    assert (np.sqrt(np.mean(total**2, axis=1)) < [0.08, 0.08, 0.09, 0.13]).all()
    assert (np.abs(total).max(axis=1) < [0.25, 0.25, 0.3, 0.5]).all()


@pytest.mark.parametrize(("mass", "n_eff"), [(0.0, 3.044), (0.6, 3.044), (0.6, 2.3), (0.15, 3.9)])
def test_three_neutrino_background_matches_camb(mass, n_eff):
    camb = pytest.importorskip("camb")
    case, z = (
        build_fixed_model("LCDM", 3, h=0.66, mnu=mass, Nnu=n_eff),
        np.array([0.5, 3.0, 300, 1100]),
    )
    model, space, point = case
    actual = prepare_observer(model, space, Requirements("theta_star", "bao_scale", D_H=z))(point)
    background = camb.get_background(build_camb_parameters(*case))
    derived = background.get_derived_params()
    assert 66 / actual["D_H"][:, 0] == pytest.approx(background.hubble_parameter(z), rel=6e-5)
    assert 100 * actual["theta_star"] == pytest.approx([derived["thetastar"]], rel=3e-5)
    assert 2997.92458 / 0.66 / actual["bao_scale"] == pytest.approx([derived["rdrag"]], rel=3e-5)


def test_negative_neutrino_mass_has_opposite_effect_of_positive_mass():
    """The comparison is at fixed θ*, as for DESI's effective mass."""

    def compute_h_s8_and_lensing(mass):
        h = 0.678
        for _ in range(6):
            model, space, point = build_fixed_model("LCDM", 3, h=h, mnu=mass)
            theta_star = prepare_observer(model, space, Requirements("theta_star"))(point)[
                "theta_star"
            ][0]
            h *= (0.010411 / theta_star) ** 5
        observables = compute_emulated_observables(model, space, point)
        return np.concatenate(([h, observables["cmb_s8"]], observables["cmb_lensing"][3:10]))

    negative_mass, zero_mass, positive_mass = map(compute_h_s8_and_lensing, (-0.1, 0.0, 0.1))
    assert (positive_mass < zero_mass).all()
    assert zero_mass - negative_mass == pytest.approx(positive_mass - zero_mass, rel=0.06)


def test_polynomial_values_are_unchanged_by_substituting_constants():
    rng = np.random.default_rng(1)
    all_monomials = [
        m for n in range(4) for m in itertools.combinations_with_replacement(range(4), n)
    ]
    monomials = [
        all_monomials[index] for index in rng.choice(len(all_monomials), 15, replace=False)
    ]
    factors, variables = rng.normal(size=(2, 15)), rng.normal(size=(4, 6))
    variables[1], variables[3] = 0.0, 0.7
    expected = factors @ [variables[list(monomial)].prod(axis=0) for monomial in monomials]
    polynomial = Polynomial(monomials, factors)
    reduced = polynomial.substitute_constants({1: 0.0, 3: 0.7})
    assert polynomial(variables) == pytest.approx(expected)
    assert reduced(variables) == pytest.approx(expected)
    assert len(reduced.monomials) < len(polynomial.monomials)
