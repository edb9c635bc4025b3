"""Display names of models, data sets and quantities, as used in papers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ..core.spec import ProblemSpec
from ..inference.comparison import number_duplicates
from ..inference.result import Result

#: The user's display names for models, data sets, combinations joined by "+", and (in LaTeX)
#: quantities.
DisplayNames = Mapping[str, str]
#: The default of `names`, which overrides no display name.
NO_DISPLAY_NAMES: DisplayNames = MappingProxyType({})

#: The default display name of each model and data set.
_PAPER_NAMES = {
    "LCDM": "ΛCDM",
    "oLCDM": "ΛCDM+Ωk",
    "nuLCDM": "ΛCDM+Σmν",
    "NeffLCDM": "ΛCDM+Neff",
    "owCDM": "wCDM+Ωk",
    "nuwCDM": "wCDM+Σmν",
    "waCDM": "w₀wₐCDM",
    "owaCDM": "w₀wₐCDM+Ωk",
    "nuwaCDM": "w₀wₐCDM+Σmν",
    "LsCDM": "ΛₛCDM",
    "fT": "f(T)",
    "fQ": "f(Q)",
    "DESI": "DESI DR1",
    "DESI_DR2": "DESI DR2",
    "SDSS_DR12": "BOSS DR12",
    "SDSS_DR16": "SDSS DR16",
    "SDSS_DR16_BAO": "SDSS BAO",
    "SDSS_DR16_full": "SDSS BAO & RSD",
    "DES_Y6_BAO": "DES Y6 BAO",
    "KiDS_Legacy": "KiDS-Legacy",
    "DES_Y3": "DES Y3",
    "HSC_Y3": "HSC Y3",
    "PantheonPlus": "Pantheon+",
    "PantheonPlusSH0ES": "Pantheon+ & SH0ES",
    "Dovekie": "DES-Dovekie",
    "DESY5": "DES-Y5",
    "HD": "CC",
    "HD23": "CC",
    "fs8": "fσ8",
    "fs8_63": "fσ8",
    "CMB": "compressed CMB",
    "Planck2018": "Planck distance priors",
    "PlanckSpectra": "Planck",
    "PlanckLensing": "Planck lensing",
    "PlanckLensingPR4": "PR4 lensing",
    "ACTLensing": "ACT lensing",
    "ACTSPTLensing": "ACT & SPT lensing",
}
#: The unit of each quantity that has one.
UNITS = {"H0": "km/s/Mpc", "rd": "Mpc", "hrd": "Mpc", "Age": "Gyr", "mnu": "eV"}
UNITS |= dict.fromkeys(("MB", "dM"), "mag")
#: The value of each quantity in flat ΛCDM.
LCDM_VALUES = {
    "w": -1.0,
    "wp": -1.0,
    "wa": 0.0,
    "Ok": 0.0,
    "mu0": 0.0,
    "Alens": 1.0,
    "density": 1.0,
}
#: The parameters that tables and figures omit by default.
_NUISANCE_PARAMETERS = ("Obh2", "ns", "logA", "tau", "A_planck")
#: The maximum number of a model's non-ΛCDM parameters in a default table; doubled if the table
#: has only one model.
_MAX_EXTRA_PARAMETER_COUNT = 4
#: The quantity that is shown for each ΛCDM parameter.
_DEFAULT_QUANTITIES = {"Om": "Om", "h": "H0", "Pr": "hrd", "s8": "s8"}


def format_model_name(spec: ProblemSpec, names: DisplayNames = NO_DISPLAY_NAMES) -> str:
    return (_PAPER_NAMES | dict(names)).get(spec.model, spec.model or "model")


def format_data_name(spec: ProblemSpec, names: DisplayNames = NO_DISPLAY_NAMES) -> str:
    """Return the data sets' display names, with cuts, and the BBN prior if H0 depends on it."""
    name_by_key, remaining, parts = _PAPER_NAMES | dict(names), spec.datasets.split("+"), []
    while remaining:
        match_length = max(
            n
            for n in range(1, len(remaining) + 1)
            if n == 1 or "+".join(remaining[:n]) in name_by_key
        )
        matched_keys, remaining = remaining[:match_length], remaining[match_length:]
        cuts = [
            cut
            for name in matched_keys
            for cut in _describe_cuts(spec.dataset_options.get(name, {}))
        ]
        name = name_by_key.get("+".join(matched_keys), matched_keys[0])
        parts.append(f"{name} ({', '.join(cuts)})" if cuts else name)
    return " + ".join([*parts, "BBN prior"] if spec.baryon_prior_measures_h else parts)


