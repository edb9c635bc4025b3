"""Cuts that remove tracers, surveys or redshift ranges before the data are whitened."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..core.arrays import Array, Mask
from ..core.errors import InputError, match_name
from ..core.parameters import parse_numbers
from .gaussian import GaussianData, PlotView

#: Matches a redshift range such as "0.4 < z < 0.8", "z < 0.8" or "z > 0.4".
_REDSHIFT_RANGE_PATTERN = re.compile(r"(?:(\S+?)\s*<=?\s*)?z(?:\s*([<>])=?\s*(\S+))?")


class PreselectedData(GaussianData):
    """Data whose reader has applied `select_rows`, so that it validated only the selected rows."""


def get_row_labels(data: GaussianData) -> list[str]:
    """Return the tracer, survey or redshift label of each value, or [] without redshifts."""
    if data.view is None or data.view.abscissa != "z":
        return []
    return list(data.labels) or format_redshift_labels(data.view.z)


def format_redshift_labels(redshifts: Array) -> list[str]:
    """Return the labels of rows that have no tracer or survey."""
    return [f"z={z:g}" for z in redshifts]


def apply_cuts(
    data: GaussianData,
    exclude: str | Sequence[str] | None,
    z_min: float | None,
    z_max: float | None,
) -> GaussianData:
    """Return the data in z_min < z ≤ z_max, without the rows that match an entry of `exclude`."""
    if isinstance(data, PreselectedData):
        return GaussianData(*data)
    if not exclude and z_min is None and z_max is None:
        return data
    labels, view = get_row_labels(data), data.view
    if view is None or not labels:
        raise InputError(
            "z_min, z_max and exclude: expected data with redshifts, got data without them"
        )
    # A calibrator has a NaN shift. Its redshift is not used, so no redshift cut applies to it.
    redshifts = np.where(np.isnan(view.shift), np.nan, view.z)
    min_row_count = 2 if np.isinf(data.offset_sigma) else 1
    keep = select_rows(redshifts, labels, exclude, z_min, z_max, min_row_count)
    note = "; ".join(filter(None, (data.note, describe_selection(keep))))
    return _select_data_rows(data, view, keep)._replace(
        labels=tuple(compress(labels, keep)), note=note, is_note_warning=data.is_note_warning
    )


def select_rows(
    redshifts: Array,
    labels: Sequence[str],
    exclude: str | Sequence[str] | None,
    z_min: float | None,
    z_max: float | None,
    min_row_count: int = 1,
) -> Mask:
    """Return the mask, of shape (N,), of the rows in z_min < z ≤ z_max that are not excluded.

    Args:
        redshifts: Shape (N,). A row whose redshift is NaN can only be removed by its label.
        labels: The tracer, survey or redshift label of each row.
        exclude: Labels and redshift ranges, as a sequence or separated by commas.
        z_min: The exclusive lower limit, if any.
        z_max: The inclusive upper limit, if any.
        min_row_count: Cuts that leave fewer rows are an error.
    """
    if not exclude and z_min is None and z_max is None:
        return np.ones(len(redshifts), dtype=bool)
    keep = ~((redshifts <= (np.nan if z_min is None else z_min)) | (redshifts > (z_max or np.inf)))
    entries = exclude.split(",") if isinstance(exclude, str) else exclude or ()
    for entry in filter(None, map(str.strip, entries)):
        if not (excluded := _match_rows(entry, labels, redshifts)).any():
            raise InputError(
                f"exclude: expected a label or range that matches a row, got '{entry}'"
            )
        keep &= ~excluded
    if keep.sum() < min_row_count:
        raise InputError(
            f"z_min, z_max and exclude leave {keep.sum()} of {len(keep)} rows; expected "
            f"at least {min_row_count}"
        )
    return keep


def describe_selection(keep: Mask) -> str:
    """Return the note that reports a mask from `select_rows`."""
    return f"the cuts keep {keep.sum()} of {len(keep)} rows"


def _match_rows(entry: str, labels: Sequence[str], redshifts: Array) -> Mask:
    """Return the mask of the rows that match `entry`, which is a label or a redshift range."""
    range_match = _REDSHIFT_RANGE_PATTERN.fullmatch(entry)
    if not range_match or entry == "z":
        label = match_name(entry.replace(" ", ""), dict.fromkeys(labels), "label")
        return np.array(labels) == label
    low, high = (parse_numbers([range_match[1]])[0] if range_match[1] else -np.inf), np.inf
    if range_match[2] == ">":
        (low,) = parse_numbers([range_match[3]])
    elif range_match[2]:
        (high,) = parse_numbers([range_match[3]])
    return (redshifts > low) & (redshifts <= high)


def _select_data_rows(data: GaussianData, view: PlotView, keep: Mask) -> GaussianData:
    """Return `data`, whose view is `view`, restricted to the rows in the mask `keep`."""
    noise = data.noise.select_rows(keep)
    if data.select_supernovae:
        return data.select_supernovae(keep, noise, bool(np.isinf(data.offset_sigma)))
    quantities = tuple(np.array(view.quantities)[keep].tolist())
    return data._replace(
        values=data.values[keep],
        noise=noise,
        apply_design=lambda rows: data.apply_design(rows)[keep],
        row_count=data.row_count or len(keep),
        view=view._replace(
            z=view.z[keep], quantities=quantities, shift=(view.shift + 0 * view.z)[keep]
        ),
        validate_residuals=None,
    )
