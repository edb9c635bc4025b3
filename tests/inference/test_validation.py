"""No solver failure, automatic rule or compressed prior shapes a result without a warning."""

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.solver_failures import SolverFailure, report_solver_failure
from simplemc_swarm.cosmology.catalog import find_model


def find_warning(result, text):
    return next((warning for warning in result.warnings if text in warning), None)


def build_failing_wcdm(threshold):
    """wCDM with a solver that gives up for w above `threshold`."""
    model = find_model("wCDM")

    def prepare_density(x, space):
        compute_density = model.dark_energy(x, space)

        def compute_or_fail(table):
            has_failed = table[space.row["w"]] > threshold
            report_solver_failure(SolverFailure("the test solver gave up"), table[:, has_failed])
            return np.where(has_failed, np.nan, compute_density(table))

        return compute_or_fail

    return model._replace(dark_energy=prepare_density)


@pytest.mark.parametrize(
    "analyze",
    [
        sw.fit,
        lambda problem, seed: sw.sample(problem, "importance", seed=seed, nsamp=3000),
        lambda problem, seed: sw.profile(problem, "w", seed=seed),
    ],
    ids=["fit", "posterior", "profile"],
)
@pytest.mark.parametrize(("threshold", "is_affected"), [(-0.8, True), (-0.45, False)])
def test_result_is_not_converged_only_if_unsolved_points_border_on_it(
    analyze, threshold, is_affected
):
    """DESI DR2 gives w = -0.916 ± 0.078."""
    result = analyze(sw.load_problem(build_failing_wcdm(threshold), "DESI_DR2"), seed=1)
    assert result.converged != is_affected
    assert bool(find_warning(result, "the test solver gave up")) == is_affected


def test_unsolved_region_far_from_result_is_reported_for_users_model():
    def w(z, w0, step):
        return w0 + np.where((step > 0.9) & (z > 0.7), 0.5, 0.0) + step / 100

    model = sw.define_model(w=w, parameters={"w0": (-2, -0.6), "step": "0, 1, normal 0.3 0.05"})
    result = sw.fit(sw.load_problem(model, "DESI_DR2"), seed=1)
    assert not result.converged
    assert "breakpoints" in find_warning(result, "of the prior could not be solved")


def test_analysis_is_repeated_on_reference_grids_where_trial_points_miss_a_peak():
    def compute_density(z, p):
        return (
            1 + 20 * np.exp(-(((z - 0.83) / 0.006) ** 2) - ((p - 0.31) / 2e-4) ** 2) + p * z / 100
        )

    def fit_with_bounds(bounds):
        model = sw.define_model(
            density=compute_density, parameters={"p": f"{bounds}, normal 0.31 1e-5"}
        )
        return sw.fit(sw.load_problem(model, "DESI_DR2"), seed=1)

    wide, narrow = fit_with_bounds("0, 1"), fit_with_bounds("0.3099, 0.3101")
    assert wide.chi2 == pytest.approx(narrow.chi2, abs=1e-3)
    assert abs(wide.chi2 - sw.fit(sw.load_problem("LCDM", "DESI_DR2"), seed=1).chi2) > 0.1


def test_posterior_names_early_rule_and_fraction_that_it_removes():
    """The data hardly constrain `early`, so the rule removes the 75% of its prior above 0."""
    model = sw.define_model(
        density=lambda z, early: 1 + 1e-3 * (1 + z) ** 3 * ((1 + z) / 1e6) ** (3 * early),
        parameters={"early": (-0.01, 0.03)},
        standard_matter=True,
    )
    result = sw.sample(sw.load_problem(model, "DESI_DR2"), "importance", seed=1, nsamp=3000)
    warning = find_warning(result, "the automatic rule early < 0 removes at least")
    assert 55 <= int(warning.split("at least ")[1].split("%")[0]) <= 80
    assert find_warning(sw.fit(result.problem, seed=1), "the automatic rule early < 0 shapes")


