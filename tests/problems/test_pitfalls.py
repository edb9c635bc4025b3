"""Faults that users of similar tools have reported, where no other test covers them."""

import sys
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.cosmology.catalog import MODEL_NAMES

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_every_listed_model_has_finite_chi2_at_its_defaults(name):
    early_dataset = "BBN" if name in ("NeffLCDM", "NumuLCDM", "AxionEDE") else "CMB"
    problem = sw.load_problem(name, f"DESI+HD+fs8+{early_dataset}")
    assert np.isfinite(problem.chi2(problem.start))


def test_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("PMI_SIZE", "4")
    Path("my.ini").write_text("[custom]\nmodel = LCDM\ndatasets = DESI")
    assert cli.main(["my.ini"]) == 2
    assert "[mpi]" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "pyswarms", None)
    with pytest.raises(sw.InputError, match="pip install pyswarms"):
        sw.fit(sw.load_problem("LCDM", "DESI"), "pso", engine="pyswarms")


def test_nested_minima_are_ordered_and_stable_across_seeds_and_restarts():
    previous = np.inf
    for name in ("LCDM", "wCDM", "waCDM", "owaCDM"):
        problem = sw.load_problem(name, "DESI_DR2+CMB")
        results = [sw.fit(problem, seed=seed) for seed in range(10)]
        chi2 = [result.chi2 for result in results]
        assert (np.ptp(chi2) < 1e-5, max(chi2) <= previous) == (True, True)
        assert sw.fit(problem, "maxlike", start=results[0].best_fit).chi2 > chi2[0] - 1e-5
        previous = min(chi2)


def test_tabulated_gaussian_rises_by_one_at_one_sigma():
    grid = np.linspace(60, 80, 2001)
    table = np.exp(-(((grid - 70) / 2) ** 2) / 2)
    problem = sw.load_problem("LCDM", lambda H0: -2 * np.log(np.interp(H0, grid, table)))
    assert sw.profile(problem, "H0", seed=1).interval() == pytest.approx((68, 72), abs=3e-4)


def test_cli_prints_redshift_cut_and_estimator_and_keeps_both_results(data_directory, capsys):
    Path("my.ini").write_text("[custom]\nmodel = LCDM\ndatasets = PantheonPlus+DESI\nprefact = pre")
    assert (
        cli.main(["my.ini", "--set", "custom.analyzername=importance"]) == cli.main(["my.ini"]) == 0
    )
    output = capsys.readouterr().out
    assert "PantheonPlus: 1590 of 1701 rows have z > 0.01" in output
    assert ("Maximum likelihood" in output, len(list(Path("chains").glob("*.json")))) == (True, 2)
    assert cli.main(["my.ini", "--set", "custom.prefact=phy"]) == 0
    assert "Maximum a posteriori" in capsys.readouterr().out


def test_cobaya_on_camb_gives_same_chi2(data_directory):
    pytest.importorskip("cobaya")
    from tools.against_cobaya import cobaya_chi2

    datasets = "DESI_DR2+PantheonPlus+CMB"
    problem, compute_reference_chi2 = sw.load_problem("waCDM", datasets), cobaya_chi2(datasets)
    for point in sw.bootstrap(problem, 5, seed=1).samples:
        assert problem.chi2(point) == pytest.approx(compute_reference_chi2(*point), abs=0.015)
