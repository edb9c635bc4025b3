"""Cobaya's inputs as problems, against analytic answers."""

import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.parallel import checkpoint
from tools import sweep_cobaya_inputs

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

YAML = """
likelihood:
  first: "lambda a, b: -((a + b - 1) / 0.1) ** 2 / 2"
  second: "lambda a: -((a - 0.2) / 0.3) ** 2 / 2"
params:
  a: {prior: {min: -5, max: 5}, ref: 0, proposal: 0.3, latex: \\alpha}
  b: {prior: {dist: norm, loc: 0.5, scale: 0.2}}
  total: {derived: "lambda a, b: a + b"}
prior:
  wall: "lambda a: 0 if a < 4 else -np.inf"
sampler: {mcmc: }
output: never
"""
DESIGN = np.array([[1 / 0.1, 1 / 0.1], [1 / 0.3, 0], [0, 1 / 0.2]])
EXPECTED_BEST_FIT = np.linalg.lstsq(DESIGN, [1 / 0.1, 0.2 / 0.3, 0.5 / 0.2], rcond=None)[0]
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN)


@pytest.mark.usefixtures("eager_workers")
def test_ini_file_fits_and_profiles_cobaya_input():
    Path("in.yaml").write_text(YAML)
    text = "[custom]\ncobaya = in.yaml\nanalyzername = peoa, profile\naddDerived = True\nseed = 1\n"
    Path("a.ini").write_text(text + "[profile]\nparameters = a\nnproc = 2\nplots = False")
    fit, profile = sw.run("a.ini").results.values()
    assert fit.best_point == pytest.approx(EXPECTED_BEST_FIT, abs=1e-4)
    assert list(fit.chi2_parts) == ["first", "second", "prior_wall", "prior_b"]
    assert fit["total"].error == pytest.approx(COVARIANCE.sum() ** 0.5, rel=1e-3)
    assert profile["a"].interval() == pytest.approx(
        EXPECTED_BEST_FIT[0] + np.array([-1, 1]) * COVARIANCE[0, 0] ** 0.5, abs=2e-3
    )
    assert not list(Path().glob("never*"))


def test_any_prior_keeps_its_shape_and_its_normalization():
    prior = {"dist": "expon", "scale": 2}
    info = {"likelihood": {"tilt": lambda a: -a}, "params": {"a": {"prior": prior}}}
    result = sw.sample(sw.load_cobaya(info), "importance", seed=1)
    assert (result.mean["a"], result.log_evidence) == pytest.approx(
        (2 / 3, np.log(1 / 3)), abs=0.04
    )


def test_fit_with_theory_code_resumes_to_same_result(monkeypatch):
    from cobaya.theory import Theory

    class Idle(Theory):
        def calculate(self, state, want_derived=True, **values):
            state["derived"] = {"twice": 2 * values["a"]}

    Idle.params = {"a": None, "twice": {"derived": True}}
    info = {
        "theory": {"idle": Idle},
        "likelihood": {"own": {"external": lambda a, b: -((a - 1) ** 2) - (b - a**2) ** 2}},
        "params": {name: {"prior": {"min": -3, "max": 3}} for name in "ab"},
    }
    problem, lines = sw.load_cobaya(info), []

    def raise_interrupt(line):
        lines.append(line)
        if len(lines) == 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        sw.fit(problem, checkpoint="run", progress=raise_interrupt)
    assert Path("run.resume").is_dir()
    resumed = sw.fit(problem, checkpoint="run")
    assert resumed.best_fit == sw.fit(problem, seed=resumed.seed).best_fit
    assert resumed["twice"].value == pytest.approx(2, abs=0.01)
    assert resumed.n_evaluations < 1300


def test_invalid_input_raises_input_error():
    with pytest.raises(sw.InputError, match="Cobaya cannot use this input"):
        sw.load_cobaya({"likelihood": {"own": "lambda c: c"}, "params": {"a": {"prior": [0, 1]}}})


def test_mpi_gives_same_fit():
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not launcher:
        pytest.skip("needs the mpich package")
    # A broadcast of an input above MPI's eager limit would block until every rank joined it.
    padding = f"post: {{suffix: {'x' * 100_000}}}\n"
    theory = "theory:\n  cobaya.theory.Theory: {input_params: [a]}"
    Path("in.yaml").write_text(YAML + padding + theory)
    Path("a.ini").write_text("[custom]\ncobaya = in.yaml\nseed = 1")
    (serial_result,) = sw.run("a.ini", "custom.chainsdir=alone").results.values()
    command = [launcher, "-n", "3", sys.executable, Path(__file__).parents[2] / "driver.py"]
    process = subprocess.run([*command, "a.ini"], capture_output=True, timeout=120)
    assert process.returncode == 0, process.stderr
    assert sw.load(next(Path("chains").glob("*.json"))).best_fit == serial_result.best_fit


UNIT_PRIOR = {"prior": {"min": 0, "max": 1}}


@pytest.mark.parametrize("kind", ["two_modes", "periodic", "narrowed_truncated", "fixed"])
def test_generated_input_matches_its_analytic_answer(kind):
    assert list(sweep_cobaya_inputs.find_mismatches(kind, seed=2, nsamp=1000)) == []


