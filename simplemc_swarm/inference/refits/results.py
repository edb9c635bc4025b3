"""The results of profiles, significance tests and mock studies. Each also holds the best fit."""

import itertools
from contextlib import suppress
from statistics import NormalDist
from typing import Any, Self

import msgspec
import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, match_name
from ...core.formatting import (
    TextTable,
    add_columns,
    format_optional,
    format_plus_minus,
    format_value_and_error,
)
from ...core.problem import Problem
from ..confidence_levels import ONE_SIGMA, compute_wilks_threshold, convert_to_sigma
from ..error_propagation import Estimate
from ..fisher import EXTRAPOLATED
from ..quantity import Quantity
from ..result import Result
from .intervals import Interval, ProfileScan


class RefitResult(Result, frozen=True, kw_only=True):
    """A result that is stored completely in its JSON file, and also exported as a CSV file."""

    def describe_convergence(self) -> str:
        names = dict.fromkeys(optimizer["name"] for optimizer in self.options["optimizers"])
        return f"refits by {', '.join(names)}" if names else "the fits to the mocks converged"

    def format_summary_lines(self) -> list[str]:
        lines = super().format_summary_lines()
        for caption, headers, rows in self.build_tables():
            lines += ["", caption, *map("\t".join, (headers, *rows))]
        return lines

    def build_csv_blocks(self) -> list[dict[str, Any]]:
        """Return blocks of CSV rows, each as columns by name. A scalar fills its whole column."""
        raise NotImplementedError


def _join_columns(
    leading: dict[str, Any], parameters: dict[str, dict[str, Any]], trailing: dict[str, Any]
) -> dict[str, Any]:
    """Return the `leading` columns, those of the `parameters`, and the `trailing` columns.

    `parameters` maps each name to its columns, by the suffix that follows the name in the header.
    """
    columns = leading | trailing
    for name, by_suffix in parameters.items():
        add_columns(columns, name, by_suffix)
    return {key: value for key, value in columns.items() if key not in trailing} | trailing


