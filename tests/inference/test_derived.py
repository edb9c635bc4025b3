"""Derived quantities as parameters, log-uniform priors, subsets, nuisances and forecasts."""

import numpy as np
import pytest
from scipy.optimize import minimize

import simplemc_swarm as sw
from simplemc_swarm.likelihoods.surveys import desi

DATA = "DESI_DR2+CMB+Union3"


@pytest.mark.usefixtures("data_directory")
def test_cpl_derived_quantities_match_closed_forms():
    problem = sw.load_problem("waCDM", DATA, derived={"w_early": lambda w, wa: w + wa})
    result = sw.sample(problem, "importance", seed=1)
    Om, w, wa = (result.column(name) for name in ("Om", "w", "wa"))
    (var_w, cov_w_wa), (_, var_wa) = np.cov(w, wa, aweights=result.weights)
    assert result["zp"].value == pytest.approx(1 / (1 + cov_w_wa / var_wa) - 1, abs=2e-3)
    assert result["zp"].value == pytest.approx(0.37, abs=0.01)
    assert (result["wp"].value, result["wp"].error) == pytest.approx((-0.957, 0.033), abs=1e-3)
    assert result["FoM"].value == pytest.approx((var_w * var_wa - cov_w_wa**2) ** -0.5, rel=1e-3)
    assert result.column("w_early") == pytest.approx(w + wa)
    assert result.column("q0") == pytest.approx(0.5 + 1.5 * w * (1 - Om), abs=1e-3)
    crossing, is_finite = result.column("zcross"), np.isfinite(result.column("zcross"))
    assert (w + wa * crossing / (1 + crossing))[is_finite] == pytest.approx(-1, abs=1e-3)


def test_lcdm_acceleration_redshift_matches_closed_form():
    problem = sw.load_problem("noradLCDM", "HD")
    actual = problem.derived([0.25, 0.022, 0.7])["zacc"]
    assert actual == pytest.approx(6 ** (1 / 3) - 1, abs=1e-3)


@pytest.mark.parametrize(("text", "sign"), [("H0 > 71", -1), ("q0 < -0.3", 1), ("rd < 147", 1)])
def test_fit_with_derived_constraint_matches_scipy(text, sign):
    free = sw.load_problem("waCDM", "DESI_DR2+CMB")
    result, (name, _, threshold) = sw.fit(free.constrained(text), seed=1), text.split()
    scale = np.array([0.01, 1e-4, 0.01, 0.1, 0.3])
    constraint = {
        "type": "ineq",
        "fun": lambda x: sign * (float(threshold) - free.derived(x * scale)[name]),
    }
    start = (result.best_point + 0.3 * scale) / scale
    exact = minimize(lambda x: free.chi2(x * scale), start, constraints=constraint, tol=1e-9)
    assert result.converged
    assert result.chi2 == pytest.approx(exact.fun, abs=2e-3)
    assert result[name].value == pytest.approx(float(threshold), abs=1e-3)


def test_log_uniform_prior_is_flat_in_logarithm():
    flat = sw.define_likelihood(
        residuals=lambda Om, A: (Om - 0.3) / 0.01 + 0 * A, parameters={"A": (0, 100)}
    )
    overrides = {"A": "0.01, 100, log", "h": 0.7, "Obh2": 0.022}
    result = sw.sample(sw.load_problem("LCDM", flat, parameters=overrides), "importance", seed=1)
    fractions = [
        np.average(result.column("A") < threshold, weights=result.weights)
        for threshold in (0.1, 1, 10)
    ]
    assert fractions == pytest.approx([0.25, 0.5, 0.75], abs=0.015)
    width = np.ptp(result.spec.bounds["Om"])
    assert result.log_evidence == pytest.approx(np.log(0.01 * (2 * np.pi) ** 0.5 / width), abs=0.02)