@pytest.mark.parametrize("keys", [{}, {"max_evaluations": 400}, {"method": "maxlike"}])
@pytest.mark.parametrize("proposal", [1e-6, 0.01])
def test_narrow_proposal_leaves_errors_unchanged(proposal, keys):
    entry = {"prior": {"min": -50, "max": 50}, "ref": 0.1, "proposal": proposal}
    likelihood = {"ridge": "lambda x, y: -((x - y) / 0.1) ** 2 / 2 - y**2 / 2"}
    problem = sw.load_cobaya({"likelihood": likelihood, "params": {"x": entry, "y": entry}})
    result = sw.fit(problem, seed=1, **keys)
    assert result.errors == pytest.approx({"x": np.hypot(1, 0.1), "y": 1}, rel=1e-4)
    assert result.n_evaluations <= keys.get("max_evaluations", np.inf)


def test_lower_minimum_outside_starting_region_is_best_fit():
    problem = sw.load_cobaya(
        {
            "likelihood": {"modes": "lambda x: np.logaddexp(-((x - 1) ** 2), 2 - (x - 30) ** 2)"},
            "params": {"x": {"prior": {"min": -50, "max": 50}, "ref": 1, "proposal": 0.5}},
        }
    )
    result = sw.fit(problem, seed=1)
    assert [basin.point["x"] for basin in result.basins] == pytest.approx([30, 1], abs=0.01)
    assert result.converged
    assert "too low to search the whole bounds of x" in str(
        sw.fit(problem, seed=1, max_evaluations=300).warnings
    )


@pytest.mark.parametrize(
    ("prior", "constraints", "expected"),
    [
        ("lambda x, y: 0.0 if x > y else -np.inf", [], 2 / 3),
        ("lambda x: 5 + np.log(x)", [], 2 / 3),
        ("lambda x: 5 + np.log(x)", ["x > y"], 3 / 4),
    ],
)
def test_evidence_is_normalized_for_external_prior(prior, constraints, expected):
    """The likelihood is x, so Z is the prior's mean of x."""
    info = {
        "likelihood": {"linear": "lambda x, y: np.log(x)"},
        "prior": {"external": prior},
        "params": {"x": UNIT_PRIOR, "y": UNIT_PRIOR},
    }
    problem = sw.load_cobaya(info).constrained(*constraints)
    result = sw.sample(problem, "importance", seed=1, nsamp=2000)
    assert result.log_evidence == pytest.approx(np.log(expected), abs=0.06)


def test_prior_of_fixed_parameter_is_not_part_of_chi2():
    params = {"x": UNIT_PRIOR, "y": {"prior": {"dist": "expon"}}}
    info = {"likelihood": {"sum": "lambda x, y: -x - y"}, "params": params}
    assert sw.load_cobaya(info, parameters={"y": 1}).chi2_parts([0.5]) == {"sum": 3}
    assert sw.load_cobaya(info, parameters={"x": (-1, 0.5)}).bounds[0].tolist() == [0, 0.5]
    with pytest.raises(sw.InputError, match=r"x: expected values within .* 0 to 1; got 2"):
        sw.load_cobaya(info, parameters={"x": 2})


def raise_above_half(x):
    if x > 0.5:
        raise ValueError("x is outside the table")
    return 0.0


@pytest.mark.parametrize(
    ("entries", "source"),
    [
        ({"likelihood": {"table": raise_above_half}}, "the Cobaya likelihood 'table'"),
        ({"prior": {"table": raise_above_half}}, "an external prior"),
        ({"params": {"x": UNIT_PRIOR, "y": {"derived": raise_above_half}}}, "a derived parameter"),
    ],
)
def test_exception_in_user_code_gives_one_error(entries, source, capfd):
    info = {"likelihood": {"flat": "lambda x: 0.0"}, "params": {"x": UNIT_PRIOR}} | entries
    with pytest.raises(sw.FitError, match=f"{source}.* ValueError at x = .*outside the table"):
        sw.fit(sw.load_cobaya(info), seed=1)
    assert capfd.readouterr() == ("", "")


def load_failing_theory(max_valid_x, returns_false=False):
    """Return a Gaussian, x = 0.4 ± 0.05, whose theory code fails above `max_valid_x`."""
    from cobaya.theory import Theory

    class Solver(Theory):
        def calculate(self, state, want_derived=True, **values):
            if values["x"] > max_valid_x and not returns_false:
                raise ValueError("the integration diverged")
            return bool(values["x"] <= max_valid_x)

    return sw.load_cobaya(
        {
            "theory": {"solver": {"external": Solver, "input_params": ["x"]}},
            "likelihood": {"gaussian": "lambda x: -((x - 0.4) / 0.05) ** 2 / 2"},
            "params": {"x": UNIT_PRIOR},
        }
    )


def test_theory_that_always_fails_shows_its_message():
    with pytest.raises(sw.FitError, match=r"theory 'solver' .* the integration diverged"):
        sw.fit(load_failing_theory(-1), seed=1)


@pytest.mark.parametrize("returns_false", [False, True])
@pytest.mark.parametrize(
    ("max_valid_x", "is_converged"), [(0.35, False), (0.47, False), (0.7, True)]
)
def test_theory_failure_near_result_prevents_convergence(max_valid_x, is_converged, returns_false):
    problem = load_failing_theory(max_valid_x, returns_false)
    message = "returned False" if returns_false else "the integration diverged"
    for result in (sw.fit(problem, seed=1), sw.sample(problem, "importance", seed=1, nsamp=1000)):
        assert result.converged == is_converged
        assert is_converged or message in str(result.warnings)


def test_loading_leaves_logging_and_excepthook_unchanged():
    def get_global_state():
        root = logging.root
        return root.level, root.handlers.copy(), root.manager.disable, sys.excepthook

    Path("in.yaml").write_text(YAML)
    expected = get_global_state()
    problem = sw.load_cobaya("in.yaml")
    problem.chi2(problem.start)
    assert get_global_state() == expected
