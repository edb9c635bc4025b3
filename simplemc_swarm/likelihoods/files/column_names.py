"""Classification of a table's columns by their names."""

import re

#: A column of redshifts. This and the following constants are results of `classify_column_name`.
REDSHIFT = "redshift"
#: A column of heliocentric redshifts.
HELIOCENTRIC = "heliocentric redshift"
#: A column of uncertainties.
ERROR = "error"
#: The independent variable x, in any kind of table.
ABSCISSA = "x"
#: The measured value, named for example y or "value", in any kind of table.
VALUE = "value"
#: A column that identifies the BAO quantity of each row.
LABEL = "label"
#: A function of the redshift, such as 1+z or the scale factor.
NOT_REDSHIFT = "function of redshift"
#: A measured quantity that no value of the option `fn` reads.
OTHER = "other quantity"

#: The pattern of the normalized names of each class. A supported quantity is keyed by its `fn`.
_MEANING_PATTERNS = {
    REDSHIFT: r"(z|redshift)(cmb|hd|eff|spec|phot|obs|cos|cosmo|corr|sn|mean|z)?",
    HELIOCENTRIC: r"(z|redshift)hel(io|iocentric)?|heliocentric(z|redshift)",
    NOT_REDSHIFT: r"1\+z|z\+1|cz|(log|log10|ln)(1\+)?z|scalefactor",
    ABSCISSA: r"x",
    VALUE: r"y|val|value(atz)?|measurement|mean",
    LABEL: r"quantity|type|kind|code|label|observable",
    "h": r"(hz?|hubble(rate|parameter)?)(obs)?",
    "distance_mod": r"(mu|mb?|mag|magnitude|(distance)?modulus|dist(ance)?mod)(corr|obs|sh0es)?",
    "fs8": r"fs8z?(obs)?",
    "bao": r"d[vmha](/|over)?r(drag|[sd])|r(drag|[sd])(/|over)dv",
    OTHER: r"f|s8|d[la]|h/(1\+z|h0)|hz?r[sd]|(log|log10|ln)(h|dl)",
}
#: The classes of the columns that hold a named physical quantity.
QUANTITIES = ("h", "distance_mod", "fs8", "bao", OTHER)

#: Matches units, or the argument (z), after a name.
_UNITS_PATTERN = re.compile(r"(?<=.)(\[.*\]|\((z|[^()]*(km|mpc|mag)[^()]*)\))|/?km.*mpc.*")
#: Translates Greek letters and other symbols to ASCII.
_SYMBOL_TRANSLATION = str.maketrans(
    {"σ": "sigma", "μ": "mu", "µ": "mu", "δ": "delta", "±": "pm", "₈": "8"}
)
#: Matches the part of a normalized name that marks an uncertainty.
_ERROR_WORD_PATTERN = re.compile(
    r"err(or)?s?|unc(ertaint(y|ies))?|1?sig(ma)?|std?dev|std|^sd|delta|^pm$|\+/|stat|syst?"
)
#: Matches the qualifier of a total error, as in MUERR_FINAL.
_TOTAL_ERROR_PATTERN = re.compile(r"tot(al)?|final|diag")
#: Matches the name of a variance, a weight, a relative error or a multiple of σ.
_NOT_SIGMA_PATTERN = re.compile(
    r"^var|[ _]var|weight|\^2|²|ivar|%|percent|(^|[ _])(rel|frac)|sig(ma)?_?(2|sq)|[23]_?sig",
    re.IGNORECASE,
)


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without units, LaTeX or punctuation.

    For example, "$H(z)$ [km/s/Mpc]" gives "h".
    """
    text = _UNITS_PATTERN.sub("", name.lower().translate(_SYMBOL_TRANSLATION))
    text = re.sub(r"\\(mathrm|rm|text)|[^a-z0-9/+]", "", text)
    return re.sub(r"sig(ma)?8", "s8", text)


def classify_column_name(name: str) -> str | None:
    """Return the class of a column: a constant of this module, an `fn`, or None if unknown."""
    text = normalize_column_name(name)
    matches = (key for key, pattern in _MEANING_PATTERNS.items() if re.fullmatch(pattern, text))
    return next(matches, None) or (None if parse_error_subject(name) is None else ERROR)


def parse_error_subject(name: str) -> str | None:
    """Return the quantity whose error the column `name` holds, or None if it is not an error.

    For example, MUERR and dmu give "mu", and sigma gives "".
    """
    text = normalize_column_name(name)
    if _ERROR_WORD_PATTERN.search(text):
        return _TOTAL_ERROR_PATTERN.sub("", _ERROR_WORD_PATTERN.sub("", text))
    subject_classes = (REDSHIFT, ABSCISSA, VALUE, "h", "distance_mod", "fs8")
    if text[:1] in ("d", "e") and any(
        re.fullmatch(_MEANING_PATTERNS[key], text[1:]) for key in subject_classes
    ):
        return text[1:]
    return None


def may_be_redshift(name: str) -> bool:
    return (
        normalize_column_name(name).startswith(("z", "redshift"))
        and classify_column_name(name) != ERROR
    )


def cannot_be_sigma(name: str) -> bool:
    """Return whether `name` denotes a variance, a weight, a relative error or a multiple of σ."""
    return bool(_NOT_SIGMA_PATTERN.search(name.replace("σ", "sigma")))
