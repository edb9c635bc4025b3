"""Parsing of the labels and numeric codes that identify the quantities in a user's BAO table."""

import re

from ...core.errors import InputError, match_name
from ..bao import DA, DH, DM, DV, F_AP, FS8, H_RD, INVERSE_DV
from ..files.tables import DataTable, parse_number

#: The pattern of the suffix "over r_d" in a label.
_OVER_RD = r"[ _/]*(over)?[ _]*r_?(drag|[sd])"
#: The pattern of each quantity's labels. DV, DM and DH may omit the suffix, because the range check
#: detects a value that is not over r_d. DA may not, because some papers write it for D_M.
_LABEL_PATTERNS = {
    DV: rf"d_?v({_OVER_RD})?",
    DM: rf"d_?m({_OVER_RD})?",
    DH: rf"d_?h({_OVER_RD})?",
    DA: rf"d_?a{_OVER_RD}",
    F_AP: r"f_?ap|d_?m[ _/]*(over)?[ _]*d_?h",
    INVERSE_DV: r"r_?(drag|[sd])[ _/]*(over)?[ _]*d_?v",
    H_RD: r"(bao_?)?hz?[ _*]*r_?(drag|[sd])",
    FS8: r"f_?s(ig(ma)?)?_?8",
}
#: The accepted labels, for error messages.
_LABEL_CHOICES = (
    "DV_over_rd, DM_over_rd, DH_over_rd, DA_over_rd, rd_over_DV, F_AP, Hz_rd or f_sigma8"
)
#: The quantity of each numeric code, by the program that defines the codes.
_CODES_BY_PROGRAM: dict[str, dict[float, str]] = {
    "simplemc": {3: DV, 4: DM, 5: DH},
    "montepython": {3: DV, 5: DA, 6: DH, 7: INVERSE_DV},
}
#: The usage of the option `codes`, for error messages.
_CODES_OPTION_HINT = (
    "codes = simplemc (3, 4, 5 are D_V, D_M, D_H over r_d), codes = montepython (3, 5, 6 are D_V, "
    "D_A, D_H over r_d), or pairs such as codes = 3 DV_over_rd, 5 DA_over_rd"
)


def is_bao_label(cell: str) -> bool:
    return _parse_label(cell) is not None


def parse_bao_quantities(table: DataTable, column: int, codes: str | None) -> list[str]:
    """Return the quantity of each row, given the text `codes` of the option of that name."""
    quantity_by_code = _parse_codes_option(codes) if codes else {}
    cells = [row[column] for row in table.rows]
    quantities = []
    for index, cell in enumerate(cells):
        code = parse_number(cell)
        if quantity := _parse_label(cell) if code is None else quantity_by_code.get(code):
            quantities.append(quantity)
        elif code is None:
            raise table.build_row_error(
                index, f"column {column + 1} must be {_LABEL_CHOICES}, not '{cell[:40]}'"
            )
        elif codes:
            raise table.build_row_error(
                index, f"with codes = {codes}, {cell} is none of {_LABEL_CHOICES}"
            )
        else:
            cause = f"programs differ on what the code {cell} means"
            raise table.build_row_error(index, f"{cause}. Set {_CODES_OPTION_HINT}")
    if codes and all(map(is_bao_label, cells)):
        raise InputError(f"{table.path} names its quantities and uses no code; remove codes")
    return quantities


def _parse_label(label: str) -> str | None:
    """Return the quantity that `label` names, or None if it is not a BAO label."""
    normalized = re.sub(
        r"\\(mathrm|rm|text)|\(z\)|[\\${}]|_ (?=\w)", "", label.lower().replace("σ", "sigma")
    )
    normalized = re.sub(r"_\s+", "_", normalized).strip()
    matches = (key for key, pattern in _LABEL_PATTERNS.items() if re.fullmatch(pattern, normalized))
    return next(matches, None)


def _parse_codes_option(codes: str) -> dict[float, str]:
    """Return the quantity by code, given a program's name or pairs of code and label."""
    if codes.isalpha():
        return _CODES_BY_PROGRAM[match_name(codes, _CODES_BY_PROGRAM, "codes")]
    quantity_by_code: dict[float, str] = {}
    for pair in codes.strip(", ").split(","):
        pair_match = re.fullmatch(r"(\d+)[\s:=]+(.+)", pair.strip())
        if (
            not pair_match
            or not (quantity := _parse_label(pair_match[2]))
            or int(pair_match[1]) in quantity_by_code
        ):
            raise InputError(
                f"codes: '{pair.strip()}' must be a new number, and then {_LABEL_CHOICES}"
            )
        quantity_by_code[int(pair_match[1])] = quantity
    return quantity_by_code
