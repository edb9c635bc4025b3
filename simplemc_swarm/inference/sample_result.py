"""The result of a sampler."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.formatting import TextTable, format_value_and_error
from ..core.problem import Problem
from ..parallel.pool import distribute_evaluations
from .error_propagation import (
    ChainColumns,
    Estimate,
    compute_derived_with_pivot,
    estimate_from_chain,
)
from .fisher import EXTRAPOLATED
from .limits import compute_weighted_quantiles, find_inherited_limits
from .quantity import Quantity, compute_marginal_interval
from .result import Result

#: A quantity such as the phantom crossing is quoted if a larger fraction of the samples has it.
_MIN_FINITE_FRACTION = 0.95


class SampleResult(Result, frozen=True, kw_only=True):
    """A posterior. `errors` and `covariance` are the samples'; `best_fit` and `chi2` are polished.

    Attributes:
        samples: The parameter values, (n, d).
        weights: Their weights, (n,).
        sample_chi2: Their χ², (n,); the lowest is `best_sample_chi2`.
        mean: The mean of each parameter, by name.
        intervals: The central 68.27% of each parameter; for a limit, the 68.27% next to its bound.
        ess: The effective number of samples.
        log_evidence: ln Z for the normalized prior, with `log_evidence_error`; None if not known.
        fisher_covariance: The covariance from the Hessian at the best fit, (d, d).
        kind: The type of the samples for getdist: mcmc, nested or uncorrelated.
        diagnostics: Statistics that are specific to the sampler.
    """

    is_posterior = True
    bulk_fields = ("samples", "weights", "sample_chi2", "columns")

    mean: dict[str, float]
    intervals: dict[str, list[float]]
    best_sample_chi2: float
    fisher_covariance: Array | None
    ess: float
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    kind: str
    diagnostics: dict[str, Any]
    samples: Array
    weights: Array
    sample_chi2: Array
    #: The additional columns of the chain file, which `prepare_for_output` computes.
    columns: ChainColumns = ChainColumns({}, {})

    __repr__ = Result.__repr__

    @property
    def estimates(self) -> dict[str, float]:
        return self.mean

    @property
    def ranges(self) -> dict[str, list[float]]:
        """The allowed range of each parameter's samples. A period is centered on the samples."""
        ranges = dict(self.spec.bounds)
        if not self.is_posterior:
            ranges |= self.spec.reach
        for name, period in self.spec.periods.items():
            values = self.samples[:, list(self.mean).index(name)]
            middle = float(values.min() + values.max()) / 2
            ranges[name] = [middle - period / 2, middle + period / 2]
        return ranges

    def format_status(self, name: str) -> str | None:
        if self.is_extrapolated:
            return EXTRAPOLATED
        return str(self.limits[name]) if name in self.limits else self.status.get(name)

    def build_tables(self) -> list[TextTable]:
        def build_row(
            name: str, mean: float, error: float | None, other_cells: list[str]
        ) -> list[str]:
            status_text, limit = self.format_status(name), self.limits.get(name)
            estimate = (status_text, "") if status_text else format_value_and_error(mean, error)
            return [name, *estimate, *other_cells, f"within {limit.bounds}" if limit else ""]

        rows = []
        for name, error in self.errors.items():
            low, high, best_value = (
                format_value_and_error(value, error)[0]
                for value in (*self.intervals[name], self.best_fit[name])
            )
            interval = f"{low}, {high}"
            if limit := self.limits.get(name):
                interval = limit.format_inequality(low, high)
            rows.append(
                build_row(name, self.mean[name], error, [interval if error else "", best_value])
            )
        rows += [build_row(name, *pair, ["", "derived"]) for name, pair in self.derived.items()]
        caption = "Posterior" if self.is_posterior else f"{len(self.weights)} refits"
        headers = ["parameter", "mean", "sd", "68%", "best fit", ""]
        return [TextTable(caption, headers, rows).without_empty_columns()]

    def build_details(self) -> list[TextTable | str]:
        lines = [f"χ² is the polished minimum; the best sample has {self.best_sample_chi2:.3f}"]
        if self.log_evidence is not None:
            lines.append(f"ln Z = {self.log_evidence:.3f} ± {self.log_evidence_error:.3f}")
        if fallback_sampler := self.diagnostics.get("sampled_by"):
            lines.append(
                f"Sampled by {fallback_sampler}, since importance sampling does not suit this shape"
            )
        if resumed_count := self.diagnostics["resumed_evaluations"]:
            lines.append(f"Resumed an interrupted run, from its first {resumed_count} evaluations")
        return [*lines, *super().build_details()]

    def describe_convergence(self) -> str:
        return f"{self.ess:.0f} effective samples"

    def format_summary_lines(self) -> list[str]:
        lines = [f"best_sample_chi2: {self.best_sample_chi2:.4f}", f"ess: {self.ess:.0f}"]
        if self.log_evidence is not None:
            lines.append(f"logz_as_simplemc: {self.diagnostics['log_evidence_as_simplemc']:.4f}")
            lines.append(f"logz: {self.log_evidence:.4f} +/- {self.log_evidence_error:.4f}")
        for name, line in zip(
            (*self.mean, *self.derived), super().format_summary_lines(), strict=True
        ):
            limit = self.limits.get(name)
            lines.append(f"{name}: {limit}, within {limit.bounds}" if limit else line)
        return lines

    def draw_samples(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(self.samples, count, p=self.weights / self.weights.sum())

    def get_evaluated_points(self) -> tuple[Array, Array]:
        # The χ² of a bootstrap refit refers to perturbed data, so it cannot be reproduced.
        if not self.is_posterior:
            return super().get_evaluated_points()
        return self.samples, self.sample_chi2

    def select_support_points(self, problem: Problem, rng: np.random.Generator) -> Array:
        return np.vstack((self.best_point, self.draw_samples(4000, rng)))

    @property
    def dic(self) -> float | None:
        """2 ⟨χ²⟩ - χ² at the best fit (Spiegelhalter et al. 2002); None if it is not a posterior.

        This χ² excludes Gaussian priors on parameters.
        """
        chi2, min_chi2 = self.sample_chi2, self.chi2
        for name, (mean, sigma) in self.spec.priors.items():
            prior_chi2 = self.chi2_parts.get(f"prior_{name}", np.nan)
            # A prior that depends on another parameter represents data, and is not subtracted.
            if name in self.mean and np.isclose(
                prior_chi2, ((self.best_fit[name] - mean) / sigma) ** 2
            ):
                chi2, min_chi2 = (
                    chi2 - np.square((self.column(name) - mean) / sigma),
                    min_chi2 - prior_chi2,
                )
        mean_chi2 = float(np.average(chi2, weights=self.weights))
        return 2 * mean_chi2 - min_chi2 if self.is_posterior else None

    def column(self, name: str) -> Array:
        """Return a parameter or derived quantity for each sample, (n,); NaN where it has none.

        Args:
            name: Such as ``"H0"``.
        """
        name = self[name].name
        if name in self.mean:
            return self.samples[:, list(self.mean).index(name)]
        if name not in (columns := self.with_derived().columns.derived):
            raise InputError(f"{name} describes the whole posterior, and no single sample")
        return columns[name]

    def _build_quantity(self, name: str, estimate: Estimate, status_text: str | None) -> Quantity:
        def compute_interval(level: float) -> tuple[float, float]:
            values, limit = self.column(name), self.limits.get(name)
            values, weights = (column[np.isfinite(values)] for column in (values, self.weights))
            if limit is None:
                return compute_marginal_interval(
                    values, weights, self.ranges.get(name), self.kind, level
                )
            low, high = compute_weighted_quantiles(values, weights, (1 - level, level)).tolist()
            return -np.inf if limit.lower is None else low, np.inf if limit.upper is None else high

        has_samples = estimate.error and (name in self.mean or name in self.columns.derived)
        return Quantity(name, *estimate, status_text, compute_interval if has_samples else None)

    def _compute_derived(self) -> Self:
        if self.derived and self.derived.keys() - {"zp", "FoM"} <= self.columns.derived.keys():
            return self
        if self.problem:
            return self._summarize_derived(*self._compute_derived_columns(self.problem))
        return self._summarize_derived(self.columns.derived, {}) if self.columns.derived else self

    def prepare_for_output(self, problem: Problem, with_derived: bool) -> Self:
        with distribute_evaluations(problem, self.options["nproc"]) as distributed:
            if self.origin.derived_result is self:
                chi2_parts = distributed.chi2_parts(self.samples)
                return self.replace(columns=self.columns._replace(chi2_parts=chi2_parts))
            # A cheap problem's chains always have the derived columns.
            columns, global_estimates = (
                self._compute_derived_columns(distributed)
                if with_derived or problem.is_cheap
                else ({}, {})
            )
            result = self.replace(
                columns=ChainColumns(columns, distributed.chi2_parts(self.samples))
            )
        return result._summarize_derived(columns, global_estimates) if with_derived else result

    def _compute_derived_columns(
        self, problem: Problem
    ) -> tuple[dict[str, Array], dict[str, Estimate]]:
        """Return the derived quantities of the samples, and those of the whole posterior.

        The former, each (n,), omit any quantity that too few samples have.
        """
        mean = np.array(list(self.mean.values()))
        derived, global_estimates = compute_derived_with_pivot(
            problem, self.samples, mean, self.covariance
        )
        usable_columns = {
            name: values
            for name, values in (self.columns.derived | derived).items()
            if np.average(np.isfinite(values), weights=self.weights) > _MIN_FINITE_FRACTION
            and name not in self.mean
        }
        return usable_columns, global_estimates

    def _summarize_derived(
        self, columns: dict[str, Array], global_estimates: dict[str, Estimate]
    ) -> Self:
        """Return a copy with the derived `columns`, each (n,), and their estimates and limits.

        `global_estimates` are the quantities that describe the whole posterior, such as z_p.
        """
        derived, limits = {}, dict(self.limits)
        for name, values in columns.items():
            is_finite = np.isfinite(values)
            parameters = dict(zip(self.mean, self.samples[is_finite].T, strict=True))
            values, weights = values[is_finite], self.weights[is_finite]
            columns_without_error = [parameters[key] for key in self.status]
            derived[name] = estimate_from_chain(name, values, weights, columns_without_error)
            limits |= find_inherited_limits(self.limits, parameters, {name: values}, weights)
        if self.is_extrapolated:
            derived = {name: estimate._replace(error=None) for name, estimate in derived.items()}
        chain_columns = self.columns._replace(derived=columns)
        return self.replace(
            columns=chain_columns, derived=derived | global_estimates, limits=limits
        )

    def build_simplemc_fields(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "samples": self.samples,
            "loglikes": self.sample_chi2 / 2,
            "logz": self.log_evidence,
            "logzerr": self.log_evidence_error,
            "ess": self.ess,
            "limits": {name: str(limit) for name, limit in self.limits.items()},
        }

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {
            "n_samples": len(self.weights),
            "derived_columns": list(self.columns.finite_derived),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], rows_path: Path) -> Self:
        first_derived_index, names = len(record["best_fit"]) + 2, record.get("derived_columns", [])
        table = np.loadtxt(rows_path, usecols=range(first_derived_index + len(names)), ndmin=2)
        if len(table) != record["n_samples"]:
            raise InputError(f"its chain has {len(table)} of {record['n_samples']} rows")
        chain = {
            "weights": table[:, 0],
            "sample_chi2": 2 * table[:, 1],
            "samples": table[:, 2:first_derived_index],
        }
        columns = ChainColumns(dict(zip(names, table[:, first_derived_index:].T, strict=True)), {})
        return super().from_record(record | chain, rows_path).replace(columns=columns)
