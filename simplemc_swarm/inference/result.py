"""The base class of all results. Each subclass defines how it is displayed and saved."""

import html
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from ..core.arrays import Array
from ..core.code_digest import DIGEST_VERSION
from ..core.errors import match_name, require_type
from ..core.formatting import TextTable
from ..core.problem import Problem
from ..core.spec import ProblemSpec
from .error_propagation import PIVOT_LABELS, Estimate, propagate_errors
from .fisher import EXTRAPOLATED, UNDETERMINED_STATUSES
from .goodness_of_fit import MISFIT_PREFIX, compute_chi2_probability
from .limits import Limit
from .provenance import is_result_of as is_result_of
from .quantity import Quantity

#: The prefix of the warning that a result leaves the emulator's trained range.
_EXTRAPOLATION_PREFIX = "Extrapolated: "
#: The data exclude a point whose χ² exceeds the best one by this much.
_EXCLUDED_DELTA_CHI2 = 40.0


class ExactCheck(msgspec.Struct, frozen=True):
    """The error of the CMB emulator: its χ² minus CAMB's.

    Attributes:
        at_best_fit: The error at the best fit; None if CAMB cannot compute that point.
        at_samples: The error at each sample that CAMB can compute.
        shifts: The shift of each parameter's mean that CAMB's spectra would cause, in σ.
    """

    at_best_fit: float | None
    at_samples: list[float]
    shifts: dict[str, float]

    @property
    def largest_shift(self) -> float:
        return max(map(abs, self.shifts.values()), default=0.0)

    def __str__(self) -> str:
        if self.at_best_fit is None:
            text = "CAMB cannot check the best fit (the warnings give the cause)"
        else:
            text = f"Against CAMB, χ² is off by {self.at_best_fit:+.3f} at the best fit"
        if self.shifts:
            errors = np.array(self.at_samples)
            most_shifted_name = max(self.shifts, key=lambda name: abs(self.shifts[name]))
            text += (
                f"; by {np.mean(errors**2) ** 0.5:.3f} rms and {abs(errors).max():.3f} at most on "
                f"{len(errors)} samples. That moves no mean more than {most_shifted_name}'s, by "
                f"{self.shifts[most_shifted_name]:+.3f}σ ± "
                f"{errors.std() / 2 / len(errors) ** 0.5:.3f}σ"
            )
        return text


