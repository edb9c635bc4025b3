"""A data set from the user's table: H(z), distance moduli, fσ8, BAO, or any curve y(x)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, match_name
from ...core.parameters import Parameter, ParameterSpace
from ...core.storage import expand_user_path
from ...cosmology.model import USER_ORIGIN
from ...cosmology.predictions import MAX_REDSHIFTS
from ..bao import DA, DH, DM, DV, H_RD, INVERSE_DV, build_bao_data
from ..catalog import DataSet
from ..files.column_names import normalize_column_name
from ..files.columns import CURVE, FUNCTION, ColumnIndices, choose_columns, find_named_error_column
from ..files.covariance_validation import Measurements, build_table_noise
from ..files.tables import DataTable, read_table
from ..gaussian import DeferredData, GaussianData, LikelihoodData, PlotView
from ..noise import build_correlated_noise
from ..options import GENERIC_KEYS, SUPERNOVA_KEYS, DataSetSettings
from ..subsets import PreselectedData, describe_selection, format_redshift_labels, select_rows
from ..supernovae import build_supernova_data
from ..surveys.chronometers import build_hubble_data
from ..surveys.redshift_space import build_growth_data
from .bao_labels import parse_bao_quantities
from .function_likelihood import UserFunction
from .range_validation import check_bao, check_hubble_rates, check_moduli, compute_max_errors
from .wide_bao import convert_to_long_table, is_wide_table

#: The options that a table's data set accepts.
_OPTION_KEYS: tuple[str, ...] = (
    *GENERIC_KEYS,
    "columns",
    "free_offset",
    "add_errors",
    "matrix",
    "codes",
)
_OPTION_KEYS += ("rd_fid", "packed", "format", *SUPERNOVA_KEYS)
#: The maximum redshift of each built-in kind of table, by its value of the option `fn`.
MAX_REDSHIFT_BY_KIND = {
    "h": MAX_REDSHIFTS["D_H"],
    "distance_mod": MAX_REDSHIFTS["D_M"],
    "fs8": MAX_REDSHIFTS["growth"],
    "bao": MAX_REDSHIFTS["D_M"],
}
#: The power of the fiducial r_d by which a table with `rd_fid` multiplies each quantity.
_FIDUCIAL_POWERS = {DV: 1, DM: 1, DH: 1, DA: 1, H_RD: -1, INVERSE_DV: -1}
#: The maximum |z_hel - z| / (1 + z). The Sun's motion and peculiar velocities give about 0.005.
_MAX_FRAME_SHIFT = 0.02


def define_table_dataset(
    name: str, find_curve: Callable[[str], Any], curve_parameters: tuple[Parameter, ...]
) -> DataSet:
    """Return the catalog entry of a data set that is read from the option `path_to_data`.

    Args:
        name: The name of the data set.
        find_curve: Returns the function that the option `fn` names, if that is not a built-in kind.
        curve_parameters: The parameters of the model, if it is a curve.
    """

    def load_data(_: object, options: DataSetSettings) -> LikelihoodData:
        if not options.path_to_data:
            raise InputError("path_to_data is missing; expected the path of a table")
        fn = options.fn or CURVE
        kind = FUNCTION if ".py:" in fn else match_name(fn, (*MAX_REDSHIFT_BY_KIND, CURVE), "fn")
        _check_option_conflicts(kind, options)
        build_curve = (
            None
            if kind in MAX_REDSHIFT_BY_KIND
            else partial(UserFunction, find_curve(fn), user_parameters=curve_parameters)
        )
        table = read_table(expand_user_path(options.path_to_data), options.format)
        if kind == "bao" and is_wide_table(table) and not options.codes:
            return _build_wide_bao_data(table, options)
        return _build_table_data(table, kind, build_curve, options, None)

    return DataSet(name, "the user's table", "", load_data, keys=_OPTION_KEYS, origin=USER_ORIGIN)


def _check_option_conflicts(kind: str, options: DataSetSettings) -> None:
    """Raise InputError for an option that would have no effect, or contradicts another."""
    if options.free_offset and kind != "distance_mod":
        raise InputError(
            f"free_offset is for fn = distance_mod, got fn = {options.fn or CURVE}; use "
            "offset_sigma instead"
        )
    if options.free_offset and options.offset_sigma:
        raise InputError(
            "free_offset leaves the zero point unknown, and offset_sigma gives it a prior; keep one"
        )
    for key in options.find_changed_keys("codes", "rd_fid") if kind != "bao" else ():
        raise InputError(
            f"{key} is for fn = bao, got fn = {options.fn or CURVE}; remove {key}, or change fn"
        )
    for key in ("add_errors", "matrix", "diagonal", "packed"):
        if getattr(options, key) and not options.path_to_cov:
            raise InputError(f"{key} has no effect without path_to_cov; give that, or remove {key}")
    if options.matrix == "correlation" and options.add_errors:
        raise InputError("matrix = correlation takes its σ from the table; remove add_errors")


def _build_wide_bao_data(table: DataTable, options: DataSetSettings) -> LikelihoodData:
    """Return the data of a BAO table that has one row per redshift."""
    long_table, correlations = convert_to_long_table(table, options)
    data = _build_table_data(
        long_table, "bao", None, msgspec.structs.replace(options, columns=None), correlations
    )
    assert isinstance(data, GaussianData)
    quantity_list = ", ".join(dict.fromkeys(row[-1] for row in long_table.rows))
    quantity_list += "" if correlations is None else ", correlated by r,"
    count, _, rest = data.note.partition(" ")
    return data._replace(note=f"{count} values of {quantity_list} in {len(table.rows)} {rest}")


def _build_table_data(
    full_table: DataTable,
    kind: str,
    build_curve: Any,
    options: DataSetSettings,
    correlations: Array | None,
) -> LikelihoodData:
    """Select and validate the rows of a table, and return its data.

    Args:
        full_table: The table before any cuts.
        kind: A key of `MAX_REDSHIFT_BY_KIND`, `CURVE` or `FUNCTION`.
        build_curve: For the last two kinds, returns the `UserFunction` at the given abscissae.
        options: The options of the data set.
        correlations: The correlation matrix of all rows, if the table itself provides one.
    """
    columns = choose_columns(full_table, kind, options)
    all_x = full_table.parse_column(columns.x)
    all_labels = (
        _get_labels(full_table) if kind in MAX_REDSHIFT_BY_KIND else []
    ) or format_redshift_labels(all_x)
    cuts = options.exclude, options.z_min, options.z_max
    keep = select_rows(all_x, all_labels, *cuts, min_row_count=2 if options.free_offset else 1)
    # With add_errors = False the matrix is the whole covariance, so the column of σ is not used.
    is_error_unused = options.add_errors is False and options.matrix != "correlation"
    used_columns = (
        columns._replace(error=None) if is_error_unused and options.path_to_cov else columns
    )
    table = full_table.select_rows(keep)
    table.check_decimal_marks([column for column in used_columns if column is not None])
    x, y = table.parse_finite_column(columns.x), table.parse_finite_column(columns.y)
    if kind in MAX_REDSHIFT_BY_KIND:
        is_above_minimum = x > 0 if kind in ("distance_mod", "bao") else x >= 0
        table.check_rows(
            is_above_minimum & (x <= MAX_REDSHIFT_BY_KIND[kind]),
            f"z must be positive, up to {MAX_REDSHIFT_BY_KIND[kind]:g}",
        )
    quantities = [kind] * len(x)
    if columns.quantity is not None:
        quantities = parse_bao_quantities(table, columns.quantity, options.codes)
    errors = _parse_errors(table, used_columns, options)
    max_errors = compute_max_errors(kind, y)
    if errors is not None and not options.columns:
        _check_column_order(full_table, kind, columns)
    stated_errors = _parse_unused_errors(table, kind, columns) if errors is None else errors
    noise, validate_residuals = build_table_noise(
        Measurements(x, quantities, errors, stated_errors, max_errors, keep), options
    )
    if correlations is not None and errors is not None:
        noise = build_correlated_noise(correlations[np.ix_(keep, keep)] * np.outer(errors, errors))
    note = _format_table_note(full_table, columns)
    has_title = len(full_table.skipped_lines) > bool(full_table.header)
    is_inferred = has_title or (not options.columns and _has_unused_columns(full_table, columns))
    has_cuts = bool(options.find_changed_keys("exclude", "z_min", "z_max"))
    cut_note = f"; {describe_selection(keep)}" if has_cuts else ""
    if kind not in MAX_REDSHIFT_BY_KIND:
        function, view = build_curve(x), PlotView(x, ("y",) * len(x), None)

        def bind_parameters(space: ParameterSpace) -> GaussianData:
            bound_data = PreselectedData(*function.bind_parameters(space, elementwise=True))
            return bound_data._replace(
                values=y,
                noise=noise,
                view=view,
                note=note + cut_note,
                is_note_warning=is_inferred,
                validate_residuals=validate_residuals,
            )

        return DeferredData(function.needs, function.parameters, bind_parameters)
    if kind == "distance_mod":
        if not options.free_offset:
            check_moduli(table, x, y)
            note += "; absolute moduli, which measure h, unless free_offset = True"
            is_inferred = True
        z_helio = _parse_heliocentric_redshifts(table, columns, x)
        data = build_supernova_data(x, z_helio, y, noise, free_offset=options.free_offset)
    elif kind == "bao":
        units = np.array(
            [
                (options.rd_fid or 1.0) ** _FIDUCIAL_POWERS.get(quantity, 0)
                for quantity in quantities
            ]
        )
        check_bao(table, x, y / units, np.sqrt(noise.variances) / units, quantities)
        data = build_bao_data(x, y, quantities, noise)
        if options.rd_fid:
            data, validate_residuals = (
                build_bao_data(x, y / units, quantities, noise.divide_by_units(units)),
                None,
            )
    elif kind == "h":
        check_hubble_rates(table, y)
        data = build_hubble_data(x, y, noise)
    else:
        data = build_growth_data(x, y, noise, None)
    labels = tuple(_get_labels(table))
    return PreselectedData(*data)._replace(
        note=note + cut_note,
        is_note_warning=is_inferred,
        validate_residuals=validate_residuals,
        labels=labels,
    )


def _get_labels(table: DataTable) -> list[str]:
    """Return the survey or tracer of each row, or an empty list if no column holds them."""
    for column in range(table.width):
        if normalize_column_name(table.get_column_name(column)) in ("survey", "idsurvey", "tracer"):
            return [row[column].replace(" ", "") for row in table.rows]
    return []


def _check_column_order(table: DataTable, kind: str, columns: ColumnIndices) -> None:
    """Raise InputError if no row has a plausible σ. A row outside the cuts counts as well."""
    assert columns.error is not None
    errors, values = table.parse_column(columns.error), table.parse_column(columns.y)
    if not ((errors > 0) & (errors <= compute_max_errors(kind, values))).any():
        raise InputError(
            f"{table.path}: every σ is too large for its value. Check the order of the columns, "
            "and name them with the key columns"
        )


def _parse_errors(
    table: DataTable, columns: ColumnIndices, options: DataSetSettings
) -> Array | None:
    """Return the validated column of σ, or None if it is absent or is a placeholder of zeros."""
    if columns.error is None:
        return None
    errors = table.parse_finite_column(columns.error)
    if options.path_to_cov and not errors.any():
        return None  # Releases fill the column with zeros when the matrix holds everything.
    table.check_rows(errors > 0, f"the error in column {columns.error + 1} must be positive")
    return errors


def _parse_unused_errors(table: DataTable, kind: str, columns: ColumnIndices) -> Array | None:
    """Return a valid column of σ that is not in use: it can still expose an inverse matrix."""
    column = (
        find_named_error_column(table, kind, columns.y) if columns.error is None else columns.error
    )
    if column is None:
        return None
    errors = table.parse_column(column)
    return errors if (errors > 0).all() else None


def _parse_heliocentric_redshifts(table: DataTable, columns: ColumnIndices, z: Array) -> Array:
    """Return the validated heliocentric redshifts, or `z` if the table has none."""
    if columns.z_helio is None:
        return z
    z_helio = table.parse_finite_column(columns.z_helio)
    table.check_rows(
        abs(z_helio - z) < _MAX_FRAME_SHIFT * (1 + z),
        f"column {columns.z_helio + 1} is too far from z to be the heliocentric redshift; "
        "correct it, or ignore it with a fourth entry - in columns, as in z, mu, err, -",
    )
    return z_helio


def _has_unused_columns(table: DataTable, columns: ColumnIndices) -> bool:
    return sum(column is not None for column in columns) < table.width


def _format_table_note(table: DataTable, columns: ColumnIndices) -> str:
    """Return the note that reports which rows and columns of the table were read."""
    note = f"{len(table.rows)} rows of {table.path.name}"
    used_columns = [column for column in columns if column is not None]
    if used_columns != list(range(table.width)):
        note += f", columns {table.format_column_names(used_columns)}"
    if columns.z_helio is not None:
        note += f"; column {columns.z_helio + 1} is the heliocentric redshift"
    if table.skipped_lines:
        note += "; not read as data: line " + ", ".join(map(str, table.skipped_lines))
    return note
