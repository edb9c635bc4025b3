"""Results of each type that version 0.1.0 saved load completely."""

import json
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw

SAVED_DIRECTORY = Path(__file__).with_name("saved_by_0.1.0")
SAVED_PATHS = sorted(SAVED_DIRECTORY.glob("*.json"))


@pytest.mark.parametrize("path", SAVED_PATHS, ids=lambda path: path.stem)
def test_stored_values_are_loaded(path):
    result, record = sw.load(path), json.loads(path.read_text("utf-8"))
    for key in ("best_fit", "errors", "chi2", "chi2_parts", "settings", "aic", "bic", "converged"):
        assert getattr(result, key) == record[key]
    assert result.covariance.tolist() == record["covariance"]
    assert result.build_tables()[0].as_html() in result._repr_html_()


def test_chains_and_intervals_are_loaded():
    chain = np.loadtxt(SAVED_DIRECTORY / "importance_1.txt")
    assert sw.load(SAVED_DIRECTORY / "importance").samples == pytest.approx(chain[:, 2:5])
    assert len(sw.load(SAVED_DIRECTORY / "pso_optimization").trail.points) == 20
    for name in ("profile", "feldman_cousins"):
        stored = json.loads((SAVED_DIRECTORY / f"{name}.json").read_text("utf-8"))["intervals"][
            "w"
        ]["0.95"]
        assert list(sw.load(SAVED_DIRECTORY / name).interval(0.95)) == pytest.approx(stored["ends"])


def test_saved_results_are_comparable_with_new_results(tmp_path):
    new_result = sw.fit(sw.load_problem("LCDM", "DESI_DR2", prefact="pre"), seed=1)
    _, saved_group = sw.compare(
        [new_result, SAVED_DIRECTORY / "pso_optimization"], tmp_path / "both"
    ).groups
    assert saved_group.rows[0].differences["chi2"] == pytest.approx(9.041 - 10.271, abs=0.02)
    assert sw.plot(saved_group.representative_row.result, "w").axes[0].lines[0].get_ydata()[
        0
    ] == pytest.approx(-0.912, abs=0.005)
