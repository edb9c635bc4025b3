"""Conversion of BAO tables from wide format (a row per redshift) to long (a row per value)."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ..files.column_names import ERROR, REDSHIFT, classify_column_name, normalize_column_name
from ..files.columns import find_column
from ..files.tables import DataTable, parse_number
from ..options import DataSetSettings
from ..subsets import format_redshift_labels, select_rows
from .bao_labels import is_bao_label

#: Matches the normalized name of a column of correlation coefficients.
_CORRELATION_PATTERN = re.compile(r"(r|rho|corr|correlation)(off|mh|dmdh|vmh)?")
#: Matches a cell that marks a missing value.
_BLANK_CELL_PATTERN = re.compile(r"[-–—.…]*|nan|n/a|\\(nodata|[lc]?dots)", re.IGNORECASE)


class LongTable(NamedTuple):
    """A BAO table with one row per value."""

    table: DataTable
    #: The correlation matrix of the rows, or None if the wide table has no nonzero correlation.
    correlations: Array | None


def is_wide_table(table: DataTable) -> bool:
    """Return whether the BAO quantities are named in the header, and not in the rows."""
    has_labels = any(is_bao_label(cell) for cell in table.rows[0])
    return not has_labels and any(map(is_bao_label, table.header))


def convert_to_long_table(table: DataTable, options: DataSetSettings) -> LongTable:
    """Return the long form of a wide table, in which each quantity's σ is the next column.

    Rows that the cuts remove are converted, but not validated.
    """
    columns_option, has_matrix = options.columns, bool(options.path_to_cov)
    used_columns = list(range(table.width))
    if columns_option:
        used_columns = [
            i
            for entry in columns_option.split(",")
            if (i := find_column(table, entry.strip())) is not None
        ]
    z_columns = [
        i for i in used_columns if classify_column_name(table.get_column_name(i)) == REDSHIFT
    ]
    value_columns = [i for i in used_columns if is_bao_label(table.get_column_name(i))]
    correlation_columns = [
        i
        for i in used_columns
        if _CORRELATION_PATTERN.fullmatch(normalize_column_name(table.get_column_name(i)))
    ]
    next_column = dict(itertools.pairwise(used_columns))
    error_columns = {
        i: next_column[i]
        for i in value_columns
        if i in next_column and _is_error_column(table, next_column[i])
    }
    other_columns = [
        i
        for i in used_columns
        if i not in (*z_columns, *value_columns, *correlation_columns, *error_columns.values())
    ]
    has_all_errors = len(error_columns) == len(value_columns) or (has_matrix and not error_columns)
    if (
        len(z_columns) != 1
        or len(correlation_columns) > 1
        or not has_all_errors
        or any(map(table.has_numbers, other_columns))
    ):
        raise InputError(
            f"{table.path}: with one row for each redshift, the columns are z, each quantity with "
            "its σ after it, and any correlation r; choose those with the key columns"
        )
    if correlation_columns and has_matrix:
        raise InputError(
            f"{table.path} has a correlation column, and path_to_cov is also set; keep one"
        )
    z = table.parse_column(z_columns[0])
    keep = select_rows(z, format_redshift_labels(z), options.exclude, options.z_min, options.z_max)
    rows, lines, pairs = [], [], []
    for index, row in enumerate(table.rows):
        filled_columns = [i for i in value_columns if not _BLANK_CELL_PATTERN.fullmatch(row[i])]
        if (
            keep[index]
            and sum(
                not normalize_column_name(table.get_column_name(i)).startswith("fs")
                for i in filled_columns
            )
            > 2
        ):
            raise table.build_row_error(
                index, "expected at most two BAO values per redshift; select them with columns"
            )
        for i in filled_columns:
            rows.append(
                [
                    row[z_columns[0]],
                    row[i],
                    *([row[error_columns[i]]] if error_columns else []),
                    table.get_column_name(i),
                ]
            )
            lines.append(table.lines[index])
        if (
            keep[index]
            and correlation_columns
            and not _BLANK_CELL_PATTERN.fullmatch(row[correlation_columns[0]])
        ):
            correlation = parse_number(row[correlation_columns[0]])
            if (
                correlation is None
                or not abs(correlation) < 1
                or (correlation and len(filled_columns) != 2)
            ):
                raise table.build_row_error(
                    index,
                    "expected a correlation between -1 and 1 in a row with two "
                    f"values, got '{row[correlation_columns[0]]}' and {len(filled_columns)} values",
                )
            pairs += [(len(rows) - 2, correlation)] if correlation else []
    if not rows:
        raise InputError(f"{table.path} has no values")
    correlations = np.eye(len(rows))
    for first_row, correlation in pairs:
        correlations[first_row, first_row + 1] = correlations[first_row + 1, first_row] = (
            correlation
        )
    header = ["z", "value", *(["error"] if error_columns else []), "quantity"]
    long_table = table._replace(header=header, rows=rows, lines=lines, unaligned_names=[])
    return LongTable(long_table, correlations if pairs else None)


def _is_error_column(table: DataTable, column: int) -> bool:
    return classify_column_name(table.get_column_name(column)) == ERROR and not is_bao_label(
        table.get_column_name(column)
    )
