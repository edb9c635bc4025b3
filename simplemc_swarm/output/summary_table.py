"""One table for a paper: a row for each model and data set."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.arguments import read_names
from ..core.errors import InputError, match_name, require_type
from ..core.formatting import TextTable, add_columns, format_optional
from ..inference.comparison import ComparisonGroup, compare_results, number_duplicates
from ..inference.quantity import Quantity
from ..inference.refits.results import ProfileResult
from ..inference.result import Result
from . import display_names
from .latex import escape_latex, format_latex_row, format_latex_table, format_quantity
from .serialization import load
from .tables import append_limit_bounds, format_csv

ResultsArgument = Result | Iterable[Result | str | os.PathLike[str]] | Mapping[str, Result]


class _Criterion(NamedTuple):
    """A comparison column: its plain header, its LaTeX header and its number format."""

    header: str
    latex: str
    style: str


#: The model-comparison columns, by the key that `table` accepts.
CRITERIA = {
    "chi2": _Criterion("Δχ²", r"$\Delta\chi^2$", "+z.2f"),
    "sigma": _Criterion("σ", r"Significance [$\sigma$]", ".2f"),
    "aic": _Criterion("ΔAIC", r"$\Delta$AIC", "+z.2f"),
    "bic": _Criterion("ΔBIC", r"$\Delta$BIC", "+z.2f"),
    "dic": _Criterion("ΔDIC", r"$\Delta$DIC", "+z.1f"),
    "log_evidence": _Criterion("Δln Z", r"$\Delta\ln Z$", "+z.2f"),
}
#: It follows ΔBIC, whose penalty k ln N depends on how the data are binned.
_DATA_COUNT = _Criterion("N", "$N$", "d")
#: The criteria that are shown by default.
_DEFAULT_CRITERIA = ("chi2", "log_evidence")
#: The text of a cell whose quantity the result lacks.
_MISSING_CELL = "—"


class _TableRow(NamedTuple):
    """One result, with its display names and its differences from the `baseline` model."""

    model: str
    data: str
    result: Result
    differences: dict[str, float]
    baseline: str

    @property
    def is_unreliable(self) -> bool:
        """Whether the result did not converge or fails the goodness-of-fit check."""
        return not self.result.converged or bool(self.result.critical_warnings)


@dataclass(repr=False)
class Table:
    """The table that `table` returns. It is displayed by notebooks and by `print`."""

    _rows: list[_TableRow]
    _quantities: list[str]
    _criteria: list[str]
    _names: display_names.DisplayNames

    def __post_init__(self) -> None:
        models = list(dict.fromkeys(table_row.model for table_row in self._rows))
        self._rows = sorted(self._rows, key=lambda table_row: models.index(table_row.model))
        self._criteria = [k for k in self._criteria if any(k in x.differences for x in self._rows)]

    @cached_property
    def _cells(self) -> list[list[Quantity | None]]:
        return [
            [table_row.result.get(name) for name in self._quantities] for table_row in self._rows
        ]

    @property
    def _criterion_columns(self) -> list[_Criterion]:
        columns = [CRITERIA[key] for key in self._criteria]
        if "bic" in self._criteria:
            columns.insert(self._criteria.index("bic") + 1, _DATA_COUNT)
        return columns

    def _format_differences(self, table_row: _TableRow) -> list[str]:
        values = {CRITERIA[key]: value for key, value in table_row.differences.items()}
        values[_DATA_COUNT] = table_row.result.n_data or math.nan
        return [
            format_optional(values.get(column), column.style) for column in self._criterion_columns
        ]

    @property
    def _has_unverified_difference(self) -> bool:
        """Whether a difference depends on legacy digests, which can be equal for different data."""
        unverified = [
            table_row
            for table_row in self._rows
            if table_row.result.has_legacy_digests and table_row.result.spec.data_code
            if not table_row.result.origin.problem
        ]
        return len(unverified) > 1 and any(table_row.differences for table_row in unverified)

    @property
    def caption(self) -> str:
        results, sentences = [table_row.result for table_row in self._rows], []
        if self._quantities:
            kinds = {
                "means with 68% intervals"
                if hasattr(result, "samples")
                else "best fits with 68% errors"
                for result in results
            }
            has_limit = any(name in item.limits for item in results for name in self._quantities)
            has_limit |= any(
                cell.words[0] in "<>" for row in self._cells for cell in row if cell and cell.words
            )
            text = " or ".join(sorted(kinds)).capitalize() + "; limits are at 95%" * has_limit
            sentences.append(append_limit_bounds(text, results) if has_limit else text)
        if self._criteria:
            baselines = dict.fromkeys(
                table_row.baseline for table_row in self._rows if table_row.differences
            )
            sentences.append(f"Differences are from {' or '.join(baselines)} on the same data")
        if self._criteria and self._has_unverified_difference:
            sentences.append(
                "Results of version 0.2.0 do not record the integers, strings and lists in your "
                "likelihoods, so check that those were equal"
            )
        if "bic" in self._criteria:
            sentences.append("BIC charges ln N for each parameter, for N data points or bins")
        if "sigma" in self._criteria:
            sentences.append("The significance is from Wilks' theorem, where that applies")
        if any(table_row.is_unreliable for table_row in self._rows):
            sentences.append("† did not converge, or is a gross misfit")
        return ". ".join(sentences)

    @property
    def text(self) -> TextTable:
        units = {name: f" [{unit}]" for name, unit in display_names.UNITS.items()}
        headers = ["model", "data", *(name + units.get(name, "") for name in self._quantities)]
        rows = [
            [table_row.model, table_row.data + " †" * table_row.is_unreliable]
            + [
                _MISSING_CELL if cell is None else str(cell).removesuffix(" (95%)")
                for cell in cells
            ]
            + self._format_differences(table_row)
            for table_row, cells in zip(self._rows, self._cells, strict=True)
        ]
        headers += [column.header for column in self._criterion_columns]
        return TextTable(self.caption, headers, rows)

    @property
    def latex(self) -> str:
        """A ``table*`` environment, which needs no package."""
        results = [table_row.result for table_row in self._rows]
        headers = ["Model / data"]
        headers += [
            f"${display_names.format_symbol_with_unit(n, results, self._names)}$"
            for n in self._quantities
        ]
        headers += [column.latex for column in self._criterion_columns]
        rows: list[str] = []
        pairs = zip(self._rows, self._cells, strict=True)
        for model, block in itertools.groupby(pairs, lambda pair: pair[0].model):
            rows += [r"\hline"] if rows else []
            title = (
                rf"\multicolumn{{{len(headers)}}}{{l}}{{\bfseries\boldmath {escape_latex(model)}}}"
            )
            rows.append(format_latex_row([title]))
            for table_row, cells in block:
                name = escape_latex(table_row.data + " †" * table_row.is_unreliable)
                difference_cells = [
                    f"${text}$" if text else "" for text in self._format_differences(table_row)
                ]
                rows.append(
                    format_latex_row([name, *map(_format_latex_cell, cells), *difference_cells])
                )
        return format_latex_table(self._format_latex_caption(results), headers, rows, "c")

    def _format_latex_caption(self, results: Sequence[Result]) -> str:
        """Return the caption as LaTeX, with bounds such as mnu > 0 in math mode."""
        names = "|".join(re.escape(name) for result in results for name in result.best_fit)
        inequality = rf"(?<![-+] )\b({names}) ([<>] -?\d+(?:\.\d+)?)(?!\w|\.\d)"
        first, *rest = re.split(inequality, self.caption)
        pieces = [
            f"${display_names.format_symbol(name, results, self._names)} {bound}$"
            + escape_latex(after)
            for name, bound, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
        ]
        return escape_latex(first) + "".join(pieces)

    @property
    def csv(self) -> str:
        """The numbers, unrounded: each quantity with its σ and the ends of its interval."""
        records = []
        for table_row, cells in zip(self._rows, self._cells, strict=True):
            result = table_row.result
            data = table_row.data.removesuffix(f", {result.analyzer}")
            record = {"model": table_row.model, "data": data, "analyzer": result.analyzer}
            numeric_columns: dict[str, Any] = {"converged": result.converged, "chi2": result.chi2}
            numeric_columns |= {
                f"delta_{key}": table_row.differences.get(key) for key in self._criteria
            }
            if "bic" in self._criteria:
                numeric_columns["n_data"] = result.n_data or None
            for cell in filter(None, cells):
                add_columns(numeric_columns, cell.name, _build_csv_columns(cell))
            records.append(record | numeric_columns)
        return format_csv(records)

    def __repr__(self) -> str:
        caption, headers, rows = self.text
        table_rows = [headers, *rows]
        widths = [max(map(len, column)) for column in zip(*table_rows, strict=True)]
        padded = (
            "  ".join(map(str.ljust, table_row, widths, strict=True)).rstrip()
            for table_row in table_rows
        )
        return "\n".join([caption, *padded])

    def _repr_html_(self) -> str:
        return self.text.as_html()


def _format_latex_cell(quantity: Quantity | None) -> str:
    if quantity is None:
        return escape_latex(_MISSING_CELL)
    return format_quantity(str(quantity).removesuffix(" (95%)"))


def _build_csv_columns(quantity: Quantity) -> dict[str, Any]:
    """Return a quantity's CSV columns by suffix. A limit has no value and no error."""
    if quantity.words and quantity.words[0] in "<>":
        lower, upper = (end if np.isfinite(end) else None for end in quantity.interval(0.95))
        return {"_lower_95": lower, "_upper_95": upper}
    if quantity.words or not quantity.error:
        return {"": quantity.words or quantity.value}
    lower, upper = quantity.interval()
    return {"": quantity.value, "_error": quantity.error, "_lower_68": lower, "_upper_68": upper}