class ResultOrigin:
    """A result's problem, and the values cached from it. It is neither saved nor pickled.

    `is_known` is False until the problem has been attached, or rebuilding it has been attempted.
    """

    def __init__(self, problem: Problem | None = None) -> None:
        self.problem, self.is_known = problem, problem is not None
        #: The cached value of `Result.with_derived`.
        self.derived_result: Any = None
        #: Cached by name, since a posterior's intervals are costly and several tables quote them.
        self.quantities: dict[str, Quantity] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultOrigin, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResultOrigin)


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """The fields that the result of every analyzer has.

    Attributes:
        analyzer: The analyzer's name.
        seed: The seed, which with `settings` suffices to repeat the run.
        best_fit: The d free parameters at the minimum, by name.
        errors: Their errors; None where there is none, and `status` then gives the reason.
        covariance: Shape (d, d), NaN for parameters without an error; None if not computed.
        derived: The (value, error) of H0 and the other derived quantities. Every result of `fit`
            has them, and those of an INI file with ``addDerived``. ``result["H0"]`` works for all.
        limits: For a posterior, the 95% limit of each quantity that a bound truncates.
        chi2: The minimum of χ², priors included.
        chi2_parts: The contribution of each data set and prior to `chi2`.
        n_data: The number of data points; 0 if it is not known.
        dof: The degrees of freedom of χ²; None if χ² has no known distribution.
        evaluations: The number of evaluations of χ², by stage.
        seconds: The elapsed time.
        converged: Whether every check passed.
        warnings: A message for each failed check, and any other warnings.
        exact_check: With ``check_with_camb``, the error of the CMB's emulator.
    """

    #: Whether it has estimates from the real data, to compare with those of other analyzers.
    is_comparable: ClassVar[bool] = True
    #: Whether it holds samples of a posterior.
    is_posterior: ClassVar[bool] = False
    #: The fields that the JSON file omits. They are saved as rows of a text file, or not at all.
    bulk_fields: ClassVar[tuple[str, ...]] = ()

    analyzer: str
    seed: int
    best_fit: dict[str, float]
    errors: dict[str, float | None]
    covariance: Array | None
    chi2: float
    chi2_parts: dict[str, float]
    n_data: int
    evaluations: dict[str, int]
    seconds: float
    converged: bool
    warnings: tuple[str, ...]
    settings: dict[str, Any]
    status: dict[str, str] = {}
    dof: int | None = None
    limits: dict[str, Limit] = {}
    derived: Mapping[str, Estimate] = {}
    exact_check: ExactCheck | None = None
    origin: ResultOrigin = msgspec.field(default_factory=ResultOrigin)

    @property
    def problem(self) -> Problem | None:
        """The problem. A loaded result rebuilds it; None if it contains user-defined code."""
        if not self.origin.is_known:
            from ..driver.result_io import rebuild_result_problem

            self.origin.problem, self.origin.is_known = rebuild_result_problem(self), True
        return self.origin.problem

    def with_problem(self, problem: Problem | None) -> Self:
        """Return a copy with `problem` attached, and with an empty cache."""
        return self.replace(origin=ResultOrigin(problem))

    def save(self, stem: str | os.PathLike[str], overwrite: bool | None = None) -> Path:
        """Write the files that an INI run writes.

        Args:
            stem: The prefix of their paths, such as ``"chains/mine"``.
            overwrite: None moves existing files aside, True replaces them, and False raises an
                error.

        Returns:
            The path of the JSON file, which `load` reads.
        """
        from ..driver.result_io import save_result

        return save_result(self, stem, overwrite)

    def with_derived(self) -> Self:
        """Return the result with every available derived quantity. The value is cached."""
        if self.origin.derived_result is None:
            self.origin.derived_result = self._compute_derived()
            self.origin.derived_result.origin.derived_result = self.origin.derived_result
        return self.origin.derived_result

    def _compute_derived(self) -> Self:
        """Return the value of `with_derived`, without caching it."""
        if self.derived or self.problem is None:
            return self
        covariance = None if self.is_extrapolated else self.covariance
        return self.replace(derived=propagate_errors(self.problem, self.best_point, covariance))

    @property
    def quantities(self) -> list[str]:
        """The names of its parameters and derived quantities."""
        return list({**self.estimates, **self.with_derived().derived})

    def get_label(self, name: str) -> str:
        """Return the LaTeX label of the quantity `name`; empty if it has none."""
        return self.spec.get_label(name) or PIVOT_LABELS.get(name, "")

    def __getitem__(self, name: str) -> Quantity:
        require_type("quantity", name, str, "a name")
        if name in self.origin.quantities:
            return self.origin.quantities[name]
        if name in self.estimates:
            source, estimate = self, Estimate(self.estimates[name], self.errors[name])
        elif name in (source := self.with_derived()).derived:
            estimate = source.derived[name]
        else:
            return self[match_name(name, self.quantities, "quantity")]
        status_text = EXTRAPOLATED if self.is_extrapolated else source.format_status(name)
        return self.origin.quantities.setdefault(
            name, source._build_quantity(name, estimate, status_text)
        )

    def get(self, name: str) -> Quantity | None:
        """Return ``self[name]``, or None if the result has no such quantity."""
        return self.__getitem__(name) if name in self else None

    def __contains__(self, name: str) -> bool:
        require_type("quantity", name, str, "a name")
        return name in self.estimates or name in self.quantities

    #: With __getitem__ alone, Python would iterate over a result as a sequence.
    __iter__ = None

    def _build_quantity(self, name: str, estimate: Estimate, status_text: str | None) -> Quantity:
        """Return the `Quantity` for `name`. A subclass may give it a non-Gaussian interval."""
        return Quantity(name, *estimate, status_text)

    @property
    def options(self) -> dict[str, Any]:
        """The analyzer's settings."""
        return self.settings[self.analyzer]

    @property
    def best_point(self) -> Array:
        """The best fit, as an array (d,)."""
        return np.array(list(self.best_fit.values()))

    @property
    def spec(self) -> ProblemSpec:
        """The description of the problem: its model, data, bounds, priors and constraints."""
        return msgspec.convert(self.settings, ProblemSpec)

    @property
    def has_legacy_digests(self) -> bool:
        """Whether its digests of the user's functions are from version 0.2.0 or earlier."""
        has_code = self.settings.get("model_code") or self.settings.get("data_code")
        return bool(has_code) and self.settings.get("digest_version", 1) < DIGEST_VERSION

    def get_evaluated_points(self) -> tuple[Array, Array]:
        """Return the stored points (n, d) other than the best fit, and their χ², (n,)."""
        return np.empty((0, len(self.best_fit))), np.empty(0)

    @property
    def chi2_probability(self) -> float | None:
        """The p-value of `chi2`: the probability that a correct model has at least this χ²."""
        return compute_chi2_probability(self.chi2, self.dof) if self.dof else None

    @property
    def goodness_of_fit_text(self) -> str:
        """A line of text with χ², its degrees of freedom and its p-value."""
        text = f"χ² = {self.chi2:.3f}"
        if self.dof:
            text += f" for {self.dof} d.o.f., p = {self.chi2_probability:.2g}"
        return text

    @property
    def critical_warnings(self) -> tuple[str, ...]:
        """The warnings of a gross misfit or an extrapolation, which precede the estimates."""
        prefixes = (MISFIT_PREFIX, _EXTRAPOLATION_PREFIX)
        return tuple(warning for warning in self.warnings if warning.startswith(prefixes))

    @property
    def notes(self) -> list[str]:
        """The notes on how the data sets were read or cut, except those in `warnings`."""
        notes = (f"{name}: {note}" for name, note in self.spec.notes.items())
        return [note for note in notes if note not in self.warnings]

    @property
    def estimates(self) -> dict[str, float]:
        """The values that `errors` belong to."""
        return self.best_fit

    @property
    def n_evaluations(self) -> int:
        """The number of evaluations of χ² in all stages."""
        return sum(self.evaluations.values())

    @property
    def aic(self) -> float:
        """χ² + 2k, for k free parameters."""
        return self.chi2 + 2 * len(self.best_fit)

    @property
    def bic(self) -> float | None:
        """χ² + k ln N, for N = `n_data` data points; None if the problem does not state N."""
        return self.chi2 + len(self.best_fit) * math.log(self.n_data) if self.n_data else None

    @property
    def title(self) -> str:
        subject = f"{self.spec.title}: " if self.spec.model else ""
        return f"{subject}{self.analyzer}, seed {self.seed}"

    def format_status(self, name: str) -> str | None:
        """Return the text that replaces the value and error of `name` if they would mislead."""
        reason = self.status.get(name)
        return reason if reason in UNDETERMINED_STATUSES else None

    def quote(self, name: str) -> str:
        """Format a parameter or derived quantity for a paper, as ``str(result[name])`` does.

        Args:
            name: Such as ``"H0"``. If the result lacks it, `InputError` is raised.
        """
        return str(self[name])

    def build_tables(self) -> list[TextTable]:
        """Return the tables of the estimates, rounded for display."""
        raise NotImplementedError

    def build_details(self) -> list[TextTable | str]:
        """Return the lines and tables that the terminal shows below the estimates."""
        criteria = f"AIC {self.aic:.3f}"
        if self.bic is not None:
            criteria += f", BIC {self.bic:.3f} with N = {self.n_data}"
        return [
            f"{self.goodness_of_fit_text}; {criteria}",
            *map(str, filter(None, [self.exact_check])),
        ]

    def describe_convergence(self) -> str:
        """Return a phrase that gives the basis of `converged`, such as the number of searches."""
        raise NotImplementedError

    def format_summary_lines(self) -> list[str]:
        """Return the lines of _Summary.txt that give the estimates."""
        if self.is_extrapolated:
            return [f"{name}: {EXTRAPOLATED}" for name in (*self.estimates, *self.derived)]
        estimates = {
            name: Estimate(value, self.errors[name]) for name, value in self.estimates.items()
        }
        return [
            f"{name}: {value:.6g} +/- {math.nan if error is None else error:.4g}"
            for name, (value, error) in (estimates | dict(self.derived)).items()
        ]

    def draw_samples(self, count: int, rng: np.random.Generator) -> Array:
        """Draw points, (count, d), from the result's uncertainty; none if that is not known."""
        if self.covariance is None or not np.isfinite(self.covariance).all():
            return np.empty((0, len(self.best_fit)))
        return rng.multivariate_normal(self.best_point, self.covariance, count, method="eigh")

    def select_support_points(self, problem: Problem, rng: np.random.Generator) -> Array:
        """Return points, (n, d), that cover the region on which the result depends.

        By default they are the best fit and, for each parameter, a step of ±2σ along its
        correlations.
        """
        if self.covariance is None:
            return self.best_point[None]
        steps = np.nan_to_num(2 * self.covariance / np.sqrt(self.covariance.diagonal())).T
        points = self.best_point + np.vstack((0 * steps[:1], steps, -steps))
        # Along a curved degeneracy, straight steps lead to points that the data exclude.
        return points[problem.chi2(points) < self.chi2 + _EXCLUDED_DELTA_CHI2]

    @property
    def other_fit(self) -> Array | None:
        """The best fit of the second model, (1, d); None if the result does not keep one."""
        return None

    @property
    def is_extrapolated(self) -> bool:
        return EXTRAPOLATED in self.status.values()

    def mark_extrapolated(self, reason: str) -> Self:
        """Return a copy that is marked as extrapolated for `reason`, and has no errors."""
        return self.replace(
            errors=dict.fromkeys(self.errors),
            status=dict.fromkeys(self.best_fit, EXTRAPOLATED),
            covariance=None if self.covariance is None else self.covariance * np.nan,
            derived={
                name: Estimate(estimate.value, None) for name, estimate in self.derived.items()
            },
            limits={},
            converged=False,
            warnings=(_EXTRAPOLATION_PREFIX + reason, *self.warnings),
        )

    def prepare_for_output(self, problem: Problem, with_derived: bool) -> Self:
        """Return a copy in which everything that its output files need is computed.

        Args:
            problem: The result's problem.
            with_derived: Whether the files report the derived quantities.
        """
        return self.replace(derived=dict(self.derived) if with_derived else {})

    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes` to its fields, the same problem, and an empty cache."""
        origin = ResultOrigin(self.origin.problem)
        return msgspec.structs.replace(self, **{"origin": origin} | changes)

    def build_simplemc_fields(self) -> dict[str, Any]:
        """Return the entries that this type of result adds to SimpleMC's result dictionary."""
        return {"weights": None, "samples": None}

    def to_record(self) -> dict[str, Any]:
        """Return the content of the result's JSON file."""
        fields = msgspec.structs.asdict(self)
        property_names = ("aic", "bic", "chi2_probability", "n_evaluations")
        return {
            **{
                key: value
                for key, value in fields.items()
                if key not in (*self.bulk_fields, "origin")
            },
            **{key: getattr(self, key) for key in property_names},
            "derived": {name: estimate._asdict() for name, estimate in self.derived.items()},
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], rows_path: Path) -> Self:
        """Invert `to_record`, reading the `bulk_fields` from the file `rows_path`."""
        derived = {name: Estimate(**pair) for name, pair in record["derived"].items()}
        return msgspec.convert(record | {"derived": derived}, cls, dec_hook=_decode_array)

    def _repr_html_(self) -> str:
        parts = ", ".join(f"{name} {value:.3f}" for name, value in self.chi2_parts.items())
        convergence = "converged" if self.converged else "NOT converged"
        lines = [
            f"{self.goodness_of_fit_text} ({parts}); {convergence}",
            *self.notes,
            *self.spec.describe_bins_and_constraints(),
        ]
        lines += [
            f"warning: {warning}"
            for warning in self.warnings
            if warning not in self.critical_warnings
        ]
        return "\n".join(
            [
                f"<b>{html.escape(self.title)}</b>",
                *(f"<p><b>{html.escape(misfit)}</b></p>" for misfit in self.critical_warnings),
                *(table.as_html() for table in self.build_tables()),
                *(f"<p>{html.escape(line)}</p>" for line in lines),
            ]
        )

    def _format_estimate(self, name: str) -> str:
        """Return the estimate of the parameter `name` in the short form that `repr` uses."""
        if status_text := self.format_status(name):
            return f"{name} {status_text}"
        value, error = self.estimates[name], self.errors[name]
        return f"{name}={value:.5g}±{error:.2g}" if error else f"{name}={value:.5g}"

    def __repr__(self) -> str:
        values = ", ".join(map(self._format_estimate, self.estimates))
        flags = f"converged={self.converged}, {len(self.warnings)} warnings"
        return f"<{type(self).__name__} {self.analyzer}: chi2={self.chi2:.3f}, {values}; {flags}>"


def _decode_array(expected_type: type, value: Any) -> Any:
    """Decode a JSON list as an array. This is msgspec's `dec_hook`."""
    return np.array(value, dtype=float)


def build_result_settings(
    problem: Problem, analyzer: str, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a result's `settings`: the spec of `problem`, and the `options` of `analyzer`."""
    settings: dict[str, Any] = (
        msgspec.to_builtins(problem.spec) | problem.physics.get_runtime_notes()
    )
    if problem.spec.model_code or problem.spec.data_code:
        settings["digest_version"] = DIGEST_VERSION
    return settings | {analyzer: dict(options)}
