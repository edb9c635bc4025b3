"""Conversion of text to LaTeX, and tables that need no LaTeX package."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from ..core.formatting import TextTable

#: The LaTeX for each special character.
_CHARACTER_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "±": r"$\pm$",
    "²": "$^2$",
    "×": r"$\times$",
    "☉": r"$\odot$",
    "†": r"$\dagger$",
    "—": "---",
    "–": "--",
    "|": "$|$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "≤": r"$\leq$",
    "ₛ": "$_s$",
}
#: The LaTeX for symbols of several characters.
_SYMBOLS = {
    "ω_b": r"$\omega_b$",
    "Ωk": r"$\Omega_k$",
    "Σmν": r"$\Sigma m_\nu$",
    "fσ8": r"$f\sigma_8$",
    "w₀wₐ": "$w_0w_a$",
}
#: A power of ten, written as " × 10⁻⁹" or "e-09".
_POWER_OF_TEN = re.compile(r" × 10([⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+)|(?<=\d)e([-+]\d{2,3})\b")
#: A table with more columns than this is set in a smaller font.
_MAX_NORMAL_SIZE_COLUMNS = 6
#: Greek capitals that differ from Latin ones, and so have a command.
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΥΦΨΩ"


def format_latex_table(
    caption: str, headers: Sequence[str], lines: Iterable[str], align: str = "r"
) -> str:
    """Return a ``table*`` environment. `caption`, `headers` and `lines` must be LaTeX.

    Each of `lines` is a complete row, and `align` applies to every column but the first.
    """
    alignment = "l" + align * (len(headers) - 1)
    opening = [r"\begin{table*}", r"\centering", rf"\caption{{{caption}.}}"]
    if len(headers) > _MAX_NORMAL_SIZE_COLUMNS:
        opening.append(r"\footnotesize\setlength{\tabcolsep}{2.5pt}")
    opening += [r"\renewcommand{\arraystretch}{1.3}", rf"\begin{{tabular}}{{{alignment}}}"]
    body = [r"\hline", format_latex_row(headers), r"\hline", *lines, r"\hline"]
    return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table*}", ""])


def format_latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def format_latex_tables(tables: Sequence[TextTable]) -> str:
    """Escape plain-text `tables` and return them as LaTeX."""
    return "\n".join(
        format_latex_table(
            escape_latex(caption),
            list(map(escape_latex, headers)),
            (format_latex_row(map(escape_latex, row)) for row in rows),
        )
        for caption, headers, rows in tables
    )


def format_quantity(text: str) -> str:
    """Return a quoted quantity, such as "(2.1 +0.3 -0.2) × 10⁻⁹", as LaTeX."""
    mathematics = re.sub(r" \+([\d.]+) -([\d.]+)", r"^{+\1}_{-\2}", text).replace("±", r"\pm")
    if not re.fullmatch(r"[-+<>±.\d ()]+", _POWER_OF_TEN.sub("", text)):
        return escape_latex(text)
    return f"${_POWER_OF_TEN.sub(lambda match: ' ' + _format_power(match), mathematics)}$"


def _format_power(match: re.Match[str]) -> str:
    exponent = unicodedata.normalize("NFKC", match[1] or match[2]).replace("−", "-")
    return rf"\times 10^{{{int(exponent)}}}"


def escape_latex(text: str) -> str:
    """Return plain `text` as LaTeX, with symbols and powers of ten in math mode."""
    if match := _POWER_OF_TEN.search(text):
        before, after = text[: match.start()], text[match.end() :]
        return f"{escape_latex(before)}${{}}{_format_power(match)}${escape_latex(after)}"
    pieces = re.split(f"({'|'.join(_SYMBOLS)})", text)
    latex = "".join(
        _SYMBOLS.get(piece) or "".join(map(_escape_character, piece)) for piece in pieces
    )
    return re.sub(r"(?<![\w.])-(?=\d)", "$-$", latex)


def _escape_character(character: str) -> str:
    """Return the LaTeX for `character`. Only Latin letters, with accents, are valid as is."""
    if character in _CHARACTER_ESCAPES or ord(character) < 0x180:
        return _CHARACTER_ESCAPES.get(character, character)
    normalized = unicodedata.normalize("NFKC", character)
    if normalized != character:
        return "".join(map(_escape_character, normalized))
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if "α" <= character <= "ω":
        return "$o$" if character == "ο" else f"$\\{words[-1].lower()}$"
    if character in _GREEK_CAPITALS:
        return f"$\\{words[-1].title()}$"
    return f"(U+{ord(character):04X})"
