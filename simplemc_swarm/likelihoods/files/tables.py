"""A reader of numeric tables in common text formats. Ambiguous input raises InputError."""

import csv
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from ...core.arrays import Array, Mask
from ...core.errors import InputError
from .column_names import classify_column_name
from .formats import FORMAT_BY_SUFFIX, PLUS_MINUS_PATTERN, read_cells, split_error_columns

#: The maximum number of data rows in a table.
MAX_ROWS = 100_000
#: The maximum size of a table file.
_MAX_BYTES = 200_000_000
#: The number of lines above the data that are searched for a header.
_MAX_HEADER_LINES = 100
#: The largest number of mostly empty columns at the end of a table.
_MAX_SPARSE_COLUMNS = 20
#: The candidate separators. Ties go to the earlier one. None is any whitespace.
_SEPARATORS = (";", ",", "\t", None)

#: The pattern of a spreadsheet's error code, after its #.
_ERROR_NAME = r"(?:N/A|NV|NAME\?|[A-Z/0]+!)(?![^\s,;\"])"
#: A cell such as #N/A or #DIV/0!. It is a missing number, and does not start a comment.
_SPREADSHEET_ERROR = re.compile(f"#{_ERROR_NAME}")
#: Matches a comment, from its # to the end of the line.
COMMENT_PATTERN = re.compile(f"#(?!{_ERROR_NAME}).*")
#: A number whose comma may be a thousands separator.
_GROUPED_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
#: Words that show a line to be a title, such as "H versus z".
_TITLE_WORD_PATTERN = re.compile(
    r"(vs|versus|against|of|and|with|the|for|are|points|measurements)\W?"
)
#: Matches a cell that contains a physical unit.
_UNIT_PATTERN = re.compile(r"km|mpc|^\W*mag\W*$", re.IGNORECASE)
#: A name between spaces, with any units in brackets after it.
_SPACED_NAME = re.compile(r"[^\s\[(]+(?:\s*(?:\[[^\]]*\]|\([^)]*\)))*\S*")

#: A line's number in its file, and its text without any comment.
Line = tuple[int, str]


@contextmanager
def open_text(path: Path, max_bytes: int) -> Iterator[TextIO]:
    """Open a file of at most `max_bytes` as UTF-8, and convert OSError to InputError.

    Undecodable bytes are replaced: numbers are ASCII, so only titles are affected.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes / 1e6:,.0f} MB")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def compute_file_digest(path: Path, max_bytes: int = 1 << 40) -> str:
    """Return the hexadecimal SHA-256 of a file."""
    with open_text(path, max_bytes) as file:
        return hashlib.file_digest(file.buffer, "sha256").hexdigest()  # type: ignore[call-overload]


def iterate_content_lines(path: Path, file: Iterable[str]) -> Iterator[Line]:
    """Yield the 1-based number and the text of each nonblank line, without its comment."""
    for number, line in enumerate(file, start=1):
        if "\0" in line:
            raise InputError(f"{path} is not UTF-8 text; save it as CSV with that encoding")
        text = COMMENT_PATTERN.sub("", line).rstrip(" \n")
        if text.strip().strip(' \t,;"'):
            yield number, text


def split_cells(text: str, separator: str | None) -> list[str]:
    """Return the cells of a line, without trailing empty ones."""
    cells = _split_fields(text, separator)
    while separator and cells and not cells[-1]:
        cells.pop()
    return cells


def _split_fields(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in text.split()]
    if '"' in text and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator)
    return [cell.strip() for cell in cells]


def parse_number(cell: str) -> float | None:
    """Return the number in `cell`, or None. The spellings of `NUMBER_TRANSLATION` are accepted."""
    try:
        return None if "_" in cell else float(cell.translate(NUMBER_TRANSLATION))
    except ValueError:
        return None


#: Translates a decimal comma, a typeset minus and Fortran's D exponent for `float`.
NUMBER_TRANSLATION = str.maketrans(",−dD", ".-ee")


def _is_value(cell: str) -> bool:
    """Return whether `cell` is a number, a ``value±σ`` pair, or a spreadsheet's error code."""
    return parse_number(cell.partition("±")[0]) is not None or bool(_SPREADSHEET_ERROR.match(cell))