@pytest.mark.parametrize("cut", [{"exclude": "lrg2"}, {"exclude": "0.6 < z < 0.8"}])
def test_excluded_tracer_removes_its_chi2(cut):
    full_problem = sw.load_problem("waCDM", "DESI_DR2")
    subset_problem = sw.load_problem("waCDM", "DESI_DR2", dataset_options={"DESI_DR2": cut})
    (lrg2,) = (each for each in desi.DR2 if each.tracer == "LRG2")
    model = [
        full_problem.predict(name, lrg2.z, full_problem.start)
        for name in ("DM_over_rd", "DH_over_rd")
    ]
    x, y = (np.array(model) - (lrg2.dm, lrg2.dh)) / (lrg2.dm_error, lrg2.dh_error)
    tracer_chi2 = (x * x + y * y - 2 * lrg2.correlation * x * y) / (1 - lrg2.correlation**2)
    assert full_problem.chi2(full_problem.start) - subset_problem.chi2(
        full_problem.start
    ) == pytest.approx(tracer_chi2, abs=1e-4)


def test_excluded_supernova_survey_matches_filtered_table(data_directory, tmp_path):
    release_directory = data_directory / "sn_data/PantheonPlus"
    rows = np.genfromtxt(
        release_directory / "Pantheon+SH0ES.dat", names=True, dtype=None, encoding="utf-8"
    )
    covariance = np.loadtxt(release_directory / "Pantheon+SH0ES_STAT+SYS.cov", skiprows=1).reshape(
        1701, -1
    )
    keep = (rows["zHD"] > 0.1) & (rows["IDSURVEY"] != 10)
    table = np.column_stack([rows[key][keep] for key in ("zHD", "m_b_corr", "zHEL")])
    np.savetxt(tmp_path / "cut.txt", table, header="zHD m_b zHEL")
    np.save(tmp_path / "cut.npy", covariance[np.ix_(keep, keep)])
    paths = {"path_to_data": str(tmp_path / "cut.txt"), "path_to_cov": str(tmp_path / "cut.npy")}
    table_options = {"mine": paths | {"fn": "distance_mod", "free_offset": True}}
    builtin_options = {"PantheonPlus": {"exclude": "DES", "z_min": 0.1}}
    first, second = (
        sw.load_problem("wCDM", min(o), dataset_options=o) for o in (table_options, builtin_options)
    )
    assert first.n_data == second.n_data == keep.sum()
    assert first.chi2(first.start) == pytest.approx(second.chi2(second.start), abs=1e-3)


@pytest.mark.usefixtures("data_directory")
def test_free_absolute_magnitude_matches_marginalized_fit_and_prior_sets_h0():
    def fit_supernovae(options, **overrides):
        keywords = {"dataset_options": {"PantheonPlus": options}, "parameters": overrides}
        return sw.fit(sw.load_problem("LCDM", "PantheonPlus", **keywords), seed=1)

    plain, anchored = (
        fit_supernovae({}),
        fit_supernovae({"absolute_magnitude": True}, MB="normal -19.253 0.027"),
    )
    assert anchored.chi2 == pytest.approx(plain.chi2, abs=1e-3)
    assert anchored["H0"].value == pytest.approx(73.2, abs=0.4)
    assert anchored.problem.n_rows < 100
    assert fit_supernovae({"step_z": 0.1}, dM=0.0).chi2 == pytest.approx(plain.chi2, abs=1e-3)


def test_forecast_has_fisher_errors_of_fiducial_model():
    z = np.array([0.5, 1.0, 2.0])
    options = {
        "future": dict(forecast="H", z=list(z), errors="1%", fiducial="noradLCDM Om=0.28 h=0.7")
    }
    result = sw.fit(sw.load_problem("noradLCDM", "future", dataset_options=options), seed=1)
    matter_growth = (1 + z) ** 3 - 1
    jacobian = np.array([matter_growth / 2 / (1 + 0.28 * matter_growth), np.ones(3) / 0.7]) / 0.01
    errors = np.sqrt(np.linalg.inv(jacobian @ jacobian.T).diagonal())
    assert [result[k].value for k in ("Om", "h")] == pytest.approx([0.28, 0.7], abs=1e-5)
    assert [result[k].error for k in ("Om", "h")] == pytest.approx(errors, rel=1e-3)
