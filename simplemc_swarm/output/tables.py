"""A comparison of analyzers as tables of text, and as records for CSV and JSON."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from ..core.formatting import TextTable, add_columns, format_optional, format_plus_minus
from ..inference.comparison import CRITERIA, ComparisonGroup, ComparisonRow
from ..inference.result import Result


def build_group_tables(group: ComparisonGroup) -> list[TextTable]:
    """Return the tables of estimates, shifts from the reference sampler, and fit statistics."""
    names = list(group.rows[0].result.best_fit)
    headers = ["", *names]
    results = [row.result for row in group.rows]
    estimates = [[row.label, *map(row.result.quote, names)] for row in group.rows]
    caption = append_limit_bounds("Best fits; for samplers and the bootstrap, means", results)
    tables = [TextTable(caption, headers, estimates)]
    shifts = [
        [row.label, *(_format_shift(row, n) for n in names)] for row in group.rows if row.shifts
    ]
    if group.reference and shifts:
        caption = f"Shift in σ and ratio of errors, against {group.reference.label}"
        tables.append(TextTable(caption, headers, shifts))
    statistics = [_format_statistics(row) for row in group.rows]
    cells = [list(row_statistics.values()) for row_statistics in statistics]
    return [
        *tables,
        TextTable("Goodness of fit and cost", list(statistics[0]), cells).without_empty_columns(),
    ]


def build_titled_tables(groups: Sequence[ComparisonGroup]) -> list[TextTable]:
    """Return the tables of every group, with the group's title in each caption."""
    return [
        table._replace(caption=f"{group.title}: {table.caption}")
        for group in groups
        for table in build_group_tables(group)
    ]


def _format_shift(row: ComparisonRow, name: str) -> str:
    """Return the shift of `name` from the reference in σ, and the ratio of errors if known."""
    shift = format_optional(row.shifts.get(name), "+z.2f")
    return f"{shift}, ×{row.error_ratios[name]:.2f}" if name in row.error_ratios else shift


def append_limit_bounds(text: str, results: Iterable[Result]) -> str:
    """Return the caption `text` with the bounds on which any limits in `results` depend."""
    limits = (limit for result in results for limit in result.limits.values())
    bounds = list(dict.fromkeys(limit.bounds for limit in limits))
    return f"{text}. Limits hold within {'; '.join(bounds)}" if bounds else text


def _format_statistics(row: ComparisonRow) -> dict[str, str]:
    """Return a result's goodness of fit and cost as text, by column header."""
    result = row.result
    return {
        "": row.label,
        "χ²": f"{result.chi2:.3f}",
        "d.o.f.": format_optional(result.dof, "d"),
        "p": format_optional(result.chi2_probability, ".2g"),
        "AIC": f"{result.aic:.2f}",
        "BIC": format_optional(result.bic, ".2f"),
        "N": str(result.n_data or ""),
        "DIC": format_optional(getattr(result, "dic", None), ".2f"),
        "ln Z": format_plus_minus(
            getattr(result, "log_evidence", None), getattr(result, "log_evidence_error", None)
        ),
        "ESS": format_optional(getattr(result, "ess", None), ".0f"),
        "calls": str(result.n_evaluations),
        "time": f"{result.seconds:.2g} s" if result.seconds < 99 else f"{result.seconds:.0f} s",
        "converged": "yes" if result.converged else "NO",
    }


def build_records(groups: Sequence[ComparisonGroup]) -> list[dict[str, Any]]:
    """Return one flat record for each result."""
    flat_records = []
    for group in groups:
        for label, result, shifts, ratios, differences in group.rows:
            record = {
                "model": group.spec.model,
                "datasets": group.spec.datasets,
                "analyzer": label,
                "reference": group.reference and group.reference.label,
                "seed": result.seed,
                "chi2": result.chi2,
                "dof": result.dof,
                "chi2_probability": result.chi2_probability,
                "aic": result.aic,
                "bic": result.bic,
                "dic": getattr(result, "dic", None),
                "log_evidence": getattr(result, "log_evidence", None),
                "log_evidence_error": getattr(result, "log_evidence_error", None),
                "ess": getattr(result, "ess", None),
                "n_evaluations": result.n_evaluations,
                "seconds": result.seconds,
                "converged": result.converged,
                **{f"delta_{key}": differences.get(key) for key in CRITERIA},
                "wilks_sigma": differences.get("sigma"),
                "n_data": result.n_data or None,
            }
            for name in result.estimates:
                columns = _build_estimate_columns(result, name)
                columns |= {"_shift": shifts.get(name), "_error_ratio": ratios.get(name)}
                add_columns(record, name, columns)
            flat_records.append(record)
    return flat_records


def _build_estimate_columns(result: Result, name: str) -> dict[str, Any]:
    """Return a parameter's columns by suffix. A limit has no value and no error."""
    limit = result.limits.get(name)
    if limit is None:
        return {"": result.estimates[name], "_error": result.errors[name]}
    limit_columns = {"_lower_95": limit.lower, "_upper_95": limit.upper, "_cut_by": limit.bounds}
    return {"": None, "_error": None, **limit_columns}


def format_csv(flat_records: Sequence[dict[str, Any]]) -> str:
    """Return `flat_records` as CSV, with a column for every key that occurs."""

    def escape_formula(cell: Any) -> Any:
        """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    stream = io.StringIO()
    columns = list(dict.fromkeys(key for record in flat_records for key in record))
    rows: list[list[Any]] = [
        columns,
        *([record.get(key) for key in columns] for record in flat_records),
    ]
    csv.writer(stream, lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return stream.getvalue()
