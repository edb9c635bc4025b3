"""Assignment of roles to a table's columns, by the option `columns`, the header, or the order."""

from collections.abc import Iterable
from typing import NamedTuple

from ...core.errors import InputError, match_name
from ..options import DataSetSettings
from ..user.bao_labels import is_bao_label
from . import column_names
from .column_names import (
    ABSCISSA,
    ERROR,
    HELIOCENTRIC,
    OTHER,
    REDSHIFT,
    VALUE,
    classify_column_name,
    normalize_column_name,
)
from .tables import DataTable, parse_number

#: The kind of a table that the model's curve predicts. Other kinds are values of `fn`.
CURVE = "generic"
#: The kind of a table that a user's function predicts.
FUNCTION = "function"
#: The roles, in the order of a table without a header.
_ROLE_ORDER = (ABSCISSA, VALUE, ERROR)
#: The columns that each kind of table needs, for error messages.
_EXPECTED_COLUMNS = {
    "h": "z, H, σ",
    "distance_mod": "z, μ, σ",
    "fs8": "z, fσ8, σ",
    "bao": "z, value, σ, quantity",
    FUNCTION: "z, y, σ",
    CURVE: "x, y, σ",
}


class ColumnIndices(NamedTuple):
    """The 0-based index of the column with each role, or None if no column has it."""

    x: int
    y: int
    error: int | None = None
    #: The column that identifies each row's quantity, in a BAO table.
    quantity: int | None = None
    #: The heliocentric redshift, in a supernova table.
    z_helio: int | None = None


def choose_columns(table: DataTable, kind: str, options: DataSetSettings) -> ColumnIndices:
    """Return the column of each role. Raise InputError if the assignment is ambiguous.

    `kind` is a built-in value of the option `fn`, `CURVE` or `FUNCTION`.
    """
    has_matrix = bool(options.path_to_cov)
    if options.columns:
        return _parse_columns_option(table, kind, options.columns, has_matrix)
    # Names that cannot be matched with the columns must at least not contradict their order.
    roles = [_classify_role(name, table.unaligned_names, kind) for name in table.unaligned_names]
    named_roles = [role for role in dict.fromkeys(roles) if role not in (None, OTHER)]
    if named_roles != [role for role in _ROLE_ORDER if role in named_roles]:
        cause = f"the names {', '.join(table.unaligned_names)} do not fit its {table.width} columns"
        raise _build_ambiguity_error(table, kind, cause)
    numeric_columns = [i for i in range(table.width) if table.has_numbers(i)]
    quantity = _find_quantity_column(table, numeric_columns) if kind == "bao" else None
    helio_columns = _find_columns_with_role(table, kind, HELIOCENTRIC, numeric_columns)
    columns = _choose_measurement_columns(
        table, kind, [i for i in numeric_columns if i not in (quantity, *helio_columns)], has_matrix
    )
    if columns.error is not None and column_names.cannot_be_sigma(
        name := table.get_column_name(columns.error)
    ):
        raise _build_ambiguity_error(
            table, kind, f"the column {name} must be σ itself, but its name indicates otherwise"
        )
    if kind != "distance_mod":
        return columns._replace(quantity=quantity)
    stretch_columns = [
        i
        for i in numeric_columns
        if normalize_column_name(table.get_column_name(i)) == "x1"
        and (abs(table.parse_column(i)) > 0).any()
    ]
    if normalize_column_name(table.get_column_name(columns.y)) == "mb" and stretch_columns:
        raise _build_ambiguity_error(
            table, kind, "m_B beside x1 may not be corrected for stretch and color"
        )
    return columns._replace(z_helio=_get_unique_column(table, kind, helio_columns))


def find_named_error_column(table: DataTable, kind: str, y: int) -> int | None:
    """Return the column that the header names as the error of column `y`, if it is unique."""
    values, errors = (
        _find_columns_with_role(table, kind, role, range(table.width)) for role in (VALUE, ERROR)
    )
    return errors[0] if values == [y] and len(errors) == 1 else None