def choose_separator(lines: Sequence[Line]) -> str | None:
    """Return the separator that yields the most numbers, and then the fewest other cells."""

    def score_separator(separator: str | None) -> tuple[int, int]:
        cells = [cell for _, text in lines for cell in split_cells(text, separator)]
        number_count = sum(_is_value(cell) and not cell.endswith(",") for cell in cells)
        return number_count, number_count - len(cells)

    return max(_SEPARATORS, key=score_separator)


def is_title(cells: Sequence[str], width: int) -> bool:
    """Return whether `cells` are clearly text, and not a malformed row of `width` columns."""
    numeric = list(map(_is_value, cells))
    return 2 * sum(numeric) < len(cells) and not (
        len(cells) == width and (numeric[0] or sum(numeric) > 1)
    )


class DataTable(NamedTuple):
    """The cells of a table file as text, with the line number of each row for error messages."""

    path: Path
    #: The columns' names, if a line above the data has one for each.
    header: list[str]
    rows: list[list[str]]
    #: The 1-based line number of each row.
    lines: list[int]
    #: The lines that were taken for a title or header, and rows that are commented out.
    skipped_lines: list[int]
    #: The names in a header that has more or fewer of them than there are columns.
    unaligned_names: list[str]
    #: What `lines` counts: "line", or "row" for a table that astropy read.
    line_unit: str = "line"

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def get_column_name(self, column: int) -> str:
        """Return the name of a column, or an empty string if there is no header."""
        return self.header[column] if self.header else ""

    def format_column_names(self, columns: Iterable[int]) -> str:
        """Return the names of `columns`, or without a header their 1-based numbers, as text."""
        return ", ".join(self.get_column_name(i) or str(i + 1) for i in columns)

    def build_row_error(self, row: int, message: str) -> InputError:
        """Return an InputError with `message`, prefixed by the file and the line of `row`."""
        return InputError(f"{self.path}, {self.line_unit} {self.lines[row]}: {message}")

    def has_numbers(self, column: int) -> bool:
        """Return whether any cell of the column is numeric."""
        return any(_is_value(row[column]) for row in self.rows)

    def select_rows(self, keep: Mask) -> DataTable:
        """Return the table of the rows in the mask `keep`, with their original line numbers."""
        rows, lines = list(compress(self.rows, keep)), list(compress(self.lines, keep))
        return self._replace(rows=rows, lines=lines)

    def parse_column(self, column: int) -> Array:
        """Return a column without validating it: a cell that is no finite number gives NaN."""
        values = np.array([parse_number(row[column]) for row in self.rows], dtype=float)
        return np.where(np.isfinite(values), values, np.nan)

    def parse_finite_column(self, column: int) -> Array:
        """Return a column as numbers. Raise InputError if a cell is not a finite number."""
        values = self.parse_column(column)
        if np.isnan(values).any():
            index = int(np.isnan(values).argmax())
            cell = self.rows[index][column]
            description = f"'{cell[:40]}'" if cell else "an empty cell"
            raise self.build_row_error(
                index, f"column {column + 1} has {description}; expected a finite number"
            )
        return values

    def check_decimal_marks(self, columns: Sequence[int]) -> None:
        """Raise InputError if a comma in these columns may not be a decimal mark."""
        comma_cells = [
            (index, row[column])
            for index, row in enumerate(self.rows)
            for column in columns
            if _has_decimal([row[column]], ",")
        ]
        if not comma_cells:
            return
        # Other columns matter only if every comma could be a thousands separator.
        if all(_GROUPED_NUMBER.fullmatch(cell) for _, cell in comma_cells):
            columns = range(self.width)
        if any(_has_decimal([row[column] for column in columns], ".") for row in self.rows):
            index, cell = comma_cells[0]
            raise self.build_row_error(
                index,
                f"'{cell}' has a comma, but other cells have a decimal point; expected "
                "one decimal mark",
            )

    def check_rows(self, valid: Iterable[bool], message: str) -> None:
        """Raise InputError with `message` for the first row whose entry in `valid` is false."""
        for index, is_valid in enumerate(valid):
            if not is_valid:
                raise self.build_row_error(index, message)


