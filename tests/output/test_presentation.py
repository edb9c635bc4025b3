"""Formatting of quantities, and errors raised for invalid arguments."""

import csv
import re

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.formatting import format_plus_minus, format_value_and_error
from simplemc_swarm.inference.comparison import compare_results
from simplemc_swarm.inference.limits import Limit
from simplemc_swarm.inference.model_substitution import substitute_model
from simplemc_swarm.output.latex import escape_latex, format_quantity
from simplemc_swarm.output.tables import build_group_tables, build_records
from simplemc_swarm.output.writers import format_summary

pytestmark = pytest.mark.usefixtures("temporary_working_directory", "disabled_rendering")


@pytest.fixture(scope="module")
def result():
    return sw.fit(sw.load_problem("wCDM", "DESI_DR2"), seed=1)


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (2.1e-9, 3e-11, "(2.100 ± 0.030) × 10⁻⁹"),
        (-3e-12, 2e-10, "(0.0 ± 2.0) × 10⁻¹⁰"),
        (9.9999e-9, 3e-11, "(1.0000 ± 0.0030) × 10⁻⁸"),
        (3.2e14, 4.5e12, "(3.200 ± 0.045) × 10¹⁴"),
        (2459000.5, 0.12, "2459000.50 ± 0.12"),
        (2e-5, 1.2e-3, "0.0000 ± 0.0012"),
        (0.02218, 5.5e-4, "0.02218 ± 0.00055"),
    ],
)
def test_extreme_values_use_scientific_notation(value, error, expected):
    assert format_plus_minus(value, error) == expected
    value_text, error_text = format_value_and_error(value, error)
    assert "000000" not in value_text + error_text
    assert (float(value_text), float(error_text)) == pytest.approx((value, error), abs=error / 100)


@pytest.mark.parametrize(
    ("endpoints", "text", "latex"),
    [
        ((1.8e-9, 2.2e-9), "(2.00 ± 0.20) × 10⁻⁹", r"$(2.00 \pm 0.20) \times 10^{-9}$"),
        (
            (1.8e-9, 2.5e-9),
            "(2.00 +0.50 -0.20) × 10⁻⁹",
            r"$(2.00^{+0.50}_{-0.20}) \times 10^{-9}$",
        ),
        (
            (1.2e-9, 1.8e-9),
            "(1.20 to 1.80) × 10⁻⁹ (68%)",
            r"(1.20 to 1.80)${}\times 10^{-9}$ (68\%)",
        ),
    ],
)
def test_intervals_use_scientific_notation(endpoints, text, latex):
    assert str(sw.Quantity("As", 2e-9, 2e-10, None, lambda level: endpoints)) == text
    assert format_quantity(text) == latex


def test_limits_and_plain_values_use_scientific_notation():
    assert str(Limit(None, 4.2e-12, "x > 0", 1.3e-12)) == "< 4.2 × 10⁻¹² (95%)"
    assert format_quantity("< 4.2 × 10⁻¹²") == r"$< 4.2 \times 10^{-12}$"
    assert escape_latex("2.1e-09") == r"2.1${}\times 10^{-9}$"


def test_small_parameter_uses_scientific_notation_in_all_outputs():
    problem = sw.Problem.from_residuals(lambda p: (p - 2.1e-9) / 3e-11, {"As": (1e-9, 3e-9)})
    results = [sw.fit(problem, seed=1), sw.sample(problem, "importance", seed=1, nsamp=500)]
    table = sw.table(results, ["As"])
    assert results[0].quote("As") == "(2.100 ± 0.030) × 10⁻⁹"
    texts = [
        repr(table),
        table.latex,
        table._repr_html_(),
        *(result._repr_html_() for result in results),
    ]
    assert "00000" not in "".join(texts)


@pytest.mark.parametrize("analyze", [sw.fit, sw.sample, sw.profile])
def test_quote_str_and_table_agree(analyze):
    def compute_residuals(points):
        return np.column_stack((np.log(points[:, 0]) / 0.6, points[:, 1]))

    problem = sw.Problem.from_residuals(compute_residuals, {"x": (0.01, 30), "y": (0, 9)})
    arguments = ["importance"] if analyze is sw.sample else []
    analysis_result = analyze(problem, *arguments, seed=1)
    quotes = [analysis_result.quote(name) for name in "xy"]
    assert (
        quotes
        == [str(analysis_result[name]) for name in "xy"]
        == [f"{analysis_result[name]}" for name in "xy"]
    )
    assert [text.removesuffix(" (95%)") for text in quotes] == sw.table(analysis_result).text.rows[
        0
    ][2:]
    assert ("±" in quotes[0]) == (analyze is sw.fit)
    assert ("limits are at 95%" in sw.table(analysis_result).caption) == (analyze is not sw.fit)


