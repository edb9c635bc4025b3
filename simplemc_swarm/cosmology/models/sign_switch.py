"""ΛsCDM: a cosmological constant that was negative before z†."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..model import Model, TableFunction

#: The redshift z† at which the cosmological constant changes sign.
SWITCH_REDSHIFT = create_default_parameter("zdag", 1.8, (1.0, 3.0), r"z_\dagger", reach=(1.0, 25.0))


def _prepare_density(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density at x = ln(1+z), which is 1 up to z† and -1 beyond it."""
    switch_row = space.row[SWITCH_REDSHIFT.name]
    return lambda table: np.where(x <= np.log1p(table[switch_row]), 1.0, -1.0)


MODELS = (
    Model(
        "LsCDM",
        "flat, with a cosmological constant that is negative beyond z = zdag",
        (SWITCH_REDSHIFT,),
        _prepare_density,
        "Akarsu et al. 2021, arXiv:2108.09239",
        breakpoints=(SWITCH_REDSHIFT.name,),
    ),
)
