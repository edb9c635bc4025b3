"""Validation and forecasts where a user's model meets SimpleMC, constraints and a second model."""

from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw

FORECAST = {"forecast": "DM_over_rd, DH_over_rd", "z": "0.5, 1.5, 2", "errors": "0.1%"}


@pytest.mark.usefixtures("real_simplemc")
def test_unsolved_points_are_reported_beside_simplemc_data():
    def compute_density(z, w0):
        has_step = (np.abs(w0 + 0.91) < 0.012) * (z > 0.613)
        return (1 + z) ** (3 * (1 + w0)) * (1 + 0.3 * has_step)

    model = sw.define_model(density=compute_density, parameters={"w0": (-2, -0.3)})
    result = sw.fit(sw.load_problem(model, "DESI_DR2+simplemc:HD"), seed=1)
    assert not result.converged
    assert any("could not be solved" in warning for warning in result.warnings)


def test_forecast_of_narrow_peak_is_centered_on_fiducial():
    model = sw.define_model(
        "peak",
        density=lambda z, height: 1 + height * np.exp(-(((z - 1.05) / 0.01) ** 2)),
        parameters={"height": (0, 4)},
    )
    options = {"Future": FORECAST | {"fiducial": "peak height=2.5"}}
    problem = sw.load_problem(model, "Future+CMB", dataset_options=options)
    point = {name: problem.spec.fiducial_values[name] for name in problem.names}
    assert problem.chi2(point) < 1e-3


@pytest.mark.usefixtures("temporary_working_directory", "disabled_rendering")
def test_other_model_is_fitted_to_forecast_of_users_model():
    Path("model.py").write_text(
        "import simplemc_swarm as sw\n"
        'mine = sw.define_model(w=lambda z, w0: w0 + 0 * z, parameters={"w0": (-2, -0.3)})'
    )
    problems = [
        sw.load_problem(model, "Future", dataset_options={"Future": FORECAST | {"fiducial": text}})
        for model, text in (("model.py:mine", "mine w0=-0.8"), ("LCDM", "wCDM w=-0.8"))
    ]
    expected = sw.fit(problems[1], seed=1).chi2
    result = sw.significance("LCDM", problems[0], n=10, seed=1)
    assert result.delta_chi2 == pytest.approx(expected, rel=1e-3)

    keys = "\n".join(f"{key} = {value}" for key, value in FORECAST.items())
    Path("run.ini").write_text(
        "[custom]\nmodel = LCDM, model.py:mine\ndatasets = Future\nseed = 1\n"
        f"[dataset Future]\n{keys}\nfiducial = mine w0=-0.8\n"
    )
    sw.run("run.ini")
    saved = sw.load(next(Path("chains").glob("LCDM_*_optimization.json")))
    assert saved.chi2 == pytest.approx(expected, rel=1e-3)


def test_bootstrap_gives_no_error_where_refits_pile_up_on_constraint():
    """DESI DR2 gives w = -0.916 ± 0.078, so about 40% of the refits end on the constraint."""
    problem = sw.load_problem("wCDM", "DESI_DR2").constrained("w < -0.9")
    result = sw.bootstrap(problem, n=100, seed=1)
    assert result.errors["w"] is None
    assert result.status["w"] == "piled up on a bound"


def test_early_rule_is_omitted_where_it_equals_users_bound():
    assert sw.load_problem("wCDM", "DESI_DR2", parameters={"w": (-2, 0)}).constraints == ()
