"""Results that version 0.2.0 saved with a user's functions match present results and problems."""

import json
from pathlib import Path

import pytest

import simplemc_swarm as sw
from simplemc_swarm.inference.comparison import compare_results
from simplemc_swarm.inference.provenance import is_result_of

from .user_functions import create_function_problem, load_user_problem

SAVED_DIRECTORY = Path(__file__).with_name("saved_by_0.2.0")
MODELS = ("LCDM", "wCDM", "mine")
pytestmark = pytest.mark.usefixtures("disabled_rendering")


def load_saved_result(name):
    return sw.load(SAVED_DIRECTORY / name)


def get_delta_chi2(null, alternative):
    return compare_results([null, alternative], with_wilks=False)[1].rows[0].differences.get("chi2")


@pytest.mark.parametrize("name", [*MODELS, "function"])
def test_stored_values_are_loaded(name):
    record = json.loads((SAVED_DIRECTORY / f"{name}.json").read_text("utf-8"))
    result = load_saved_result(name)
    assert result.has_legacy_digests
    for key in ("best_fit", "errors", "chi2", "chi2_parts", "settings"):
        assert getattr(result, key) == record[key]


def test_saved_results_are_mutually_comparable():
    results = [load_saved_result(name) for name in MODELS]
    text = sw.table(results, ["Om"], criteria="chi2").text
    expected = [f"{result.chi2 - results[0].chi2:+z.2f}" for result in results[1:]]
    assert [row[-1] for row in text.rows] == ["", *expected]
    assert "check that those were equal" in text.caption


@pytest.mark.parametrize(
    ("saved_model", "new_model"), [("LCDM", "wCDM"), ("LCDM", "mine"), ("wCDM", "LCDM")]
)
def test_saved_and_new_results_compare_only_for_same_likelihood(saved_model, new_model):
    saved = load_saved_result(saved_model)
    same, other = (sw.fit(load_user_problem(new_model, mean), seed=1) for mean in (73, 72))
    assert get_delta_chi2(saved, same) == same.chi2 - saved.chi2
    assert get_delta_chi2(same, saved) == saved.chi2 - same.chi2
    assert get_delta_chi2(saved, other) is None


def test_saved_user_model_is_comparable_given_problem(tmp_path):
    results = [sw.fit(load_user_problem("LCDM"), seed=1), load_saved_result("mine")]
    groups = sw.compare(results, tmp_path / "both", problems=[load_user_problem("mine")]).groups
    assert groups[1].rows[0].differences["chi2"] == results[1].chi2 - results[0].chi2


@pytest.mark.parametrize("model", MODELS)
def test_saved_and_new_results_of_same_problem_form_one_group(model):
    assert (
        len(compare_results([load_saved_result(model), sw.fit(load_user_problem(model), seed=1)]))
        == 1
    )


def test_saved_result_is_accepted_only_with_matching_problem():
    saved, problem = load_saved_result("mine"), load_user_problem("mine")
    assert sw.plot(saved, "w", problem=problem).axes
    assert sw.bootstrap(problem, 10, best=saved, seed=1).chi2 == pytest.approx(saved.chi2, abs=0.01)
    for other in (load_user_problem("mine", mean=72), load_user_problem("mine", power=2)):
        with pytest.raises(sw.InputError, match="expected the model and data of the result"):
            sw.plot(saved, "w", problem=other)
        with pytest.raises(sw.InputError, match="best must be"):
            sw.bootstrap(other, 10, best=saved)


def test_different_function_with_same_minimum_does_not_match():
    assert is_result_of(load_saved_result("function"), create_function_problem())
    assert not is_result_of(load_saved_result("function"), create_function_problem(width=2))
