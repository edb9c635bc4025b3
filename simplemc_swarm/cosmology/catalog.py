"""The registry of built-in models, and their lookup by name."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..core.errors import InputError
from .model import Model
from .models import (
    binned,
    brane,
    chaplygin,
    chebyshev,
    cpl,
    early_axion,
    emergent,
    gaussian_process,
    holographic,
    interaction,
    modified_friedmann,
    oscillating,
    polynomial,
    potentials,
    sign_switch,
    thawing,
    two_parameter,
)


class _NumberedFamily(NamedTuple):
    """A family of models whose names end in a number of terms or bins, such as Taylor2."""

    build_model: Callable[..., Model]
    #: The smallest valid number.
    min_count: int
    #: The number of the example model in listings.
    example_count: int
    #: Whether `build_model` takes the bin edges as its second argument.
    has_bins: bool = False


_MODEL_MODULES = (
    cpl,
    two_parameter,
    thawing,
    emergent,
    brane,
    chaplygin,
    polynomial,
    sign_switch,
    oscillating,
    gaussian_process,
    potentials,
    interaction,
    holographic,
    modified_friedmann,
    early_axion,
)
#: The models with a fixed name, by name.
MODELS: dict[str, Model] = {
    model.name: model for family in _MODEL_MODULES for model in family.MODELS
}
#: Alternative names, mapped to keys of `MODELS`.
ALIASES = {"CPL": "waCDM", "Barboza-Alcaniz": "BA", "Chaplygin": "GCG"}
#: The numbered families, by the prefix of their names.
_NUMBERED_FAMILIES = {
    "Taylor": _NumberedFamily(cpl.build_taylor_model, min_count=0, example_count=2),
    "Binned": _NumberedFamily(
        binned.build_binned_w_model, min_count=1, example_count=5, has_bins=True
    ),
    "BinnedDensity": _NumberedFamily(
        binned.build_binned_density_model, min_count=2, example_count=4, has_bins=True
    ),
    "Chebyshev": _NumberedFamily(chebyshev.build_chebyshev_w_model, min_count=0, example_count=3),
    "ChebyshevDensity": _NumberedFamily(
        chebyshev.build_chebyshev_density_model, min_count=1, example_count=3
    ),
}
#: An example of each family whose names end in a number.
NUMBERED_EXAMPLES = {
    f"{prefix}<N>": family.build_model(family.example_count)
    for prefix, family in _NUMBERED_FAMILIES.items()
}
#: Every model name and alias, with one example of each numbered family.
MODEL_NAMES = (*MODELS, *ALIASES, *(model.name for model in NUMBERED_EXAMPLES.values()))
#: The largest number that a model name may end in.
_MAX_TERM_COUNT = 100


def find_model(name: str, bin_edges: Sequence[float] | None = None) -> Model | None:
    """Return the built-in model called `name`, or None if there is none.

    Args:
        name: A model name or alias, in any letter case.
        bin_edges: The redshifts between the bins of a binned model. They give the number of bins if
            `name` omits it.

    Raises:
        InputError: If the number of a numbered model is missing or out of range.
    """
    for prefix, family in _NUMBERED_FAMILIES.items():
        if match := re.fullmatch(prefix.lower() + r" ?(\d{0,9})", name.lower()):
            implied_count = len(bin_edges) - 1 if family.has_bins and bin_edges else -1
            term_count = int(match[1] or implied_count)
            if not family.min_count <= term_count <= _MAX_TERM_COUNT:
                raise InputError(
                    f"{prefix}: expected a name that ends in a number from {family.min_count} to "
                    f"{_MAX_TERM_COUNT}, such as {prefix}3, got {name!r}"
                )
            return (
                family.build_model(term_count, bin_edges)
                if family.has_bins
                else family.build_model(term_count)
            )
    names_by_lowercase = {key.lower(): ALIASES.get(key, key) for key in (*MODELS, *ALIASES)}
    return MODELS.get(names_by_lowercase.get(name.lower(), ""))
