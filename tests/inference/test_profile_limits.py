"""Profiles whose best fit lies on a hard bound, and profile settings among several models."""

from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import create_default_parameter


def build_degenerate_problem():
    """χ² = ((y - 2) / 0.4)² along y = x / 10, but x ends at its hard bound of 11."""

    def compute_residuals(points):
        x, y = points.T
        return np.column_stack(((x - 20) / 4, (y - x / 10) / 0.001))

    parameters = [create_default_parameter(name, 0.5, (0, 1), name) for name in "xy"]
    problem = sw.Problem.from_residuals(compute_residuals, {"x": (0, 1), "y": (0, 1)})
    return problem.with_parameters(parameters)


def test_profile_keeps_limit_opposite_to_hard_bound():
    result = sw.profile(build_degenerate_problem(), "y", seed=1)
    interval = result.interval(0.95)
    expected = optimize.brentq(lambda y: ((y - 2) / 0.4) ** 2 - (9 / 4) ** 2 - 3.8415, 0, 1.1)
    assert interval.open == (False, True)
    assert interval[0] == pytest.approx(expected, abs=0.002)
    assert any("the interval is conservative" in warning for warning in result.warnings)


def test_feldman_cousins_keeps_limit_opposite_to_hard_bound():
    result = sw.feldman_cousins(build_degenerate_problem(), "y", n=200, mock_points=4, seed=1)
    assert result.interval(0.9).open == (False, True)


def run_profiles(analyzer, *entries, model="LCDM, wCDM", datasets="DESI_DR2"):
    lines = ["[custom]", f"model = {model}", f"datasets = {datasets}", "seed = 1"]
    lines += [f"analyzername = {analyzer}", f"[{analyzer}]", "plots = False", "points = 5"]
    Path("run.ini").write_text("\n".join([*lines, *entries]))
    return list(sw.run("run.ini").results.values())


@pytest.mark.usefixtures("temporary_working_directory", "disabled_rendering")
@pytest.mark.parametrize(
    ("analyzer", "entries"),
    [
        ("profile", []),
        ("profile", ["parameters = Om, w"]),
        ("feldman_cousins", ["parameters = Om, w", "n = 20", "mock_points = 2"]),
    ],
)
def test_entries_apply_to_models_that_have_parameter(analyzer, entries):
    lcdm, wcdm = run_profiles(analyzer, "ranges = w -1.3 -0.6, Om 0.25 0.35", *entries)
    assert "w" not in lcdm.values
    assert lcdm.scan("Om").axes[0][[0, -1]] == pytest.approx([0.25, 0.35])
    assert wcdm.scan("w").axes[0][[0, -1]] == pytest.approx([-1.3, -0.6])


@pytest.mark.usefixtures("temporary_working_directory", "disabled_rendering")
def test_derived_quantity_applies_to_data_that_define_it():
    bao, growth = run_profiles(
        "profile", "parameters = Om, S8", model="LCDM", datasets="DESI_DR2, DESI_DR2+fs8"
    )
    assert (list(bao.values), list(growth.values)) == (["Om"], ["Om", "S8"])


@pytest.mark.usefixtures("temporary_working_directory")
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["ranges = wa -1 1"], "ranges: unknown profiled quantity 'wa'"),
        (["parameters = Om", "ranges = w -1.3 -0.6"], "ranges: unknown profiled quantity 'w'"),
        (["parameters = Om, wa"], "parameters: unknown parameter 'wa'"),
    ],
)
def test_entry_that_applies_to_no_model_is_rejected(entries, message):
    with pytest.raises(sw.InputError, match=message):
        run_profiles("profile", *entries)
