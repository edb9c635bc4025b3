"""The result of a test of tension."""

from typing import Any, Self

import msgspec
import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.formatting import TextTable, format_optional, format_plus_minus
from ..confidence_levels import convert_to_sigma
from ..refits.results import RefitResult

#: The table label of each measure, by its field in `TensionResult`.
MEASURE_LABELS = {
    "parameter_shift": "parameter shift",
    "goodness_of_fit": "loss in goodness of fit",
    "suspiciousness": "suspiciousness",
}


class Measure(msgspec.Struct, frozen=True):
    """One measure of tension.

    Attributes:
        p_value: The probability that data without tension would differ as much.
        statistic: The increase in χ², or ln S; None for the shift, which has only a p-value.
        freedom: The number of dimensions in which the data can disagree.
        mocks: The measure's statistic on each mock, (n,), if mocks were requested.
        n_exceeding: The number of mocks that show at least as much tension as the data.
    """

    p_value: float
    statistic: float | None
    freedom: float
    mocks: Array | None = None
    n_exceeding: int = 0

    @property
    def sigma(self) -> float:
        """The p-value as a two-sided Gaussian deviation."""
        return convert_to_sigma(self.p_value)

    @property
    def mock_p_value(self) -> float | None:
        """(n_exceeding + 1) / (n + 1), which is an upper limit if no mock exceeds the data."""
        return None if self.mocks is None else (self.n_exceeding + 1) / (len(self.mocks) + 1)

    @property
    def mock_sigma(self) -> float | None:
        """The p-value from mocks as a two-sided Gaussian deviation."""
        return None if self.mock_p_value is None else convert_to_sigma(self.mock_p_value)

    def __repr__(self) -> str:
        return f"<Measure: {self.sigma:.2f}σ>"


class TensionResult(RefitResult, frozen=True, kw_only=True):
    """The tension between two combinations of data. Its best fit is their joint fit.

    A measure is None if the two constrain nothing in common by which it could compare them.

    Attributes:
        sides: The names of the two combinations.
        parameter_shift: The significance of the difference between their posteriors.
        goodness_of_fit: The increase in χ² when they are fitted together.
        suspiciousness: The ratio of evidences, without its dependence on the prior widths.
        compared: The quantities of the shift: parameters, derived quantities, or `combination1` and
            so on, where both sides measure only combinations of parameters.
        side_estimates: For each side, the mean and σ of each compared quantity.
        side_draws: For each side, equally weighted samples of those quantities, (n, k).
    """

    is_comparable = False

    sides: list[str]
    parameter_shift: Measure | None
    goodness_of_fit: Measure | None
    suspiciousness: Measure | None
    compared: list[str]
    side_estimates: list[list[tuple[float, float]]]
    side_draws: list[Array]

    @property
    def measures(self) -> dict[str, Measure]:
        """The measures that could be computed, by name."""
        return {name: measure for name in MEASURE_LABELS if (measure := getattr(self, name))}

    @property
    def sigma(self) -> float:
        """The parameter shift in σ; or without a common quantity, the loss in goodness of fit."""
        if not self.measures:
            raise InputError(self.warnings[0])
        return next(iter(self.measures.values())).sigma

    def __repr__(self) -> str:
        description = ", ".join(
            f"{name} {measure.sigma:.2f}σ" for name, measure in self.measures.items()
        )
        return f"<TensionResult of {' and '.join(self.sides)}: {description or 'not measured'}>"

    def mark_extrapolated(self, reason: str) -> Self:
        return super().mark_extrapolated(reason).replace(**dict.fromkeys(MEASURE_LABELS))

    def describe_convergence(self) -> str:
        return "the posteriors of each combination, and of both"

    def build_details(self) -> list[TextTable | str]:
        return []

    def build_csv_blocks(self) -> list[dict[str, Any]]:
        keys = ("sigma", "p_value", "statistic", "freedom", "mock_sigma", "mock_p_value")
        return [
            {"measure": name} | {key: np.array(getattr(measure, key)) for key in keys}
            for name, measure in self.measures.items()
        ]

    def to_record(self) -> dict[str, Any]:
        sigmas = {name: measure.sigma for name, measure in self.measures.items()}
        return super().to_record() | {"sigmas": sigmas}

    def build_tables(self) -> list[TextTable]:
        rows = []
        for name, measure in self.measures.items():
            statistic = format_optional(measure.statistic, ".2f")
            symbol = "ln S" if name == "suspiciousness" else "Δχ²"
            description = (
                f"{symbol} = {statistic}" if statistic else f"in {', '.join(self.compared)}"
            )
            mock_sigma = format_optional(measure.mock_sigma, ".2f")
            cells = [f"{measure.freedom:.1f}", f"{measure.p_value:.2g}", f"{measure.sigma:.2f}"]
            limit_prefix = "> " if mock_sigma and not measure.n_exceeding else ""
            rows.append([MEASURE_LABELS[name], description, *cells, limit_prefix + mock_sigma])
        caption = f"Tension between {' and '.join(self.sides)} in {self.spec.model}"
        estimates = [
            [side, *(format_plus_minus(*pair) for pair in side_estimates)]
            for side, side_estimates in zip(self.sides, self.side_estimates, strict=True)
        ]
        tables = [
            TextTable(caption, ["", "", "d.o.f.", "p", "σ", "σ from mocks"], rows),
            TextTable(
                "Estimates of each combination",
                ["", *self.compared],
                estimates if self.compared else [],
            ),
        ]
        return [table.without_empty_columns() for table in tables if table.rows and self.measures]
