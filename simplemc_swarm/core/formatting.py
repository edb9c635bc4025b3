"""Formatting of numbers with errors, and of text tables."""

import html
import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

#: Smaller magnitudes are written with a power of ten.
_MIN_PLAIN = 1e-4
#: Magnitudes from this value up are written with a power of ten, unless all digits are significant.
_MAX_PLAIN = 1e6
#: Translates an exponent to superscript characters.
_TO_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class TextTable(NamedTuple):
    caption: str
    headers: list[str]
    rows: list[list[str]]

    def without_empty_columns(self) -> TextTable:
        """Return the table without the columns that are empty in every row."""
        is_column_used = [any(cells) for cells in zip(*self.rows, strict=True)]
        headers, *rows = (
            list(compress(cells, is_column_used)) for cells in (self.headers, *self.rows)
        )
        return TextTable(self.caption, headers, rows)

    def as_html(self) -> str:
        def format_row(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        lines = [format_row("th", self.headers), *(format_row("td", row) for row in self.rows)]
        return "\n".join(
            [f"<table><caption>{html.escape(self.caption)}</caption>", *lines, "</table>"]
        )


def format_mantissas(
    values: Sequence[float], error: float, figures: int = 2
) -> tuple[list[str], int]:
    """Round numbers to the last of the significant `figures` of a positive `error`.

    Returns:
        The mantissas of `values`, and their common power of ten, which is 0 unless plain notation
        would need many leading zeros or insignificant digits.
    """
    last_digit = math.floor(math.log10(error)) - figures + 1
    largest = max([error, *(abs(value) for value in values if math.isfinite(value))])
    is_plain = largest >= _MIN_PLAIN and (largest < _MAX_PLAIN or last_digit <= 0)
    exponent = 0 if is_plain else math.floor(math.log10(round(largest, -last_digit)))
    decimals = max(0, exponent - last_digit)
    return [f"{value / 10.0**exponent:z.{decimals}f}" for value in values], exponent


def append_power_of_ten(text: str, exponent: int) -> str:
    """Return `text` times a power of ten, as in "(2.10 ± 0.03) × 10⁻⁹"; `text` for exponent 0."""
    if not exponent:
        return text
    factor = f"({text})" if " " in text else text
    return f"{factor} × 10{str(exponent).translate(_TO_SUPERSCRIPT)}"


def format_value_and_error(value: float, error: float | None, figures: int = 3) -> tuple[str, str]:
    """Return `value` and `error` as strings that `float` can parse.

    The error is rounded to `figures` significant digits, and the value to the same decimal place.
    If the error is None, zero or not finite, its string is "-".
    """
    if not error or not math.isfinite(error):
        return f"{value:.5g}", "-"
    (value_text, error_text), exponent = format_mantissas((value, error), error, figures)
    suffix = f"e{exponent:+03d}" if exponent else ""
    return value_text + suffix * math.isfinite(value), error_text + suffix


def format_plus_minus(value: float | None, error: float | None) -> str:
    """Return "value ± error"; only the value if there is no valid error, and "" for None."""
    if value is None:
        return ""
    if not error or not math.isfinite(error):
        return f"{value:.5g}"
    mantissas, exponent = format_mantissas((value, error), error)
    return append_power_of_ten(" ± ".join(mantissas), exponent)


def format_optional(value: float | None, format_spec: str) -> str:
    """Format `value` with `format_spec`; return "" for None or NaN."""
    return "" if value is None or math.isnan(value) else format(value, format_spec)


def add_columns(record: dict[str, Any], name: str, values_by_suffix: Mapping[str, Any]) -> None:
    """Add a column `name` + suffix to `record` for each entry of `values_by_suffix`.

    If any of these columns already exists, `name` is prefixed with "parameter_".
    """
    while any(name + suffix in record for suffix in values_by_suffix):
        name = f"parameter_{name}"
    record.update({name + suffix: value for suffix, value in values_by_suffix.items()})
