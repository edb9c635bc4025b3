"""The PSO paper's three tables."""

import numpy as np
import pytest

import simplemc_swarm as sw
from examples import table3, tables_1_and_2

CASES = tables_1_and_2.build_cases(np.random.default_rng(1))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("method", ["global", "local"])
def test_table_1_minima_are_reproduced(name, method):
    case = CASES[name]
    result = tables_1_and_2.run_swarm(case, method, seed=1, runs=20)
    assert np.median(result.fun) == pytest.approx(case.minimum, abs=1e-3)
    assert np.median(result.x, axis=0) == pytest.approx(case.position, abs=0.01)


def test_table_2_matches_weighted_least_squares():
    problem, (x, y, sigma) = tables_1_and_2.build_line_problem(np.random.default_rng(1))
    result = sw.fit(problem, "pso", seed=1, polish=False, **tables_1_and_2.TABLE_2_SETTINGS)
    coefficients, covariance = np.polyfit(x, y, 1, w=1 / sigma, cov="unscaled")
    assert list(result.best_fit.values()) == pytest.approx(coefficients, abs=0.005)
    assert result.covariance == pytest.approx(covariance, rel=1e-8)


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize("seed", range(20))
def test_table_3_is_reproduced(seed):
    for name, actual in table3.compute_columns(seed).items():
        expected = table3.PUBLISHED_VALUES[name]
        assert actual["chi2"] == pytest.approx(expected["chi2"], abs=0.01)
        for parameter, error in actual["errors"].items():
            assert actual[parameter] == pytest.approx(expected[parameter], abs=0.1 * error)
        assert actual.get("dAIC", 0) == pytest.approx(expected.get("dAIC", 0), abs=0.02)
        assert actual["ncalls"] < expected["ncalls"]
    assert actual["dBIC"] == pytest.approx(-1.88, abs=0.02)


@pytest.mark.usefixtures("data_directory")
def test_examples_print_their_tables(capsys):
    table3.main()
    tables_1_and_2.main()
    output = capsys.readouterr().out
    assert "(32.046)" in output
    assert output.count("within 0.01") == 14


def test_nested_minima_are_ordered_and_stable_across_seeds():
    minima = []
    for model in ("LCDM", "wCDM", "waCDM", "owaCDM"):
        problem = sw.load_problem(model, "DESI_DR2")
        values = [sw.fit(problem, "pso", seed=seed).chi2 for seed in range(10)]
        assert np.ptp(values) < 1e-6
        minima.append(min(values))
    assert minima == sorted(minima, reverse=True)
