"""A forecast returns its fiducial with χ² = 0, whatever it is combined with."""

from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from tools import sweep_forecasts

SURVEY = {"forecast": "DM_over_rd, DH_over_rd", "z": "0.9, 1.2, 1.5, 1.8", "errors": "0.5%"}
FIDUCIAL = "waCDM w=-0.9 wa=-0.3 Om=0.32 Obh2=0.023"


def load_forecast(companions, fiducial=FIDUCIAL, model="waCDM", survey=SURVEY, **keywords):
    options = {"Future": survey | {"fiducial": fiducial}} | keywords.pop("dataset_options", {})
    return sw.load_problem(model, ["Future", *companions], dataset_options=options, **keywords)


def get_fiducial_point(problem, **other_values):
    return np.array([(problem.spec.fiducial_values | other_values)[name] for name in problem.names])


def assert_centered(problem, **other_values):
    assert problem.chi2(get_fiducial_point(problem, **other_values)) < 1e-6
    assert not [caution for caution in problem.cautions if "fiducial" in caution]


@pytest.mark.parametrize("companion", ["cmb", "growth", "priors", "derived_priors"])
def test_forecast_has_fiducial_and_fisher_errors(companion):
    assert sweep_forecasts.check_case(companion, seed=3) == []


@pytest.mark.parametrize(
    ("companions", "keywords"),
    [
        (["DESI_DR2"], {"sound_horizon": "brieden"}),
        (["CMB"], {"massive_neutrinos": 3}),
        (["BBN"], {"parameters": {"Nnu": (2, 4)}}),
        ([], {"parameters": {"Nnu": (3.1, 4)}, "fiducial": "waCDM Nnu=3.3 Obh2=0.023"}),
        (["DESI_DR2"], {"dataset_options": {"DESI_DR2": {"exclude": "LRG2"}}}),
    ],
)
def test_fiducial_uses_settings_of_problem(companions, keywords):
    assert_centered(load_forecast(companions, **keywords))


@pytest.mark.usefixtures("data_directory")
def test_compressed_supernovae_and_their_parameters_are_centered():
    options = {"PantheonPlus": {"absolute_magnitude": True, "step_z": 0.1}}
    problem = load_forecast(
        ["PantheonPlus"], f"{FIDUCIAL} dM=0.02", parameters={"MB": -19.2}, dataset_options=options
    )
    assert problem.n_rows < 100
    assert (problem.spec.fiducial_values["MB"], problem.spec.fiducial_values["dM"]) == (-19.2, 0.02)
    assert_centered(problem)


@pytest.mark.usefixtures("cmb_directory")
def test_spectra_are_centered_within_emulator_range():
    growth = {"forecast": "fs8", "z": "0.5, 1", "errors": "1%"}
    problem = load_forecast(["PlanckSpectra"], "waCDM w=-0.9 wa=-0.3 ns=0.97", survey=growth)
    assert_centered(problem)
    point = get_fiducial_point(problem)
    assert not np.any(list(problem.physics.find_extrapolated_points(point[:, None]).values()))
    assert_centered(problem.select_datasets({"Future": ()}), s8=problem.derived(point)["s8"])
    with pytest.raises(sw.InputError, match=r"trained range.*Om = 0\.4"):
        load_forecast(["PlanckSpectra"], "LCDM Om=0.4 h=0.8")


@pytest.mark.usefixtures("data_directory")
def test_tabulated_likelihood_keeps_its_shape():
    real = sw.load_problem("LCDM", "DES_Y6_BAO", prefact="pre")
    forecast = load_forecast(["DES_Y6_BAO"], "LCDM Om=0.4", "LCDM", prefact="pre")
    peak, center = sw.fit(real, seed=1).best_point, sw.fit(forecast, seed=1).best_point

    def shift_distance(problem, point, change):
        return point * [1, 1 + change / problem.predict("DM_over_rd", 0.851, point)]

    for change in (-0.8, 0.8):
        actual = forecast.chi2_parts(shift_distance(forecast, center, change))["DES_Y6_BAO"]
        assert actual == pytest.approx(real.chi2(shift_distance(real, peak, change)), rel=1e-3)


def test_asymmetric_errors_move_to_fiducial():
    problem = load_forecast(["TDCOSMO"], "LCDM", "LCDM")
    h = problem.spec.fiducial_values["h"]
    points = [get_fiducial_point(problem, h=h + change) for change in (-0.033, 0, 0.039)]
    assert problem.chi2_parts(points)["TDCOSMO"] == pytest.approx([1, 0, 1])


