"""SimpleMC's scripts, readers and refits, on the real SimpleMC where they need it."""

from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.problems.simplemc import import_hook

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def test_driver_exposes_attributes_used_by_scripts():
    driver = sw.DriverMC(model="LCDM", datasets="HD", analyzername="emcee")
    driver.pars_info[0].setValue(0.25)
    driver.L.updateParams(driver.pars_info)
    assert driver.T.RHSquared_a(0.5) == pytest.approx(0.25 * 8 + 0.75, rel=1e-3)
    assert driver.L.loglike_wprior() == driver.logLike([p.value for p in driver.pars_info])
    driver.executer(nsamp=300, burnin=400, walkers=16, seed=1)
    assert driver.results["emcee"].diagnostics["steps"] == 700
    driver.postprocess(addtxt=["mine"])
    driver.plot().simpleCorner(label="mine")
    assert "note: mine" in Path(f"{driver.outputpath}_Summary.txt").read_text(encoding="utf-8")
    assert Path(f"chains/{driver.root}_emcee_16_walkers_corner.png").is_file()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", ["test_without_ini.py", "testTaller.py"])
def test_simplemc_scripts_run_with_only_import_changed(real_simplemc, script):
    Path("tallerConfig.ini").write_text(
        "[custom]\nmodel = LCDM\ndatasets = HD\nanalyzername = mcmc"
    )
    text = (real_simplemc / script).read_text(encoding="utf-8")
    namespace = {}
    exec(text.replace("simplemc.DriverMC", "simplemc_swarm"), namespace)
    assert all(result.converged for result in namespace["analyzer"].results.values())


@pytest.mark.usefixtures("real_simplemc")
@pytest.mark.parametrize("sampler", ["nested", "importance", "emcee", "mcmc"])
def test_simplemc_reader_takes_native_chains(sampler):
    from simplemc.tools.cosmich import cosmochain

    result = sw.sample(sw.load_problem("LCDM", "HD"), sampler, seed=1)
    result.save("chains/ours")
    with import_hook.suppress_output():
        chain = cosmochain("chains/ours")
    mean = np.average(chain["H0"], weights=chain.chain[:, 0])
    assert mean == pytest.approx(result["H0"].value, abs=0.05 * result["H0"].error)


@pytest.mark.usefixtures("real_simplemc", "data_directory")
def test_simplemc_bootstrap_matches_native_bootstrap():
    simplemc_problem = sw.load_problem("waCDM", "DESI+Union3", backend="simplemc")
    native_problem = sw.load_problem(
        "waCDM",
        "DESI+Union3",
        bounds="simplemc",
        sound_horizon="brieden",
        dataset_options={"DESI": {"offset_sigma": 3}},
    )
    first, second = (
        sw.bootstrap(simplemc_problem, 300, seed=1),
        sw.bootstrap(native_problem, 3000, seed=1),
    )
    for name in ("Om", "w", "wa"):
        assert first.errors[name] == pytest.approx(second.errors[name], rel=0.15)


@pytest.mark.usefixtures("real_simplemc")
def test_unsolvable_decay_rate_is_rejected():
    problem = sw.load_problem("Decay", "simplemc:DESI")
    slow, fast = (
        np.where(np.array(problem.names) == "lambda", rate, problem.start) for rate in (1, 15)
    )
    assert np.isfinite(problem.chi2(slow))
    assert problem.chi2(fast) == np.inf


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("real_simplemc")
@pytest.mark.parametrize("sampler", ["nested", "importance"])
def test_simplemc_plotters_take_native_chains(sampler):
    from simplemc.plots.SimplePlotter import SimplePlotter

    sw.sample(sw.load_problem("LCDM", "DESI"), sampler, seed=1).save("chains/ours")
    chains_directory = str(Path("chains").resolve())
    plotter = SimplePlotter(chains_directory, ["Om", "Obh2", "h"], f"{chains_directory}/ours")
    with import_hook.suppress_output():
        plotter.simpleGetdist()
        plotter.simplePlot(type="1d")
        plotter.readFile()
    assert len(list(Path("chains").glob("*.png"))) == 2
    assert plotter.paramnames[:3] == ["Om", "Obh2", "h"]


@pytest.mark.usefixtures("real_simplemc")
def test_simplemc_pantheon_plus_runs_with_releases_covariance(data_directory):
    from simplemc.likelihoods.PantheonPlusSNLikelihood import PantheonPlusSNLikelihood
    from simplemc.models import LCDMCosmology

    stem = f"{data_directory}/sn_data/PantheonPlus/Pantheon+SH0ES"
    with import_hook.suppress_output():
        likelihood = PantheonPlusSNLikelihood("PantheonPlus", f"{stem}.dat", f"{stem}_STAT+SYS.cov")
        likelihood.setTheory(LCDMCosmology(disable_radiation=False))
    analyzer = sw.PEOA_optimizer(likelihood, "LCDM", max_evaluations=300, seed=1)
    analyzer.main()
    assert analyzer.result.best_fit["Om"] == pytest.approx(0.334, abs=0.005)
    assert analyzer.result.chi2 == pytest.approx(1403, abs=0.3)
