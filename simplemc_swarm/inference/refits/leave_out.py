"""Leave out each tracer, survey or data set in turn, and measure the parameter shifts."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import msgspec

from ...core.errors import InputError, match_name, prefix_input_errors
from ...core.formatting import TextTable, add_columns, format_optional, format_plus_minus
from ...core.parameters import split_tokens
from ...core.problem import Problem
from ..analyzer import AnalysisContext
from ..fit import run_global_fit
from ..fit_result import FitResult
from ..validation import find_refined_problem, validate_result
from .results import RefitResult
from .run_state import Estimator, RunState

#: Maximum number of parts to leave out, each of which needs a global fit.
_MAX_CASE_COUNT = 300


class LeaveOutCase(msgspec.Struct, frozen=True):
    """The fit without one part of the data.

    Attributes:
        n_data: The number of remaining data points.
        chi2: The minimum χ².
        best_fit: The values by parameter, omitting those that the remaining data do not constrain.
        errors: The errors of those parameters; None where there is none.
        delta_chi2: This model's χ² minus the null's on the same data; None without a null model.
    """

    n_data: int
    chi2: float
    best_fit: dict[str, float]
    errors: dict[str, float | None]
    delta_chi2: float | None


class LeaveOutResult(RefitResult, frozen=True, kw_only=True):
    """The fit to all the data, and the fits that each omit one part.

    Attributes:
        cases: The fits by the omitted part, such as ``"DESI_DR2 LRG2"``. The first, "nothing", is
            the fit to all the data.
    """

    is_comparable = False

    cases: dict[str, LeaveOutCase]

    def __repr__(self) -> str:
        return f"<LeaveOutResult: {', '.join(list(self.cases)[1:])}>"

    def shifts(self, without: str) -> dict[str, float]:
        """Return the shift of each parameter, in σ of the fit to all the data.

        Args:
            without: A key of `cases`.
        """
        case = self.cases[match_name(without, self.cases, "part")]
        return {
            name: (case.best_fit[name] - self.best_fit[name]) / error
            for name, error in self.errors.items()
            if error and name in case.best_fit
        }

    def describe_convergence(self) -> str:
        return f"a global search for each of {len(self.cases)} fits"

    def build_csv_blocks(self) -> list[dict[str, Any]]:
        rows = []
        for key, case in self.cases.items():
            row = {"without": key, "n_data": case.n_data, "chi2": case.chi2}
            row["delta_chi2"], shifts = case.delta_chi2, self.shifts(key)
            for name, value in case.best_fit.items():
                add_columns(
                    row, name, {"": value, "_error": case.errors[name], "_shift": shifts.get(name)}
                )
            rows.append(row)
        return rows

    def build_tables(self) -> list[TextTable]:
        names, fit_rows, shift_rows = list(self.best_fit), [], []
        for key, case in self.cases.items():
            cells = [
                format_plus_minus(case.best_fit.get(name), case.errors.get(name)) for name in names
            ]
            delta_chi2, shifts = format_optional(case.delta_chi2, "+z.2f"), self.shifts(key)
            fit_rows.append([key, str(case.n_data or ""), *cells, f"{case.chi2:.2f}", delta_chi2])
            shift_rows.append(
                [key, *(format_optional(shifts.get(name), "+z.2f") for name in names)]
            )
        headers = ["without", "data", *names, "χ²", f"Δχ² from {self.options['null']}"]
        return [
            TextTable(
                "Best fits, each without one part of the data", headers, fit_rows
            ).without_empty_columns(),
            TextTable(
                "Shifts, in σ of the fit to all the data", ["without", *names], shift_rows[1:]
            ),
        ]


class _Part(NamedTuple):
    """A part of the data to leave out."""

    name: str
    #: The data sets that remain, each with the labels of the rows to omit from it.
    selection: dict[str, list[str]]


class LeaveOut(Estimator, frozen=True):
    """Fits that each leave out a tracer, a survey or a data set."""

    result_class = LeaveOutResult
    model_key = "null"
    text_readers: ClassVar = {"datasets": lambda text: split_tokens(text.replace("+", " "))}

    #: The data sets whose parts are left out. By default, each data set whose rows have names, and
    #: then each data set as a whole.
    datasets: tuple[str, ...] = ()
    #: The name of a model to compute Δχ² against.
    null: str | None = None

    def find_unused_keys(self) -> list[str]:
        return self.find_changed_keys("method")

    def applies_to(self, problem: Problem) -> bool:
        return set(map(str.lower, self.datasets)) <= {term.name.lower() for term in problem.terms}

    def _generate_parts(self, problem: Problem) -> Iterator[_Part]:
        """Yield the parts to leave out: labeled rows first, and then whole data sets."""
        labels = {term.name: term.labels for term in problem.data_terms}
        with prefix_input_errors("datasets"):
            selected_names = [match_name(name, labels, "data set") for name in self.datasets]
        labeled_names = [
            name
            for name, row_labels in labels.items()
            if row_labels and not row_labels[0].startswith("z=")
        ]
        all_datasets: dict[str, list[str]] = {name: [] for name in labels}
        for name in selected_names or (labeled_names if len(labels) > 1 else labels):
            if len(labels[name]) > 1:
                yield from (
                    _Part(f"{name} {label}", all_datasets | {name: [label]})
                    for label in labels[name]
                )
            elif selected_names:
                raise InputError(f"datasets: {name} has no separately labeled rows to leave out")
        for name in labels if len(labels) > 1 and not selected_names else ():
            yield _Part(name, {other: [] for other in labels if other != name})

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        parts = list(self._generate_parts(problem))
        if not 0 < len(parts) <= _MAX_CASE_COUNT:
            raise InputError(
                f"datasets: expected 1 to {_MAX_CASE_COUNT} parts to leave out, got {len(parts)}"
            )
        if context.other_problem and not context.other_problem.spec.has_data_of(problem.spec):
            raise InputError(
                "the two models must be fitted to the same data sets, with the same options; "
                f"got {context.other_problem.spec.datasets!r} and {problem.spec.datasets!r}"
            )
        problem.select_datasets(parts[0].selection)

    def run(self, state: RunState) -> LeaveOutResult:
        def fit_problem(problem: Problem, name: str) -> FitResult:
            """Fit `problem` globally and validate the fit. `name` is the omitted part."""
            fit = run_global_fit(problem, state.seed, self.nproc)
            if refined := find_refined_problem(problem, fit.best_point[:, None]):
                problem, fit = refined, run_global_fit(refined, state.seed, self.nproc)
            fit = validate_result(fit, problem)
            state.workers.n_evaluations += fit.n_evaluations
            if not fit.converged:
                state.warnings.append(
                    f"without {name}, the fit of {fit.spec.model} did not converge"
                )
            return fit

        def is_determined(fit: FitResult, key: str) -> bool:
            """Return whether the data determine the best-fit value of parameter `key`.

            A fit along a flat direction can end on a bound by chance, so a parameter without an
            error counts only if it has the same status in the fit to all the data.
            """
            has_same_status = fit.status.get(key) == state.best.status.get(
                key
            ) and not fit.format_status(key)
            return bool(fit.errors[key]) or has_same_status

        def build_case(name: str, fit: FitResult, null: Problem | None) -> LeaveOutCase:
            values = {key: value for key, value in fit.best_fit.items() if is_determined(fit, key)}
            delta_chi2 = fit.chi2 - fit_problem(null, name).chi2 if null else None
            errors = {key: fit.errors[key] for key in values}
            return LeaveOutCase(fit.n_data, fit.chi2, values, errors, delta_chi2)

        null, parts = state.context.other_problem, list(self._generate_parts(state.problem))
        cases = {"nothing": build_case("nothing", state.best, null)}
        for number, (name, selection) in enumerate(parts, 1):
            if state.context.progress:
                state.context.progress(f"without {name}, {number} of {len(parts)}")
            try:
                problem, reduced_null = (
                    state.problem.select_datasets(selection),
                    null and null.select_datasets(selection),
                )
            except InputError as error:
                state.warnings.append(f"{name} cannot be left out: {error}")
                continue
            cases[name] = build_case(name, fit_problem(problem, name), reduced_null)
        return state.build_result(LeaveOutResult, [], cases=cases)