def _classify_role(name: str, header: list[str], kind: str) -> str | None:
    """Return the role that the column name `name` implies, or None if it implies nothing.

    The role is one of `_ROLE_ORDER`, `HELIOCENTRIC`, or `OTHER` for a column that has none of
    these.
    """
    name_class, other_names = (
        classify_column_name(name),
        [other for other in header if other != name],
    )
    if name_class in (VALUE, kind) or (kind == "bao" and is_bao_label(name)):
        return VALUE
    if name_class == HELIOCENTRIC and any(map(column_names.may_be_redshift, other_names)):
        return HELIOCENTRIC
    if name_class in (ABSCISSA, REDSHIFT, HELIOCENTRIC):
        return ABSCISSA
    if name_class == ERROR:
        if len(header) == 3 and name != header[2] and classify_column_name(header[2]) == ERROR:
            # The name only resembles an error's, as for a velocity dispersion or a modulus DM.
            return None
        subject = column_names.parse_error_subject(name) or ""
        subject_name = next(
            (other for other in other_names if subject and normalize_column_name(other) == subject),
            subject,
        )
        if _classify_role(subject_name, [], kind) == VALUE:
            return ERROR
        is_other_error = classify_column_name(subject_name) in (
            REDSHIFT,
            HELIOCENTRIC,
            ABSCISSA,
        ) or (
            kind not in (CURVE, FUNCTION)
            and classify_column_name(subject_name) in _EXPECTED_COLUMNS
        )
        return (
            OTHER if is_other_error or (subject_name in other_names and len(header) > 3) else ERROR
        )
    if kind == FUNCTION and name_class in column_names.QUANTITIES:
        return VALUE
    is_scale_factor = normalize_column_name(name) == "a" and "b" not in map(
        normalize_column_name, other_names
    )
    return (
        OTHER
        if kind != CURVE and (name_class not in (None, column_names.LABEL) or is_scale_factor)
        else None
    )


def _find_columns_with_role(
    table: DataTable, kind: str, role: str, candidates: Iterable[int]
) -> list[int]:
    return [
        i
        for i in candidates
        if _classify_role(table.get_column_name(i), table.header, kind) == role
    ]


def _build_ambiguity_error(table: DataTable, kind: str, cause: str) -> InputError:
    """Return an InputError that states `cause` and asks for the option `columns`."""
    return InputError(
        f"{table.path}: {cause}; specify {_EXPECTED_COLUMNS[kind]} with the key columns, "
        "by name or by 1-based number"
    )


def _get_unique_column(table: DataTable, kind: str, candidates: list[int]) -> int | None:
    """Return the only candidate column, or None. Raise InputError if there are several."""
    if len(candidates) > 1:
        raise _build_ambiguity_error(
            table, kind, f"the columns {table.format_column_names(candidates)} match the same role"
        )
    return candidates[0] if candidates else None


def _choose_measurement_columns(
    table: DataTable, kind: str, numeric_columns: list[int], has_matrix: bool
) -> ColumnIndices:
    """Return x, y and σ among `numeric_columns`, by name if possible and otherwise by order."""
    x, y, error = (
        _get_unique_column(table, kind, _find_columns_with_role(table, kind, role, numeric_columns))
        for role in _ROLE_ORDER
    )
    min_column_count = 2 if has_matrix else 3
    if len(numeric_columns) < min_column_count:
        cause = (
            f"expected at least {min_column_count} numeric columns for {_EXPECTED_COLUMNS[kind]}, "
            f"got {len(numeric_columns)}; without path_to_cov the third is σ"
        )
        raise table.build_row_error(0, cause)
    if len(numeric_columns) <= 3 and all(
        _classify_role(table.get_column_name(i), table.header, kind) in (None, role)
        for i, role in zip(numeric_columns, _ROLE_ORDER, strict=False)
    ):
        return ColumnIndices(*numeric_columns)
    if x is not None and y is not None and (error is not None or has_matrix):
        # Beside several measurements, a bare "error" could be that of any.
        has_no_subject = error is not None and not column_names.parse_error_subject(
            table.get_column_name(error)
        )
        candidates = [
            i
            for i in numeric_columns
            if i != y and classify_column_name(table.get_column_name(i)) in column_names.QUANTITIES
        ]
        if not (has_no_subject and candidates):
            return ColumnIndices(x, y, error)
    raise _build_ambiguity_error(
        table, kind, f"it has numbers in the columns {table.format_column_names(numeric_columns)}"
    )