def collect_results(results: ResultsArgument) -> list[Result]:
    """Return `results` as a non-empty list, loading those that are given as paths."""
    if isinstance(results, Mapping):
        results = results.values()
    is_single = isinstance(results, str) or not isinstance(results, Iterable)
    items: list[Any] = [results] if is_single else list(results)  # type: ignore[arg-type]
    for item in items:
        expected = "a result, as of fit or sample, or the path of a saved one"
        require_type("results", item, Result | str | os.PathLike, expected)
    if not items:
        raise InputError("results: expected at least one result, got none")
    return [item if isinstance(item, Result) else load(item) for item in items]


def _resolve_quantities(quantities: Sequence[str] | None, results: Sequence[Result]) -> list[str]:
    """Return the canonical spellings of `quantities`, or the default quantities for None."""
    if quantities is None:
        return display_names.select_default_quantities(results)
    requested_names = read_names("quantities", quantities)
    free_names = [name for result in results for name in result.best_fit]
    return [
        requested_name
        if requested_name in free_names
        else match_name(requested_name, (n for r in results for n in r.quantities), "quantity")
        for requested_name in requested_names
    ]


def table(
    results: ResultsArgument,
    quantities: Sequence[str] | None = None,
    *,
    criteria: Sequence[str] | None = _DEFAULT_CRITERIA,
    labels: Mapping[str, str] | None = None,
) -> Table:
    """Build a table with a row for each result, grouped by model.

    Args:
        results: Results or the paths of saved ones; or results by the names of their rows.
        quantities: Parameters and derived quantities. By default Ωm, H0, σ8 and the
            parameters that ΛCDM lacks.
        criteria: The differences from the first model on the same data: ``chi2``, ``aic``, ``bic``,
            ``dic``, ``log_evidence``, and the significance ``sigma`` where Wilks' theorem applies.
            ``bic`` adds a column with the number of data points N.
        labels: Your own names for models and data sets, and LaTeX for quantities.

    Returns:
        The table, with its `latex` and `csv`.
    """
    result_list, names = collect_results(results), labels or {}
    require_type("labels", names, Mapping, "a dict of labels by name")
    criteria = () if criteria is None else read_names("criteria", criteria)
    keys = [match_name(key, CRITERIA, "criterion") for key in criteria]
    row_by_result_id = {
        id(row.result): _build_row(group, row.result, row.differences, names, len(group.rows) > 1)
        for group in compare_results(result_list, with_wilks="sigma" in keys)
        for row in group.rows
    }
    table_rows = [row_by_result_id[id(result)] for result in result_list]
    if isinstance(results, Mapping):
        table_rows = [
            table_row._replace(data=name)
            for table_row, name in zip(table_rows, results, strict=True)
        ]
    return Table(
        _number_duplicate_rows(table_rows),
        _resolve_quantities(quantities, result_list),
        keys,
        names,
    )