def test_result_far_from_early_rule_has_no_warning():
    problem = sw.load_problem("waCDM", "DESI_DR2+CMB")
    assert sw.fit(problem, seed=1).warnings == ()
    assert not find_warning(sw.sample(problem, "importance", seed=1), "automatic rule")


def test_early_rule_is_not_applied_where_it_leaves_no_volume():
    """Tsallis entropy changes the radiation era for every d other than 1."""
    model = sw.define_model(
        friedmann=lambda E2, rho, amplitude, d: d / (2 - d) * E2 ** (2 - d) - rho - amplitude,
        parameters={"d": (0.8, 1.2)},
    )
    default, lifted = (
        sw.fit(sw.load_problem(model, "DESI_DR2+SH0ES", early_dark_energy=is_lifted), seed=1)
        for is_lifted in (False, True)
    )
    assert default.errors["d"] > 1e-4
    assert default.errors["d"] == pytest.approx(lifted.errors["d"], rel=1e-2)
    assert find_warning(default, "is not applied")
    assert find_warning(default, "the BBN prior on Obh2 holds only while")


def build_early_peak(redshift, bounds):
    def compute_density(z, fraction):
        profile = np.exp(-0.5 * (np.log((1 + z) / redshift) / 0.1) ** 2)
        return 1 + fraction * 3 / 7 * (1 + z) ** 3 * (1 + z / 3400) * profile

    return sw.define_model(density=compute_density, parameters={"fraction": bounds})


@pytest.mark.parametrize("is_lifted", [False, True])
@pytest.mark.parametrize("prior", ["CMB", "Planck2018"])
@pytest.mark.parametrize("redshift", [None, 1900, 3e4])
def test_compressed_cmb_is_refused_for_early_dark_energy_with_any_switch(
    redshift, prior, is_lifted
):
    model = build_early_peak(redshift, (0, 0.3)) if redshift else "AxionEDE"
    with pytest.raises(sw.InputError, match=f"{prior} assumes that last scattering saw only"):
        sw.load_problem(model, f"DESI_DR2+{prior}", early_dark_energy=is_lifted)


@pytest.mark.parametrize(("fraction", "is_in_scope"), [(0.005, True), (0.028, False)])
def test_result_beyond_scope_of_compressed_cmb_is_not_converged(fraction, is_in_scope):
    model = build_early_peak(1900, f"0, 0.03, normal {fraction} 0.0003")
    result = sw.fit(sw.load_problem(model, "DESI_DR2+CMB"), seed=1)
    assert result.converged == is_in_scope
    assert bool(find_warning(result, "CMB holds only while")) != is_in_scope


def test_fit_of_early_dark_energy_is_not_truncated():
    def compute_density(z, f):
        return 1 + f * 3 / 7 * 10001**3 * (1 + 1e4 / 3400) * 2 / (1 + (10001 / (1 + z)) ** 6)

    model = sw.define_model(density=compute_density, parameters={"f": (0, 0.8)})
    problem = sw.load_problem(model, "DESI_DR2+BBN+SH0ES")
    assert np.isfinite(problem.chi2([[0.3, 0.022, 0.73, f] for f in np.linspace(0, 0.8, 9)])).all()
    result = sw.fit(problem, seed=1)
    # The fluid can raise H0 to the value of SH0ES at no cost in χ².
    assert result["H0"].value == pytest.approx(73.04, abs=0.15)
    assert (result.converged, result.warnings) == (True, ())


def test_fit_with_almost_no_valid_point_has_small_budget_and_says_so():
    """For λ = 10, the field's fraction of the energy stays near 3 / λ²."""
    result = sw.fit(sw.load_problem("ExpPotential", "DESI_DR2", parameters={"lam": 10}), seed=1)
    assert result.best_fit["Om"] > 0.95
    assert result.n_evaluations < 2000
    assert find_warning(result, "of the prior has a solution")
