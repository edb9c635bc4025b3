"""A mock study (eagle paper, sections 3 to 6): accuracy, precision and coverage of each method."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from ...core.arrays import Array, Indices
from ...core.citations import EAGLE_PAPER
from ...core.errors import InputError, match_name, prefix_input_errors
from ...core.parameters import parse_numbers, split_tokens
from ...core.problem import Problem
from ...core.settings import Count
from ...core.storage import Arrays
from ...optimizers.catalog import OPTIMIZERS
from ...samplers.catalog import SAMPLERS
from ..analyzer import AnalysisContext
from ..confidence_levels import ONE_SIGMA, TWO_SIGMA, compute_wilks_threshold
from ..fit import center_on_fit
from . import mock_methods
from .mock_runs import MockMethod, MockRunner, draw_mocks
from .problem_batch import ProblemBatch, build_parameter_quantity, require_residuals
from .refit import GLOBAL_REFITTER, PILOT_TASK_COUNT, Refitter
from .results import MockStudy
from .run_state import Estimator, RefitCount, RunState, get_competing_minima, is_multimodal

#: The derived quantities that a study reports in addition to the parameters.
_DERIVED_NAMES = ("H0", "S8")
#: The methods that are implemented for batches of mocks. Other samplers run one mock at a time.
_BATCHED_METHODS = {
    "fisher": mock_methods.estimate_with_fisher,
    "mcmc": mock_methods.estimate_with_mcmc,
}


def read_fiducial(problem: Problem, fiducial: Mapping[str, Any]) -> dict[str, float]:
    """Validate the entries of the [fiducial] section, and return them by parameter name."""
    values = {}
    for key, value in fiducial.items():
        with prefix_input_errors(f"[fiducial] {key}"):
            name = match_name(key, problem.names, "free parameter")
            (values[name],) = parse_numbers([value])
            low, high = problem.domain.reach[problem.names.index(name)]
            if not low <= values[name] <= high:
                raise InputError(f"expected a value within {low:g}, {high:g}, got {values[name]:g}")
    return values


def _parse_budgets(text: str) -> list[int]:
    budgets = parse_numbers(split_tokens(text))
    if any(budget < 1 or budget % 1 for budget in budgets):
        raise InputError(f"expected positive integer numbers of evaluations, got {text!r}")
    return [int(budget) for budget in budgets]


class Mocks(Estimator, frozen=True):
    """Forecasts, accuracy and coverage."""

    citations = (EAGLE_PAPER,)

    result_class = MockStudy
    input_section = "fiducial"
    text_readers: ClassVar = {"methods": split_tokens, "budget_scan": _parse_budgets}

    #: Number of mocks.
    n: Annotated[int, msgspec.Meta(ge=1, le=10**5)] = 500
    #: `fisher`, samplers, and optimizers, which bootstrap each mock.
    methods: tuple[str, ...] = ("fisher",)
    #: Number of bootstrap refits per mock, for each optimizer in `methods`.
    refits: RefitCount = 200
    #: Budgets at which each optimizer also bootstraps the first mock, with `scan_refits` refits.
    budget_scan: tuple[Count, ...] = ()
    scan_refits: RefitCount = 1000

    def get_method_names(self) -> list[str]:
        """Return the canonical names of the selected methods, without duplicates."""
        valid_names = ("fisher", *SAMPLERS, *OPTIMIZERS)
        requested_names = [self.method] if self.method else self.methods or [""]
        with prefix_input_errors("methods"):
            return list(
                dict.fromkeys(match_name(name, valid_names, "method") for name in requested_names)
            )

    def find_unused_keys(self) -> list[str]:
        in_use = {
            "methods": not self.method,
            "refits": bool(self.get_optimizer_names()),
            "scan_refits": bool(self.budget_scan),
        }
        return self.find_changed_keys(*(key for key, is_used in in_use.items() if not is_used))

    def get_optimizer_names(self) -> list[str]:
        return [name for name in self.get_method_names() if name in OPTIMIZERS]

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        require_residuals(problem, "a mock study")
        read_fiducial(problem, context.parameter_inputs)
        if self.budget_scan and not self.get_optimizer_names():
            raise InputError(
                f"budget_scan: requires an optimizer in methods, got {self.get_method_names()}"
            )

    def run(self, state: RunState) -> MockStudy:
        true_point = self._find_true_point(state)
        point = dict(zip(state.problem.names, true_point[:, 0].tolist(), strict=True))
        problem = state.problem = center_on_fit(state.problem, state.best.replace(best_fit=point))
        derived = {
            name: value
            for name, value in problem.derived(true_point[:, 0]).items()
            if name in _DERIVED_NAMES
        }
        fiducial = point | derived
        runner = MockRunner(
            problem, true_point, fiducial, state.seed, self._build_methods(state), Refitter()
        )
        pilot = ProblemBatch(
            problem, runner.true_rows + problem.draw_noise(state.rng, PILOT_TASK_COUNT)
        )
        guesses = np.concatenate(
            (true_point[..., None], get_competing_minima(state.best)[..., 1:]), axis=2
        )
        guesses = guesses if is_multimodal(guesses) else guesses[..., :1]
        runner.refitter = state.select_refitter(pilot, guesses, prefer_user_choice=False)
        has_population_method = any(refitter.method for refitter in state.refitters.values())
        chunk_size = (
            max(1, 600 // self.refits if has_population_method else 25) if problem.is_cheap else 1
        )
        arrays = state.workers.run_stage(
            "mocks", runner, self.n, chunk_size, self.get_method_names() != ["fisher"]
        )
        unconverged_count = (~arrays["rested"]).sum()
        state.report_failures(unconverged_count, self.n, "best fits to mocks did not converge")
        per_mock = {}
        for name in runner.methods:
            keys = ("mean", "sd", "in_68", "in_95", "d0", "failed")
            per_mock[name] = {key: arrays[f"{name} {key}"].astype(float) for key in keys}
            failure_count = int(per_mock[name]["failed"].sum())
            if name in OPTIMIZERS:
                state.report_failures(
                    failure_count, self.n * self.refits, f"refits of {name} failed"
                )
            else:
                state.report_failures(failure_count, self.n, f"runs of {name} failed")
        is_covered = [
            arrays["delta_chi2"] <= compute_wilks_threshold(level)
            for level in (ONE_SIGMA, TWO_SIGMA)
        ]
        coverage = np.mean(is_covered, axis=1).T.tolist()
        return state.build_result(
            MockStudy,
            list(state.refitters.values()),
            fiducial=fiducial,
            per_mock=per_mock,
            d0_datasets=runner.d0_datasets,
            profile_coverage=dict(zip(problem.names, coverage, strict=True)),
            first_covariance={name: arrays[f"{name} covariance"][0] for name in runner.methods},
            budget_scan=self._scan_budgets(state, runner),
        )

    def _find_true_point(self, state: RunState) -> Array:
        """Return the best fit (d, 1) to the real data, with the fiducial values fixed."""
        problem, guesses = state.problem, get_competing_minima(state.best)
        values = read_fiducial(problem, state.context.parameter_inputs)
        if not values:
            return guesses[..., 0]
        fixed_values = [
            (build_parameter_quantity(problem, name), np.array([value]))
            for name, value in values.items()
        ]
        refitter = GLOBAL_REFITTER if problem.is_cheap else Refitter()
        refits = refitter.fit_batch(
            ProblemBatch(problem, fixed_values=fixed_values), guesses, state.rng
        )
        if not np.isfinite(refits.chi2[0]):
            raise InputError(f"[fiducial] the model is unphysical at {values}")
        return refits.points

    def _build_methods(self, state: RunState) -> dict[str, MockMethod]:
        methods: dict[str, MockMethod] = {}
        for name in self.get_method_names():
            if name in state.refitters:
                methods[name] = partial(
                    mock_methods.estimate_with_bootstrap, state.refitters[name], self.refits
                )
            else:
                methods[name] = _BATCHED_METHODS.get(name) or partial(
                    mock_methods.estimate_with_sampler, name
                )
        return methods

    def _scan_budgets(self, state: RunState, runner: MockRunner) -> list[dict[str, Any]]:
        """Bootstrap the first mock with each optimizer and budget (eagle paper, Table 2)."""
        cases = [
            refitter._replace(max_evaluations=budget)
            for refitter in state.refitters.values()
            for budget in self.budget_scan
        ]
        if not cases:
            return []
        offsets = runner.true_rows + draw_mocks(state.problem, state.seed, np.zeros(1, np.intp))[0]
        best, refit_count = runner.fit_mocks(offsets, state.rng), self.scan_refits

        def bootstrap_case(tasks: Indices, rng: np.random.Generator) -> Arrays:
            refitter, start_time = cases[tasks[0]], time.thread_time()
            estimates = mock_methods.estimate_with_bootstrap(
                refitter, refit_count, runner.problem, offsets, best, rng
            )
            seconds, summary = (
                time.thread_time() - start_time,
                runner.summarize_samples(estimates.samples[0]),
            )
            return {
                "prec": np.array([summary["sd"] / np.abs(summary["mean"])]),
                "seconds": np.array([seconds]),
                "failed": estimates.failed,
                "evaluations": np.array([estimates.evaluations]),
            }

        arrays = state.workers.run_stage("budgets", bootstrap_case, len(cases), 1, is_slow=True)
        failure_count = arrays["failed"].sum()
        state.report_failures(
            failure_count, refit_count * len(cases), "refits of the budget scan failed"
        )
        return [
            {
                "method": case.name,
                "max_evaluations": case.max_evaluations,
                "prec": dict(zip(runner.fiducial, prec.tolist(), strict=True)),
                "seconds": float(seconds),
            }
            for case, prec, seconds in zip(cases, arrays["prec"], arrays["seconds"], strict=True)
        ]