def _describe_cuts(options: Mapping[str, Any]) -> list[str]:
    """Return the exclusions and redshift cuts in a data set's `options` as text."""
    excluded = options.get("exclude") or []
    cuts = [
        f"no {x.strip()}" for x in (excluded.split(",") if isinstance(excluded, str) else excluded)
    ]
    limits = {"z_min": ">", "z_max": "≤"}
    return cuts + [f"z {sign} {options[k]:g}" for k, sign in limits.items() if options.get(k)]


def label_results(
    results: Sequence[Result], names: DisplayNames = NO_DISPLAY_NAMES
) -> dict[str, Result]:
    """Return `results` keyed by what distinguishes them: the model, the data or the analyzer."""
    models = [format_model_name(result.spec, names) for result in results]
    data = [format_data_name(result.spec, names) for result in results]
    fields = [field for field in (models, data) if len(set(field)) > 1]
    if len(set(zip(models, data, strict=True))) < len(results):
        fields.append([result.analyzer for result in results])
    labels = [", ".join(parts) for parts in zip(*(fields or [data]), strict=True)]
    return dict(zip(number_duplicates(labels), results, strict=True))


def get_extra_parameters(results: Iterable[Result]) -> list[str]:
    """Return the free parameters of `results` that are neither ΛCDM's nor nuisance parameters."""
    free_names = dict.fromkeys(name for result in results for name in result.best_fit)
    return [
        name for name in free_names if name not in (*_DEFAULT_QUANTITIES, *_NUISANCE_PARAMETERS)
    ]


def select_default_quantities(results: Sequence[Result]) -> list[str]:
    """Return the default columns of a table: Ωm, H0 or h r_d, σ8, and the extra parameters."""
    standard_names = [
        quantity if any(quantity in result for result in fitting_results) else name
        for name, quantity in _DEFAULT_QUANTITIES.items()
        if (fitting_results := [result for result in results if name in result.best_fit])
    ]
    # A reconstruction's many amplitudes would push the table off the page.
    max_count = _MAX_EXTRA_PARAMETER_COUNT * (
        2 if len({result.spec.model for result in results}) == 1 else 1
    )
    included_results = [
        r for r in results if not (standard_names and len(get_extra_parameters([r])) > max_count)
    ]
    return standard_names + get_extra_parameters(included_results) or list(results[0].best_fit)


def format_symbol(
    name: str, results: Iterable[Result], names: DisplayNames = NO_DISPLAY_NAMES
) -> str:
    """Return the LaTeX for `name`, without dollar signs; the upright name if no label parses."""
    from matplotlib.mathtext import MathTextParser

    label = names.get(name, "").strip("$") or next(
        filter(None, (r.get_label(name) for r in results)), ""
    )
    try:
        MathTextParser("path").parse(f"${label}$")
    except ValueError:
        label = ""
    return label or r"\mathrm{" + re.sub(r"[\W_]", r"\\_", name) + "}"


def format_symbol_with_unit(
    name: str, results: Iterable[Result], names: DisplayNames = NO_DISPLAY_NAMES
) -> str:
    unit = rf"\ [\mathrm{{{UNITS[name]}}}]" if name in UNITS and name not in names else ""
    return format_symbol(name, results, names) + unit
