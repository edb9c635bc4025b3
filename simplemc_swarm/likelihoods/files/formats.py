"""Readers of the table formats of journals and archives, which use astropy."""

import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from ...core.errors import InputError

#: The table format that each file suffix implies.
FORMAT_BY_SUFFIX = {".tex": "latex", ".cds": "cds", ".mrt": "mrt", ".ecsv": "ecsv", ".fits": "fits"}
#: Matches each spelling of ± after a value, with the spaces around it.
PLUS_MINUS_PATTERN = re.compile(r"(?<=[\w)\]}]) *(\\pm|±|\+/-) *")
#: Matches the heading of the column description of a CDS table.
_CDS_DESCRIPTION_PATTERN = re.compile(rb"^Byte-by-byte Description", re.IGNORECASE | re.MULTILINE)


def read_cells(path: Path, format: str) -> tuple[list[str], list[list[str]]]:
    """Return the column names and the rows of cells. A column of ``value ± σ`` is split in two."""
    from astropy.table import Table

    reader_options = {}
    if format == "cds" and (readme := find_readme(path)):
        reader_options["readme"] = str(readme)
    try:
        with warnings.catch_warnings(action="ignore"):
            table = Table.read(
                str(path),
                format=format if format == "fits" else f"ascii.{format}",
                **reader_options,
            )
    except Exception as error:
        message = f"cannot read {path} as {format}: {error}"
        if format == "cds" and not reader_options:
            message += (
                f"; expected a byte-by-byte description in it, or in {path.with_name('ReadMe')}"
            )
        raise InputError(message) from None
    columns = [list(map(_strip_cell_markup, column.tolist())) for column in table.itercols()]
    return split_error_columns(table.colnames, [list(row) for row in zip(*columns, strict=True)])


def find_readme(path: Path) -> Path | None:
    """Return the CDS ReadMe beside the table `path`, unless the table has its own description."""
    # A browser appends .txt when it saves the file.
    candidates = (path.with_name(name) for name in ("ReadMe", "ReadMe.txt"))
    readme = next((candidate for candidate in candidates if candidate.is_file()), None)
    return None if readme is None or _CDS_DESCRIPTION_PATTERN.search(path.read_bytes()) else readme


def split_error_columns(
    names: list[str], rows: list[list[str]]
) -> tuple[list[str], list[list[str]]]:
    """Return `names` and `rows` with each column of ``value±σ`` split in two.

    `names` is empty for a table without a header.
    """
    paired_columns = {index for row in rows for index, cell in enumerate(row) if "±" in cell}

    def split_row(cells: list[str], split_cell: Callable[[str], Sequence[str]]) -> list[str]:
        return [
            part
            for i, cell in enumerate(cells)
            for part in (split_cell(cell) if i in paired_columns else [cell])
        ]

    if not paired_columns:
        return names, rows
    return (
        split_row(
            names, lambda name: (name.partition("±")[0], f"error of {name.partition('±')[0]}")
        ),
        [split_row(row, lambda cell: cell.partition("±")[::2]) for row in rows],
    )


def _strip_cell_markup(cell: object) -> str:
    """Return a cell as text without LaTeX spacing or dollar signs. None gives an empty string."""
    text = cell.decode() if isinstance(cell, bytes) else "" if cell is None else str(cell)
    return PLUS_MINUS_PATTERN.sub("±", re.sub(r"\\[,;! ]|[$~]", "", text)).strip()