class ProfileResult(RefitResult, frozen=True, kw_only=True):
    """Profile likelihoods. `errors` are half the 68% intervals; None for a limit or no profile.

    Attributes:
        scans: The profile of each quantity, and of each pair.
        values: The best-fit value of each profiled quantity, derived ones included.
        n_mocks: Number of mocks per value for Feldman-Cousins intervals; 0 for Wilks' theorem.
    """

    scans: list[ProfileScan]
    values: dict[str, float]
    n_mocks: int

    __repr__ = Result.__repr__

    def scan(self, *names: str) -> ProfileScan:
        """Return a profile: its `axes`, and `delta_chi2`, `chi2_parts` and `points` on their grid.

        Args:
            *names: One quantity, or two. If only one was profiled, none is needed.
        """
        if not names and len(self.values) > 1:
            raise InputError(f"expected one of the names {', '.join(self.values)}, got none")
        requested_names = [match_name(name, self.values, "profile") for name in names]
        for scan in self.scans:
            if scan.names == (requested_names or list(self.values)):
                return scan
        raise InputError(f"there is no profile of {' and '.join(requested_names)}, in that order")

    def interval(self, level: float = ONE_SIGMA, name: str | None = None) -> Interval:
        """Return (low, high), with `open` for unconstrained ends and `pieces` for disjoint parts.

        Args:
            level: The confidence level, such as 0.95.
            name: The quantity, if several were profiled.
        """
        compute_wilks_threshold(level)  # Raises InputError if `level` is not a probability.
        if self.is_extrapolated:
            raise InputError(self.critical_warnings[0])
        return self.scan(*filter(None, [name])).compute_interval(level)

    def format_status(self, name: str) -> str | None:
        if self.is_extrapolated:
            return EXTRAPOLATED
        if name not in self.values or self.errors[name]:
            return None
        with suppress(InputError):
            interval = self.interval(0.95, name)
            return "unconstrained" if str(interval) == "unconstrained" else f"{interval} (95%)"
        return None

    def _build_quantity(self, name: str, estimate: Estimate, words: str | None) -> Quantity:
        if name not in self.values or self.is_extrapolated:
            return Quantity(name, *estimate, words)

        def compute_interval_ends(level: float) -> tuple[float, float]:
            (low, high), is_open = (interval := self.interval(level, name)), interval.open
            return -np.inf if is_open[0] else low, np.inf if is_open[1] else high

        return Quantity(name, self.values[name], self.errors[name], words, compute_interval_ends)

    def select_support_points(self, problem: Problem, rng: np.random.Generator) -> Array:
        allowed_points = [
            np.array(
                [
                    values[scan.delta_chi2 <= compute_wilks_threshold(0.95)]
                    for values in scan.points.values()
                ]
            )
            for scan in self.scans
        ]
        return np.vstack((self.best_point, np.hstack(allowed_points).T))

    def mark_extrapolated(self, reason: str) -> Self:
        scans = [
            msgspec.structs.replace(scan, stopped=np.ones_like(scan.delta_chi2))
            for scan in self.scans
        ]
        return super().mark_extrapolated(reason).replace(scans=scans)

    def build_csv_blocks(self) -> list[dict[str, Any]]:
        blocks = []
        for scan in self.scans:
            grids = dict(zip(scan.names, np.meshgrid(*scan.axes, indexing="ij"), strict=True))
            leading = {"profile": " ".join(scan.names), "delta_chi2": scan.delta_chi2}
            parameters = {name: {"": values} for name, values in (scan.points | grids).items()}
            trailing = {f"chi2_{name}": part for name, part in scan.chi2_parts.items()}
            if scan.critical is not None:
                trailing |= {
                    f"critical_{percent}": scan.compute_threshold(percent / 100)
                    for percent in (68, 90, 95)
                }
            blocks.append(_join_columns(leading, parameters, trailing))
        return blocks

    def to_record(self) -> dict[str, Any]:
        """Return the JSON content, with the 68.27% and 95% intervals that the grids contain."""
        intervals: dict[str, dict[str, Any]] = {name: {} for name in self.values}
        for name, level in itertools.product(self.values, (ONE_SIGMA, 0.95)):
            with suppress(InputError):
                interval = self.interval(level, name)
                intervals[name][str(level)] = {"ends": list(interval), **vars(interval)}
        return super().to_record() | {"intervals": intervals}

    def interval_error(self, level: float = ONE_SIGMA, name: str | None = None) -> float:
        """Return the Monte Carlo error of an interval's less certain end; 0 without mocks.

        Args:
            level: The confidence level, such as 0.95.
            name: The quantity, if several were profiled.
        """
        return self.scan(*filter(None, [name])).compute_interval_error(level)

    def contours(self, level: float = ONE_SIGMA, *names: str) -> list[Array]:
        """Return the lines, each (n, 2), around the joint confidence region of two quantities.

        Args:
            level: The confidence level, such as 0.95.
            *names: The pair, if several were profiled.
        """
        pairs = [scan for scan in self.scans if len(scan.names) == 2]
        if len(pairs) != 1 and len(names) != 2:
            raise InputError(
                f"names: expected two quantities that were profiled together, got {names}"
            )
        return (self.scan(*names) if names else pairs[0]).compute_contours(level)

    def build_tables(self) -> list[TextTable]:
        def format_interval(name: str, level: float, from_mocks: bool = True) -> str:
            if self.is_extrapolated:
                return EXTRAPOLATED
            try:
                interval = self.scan(name).compute_interval(level, from_mocks)
                error = self.interval_error(level, name) if from_mocks else 0
            except InputError:
                return "not reached"
            return f"{interval} (± {error:.1g})" if error else str(interval)

        rows = [
            [
                name,
                format_value_and_error(value, self.errors[name])[0],
                format_interval(name, ONE_SIGMA),
                format_interval(name, 0.95),
            ]
            for name, value in self.values.items()
        ]
        caption, headers = "Profile likelihood", ["parameter", "best fit", "68.3%", "95%"]
        if self.n_mocks:
            caption = f"Feldman-Cousins, with the Monte Carlo error of {self.n_mocks} mocks"
            headers.append("95% by Wilks")
            rows = [[name, *cells, format_interval(name, 0.95, False)] for name, *cells in rows]
        return [TextTable(caption, headers, rows)]