def _find_quantity_column(table: DataTable, numeric_columns: list[int]) -> int:
    """Return the column of a BAO table that identifies each row's quantity."""
    all_columns = range(table.width)
    label_columns = [i for i in all_columns if any(is_bao_label(row[i]) for row in table.rows)]
    named_columns = [
        i
        for i in numeric_columns
        if classify_column_name(table.get_column_name(i)) == column_names.LABEL
    ]
    code_columns = [
        i
        for i in numeric_columns[2:][-1:]
        if classify_column_name(table.get_column_name(i)) is None
        and all((parse_number(row[i]) or 0.0).is_integer() for row in table.rows)
    ]
    text_columns = [i for i in all_columns if i not in numeric_columns]
    quantity_column = _get_unique_column(
        table, "bao", label_columns or named_columns or code_columns or text_columns[-1:]
    )
    if quantity_column is None:
        raise _build_ambiguity_error(
            table, "bao", "no column identifies each row's quantity, such as DM_over_rd"
        )
    return quantity_column


def _parse_columns_option(
    table: DataTable, kind: str, columns_option: str, has_matrix: bool
) -> ColumnIndices:
    """Return the columns that the option `columns` lists, in the order x, y, σ.

    A fourth entry is the BAO quantity or the heliocentric redshift. σ may be omitted with a matrix.
    """
    indices = [find_column(table, entry.strip()) for entry in columns_option.split(",")]
    helio_columns = _find_heliocentric_columns(table) if kind == "distance_mod" else []
    if len(indices) == 3 and (kind == "bao" or indices[2] in helio_columns):
        indices.insert(2, None)
    x, y, error, fourth_column, *_ = (*indices, None, None, None)
    used_columns = [column for column in indices if column is not None]
    if (
        x is None
        or y is None
        or len(indices) > (4 if kind in ("bao", "distance_mod") else 3)
        or len(set(used_columns)) < len(used_columns)
        or (error is None and not has_matrix)
        or (fourth_column is None and kind == "bao")
    ):
        raise InputError(
            f"columns must name {_EXPECTED_COLUMNS[kind]}, each once, got '{columns_option}'; "
            "σ may be omitted with path_to_cov"
        )
    if y in helio_columns or error in helio_columns:
        raise InputError(
            f"columns: the heliocentric redshift comes after {_EXPECTED_COLUMNS[kind]}, got "
            f"'{columns_option}'"
        )
    if kind == "bao":
        return ColumnIndices(x, y, error, quantity=fourth_column)
    if len(indices) < 4:
        fourth_column = _get_unique_column(table, kind, [i for i in helio_columns if i != x])
    return ColumnIndices(x, y, error, z_helio=fourth_column)


def _find_heliocentric_columns(table: DataTable) -> list[int]:
    # A header may end in a name without a column, and its first names still fit.
    aligned_names = (
        table.unaligned_names[:-1] if len(table.unaligned_names) == table.width + 1 else []
    )
    return [
        i
        for i, name in enumerate(table.header or aligned_names)
        if classify_column_name(name) == HELIOCENTRIC
    ]


def find_column(table: DataTable, entry: str) -> int | None:
    """Return the index of the column with the name or 1-based number `entry`; None for "-"."""
    if entry == "-":
        return None
    if not entry.isdecimal():
        if not table.header:
            raise InputError(
                f"columns: {table.path} has no header with one name for each of its "
                f"{table.width} columns, so give numbers from 1"
            )
        name = match_name(entry, table.header, "column")
        if table.header.count(name) > 1:
            raise InputError(
                f"columns: {table.path} has several columns named {name}; give a column number"
            )
        return table.header.index(name)
    if not 1 <= int(entry) <= table.width:
        raise InputError(
            f"columns: expected a number from 1 to {table.width} for {table.path}, got {entry}"
        )
    return int(entry) - 1
