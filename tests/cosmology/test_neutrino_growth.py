"""fσ8 with massive neutrinos, against CAMB's get_fsigma8."""

import numpy as np
import pytest

import simplemc_swarm as sw

REDSHIFTS = np.array([3.0, 1.5, 0.5, 0.1, 0.0])


def compute_camb_growth(species, **values):
    """Return the parameter values of a point, CAMB's σ8, and its fσ8 at REDSHIFTS."""
    camb = pytest.importorskip("camb")
    h = values.pop("h")
    parameters = camb.set_params(
        **values,
        **{"H0": 100 * h, "ombh2": 0.0224, "omch2": 0.12, "As": 1e-10 * np.exp(3.044)},
        ns=0.9649,
        num_massive_neutrinos=species,
        dark_energy_model="ppf",
        redshifts=list(REDSHIFTS),
        kmax=2,
        WantCls=False,
    )
    results = camb.get_results(parameters)
    point = values | {"Om": parameters.omegam, "h": h, "Obh2": 0.0224}
    return point, results.get_sigma8_0(), results.get_fsigma8()


def predict_fsigma8(datasets, species, values, **parameters):
    problem = sw.load_problem("nuwaCDM", datasets, massive_neutrinos=species, parameters=parameters)
    point = [
        values.get(name, start) for name, start in zip(problem.names, problem.start, strict=True)
    ]
    return problem.predict("fs8", REDSHIFTS, point)


# None of these points is among those to which the correction was fitted.
@pytest.mark.parametrize("datasets", ["fs8", "PlanckSpectra+fs8"])
@pytest.mark.parametrize(
    ("species", "values"),
    [
        (1, {"mnu": 0.06, "h": 0.637, "w": -0.42, "wa": -1.75}),
        (3, {"mnu": 0.2, "h": 0.72, "w": -1.2, "wa": 0.0}),
        (1, {"mnu": 0.45, "h": 0.635, "w": -1.0, "wa": 0.0}),
        (3, {"mnu": 0.9, "h": 0.61, "w": -0.8, "wa": -1.0}),
    ],
)
def test_fsigma8_matches_camb_when_s8_is_that_of_all_matter(datasets, species, values, request):
    if datasets != "fs8":
        request.getfixturevalue("cmb_directory")
    point, sigma8, expected = compute_camb_growth(species, **values)
    predicted = predict_fsigma8(datasets, species, point | {"s8": sigma8})
    assert predicted == pytest.approx(expected, rel=2e-3)


def test_standard_growth_index_matches_camb_for_massive_neutrinos():
    point, sigma8, expected = compute_camb_growth(3, mnu=0.9, h=0.67, w=-1.0, wa=0.0)
    predicted = predict_fsigma8("fs8", 3, point | {"s8": sigma8}, gamma=0.55)
    # Linder's index is itself an approximation, to about 1% today.
    assert predicted == pytest.approx(expected, rel=0.01)


def test_neutrino_density_above_matter_density_is_unphysical():
    problem = sw.load_problem("LCDM", "fs8", parameters={"mnu": 4.0})
    assert problem.chi2([0.085, 0.022, 0.7, 0.8]) == np.inf