def test_user_table_and_residuals_are_centered_and_plotted(tmp_path):
    np.savetxt(path := tmp_path / "rates.txt", [[0.5, 99, 3], [1.0, 140, 4], [1.5, 150, 5]])
    residuals = sw.define_likelihood(
        "mine",
        residuals=lambda H, bias, w: (H * (1 + bias) - 100 * w) / 2,
        z=[0.3, 0.8],
        parameters={"bias": "-1, 1, normal 0.1 0.05"},
    )
    options = {"rates": {"path_to_data": path, "fn": "h"}}
    problem = load_forecast(["rates", residuals], "LCDM h=0.7", dataset_options=options)
    assert problem.spec.fiducial_values["bias"] == 0.1
    assert_centered(problem, w=-1, wa=0)
    point = get_fiducial_point(problem, w=-1, wa=0)
    for series in problem.physics.compute_plot_curves(point, point[None]).series:
        assert series.values == pytest.approx(series.fitted)


def test_priors_on_parameters_that_fiducial_implies_are_centered():
    priors = {"w": "normal -0.8 0.1", "Pr": "normal 28 0.5"}
    result = sw.fit(load_forecast([], "LCDM", "wCDM", prefact="pre", parameters=priors), seed=1)
    assert (result.best_fit["w"], result.chi2) == pytest.approx((-1, 0), abs=1e-4)


def test_user_model_can_be_its_own_fiducial():
    model = sw.define_model(
        "Ramp", w=lambda z, slope: -1 + slope * z / (1 + z) ** 2, parameters={"slope": (-1, 1)}
    )
    assert_centered(load_forecast(["CMB"], "Ramp slope=0.3", model))


def test_uncentered_terms_are_reported():
    only_chi2 = sw.define_likelihood("ladder", chi2=lambda H0: (H0 - 73) ** 2)
    problem = load_forecast([only_chi2], parameters={"mnu": 0.1, "w": (-2, -1)})
    cautions = "\n".join(problem.cautions)
    assert "ladder gives only χ², so it is not centered" in cautions
    assert "mnu is fixed at 0.1, but the fiducial has 0.06" in cautions
    assert "the fiducial w = -0.9 is outside the bounds -2, -1" in cautions
    with pytest.raises(sw.InputError, match="depends on w, which the fiducial DGP does not define"):
        load_forecast([sw.define_likelihood(residuals=lambda w: w + 1)], "DGP")


def test_each_forecast_keeps_its_fiducial_in_every_part():
    options = {"Other": SURVEY | {"fiducial": "LCDM h=0.72"}}
    problem = load_forecast(["Other", "CMB"], "LCDM h=0.66", "LCDM", dataset_options=options)
    assert any("the fiducial of Other differs" in caution for caution in problem.cautions)
    for candidate in (problem, problem.select_datasets({"Other": (), "CMB": ()})):
        first, second = (
            candidate.chi2_parts(get_fiducial_point(candidate, h=h)) for h in (0.66, 0.72)
        )
        assert (first["CMB"], second["Other"]) == pytest.approx((0, 0), abs=1e-8)
        assert min(second["CMB"], first["Other"]) > 1


def test_leave_out_and_mocks_use_fiducial():
    problem = load_forecast(["CMB", "SH0ES"], "LCDM Om=0.33", "LCDM")
    for case in sw.leave_out(problem, seed=1).cases.values():
        assert (case.best_fit["Om"], case.chi2) == pytest.approx((0.33, 0), abs=1e-4)
    assert sw.mock_study(problem, {}, "fisher", n=5, seed=1).fiducial["Om"] == pytest.approx(
        0.33, abs=1e-5
    )


@pytest.mark.parametrize("kept", [("Future", "DESI_DR2"), ("DESI_DR2",)])
def test_saved_forecast_records_and_rebuilds_its_fiducial(kept, tmp_path):
    problem = load_forecast(["DESI_DR2"]).select_datasets(dict.fromkeys(kept, ()))
    loaded = sw.load(sw.fit(problem, seed=1).save(tmp_path / "forecast"))
    assert loaded.settings["fiducial_model"] == "waCDM"
    assert loaded.settings["fiducial_values"]["wa"] == -0.3
    assert_centered(loaded.problem)
    assert not loaded.spec.has_data_of(sw.load_problem("waCDM", "DESI_DR2").spec)


def test_models_share_data_of_one_forecast():
    first, second = (load_forecast(["CMB"], model=model) for model in ("LCDM", "waCDM"))
    assert first.spec.has_data_of(second.spec)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("saved_by_0.2.0").glob("*.json")), ids=lambda p: p.stem
)
def test_result_of_previous_version_rebuilds_its_original_problem(path):
    result = sw.load(path)
    assert result.problem.chi2_parts(result.best_point) == pytest.approx(
        result.chi2_parts, abs=1e-4
    )
