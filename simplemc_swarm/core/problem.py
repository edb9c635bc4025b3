"""`Problem`: parameters, bounds and a vectorized χ².

It is the only interface between the two halves of the package: the inference methods do not depend
on cosmology, and the physics does not depend on the methods.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Array, Indices, build_consecutive_slices, nan_to_inf, sum_squares
from .code_digest import compute_code_digest
from .constraints import (
    Constraint,
    UnknownQuantityError,
    build_function_constraint,
    linearize_constraint,
    parse_constraint,
)
from .domain import Domain
from .errors import InputError, match_name, prefix_input_errors, require_type
from .model_interface import BatchFunction, Physics
from .parameters import PERIOD_TOLERANCE, Parameter, ParameterSpace, parse_numbers
from .periodicity import ANGLE_PERIODS, TRIAL_COUNT, is_chi2_periodic
from .spec import ProblemSpec

#: Maximum number of points per evaluation. It limits memory use, and keeps temporary arrays in the
#: CPU cache.
MAX_CHUNK_POINTS = 1024
#: With many rows, chunks shrink toward this number of array elements, which the allocator reuses.
_TARGET_CHUNK_ELEMENTS = 1 << 15
#: Maximum number of array elements in a chunk.
_MAX_CHUNK_ELEMENTS = 1 << 20

#: One point or many: an array in the order of the parameters, or values by name.
type Points = ArrayLike | Mapping[str, ArrayLike]
#: A (low, high) pair for each parameter, by name or in order.
Bounds = Mapping[str, tuple[float, float]] | Sequence[tuple[float, float]]


class EvaluationCost(IntEnum):
    """The cost class of one χ² evaluation. A problem has the highest class among its components."""

    #: Microseconds per point in a batch. Searches are repeated as a check, and run in one process.
    VECTORIZED = 0
    #: Much slower, as when a Python function is called for each point.
    PER_POINT = 1
    #: Milliseconds or more per point, in a solver whose errors make χ² noisy. Fewer searches run.
    EXTERNAL_SOLVER = 2


class LikelihoodTerm(NamedTuple):
    """The contribution of one data set or prior to χ².

    `rows` is the number of rows that it adds to the problem's output, and `n_data` is its number of
    data points.
    """

    name: str
    rows: int
    n_data: int
    is_prior: bool = False
    #: Describes how the data were read or which cuts were applied.
    note: str = ""
    #: Degrees of freedom of its χ² at the true parameters; 0 if it has no χ² distribution.
    degrees_of_freedom: int = 0
    #: Whether the rows are whitened residuals. Otherwise the term has one row, which is its χ².
    is_residuals: bool = True
    #: Number of rows of its intermediate arrays, if that exceeds `rows`. It limits the chunk size.
    working_rows: int = 0
    #: Labels of the tracers, surveys or redshifts that can be excluded from the term.
    labels: tuple[str, ...] = ()


class Problem:
    """A χ² function with bounds, from `load_problem`, `from_residuals` or `from_chi2`.

    Attributes:
        names: The names of the d free parameters, in the order of a point's coordinates.
        bounds: The bounds of their flat prior, (d, 2).
        start: Their starting values, (d,).
        n_data: The number of data points; 0 if it is unknown for any data set.
        spec: The definition of the problem, as plain data.
    """

    #: Number of problem variants (tasks) in a `ProblemBatch`; 0 for a single problem.
    task_count = 0
    #: Builds the unconstrained problem for `select_datasets`; None if that is unsupported.
    subset_builder: Callable[[Mapping[str, Sequence[str]]], Problem] | None = None

    def __init__(
        self,
        parameters: Sequence[Parameter],
        terms: Sequence[LikelihoodTerm],
        evaluate: Callable[..., Array],
        *,
        cost: EvaluationCost = EvaluationCost.VECTORIZED,
        spec: ProblemSpec | None = None,
        physics: Physics | None = None,
        cautions: Sequence[str] = (),
    ) -> None:
        """Initialize an unconstrained problem.

        Args:
            parameters: The d free parameters.
            terms: The data sets and priors, in the order of their rows.
            evaluate: Maps points (d, n) to the rows (m, n) of `terms`; NaN if unphysical.
            cost: The cost class of `evaluate`.
            spec: The definition of the problem. Its parameter fields and notes are set here.
            physics: Provides derived quantities, predictions and plot data.
            cautions: Warnings that every result of this problem includes.
        """
        if not parameters:
            raise InputError("every parameter is fixed, so there is nothing to fit")
        self.terms, self.cost, self.cautions = tuple(terms), cost, tuple(cautions)
        self.physics, self.spec = physics or Physics(), spec or ProblemSpec()
        self.spec = self.spec.replace(notes={term.name: term.note for term in terms if term.note})
        self.constraints: tuple[Constraint, ...] = ()
        self._set_parameters(parameters)
        self._evaluate = self._evaluate_unconstrained = evaluate
        counts = [term.n_data for term in self.data_terms]
        self.n_data = sum(counts) if all(counts) else 0
        slices = build_consecutive_slices([term.rows for term in terms])
        self.rows_by_term = {term.name: rows for term, rows in zip(terms, slices, strict=True)}
        self.n_rows = sum(term.rows for term in terms)
        #: Whether each row is a residual, and not a χ².
        self.is_residual = np.repeat([t.is_residuals for t in terms], [t.rows for t in terms])
        self.least_squares = bool(self.is_residual.all())
        working_row_count = max(sum(term.working_rows for term in terms), self.n_rows, 1)
        self._chunk_size = min(
            MAX_CHUNK_POINTS,
            max(_TARGET_CHUNK_ELEMENTS // working_row_count, 128),
            max(_MAX_CHUNK_ELEMENTS // working_row_count, 1),
        )

    def _set_parameters(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = tuple(parameters)
        self.names = tuple(p.name for p in parameters)
        self.labels = tuple(p.label or p.name for p in parameters)
        self.domain = Domain(parameters)
        self.bounds, self._is_periodic = self.domain.bounds, len(self.domain.periodic) > 0
        self.start = np.array([p.value for p in parameters], dtype=float)
        self.start.flags.writeable = False
        self.spec = self.spec.replace(
            labels={p.name: p.label for p in parameters},
            bounds=dict(zip(self.names, self.bounds.tolist(), strict=True)),
            reach={p.name: list(p.reach) for p in parameters if p.reach},
            periods={p.name: p.high - p.low for p in parameters if p.periodic},
            priors={p.name: list(p.prior) for p in parameters if p.prior},
            log_uniform=[p.name for p in parameters if p.is_log_uniform],
        )

    @classmethod
    def from_residuals(
        cls, residuals: BatchFunction, bounds: Bounds, *, cheap: bool = True
    ) -> Problem:
        """Create a least-squares problem from a residual function.

        Args:
            residuals: Maps points (n, d) to residuals divided by their errors, (n, m).
            bounds: A (low, high) pair for each parameter, by name or in order.
            cheap: False if evaluating one point takes more than about 0.1 ms.
        """
        parameters = _build_bounded_parameters(bounds)
        residual_shape = np.shape(residuals(np.array([[p.value for p in parameters]])))
        if len(residual_shape) != 2 or residual_shape[0] != 1:
            raise InputError(
                f"residuals must map shape (n, d) to (n, m); got {residual_shape} for n=1"
            )
        residual_count = residual_shape[1]

        def evaluate_rows(points: Array) -> Array:
            return np.asarray(residuals(points.T.copy()), dtype=float).T

        terms, cost = (
            [
                LikelihoodTerm(
                    "data", residual_count, residual_count, degrees_of_freedom=residual_count
                )
            ],
            EvaluationCost.VECTORIZED if cheap else EvaluationCost.PER_POINT,
        )
        spec = ProblemSpec(model_code=compute_code_digest(residuals))
        return cls(parameters, terms, evaluate_rows, cost=cost, spec=spec).with_detected_periods()

    @classmethod
    def from_chi2(
        cls, chi2: BatchFunction, bounds: Bounds, *, n_data: int = 0, cheap: bool = True
    ) -> Problem:
        """Create a problem from a χ² function.

        Args:
            chi2: Maps points (n, d) to -2 ln L, (n,).
            bounds: A (low, high) pair for each parameter, by name or in order.
            n_data: The number of data points, which BIC requires.
            cheap: False if evaluating one point takes more than about 0.1 ms.
        """
        cost = EvaluationCost.VECTORIZED if cheap else EvaluationCost.PER_POINT
        return build_function_problem(chi2, bounds, n_data, cost).with_detected_periods()

    def __repr__(self) -> str:
        terms = " + ".join(term.name for term in self.terms)
        return f"<Problem: {', '.join(self.names)} on {terms}>"

    @property
    def is_cheap(self) -> bool:
        return self.cost == EvaluationCost.VECTORIZED

    def chi2(self, points: Points) -> Any:
        """Return χ², including priors. It is inf where a point is unphysical.

        Args:
            points: Shape (n, d), or (d,) for one; or values by name, such as a `best_fit`.

        Returns:
            Shape (n,), or a float.
        """
        columns, is_single_point = self._convert_to_columns(points)
        values = self.compute_chi2(columns)
        return values.item() if is_single_point else values

    def chi2_parts(self, points: Points) -> dict[str, Any]:
        """Return the χ² of each data set and prior, by name. Their sum is `chi2`.

        Args:
            points: As for `chi2`; each value is then (n,), or a float.
        """
        columns, is_single_point = self._convert_to_columns(points)
        values = self._evaluate_in_chunks(self._compute_chunk_parts, columns)
        pairs = zip(self.rows_by_term, values, strict=True)
        return {name: float(row[0]) if is_single_point else row for name, row in pairs}

    def derived(self, points: Points, wanted: Collection[str] | None = None) -> dict[str, Any]:
        """Return derived quantities by name, such as H0 (km/s/Mpc), rd (Mpc), Age (Gyr) and q0.

        Args:
            points: As for `chi2`; each value is then (n,), or a float.
            wanted: The names of the required quantities. Others may be omitted, to save time.
        """
        columns, is_single_point = self._convert_to_columns(points)
        columns = self.domain.wrap_periodic(columns, self.bounds[:, 0])
        chunks = [
            columns[:, start : start + MAX_CHUNK_POINTS]
            for start in range(0, columns.shape[1], MAX_CHUNK_POINTS)
        ]
        with np.errstate(all="ignore"):
            parts = [self.physics.compute_derived(chunk, wanted) for chunk in chunks] or [{}]
        names = [name for name in parts[0] if all(name in part for part in parts)]
        values = {name: np.concatenate([part[name] for part in parts]) for name in names}
        return {name: float(row[0]) if is_single_point else row for name, row in values.items()}

    def predict(self, quantity: str, z: ArrayLike, points: Points) -> Array:
        """Predict a quantity at the redshifts `z`. It is NaN where the model has no solution.

        Args:
            quantity: E; H in km/s/Mpc; DM, DH, DA, DL or DV in Mpc; DM_over_rd, DH_over_rd or
                DV_over_rd; mu; fs8; dark energy's w, or its density relative to today; the
                deceleration q; the diagnostic Om; or a field's phi in reduced Planck units.
            z: Shape (k,), or one number.
            points: Shape (n, d), or (d,) for one; or values by name, such as a `best_fit`.

        Returns:
            Shape (n, k), without the axis of a single point or redshift.
        """
        columns, is_single_point = self._convert_to_columns(points)
        try:
            redshifts = np.asarray(z, dtype=float)
        except TypeError, ValueError:
            raise InputError(f"z: expected one or more redshifts, got {z!r:.60}") from None
        if redshifts.ndim > 1 or not redshifts.size:
            raise InputError(f"z must be a number or have shape (k,); got {redshifts.shape}")
        with np.errstate(all="ignore"):
            function = self.physics.build_predictor(quantity, redshifts.ravel())
        values = self._evaluate_in_chunks(function, columns).T.reshape(-1, *redshifts.shape)
        return np.asarray(values[0] if is_single_point else values)

    def constrained(self, *inequalities: str) -> Problem:
        """Return a copy of the problem that is unphysical wherever an inequality is violated.

        Args:
            *inequalities: Sums of parameters, derived quantities and numbers, such as
                ``"w + wa > -1"`` or ``"H0 > 71"``.
        """
        problem = self
        for text in inequalities:
            problem = problem.with_constraint(self._parse_inequality(text))
        return problem

    def select_datasets(self, selection: Mapping[str, Sequence[str]]) -> Problem:
        """Return the problem with the same model, priors and constraints on a subset of the data.

        Args:
            selection: Maps each data set to keep to the labels to exclude from it.
        """
        if self.subset_builder is None:
            raise InputError("selecting data sets requires a problem from load_problem")
        priors = {t.name: () for t in self.terms if t.is_prior and t.name in self.spec.sources}
        problem = self.subset_builder(priors | dict(selection))
        for text in self.spec.constraints:
            # A constraint may name a parameter that only the omitted data sets have.
            with suppress(UnknownQuantityError):
                problem = problem if text == self.spec.early_rule else problem.constrained(text)
        return problem

    @property
    def data_terms(self) -> list[LikelihoodTerm]:
        return [term for term in self.terms if not term.is_prior]

    def _parse_inequality(self, text: str) -> Constraint:
        """Parse an inequality, which may be nonlinear if it names derived quantities."""
        require_type("constraint", text, str, "text such as 'w + wa < 0'")
        parameter_names = {*self.names, *self.spec.fixed}
        derived = [name for name in self.spec.derived_labels if name not in parameter_names]
        parsed = parse_constraint(text, [*self.names, *derived], self.spec.fixed)
        slopes, factors = np.split(parsed.slopes, [len(self.names)])
        coefficients = {
            name: factor for name, factor in zip(derived, factors, strict=True) if factor
        }
        if not coefficients:
            return parsed._replace(slopes=slopes)
        probes, stripped_problem = (
            ParameterSpace(self.parameters).build_table_near_start(len(parameter_names) + 4),
            self.strip_for_workers(),
        )
        points = probes[: len(self.names)]
        if missing_names := coefficients.keys() - self.derived(points.T, coefficients):
            raise UnknownQuantityError(
                f"{min(missing_names)} cannot be derived for this model and these data"
            )

        def compute_left_side(columns: Array) -> Array:
            values = stripped_problem.derived(columns.T, coefficients)
            return slopes @ columns + sum(
                factor * values[name] for name, factor in coefficients.items()
            )

        return build_function_constraint(text, compute_left_side, parsed.constant, points)

    def with_constraint(self, constraint: Constraint) -> Problem:
        """Return a copy that evaluates only points that satisfy `constraint`; others give NaN."""
        if any(constraint.is_equivalent_to(other) for other in self.constraints):
            return self
        evaluate_unconstrained, n_rows = self._evaluate, self.n_rows

        def evaluate_rows(points: Array) -> Array:
            (allowed_indices,) = constraint.is_satisfied(points).nonzero()
            if len(allowed_indices) == points.shape[1]:
                return evaluate_unconstrained(points)
            rows = np.full((n_rows, points.shape[1]), np.nan)
            if len(allowed_indices):
                rows[:, allowed_indices] = evaluate_unconstrained(
                    points.take(allowed_indices, axis=1)
                )
            return rows

        other = self.with_evaluator(evaluate_rows)
        other.constraints = (*self.constraints, constraint)
        other.spec = self.spec.replace(constraints=[each.text for each in other.constraints])
        return other

    def with_early_dark_energy_constraint(self, constraint: Constraint | None) -> Problem:
        """Add the early dark energy constraint, if any, and record it for results to explain."""
        if constraint is None:
            return self
        other = self.with_constraint(constraint)
        other.spec = other.spec.replace(early_rule=constraint.text)
        return other

    def without_constraint(self, constraint: Constraint) -> Problem:
        """Return the same problem without one of its `constraints`."""
        others = [each for each in self.constraints if each is not constraint]
        return self._reapply_constraints(self._evaluate_unconstrained, others)

    def with_reference_grids(self) -> Problem | None:
        """Return the same problem on much denser grids; None if it needs no such check."""
        if not self.physics.has_reference_grids:
            return None
        evaluate, physics = self.physics.build_reference()
        other = self._reapply_constraints(evaluate, self.constraints)
        other.physics = physics
        return other

    def _reapply_constraints(
        self, evaluate: BatchFunction, constraints: Sequence[Constraint]
    ) -> Problem:
        other = self.with_evaluator(evaluate)
        other._evaluate_unconstrained, other.constraints = evaluate, ()
        for constraint in constraints:
            other = other.with_constraint(constraint)
        return other

    def with_row_offsets(self, offsets: Array) -> Problem:
        """Return a copy with `offsets`, (m, 1), subtracted from its rows, as for changed data."""
        return self.with_evaluator(lambda points: self.compute_rows(points) - offsets)

    def with_evaluator(self, evaluate: BatchFunction) -> Problem:
        """Return a copy whose rows are computed by `evaluate`, (d, n) -> (m, n)."""
        other = copy.copy(self)
        other._evaluate = evaluate
        return other

    def with_parameters(self, parameters: Sequence[Parameter]) -> Problem:
        """Return a copy with the same χ² and the starting values and ranges of `parameters`."""
        other = copy.copy(self)
        other._set_parameters(parameters)
        return other

    def with_detected_periods(self) -> Problem:
        """Mark as periodic each parameter whose bounds span an angle's period, if χ² repeats."""
        parameters = list(self.parameters)
        for index, p in enumerate(parameters):
            periods = [t for t in ANGLE_PERIODS if abs((p.high - p.low) / t - 1) < PERIOD_TOLERANCE]
            if not periods or p.periodic or p.prior:
                continue
            points = ParameterSpace(self.parameters).build_table_near_start(TRIAL_COUNT)[
                : len(self.names)
            ]
            if is_chi2_periodic(self.compute_chi2, points, index, p.low, periods[0]):
                parameters[index] = p._replace(high=p.low + periods[0], periodic=True)
        return self.with_parameters(parameters)

    def strip_for_workers(self) -> Problem:
        """Return a copy that is cheap to pickle, without the data that only plots and mocks use."""
        other = copy.copy(self)
        other.physics, other.subset_builder = self.physics.strip_for_workers(), None
        return other

    def get_linear_constraints(self, tasks: Indices) -> tuple[Array, Array]:
        """Return the constraints in the form ``slopes @ point + constant < 0``.

        Args:
            tasks: Indices of the variants of a `ProblemBatch`, (k,).

        Returns:
            The slopes, (c, d), and the constants, (k, c), of the c constraints.
        """
        slopes = np.array([each.slopes for each in self.constraints]).reshape(-1, len(self.names))
        constants = np.array([[each.constant for each in self.constraints]])
        return slopes, constants.repeat(len(tasks), axis=0)

    def expand_points(self, points: Array, tasks: Indices) -> Array:
        """Return `points`, (d, n), with all the coordinates that the constraints take.

        A `ProblemBatch` inserts the parameters that it holds fixed in each point's task.
        """
        return points

    def linearize_constraints(
        self, unit_points: Array, tasks: Indices
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the result of `linearize_constraint` for each constraint on a derived quantity.

        Args:
            unit_points: Points in the unit cube of the search box, (k, d).
            tasks: The task index of each point, (k,).
        """
        stencil_tasks, (low, high) = (
            tasks.repeat(unit_points.shape[1] + 1),
            self.domain.box.T[..., None],
        )
        expand_stencil = partial(self.expand_points, tasks=stencil_tasks)
        for compute_violation in filter(
            None, (each.violation_function for each in self.constraints)
        ):
            yield linearize_constraint(
                compute_violation,
                lambda points: expand_stencil(low + (high - low) * points),
                unit_points,
            )

    def draw_noise(self, rng: np.random.Generator, count: int) -> Array:
        """Return the offsets of the whitened rows in `count` random realizations, (m, count)."""
        return rng.standard_normal((self.n_rows, count))

    def get_reduction_basis(self, term_name: str) -> Array | None:
        """Return the orthonormal columns that project a data set's whitened data onto its rows.

        The result is None if the data set `term_name` is not compressed.
        """
        dataset = self.physics.gaussian_datasets.get(term_name)
        return dataset.get_reduction_basis() if dataset else None

    def compute_chi2(self, columns: Array, *tasks: Indices) -> Array:
        """Return χ², (n,), at the points `columns`, (d, n).

        A `ProblemBatch` also requires the task index of each point, (n,).
        """
        if not columns.size:
            return np.empty(0)
        return self._evaluate_in_chunks(self._compute_chunk_chi2, columns, *tasks)

    def compute_rows(self, columns: Array, *tasks: Indices) -> Array:
        """Return the rows of all terms, (m, n), at the points `columns`, (d, n).

        A `ProblemBatch` also requires the task index of each point, (n,).
        """
        if not columns.size:
            return np.empty((self.n_rows, 0))
        return self._evaluate_in_chunks(self._evaluate, columns, *tasks)

    def reduce_to_chi2(self, rows: Array) -> Array:
        """Reduce the rows of every term, (m, ...), to χ²."""
        if self.least_squares:
            return nan_to_inf(sum_squares(rows))
        squares = sum_squares(rows[self.is_residual])
        return nan_to_inf(squares + rows[~self.is_residual].sum(axis=0))

    def _compute_chunk_parts(self, columns: Array) -> Array:
        """Return the χ² of each term, (terms, n), for one chunk of points, (d, n)."""
        rows = self._evaluate(columns)
        parts = [
            sum_squares(rows[term_slice]) if term.is_residuals else rows[term_slice.start]
            for term, term_slice in zip(self.terms, self.rows_by_term.values(), strict=True)
        ]
        return nan_to_inf(np.array(parts))

    def _compute_chunk_chi2(self, columns: Array, *tasks: Indices) -> Array:
        return self.reduce_to_chi2(self._evaluate(columns, *tasks))

    @np.errstate(all="ignore")
    def _evaluate_in_chunks(
        self, function: Callable[..., Array], columns: Array, *tasks: Indices
    ) -> Array:
        """Apply `function` to chunks of `columns`, (d, n), after wrapping periodic parameters."""
        if self._is_periodic:
            columns = self.domain.wrap_periodic(columns, self.bounds[:, 0])
        point_count, chunk_size = columns.shape[1], self._chunk_size
        if point_count <= chunk_size:
            return function(columns, *tasks)
        arrays: tuple[NDArray[Any], ...] = (columns, *tasks)
        first_result = function(*(array[..., :chunk_size] for array in arrays))
        result = np.empty((*first_result.shape[:-1], point_count))
        result[..., :chunk_size] = first_result
        for start in range(chunk_size, point_count, chunk_size):
            chunk_slice = slice(start, start + chunk_size)
            result[..., chunk_slice] = function(*(array[..., chunk_slice] for array in arrays))
        return result

    def _convert_to_columns(self, points: Points) -> tuple[Array, bool]:
        """Return `points` with shape (d, n), and whether the caller gave a single point."""
        try:
            array = np.asarray(points, dtype=float)
        except TypeError, ValueError:
            array = self._read_named_points(points)
        if array.ndim not in (1, 2) or array.shape[-1] != len(self.names):
            dimension = len(self.names)
            raise InputError(
                f"points must have shape ({dimension},) or (n, {dimension}), in the order "
                f"{', '.join(self.names)}; got {array.shape}"
            )
        return (array[:, None], True) if array.ndim == 1 else (array.T, False)

    def _read_named_points(self, points: object) -> Array:
        """Return the points, (d,) or (n, d), of a mapping from parameter names to values."""
        expected = f"numbers for {', '.join(self.names)}, in that order or by name"
        if not isinstance(points, Mapping):
            raise InputError(f"points: expected {expected}, got {points!r:.60}")
        values = {match_name(str(k), self.names, "free parameter"): v for k, v in points.items()}
        if missing := [name for name in self.names if name not in values]:
            raise InputError(f"points: expected {expected}, got no value for {', '.join(missing)}")
        try:
            return np.array(np.broadcast_arrays(*map(values.get, self.names)), dtype=float).T
        except TypeError, ValueError:
            raise InputError(f"points: expected {expected}, got {points!r:.60}") from None


def build_function_problem(
    function: BatchFunction,
    bounds: Bounds,
    n_data: int = 0,
    cost: EvaluationCost = EvaluationCost.VECTORIZED,
) -> Problem:
    """Return the problem of minimizing `function`, which maps points (n, d) to values (n,)."""
    require_type("function", function, Callable, "a function of points (n, d)")

    def evaluate_rows(points: Array) -> Array:
        values = np.asarray(function(points.T.copy()), dtype=float)
        if values.shape != points.shape[1:]:
            raise InputError(
                f"the function must map shape (n, d) to (n,); "
                f"it mapped {points.T.shape} to {values.shape}"
            )
        return np.where(np.isfinite(values), values, np.nan)[None]

    terms = [LikelihoodTerm("data", 1, n_data, is_residuals=False)]
    spec = ProblemSpec(model_code=compute_code_digest(function))
    return Problem(_build_bounded_parameters(bounds), terms, evaluate_rows, cost=cost, spec=spec)


def _build_bounded_parameters(bounds: Bounds) -> list[Parameter]:
    require_type("bounds", bounds, Iterable, "a (low, high) pair for each parameter")
    if not isinstance(bounds, Mapping):
        bounds = {f"x{index}": pair for index, pair in enumerate(bounds)}
    if not bounds:
        raise InputError("bounds: expected one (low, high) pair for each dimension, got none")
    parameters = []
    for name, pair in bounds.items():
        with prefix_input_errors(f"bounds of {name}"):
            if np.shape(pair) != (2,):
                raise InputError(f"expected (low, high), got {pair}")
            parameters.append(Parameter(name, np.nan, 0, 0).with_bounds(*parse_numbers(pair)))
    return parameters