class SignificanceResult(RefitResult, frozen=True, kw_only=True):
    """The probability that mocks of the `null` model favor this one as much as the data do.

    Attributes:
        delta_chi2: The null's χ², `null_chi2`, minus this model's.
        extra_parameters: The number of additional parameters that this model fits.
        mock_delta_chi2: The same difference for each mock, (n,).
        n_exceeding: The number of mocks whose Δχ² is at least that of the data.
        p_value: (n_exceeding + 1) / (n + 1), with `p_value_error`; an upper limit if none exceeds.
        asymptotic_p_value: From Wilks' theorem; None where that does not hold.
    """

    is_comparable = False

    null: str
    null_chi2: float
    null_best_fit: dict[str, float]
    delta_chi2: float
    extra_parameters: int
    mock_delta_chi2: Array
    n_exceeding: int
    p_value: float
    p_value_error: float
    asymptotic_p_value: float | None

    def __repr__(self) -> str:
        _, p_value, sigma = self.build_tables()[0].rows[0]
        return f"<SignificanceResult against {self.null}: p {p_value}, σ {sigma}>"

    def build_csv_blocks(self) -> list[dict[str, Any]]:
        return [{"mock_delta_chi2": self.mock_delta_chi2}]

    def to_record(self) -> dict[str, Any]:
        sigmas = ("sigma", "sigma_error", "asymptotic_sigma")
        return super().to_record() | {key: getattr(self, key) for key in sigmas}

    @property
    def other_fit(self) -> Array:
        return np.array([list(self.null_best_fit.values())])

    @property
    def sigma(self) -> float:
        """The p-value as a two-sided Gaussian deviation."""
        return convert_to_sigma(self.p_value)

    @property
    def sigma_error(self) -> float:
        """The Monte Carlo error of `sigma`."""
        return self.p_value_error / (2 * NormalDist().pdf(self.sigma))

    @property
    def asymptotic_sigma(self) -> float | None:
        """The asymptotic p-value as a two-sided Gaussian deviation."""
        return (
            None if self.asymptotic_p_value is None else convert_to_sigma(self.asymptotic_p_value)
        )

    def build_tables(self) -> list[TextTable]:
        if self.is_extrapolated:
            return [TextTable(f"Against {self.null}", ["", "p", "σ"], [["", *[EXTRAPOLATED] * 2]])]
        p_value, sigma = f"< {self.p_value:.2g}", f"> {self.sigma:.2f}"
        if self.n_exceeding:
            p_value = format_plus_minus(self.p_value, self.p_value_error)
            sigma = format_plus_minus(self.sigma, self.sigma_error)
        rows = [[f"{self.n_exceeding} of {len(self.mock_delta_chi2)} mocks", p_value, sigma]]
        if self.asymptotic_p_value is not None:
            source = f"asymptotic, χ² with {self.extra_parameters} d.o.f."
            rows.append([source, f"{self.asymptotic_p_value:.2g}", f"{self.asymptotic_sigma:.2f}"])
        caption = f"Δχ² = {-self.delta_chi2:+.3f} against {self.null}"
        return [TextTable(caption, ["", "p", "σ"], rows)]