def read_table(path: Path, format: str | None = None) -> DataTable:
    """Read a table, and detect its separator, titles and header.

    Args:
        path: The file.
        format: A format that astropy reads. By default the suffix decides, and a file with an
            unknown suffix is read as delimited text.
    """
    if format := format or FORMAT_BY_SUFFIX.get(path.suffix.lower()):
        with open_text(path, _MAX_BYTES):
            names, rows = read_cells(path, format)
        # The CDS reader returns each blank line as a row of missing values.
        line_numbers = [number for number, row in enumerate(rows, start=1) if any(row)]
        rows = list(filter(any, rows))
        if not 0 < len(rows) <= MAX_ROWS:
            raise InputError(f"{path} has {len(rows):,} rows; expected 1 to {MAX_ROWS:,}")
        return DataTable(path, names, rows, line_numbers, [], [], "row")
    with open_text(path, _MAX_BYTES) as file:
        raw_lines = []
        for raw_line in file:
            raw_lines.append(PLUS_MINUS_PATTERN.sub("±", raw_line))
            if len(raw_lines) > 3 * MAX_ROWS:
                break
    # In SNANA's files, whatever stands above the columns' names is documentation.
    start = next((i for i, line in enumerate(raw_lines) if line.startswith("VARNAMES:")), 0)
    raw_lines[:start] = ["\n"] * start
    lines = list(iterate_content_lines(path, raw_lines))
    if len(lines) > MAX_ROWS + 10 or len(raw_lines) > 3 * MAX_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
    separator = choose_separator(lines[-200:])
    rows = [split_cells(text, separator) for _, text in lines]
    widths = [len(row) for row in rows[-200:]]
    width = max(reversed(widths), key=widths.count, default=0)
    # A trailing empty cell counts here: it is how pandas and spreadsheets write a missing value.
    field_counts = [len(_split_fields(text, separator)) for _, text in lines]
    data_indices = (
        index
        for index, row in enumerate(rows)
        if not is_title(row, width)
        or (separator and field_counts[index] == field_counts[-1] and sum(map(_is_value, row)) > 1)
    )
    first_data_index = next(data_indices, len(rows))
    if (
        rows[first_data_index : first_data_index + 1] == [[str(len(rows) - first_data_index - 1)]]
        and width > 1
    ):
        first_data_index += 1  # The number of rows.
    if first_data_index == len(rows):
        raise InputError(f"{path} has no rows of numbers")
    line_numbers = [number for number, _ in lines]
    preamble = [
        line
        for line in raw_lines[: line_numbers[first_data_index] - 1]
        if line.strip(' \t\n,;#-="')
    ]
    preamble = [line for line in preamble if not line.strip(" \t\n,;").isdecimal()][
        -_MAX_HEADER_LINES:
    ]
    field_count = max(field_counts[first_data_index:])
    if (
        field_count > width
        and 2 * field_counts[first_data_index:].count(field_count) > len(rows) - first_data_index
    ):
        # The last columns may be mostly empty, so only the header shows that they exist. A row
        # with more fields than most may hold a decimal comma, and must not fill such a column.
        counts = range(min(field_count, width + _MAX_SPARSE_COLUMNS), width, -1)
        width = next(
            (
                n
                for n in counts
                if _count_recognized_names(_find_header(preamble, separator, n)) > 1
            ),
            width,
        )
    for row, count in zip(rows[first_data_index:], field_counts[first_data_index:], strict=True):
        row.extend([""] * (min(count, width) - len(row)))
    header = _find_header(preamble, separator, width)
    unaligned_names = (
        [] if _count_recognized_names(header) > 1 else _find_unaligned_names(preamble, separator)
    )
    if unaligned_names[:3] == ["name", "zcmb", "zhel"] and len(unaligned_names) == width + 1:
        header, unaligned_names = unaligned_names[:-1], []  # CosmoMC's headers have one extra name.
    commented_lines = [
        number
        for number, line in enumerate(raw_lines, start=1)
        if re.match(r"\s*#\s*[-.\d]", line)
        and len(split_cells(line.strip()[1:], separator)) == width
    ]
    skipped_lines = sorted(line_numbers[:first_data_index] + commented_lines)
    table = DataTable(
        path,
        header,
        rows[first_data_index:],
        line_numbers[first_data_index:],
        skipped_lines,
        unaligned_names,
    )
    for index, row in enumerate(table.rows):
        if len(row) != width:
            is_first_or_last = index in (0, len(table.rows) - 1)
            hint = "; if it is not data, start it with #" if is_first_or_last else ""
            raise table.build_row_error(
                index, f"it has {len(row)} columns; expected {width}, as in other rows{hint}"
            )
    names, cells = split_error_columns(header, table.rows)
    if len(cells[0]) > width:
        table = table._replace(
            header=names or _find_header(preamble, separator, len(cells[0])), rows=cells
        )
        table = table._replace(unaligned_names=[]) if table.header else table
    _check_ambiguous_rows(table)
    return table