def _build_row(
    group: ComparisonGroup,
    result: Result,
    differences: dict[str, float],
    names: display_names.DisplayNames,
    show_analyzer: bool,
) -> _TableRow:
    """Return the row of `result`, with its analyzer appended to the data if `show_analyzer`."""
    spec = group.spec
    data = display_names.format_data_name(spec, names) + (
        f", {result.analyzer}" if show_analyzer else ""
    )
    baseline = display_names.format_model_name(spec.replace(model=group.baseline), names)
    return _TableRow(
        display_names.format_model_name(spec, names), data, result, differences, baseline
    )


def _number_duplicate_rows(table_rows: Sequence[_TableRow]) -> list[_TableRow]:
    """Return the rows, with numbers added to those that have the same model and data."""
    labels = number_duplicates([f"{table_row.model}\n{table_row.data}" for table_row in table_rows])
    return [
        x._replace(data=label.partition("\n")[2])
        for x, label in zip(table_rows, labels, strict=True)
    ]


def build_overview_tables(
    groups: Sequence[ComparisonGroup],
    quantities: Sequence[str] | None = None,
    names: display_names.DisplayNames = display_names.NO_DISPLAY_NAMES,
) -> list[Table]:
    """Return a table of estimates and, if models can be compared, a table of all criteria.

    The estimates are those of each problem's leading result and of its profiles.
    """
    table_rows = []
    for group in groups:
        rows = (*reversed(group.rows), group.representative_row)
        differences = {key: value for row in rows for key, value in row.differences.items()}
        table_rows.append(
            _build_row(group, group.representative_row.result, differences, names, False)
        )
        others = [row.result for row in group.rows if row is not group.representative_row]
        table_rows += [
            _build_row(group, r, {}, names, True) for r in others if isinstance(r, ProfileResult)
        ]
    if not (table_rows := _number_duplicate_rows(table_rows)):
        return []
    quantity_names = _resolve_quantities(
        quantities or None, [table_row.result for table_row in table_rows]
    )
    tables = [Table(table_rows, quantity_names, list(_DEFAULT_CRITERIA), names)]
    if compared_rows := [table_row for table_row in table_rows if table_row.differences]:
        tables.append(Table(compared_rows, [], list(CRITERIA), names))
    return tables