class MockStudy(RefitResult, frozen=True, kw_only=True):
    """Each method's estimates on data drawn from a known point.

    Attributes:
        fiducial: The true value of each parameter, and of H0 and S8.
        per_mock: For each method: "mean", "sd", "in_68" and "in_95", each (mocks, quantities);
            "d0", (mocks, data sets); and the count of "failed" refits or runs, (mocks,).
        d0_datasets: The data sets of "d0".
        profile_coverage: By parameter, the fractions of mocks whose 68% and 95% profile intervals
            contain the true value.
        first_covariance: The covariance of the parameters on the first mock, (d, d), by method.
        budget_scan: On the first mock: each "method", its "max_evaluations", "prec" by name, and
            CPU "seconds".
    """

    is_comparable = False

    fiducial: dict[str, float]
    per_mock: dict[str, dict[str, Array]]
    d0_datasets: list[str]
    profile_coverage: dict[str, list[float]]
    first_covariance: dict[str, Array]
    budget_scan: list[dict[str, Any]]

    __repr__ = Result.__repr__

    def build_details(self) -> list[TextTable | str]:
        return []

    def select_support_points(self, problem: Problem, rng: np.random.Generator) -> Array:
        """Return the true point, and each method's mean on each mock, (n, d)."""
        dimension_count = len(problem.names)
        means = [
            estimates_by_key["mean"][:, :dimension_count]
            for estimates_by_key in self.per_mock.values()
        ]
        return np.vstack((list(self.fiducial.values())[:dimension_count], *means))

    def build_csv_blocks(self) -> list[dict[str, Any]]:
        blocks = []
        for method, estimates_by_key in self.per_mock.items():
            failed = estimates_by_key["failed"]
            leading = {"method": method, "mock": np.arange(len(failed)), "failed": failed}
            estimates = {
                name: {
                    "": estimates_by_key["mean"][:, index],
                    "_error": estimates_by_key["sd"][:, index],
                }
                for index, name in enumerate(self.fiducial)
            }
            trailing = {
                f"D0_{name}": d0
                for name, d0 in zip(self.d0_datasets, estimates_by_key["d0"].T, strict=True)
            }
            blocks.append(_join_columns(leading, estimates, trailing))
        return blocks

    def to_record(self) -> dict[str, Any]:
        summaries = {method: self.summary(method) for method in self.per_mock}
        return super().to_record() | {"summary": summaries}

    def rdev(self, method: str) -> Array:
        """Return mean / truth - 1 (eagle paper, Eq. 5.1): (mocks, quantities); NaN if truth is 0.

        Args:
            method: The name of a method that was run.
        """
        method = match_name(method, self.per_mock, "method")
        true_values = np.array([value or np.nan for value in self.fiducial.values()])
        return self.per_mock[method]["mean"] / true_values - 1

    def prec(self, method: str) -> Array:
        """Return σ / |mean| (eagle paper, Eq. 5.2): (mocks, quantities).

        Args:
            method: The name of a method that was run.
        """
        method = match_name(method, self.per_mock, "method")
        estimates = self.per_mock[method]
        return estimates["sd"] / np.abs(
            np.where(np.isnan(self.rdev(method)), np.nan, estimates["mean"])
        )

    def summary(self, method: str) -> dict[str, dict[str, float]]:
        """Return each quantity's rdev, prec, sd, scatter and coverage, averaged over the mocks.

        Args:
            method: The name of a method that was run.
        """
        method = match_name(method, self.per_mock, "method")
        estimates, rdev = self.per_mock[method], self.rdev(method)
        statistics = {
            "rdev": _average_over_mocks(rdev),
            "rdev_error": np.sqrt(
                _average_over_mocks((rdev - _average_over_mocks(rdev)) ** 2) / len(rdev)
            ),
            "prec": _average_over_mocks(self.prec(method)),
            "sd": _average_over_mocks(estimates["sd"]),
            "scatter": np.sqrt(
                _average_over_mocks(
                    (estimates["mean"] - _average_over_mocks(estimates["mean"])) ** 2
                )
            ),
            "coverage_68": _average_over_mocks(estimates["in_68"]),
            "coverage_95": _average_over_mocks(estimates["in_95"]),
        }
        return {
            name: {key: float(row[index]) for key, row in statistics.items()}
            for index, name in enumerate(self.fiducial)
        }

    @property
    def displayed_quantities(self) -> list[str]:
        """The quantities that tables and figures show. h is omitted if H0 is present."""
        return [name for name in self.fiducial if name != "h" or "H0" not in self.fiducial]

    def build_tables(self) -> list[TextTable]:
        formats = {
            "prec": ".2%",
            "sd": ".3g",
            "scatter": ".3g",
            "coverage_68": ".1%",
            "coverage_95": ".1%",
        }
        rows = []
        for method in self.per_mock:
            summary = self.summary(method)
            for name in self.displayed_quantities:
                averages = summary[name]
                rdev = format_optional(averages["rdev"], "+z.2%")
                if error := format_optional(averages["rdev_error"], ".2%"):
                    rdev += f" ± {error}"
                rows.append(
                    [
                        method,
                        name,
                        rdev,
                        *(
                            format_optional(averages[key], format_spec)
                            for key, format_spec in formats.items()
                        ),
                    ]
                )
        rows += [
            ["profile", name, "", "", "", "", *(f"{fraction:.1%}" for fraction in fractions)]
            for name, fractions in self.profile_coverage.items()
        ]
        mock_count = len(next(iter(self.per_mock.values()))["failed"])
        fiducial_text = ", ".join(
            f"{name} = {self.fiducial[name]:.4g}" for name in self.displayed_quantities
        )
        headers = ["method", "", "RDEV", "PREC", "error", "scatter", "in 68%", "in 95%"]
        d0 = [
            [
                method,
                *(format_optional(mean, ".3f") for mean in _average_over_mocks(estimates["d0"])),
            ]
            for method, estimates in self.per_mock.items()
        ]
        scan = [
            [case["method"], str(case["max_evaluations"])]
            + [format_optional(case["prec"][name], ".2%") for name in self.displayed_quantities]
            + [f"{case['seconds']:.1f}"]
            for case in self.budget_scan
        ]
        tables = [
            TextTable(f"Averages over {mock_count} mocks of {fiducial_text}", headers, rows),
            TextTable("Mean D0", ["method", *self.d0_datasets], d0 if self.d0_datasets else []),
            TextTable(
                "PREC on the first mock",
                ["method", "budget", *self.displayed_quantities, "seconds"],
                scan,
            ),
        ]
        return [table for table in tables if table.rows]


def _average_over_mocks(values: Array) -> Array:
    """Return the mean over the mocks (axis 0), ignoring values that are not finite."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)