def _list_header_candidates(line: str, separator: str | None) -> list[list[str]]:
    """Return the possible splits of `line` into column names, the most likely first."""
    text = line.strip("\n").lstrip("#% ").partition(" #")[0][:20_000]
    candidates = []
    for rest in (text, re.sub(r"^[\w ]+:", "", text)):  # As in "Columns: z H σ".
        candidates += [
            split_cells(rest, delimiter) for delimiter in (separator, *_SEPARATORS) if delimiter
        ]
        if re.fullmatch(r"\s*(\[[^\]]*\]\s*)+", rest):
            candidates.append(re.findall(r"\[([^\]]*)\]", rest))
        candidates += [
            [name.strip('"') for name in _SPACED_NAME.findall(rest)],
            split_cells(rest, None),
        ]
    return [
        names
        for names in candidates
        if not any(_TITLE_WORD_PATTERN.fullmatch(n.lower()) for n in names)
    ]


def _count_recognized_names(names: Sequence[str]) -> int:
    return sum(classify_column_name(name) is not None for name in names)


def _find_header(preamble: Sequence[str], separator: str | None, width: int) -> list[str]:
    """Return the names in the last of `preamble` that has `width` of them, or [] if none has.

    Lines of units or remarks between the header and the data are skipped.
    """
    candidates = [
        next(
            (names for names in _list_header_candidates(line, separator) if len(names) == width), []
        )
        for line in preamble
    ]
    last_names = candidates[-1] if candidates else []
    if (
        last_names
        and not preamble[-1].lstrip().startswith("#")
        and not any(map(_UNIT_PATTERN.search, last_names))
    ):
        return last_names
    return next(
        (names for names in reversed(candidates) if _count_recognized_names(names) > 1), last_names
    )


def _find_unaligned_names(preamble: Sequence[str], separator: str | None) -> list[str]:
    """Return the last list of recognized column names in `preamble`, whatever its length."""
    for line in reversed(preamble):
        names = max(
            _list_header_candidates(line, separator), key=_count_recognized_names, default=[]
        )
        if _count_recognized_names(names) > 2 or _count_recognized_names(names) == len(names) == 2:
            return names
    return []


def _check_ambiguous_rows(table: DataTable) -> None:
    """Raise InputError if the first row may be column numbers, or the last a summary."""
    if len(table.rows[0]) > 2 and table.rows[0] == [str(i) for i in range(len(table.rows[0]))]:
        raise table.build_row_error(
            0, "it looks like column numbers; start it with #, or write 0.0 for data"
        )
    if any(cell.lower() in ("total", "sum", "average") for cell in table.rows[-1]):
        raise table.build_row_error(
            -1, "it looks like a summary; start it with #, or rename it if it is data"
        )


def _has_decimal(row: Sequence[str], mark: str) -> bool:
    """Return whether any numeric cell of `row` contains the decimal mark `mark`."""
    return any(mark in cell and parse_number(cell) is not None for cell in row)