def test_constant_quantities_have_no_error():
    derived = {
        "one": lambda Om, h: (Om + h) - Om - h + 1,
        "zero": lambda Om, h: (Om + h) - Om - h,
        "small": lambda Om: 1e-20 * Om,
        "offset": lambda Om: 1e6 + Om,
    }
    problem = sw.load_problem("Mirage", "DESI_DR2+CMB", derived=derived)
    for analysis_result in (sw.fit(problem, seed=1), sw.bootstrap(problem, 50, seed=1)):
        assert [analysis_result[name].error for name in ("one", "zero", "zcross")] == [None] * 3
        # w = w0 - 3.66 (1 + w0) z / (1 + z) is -1 at z = 1 / 2.66.
        assert analysis_result.quote("zcross") == f"{1 / 2.66:.3g}"
        assert analysis_result["small"].error / 1e-20 == pytest.approx(
            analysis_result.errors["Om"], rel=0.02
        )
        assert analysis_result["offset"].error == pytest.approx(
            analysis_result.errors["Om"], rel=0.02
        )


def test_data_count_is_shown_with_every_bic(result):
    results = [sw.fit(sw.load_problem("LCDM", "DESI_DR2"), seed=1), result]
    table = sw.table(results, [], criteria=["bic", "chi2"])
    assert table.text.headers[2:] == ["ΔBIC", "N", "Δχ²"]
    assert [row[3] for row in table.text.rows] == ["13", "13"]
    assert r"$\Delta$BIC & $N$" in table.latex
    row = list(csv.DictReader(table.csv.splitlines()))[1]
    assert float(row["delta_bic"]) == pytest.approx(
        float(row["delta_chi2"]) + np.log(int(row["n_data"]))
    )
    (group,) = compare_results([result])
    _, headers, (cells,) = build_group_tables(group)[-1]
    assert cells[headers.index("BIC") + 1] == "13"
    assert build_records([group])[0]["n_data"] == 13
    assert "with N = 13" in result.build_details()[-1]
    assert "n_data: 13" in format_summary(result)
    assert "N" not in sw.table(results).text.headers


def test_null_model_name_resolves_to_problem_with_same_data():
    shared = {"mnu": 0.1, "Ok": (-0.2, 0.2)}
    problem = sw.load_problem("wCDM", "DESI_DR2", parameters=shared | {"w": (-2, 0)})
    null = sw.load_problem("LCDM", "DESI_DR2", parameters=shared)
    assert substitute_model(problem, "LCDM").spec.identity == null.spec.identity
    by_name, by_problem = (
        sw.significance(null_model, problem, 10, seed=1) for null_model in ("LCDM", null)
    )
    assert by_name.delta_chi2 == by_problem.delta_chi2


def test_common_argument_forms_are_accepted(result):
    cases = sw.leave_out(result.problem, ["DESI_DR2"], null="LCDM", seed=1).cases
    assert cases["nothing"].delta_chi2 == pytest.approx(9.04 - 10.27, abs=0.02)
    assert len(sw.plot(result, ["w", "q"]).axes) == 2
    assert f"{result['Om']:.2f}" == "0.30"
    assert result.quote("h0") == result.quote("H0")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.quote("Omega_matter"), "unknown quantity 'Omega_matter'"),
        (lambda result: result.quote(["w"]), "quantity: expected a name, got ['w']"),
        (lambda result: result["w"].interval("95%"), "level: expected a probability"),
        (lambda result: result.save(None), "stem: expected a path, got None"),
        (lambda result: sw.load(result), "path: expected a path"),
        (lambda result: sw.table(result.problem), "results: expected a result"),
        (lambda result: sw.table(result, result), "quantities: expected a list of names"),
        (lambda result: sw.table(result, labels=["a"]), "labels: expected a dict"),
        (lambda result: sw.plot(result, result), "what: expected a list of names"),
        (lambda result: sw.plot(result, "data", problem="LCDM"), "problem: expected a Problem"),
        (lambda result: sw.plot(result, "w", reference="LCDM"), "reference: expected a result"),
        (lambda result: sw.plot(result, "w", z="low"), "z: expected numbers, got 'low'"),
        (lambda result: sw.plot(result, size=5), "size: expected (width, height) in inches, got 5"),
        (lambda result: sw.bootstrap(result), "problem: expected a Problem"),
        (
            lambda result: sw.bootstrap(result.problem, progress=True),
            "progress: expected a function",
        ),
        (lambda result: sw.significance("LCDM", "wCDM"), "alternative: expected a Problem"),
        (lambda result: sw.leave_out(result.problem, null="LCMD"), "did you mean 'LCDM'"),
        (
            lambda result: sw.mock_study(result.problem, result.best_point),
            "fiducial: expected a dict",
        ),
        (lambda result: sw.define_likelihood(chi2=abs, parameters=["a"]), "parameters: expected a"),
        (lambda result: sw.define_likelihood(chi2=abs, n_data=-3), "n_data: expected an integer"),
        (lambda result: sw.fit("LCDM"), "problem: expected a Problem"),
        (lambda result: sw.sample(result.problem, 1000), "analyzer: expected the name"),
        (lambda result: sw.load_problem("LCDM", None), "datasets: expected names"),
        (lambda result: sw.load_cobaya(None), "info: expected a dict or the path"),
        (lambda result: result.problem.predict("H", 1, result), "points: expected numbers"),
    ],
)
def test_invalid_argument_raises_input_error(call, message, result):
    with pytest.raises(sw.InputError, match=re.escape(message)):
        call(result)
