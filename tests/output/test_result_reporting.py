"""Reporting of limits, the χ² probability, and the prior that constrains H0."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import chi2 as chi2_distribution

import simplemc_swarm as sw
from simplemc_swarm.cli import main
from simplemc_swarm.inference.goodness_of_fit import compute_chi2_probability

from ..helpers import build_gaussian_problem

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def run_cli(capsys, **custom):
    keys = {"seed": 1, "addDerived": True, "report": True} | custom
    Path("my.ini").write_text("[custom]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()))
    assert main(["my.ini"]) == 0
    return capsys.readouterr().out


def read_output_file(suffix):
    return next(Path("chains").glob(f"*{suffix}")).read_text("utf-8")


def test_neutrino_mass_is_reported_as_limit_in_all_outputs(capsys):
    stdout = run_cli(capsys, model="nuLCDM", datasets="DESI_DR2+CMB", analyzername="importance")
    result = sw.load(next(Path("chains").glob("*importance.json")))
    limit = result.limits["mnu"]
    assert (limit.lower, limit.upper) == (None, pytest.approx(0.103, abs=0.002))
    assert (list(result.limits), result.warnings) == (["mnu"], ())
    assert result.intervals["mnu"][0] < 1e-4
    limit_text = f"{limit.upper:.3f} (95"
    for text in (stdout, repr(result), read_output_file("Summary.txt")):
        assert f"< {limit_text}" in text
    assert f"$<$ {limit_text}" in read_output_file("comparison.tex")
    assert f"&lt; {limit_text}" in read_output_file(".html")
    assert "physical limit mnu > 0" in stdout
    (row,) = csv.DictReader(read_output_file("comparison.csv").splitlines())
    assert (row["mnu"], row["mnu_error"], float(row["mnu_upper_95"])) == ("", "", limit.upper)
    assert (
        json.loads(read_output_file("comparison.json"))["results"][0]["mnu_upper_95"] == limit.upper
    )


def test_wa_limit_from_bao_names_parameter_bound():
    result = sw.sample(sw.load_problem("waCDM", "DESI_DR2"), "importance", seed=1)
    assert result.limits["wa"].bounds == "the default bound wa > -5"
    assert result.quote("wa").startswith("< -0.")


def test_degenerate_and_dependent_parameters_are_reported_unconstrained(capsys):
    run_cli(capsys, model="NeffLCDM", datasets="DESI_DR2", analyzername="importance")
    lines = dict(
        line.split(": ", 1) for line in read_output_file("Summary.txt").splitlines() if ": " in line
    )
    assert all(lines[name].startswith("unconstrained") for name in ("Nnu", "h", "H0", "rd"))
    assert float(lines["hrd"].split()[0]) == pytest.approx(101.54, abs=0.1)


def test_single_parameter_constraint_is_treated_as_bound():
    result = sw.sample(build_gaussian_problem().constrained("c > 0.3"), "importance", seed=1)
    assert result.limits["c"].bounds == "the constraint c > 0.3"
    assert result.limits["c"].upper == pytest.approx(0.3 + 1.96 * 0.02, abs=1e-3)
    assert not sw.sample(
        build_gaussian_problem().constrained("c > 0.24"), "importance", seed=1
    ).limits


@pytest.mark.parametrize("dof", [1, 2, 3, 10, 11, 1589])
def test_chi2_probability_matches_scipy(dof):
    for chi2 in (0.0, 0.3, dof, 1.2 * dof + 30):
        assert compute_chi2_probability(chi2, dof) == pytest.approx(chi2_distribution.sf(chi2, dof))


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize(
    ("data", "dof"), [("DESI_DR2", 11), ("DESI_DR2+CMB", 13), ("Union3", 20), ("HD", 29)]
)
def test_dof_accounts_for_priors_offsets_and_unconstrained_parameters(data, dof):
    result = sw.fit(sw.load_problem("LCDM", data), seed=1)
    assert result.dof == dof
    assert result.chi2_probability == pytest.approx(chi2_distribution.sf(result.chi2, dof))
    assert sw.fit(build_gaussian_problem(least_squares=False), seed=1).chi2_probability is None


@pytest.mark.parametrize("analyzer", ["auto", "importance", "bootstrap", "profile"])
def test_gross_misfit_is_first_warning(analyzer, capsys):
    Path("h.txt").write_text("0.1 70 0.1\n0.5 140 0.1\n1 100 0.1\n1.5 200 0.1\n")
    keys = {"fn": "h", "path_to_data": "h.txt", "report": False}
    stdout = run_cli(capsys, model="LCDM", datasets="generic", analyzername=analyzer, **keys)
    assert stdout.splitlines()[1].startswith("warning: gross misfit: generic has χ² = ")
    assert json.loads(read_output_file(".json"))["warnings"][0].startswith("gross misfit")


def test_inverse_covariance_detected_after_fit_is_rejected():
    z = np.linspace(0.1, 2, 30)
    covariance = 9 * (0.5 * np.eye(30) + 0.5)
    noise = np.random.default_rng(1).multivariate_normal(0 * z, covariance)
    np.savetxt("h.txt", np.column_stack((z, 70 * np.sqrt(0.3 * (1 + z) ** 3 + 0.7) + noise)))
    np.savetxt("c.txt", np.linalg.inv(covariance))
    problem = sw.load_problem("LCDM", "generic", fn="h", path_to_data="h.txt", path_to_cov="c.txt")
    with pytest.raises(sw.InputError, match=r"\[dataset generic\].*inverse"):
        sw.fit(problem, seed=1)


def test_titles_and_legends_name_default_bbn_prior(capsys):
    stdout = run_cli(
        capsys, model="LCDM", datasets="DESI_DR2, DESI_DR2+BBN", analyzername="importance"
    )
    assert "LCDM on DESI_DR2 + BBN prior on ω_b: importance" in stdout
    assert "LCDM on DESI_DR2+BBN: importance" in stdout
    assert "DESI DR2 + BBN prior &" in read_output_file("_table.tex")
    for data, keywords in (("DESI_DR2", {"prefact": "pre"}), ("HD", {})):
        assert "prior" not in sw.fit(sw.load_problem("LCDM", data, **keywords), seed=1).title


def test_reserved_and_unicode_names_get_distinct_columns_and_ascii_latex():
    bounds = dict(
        zip(("chi2", "profile", "α"), build_gaussian_problem().bounds.tolist(), strict=True)
    )
    sw.compare([sw.fit(build_gaussian_problem(bounds=bounds), seed=1)], "out")
    (row,) = csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())
    assert [float(row[key]) for key in ("chi2", "parameter_chi2", "α")] == pytest.approx(
        [0, 1, 0.3], abs=1e-4
    )
    assert Path("out.tex").read_text("utf-8").isascii()
    assert r"$\alpha$" in Path("out.tex").read_text("utf-8")


def test_parameter_named_profile_has_distinct_csv_column(capsys):
    Path("m.py").write_text(
        "import simplemc_swarm as sw\n"
        "m = sw.define_model(w=lambda profile: profile, parameters={'profile': (-2, -0.1)})"
    )
    run_cli(capsys, model="m.py:m", datasets="DESI_DR2", analyzername="profile", report=False)
    row = next(csv.DictReader(read_output_file(".csv").splitlines()))
    assert (row["profile"], float(row["parameter_profile"]) < 0) == ("Om", True)
