"""Dark energy whose w(z) is linear in its parameters, so that its density has a closed form."""

from collections.abc import Callable

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..model import Formula, TableFunction

#: The equation of state of dark energy today.
W = create_default_parameter("w", -1.0, (-3.0, 1.0), "w_0")
#: The coefficient of its time dependence, as in w(a) = w + wa (1 - a).
WA = create_default_parameter("wa", 0.0, (-5.0, 2.0), "w_a")
#: DESI's analysis of extended dark-energy models.
DESI_EXTENDED_CITATION = "Lodha et al. 2025, arXiv:2503.14743"


def build_linear_w_formula(compute_integrals: Callable[[Array], dict[str, Array]]) -> Formula:
    """Build the formula of the density f for w = Σ p b_p(x), from ln f = 3 ∫ (1 + w) dx.

    Args:
        compute_integrals: Takes x = ln(1+z), and returns ∫ b_p dx from 0 to x by the name of each
            parameter p. The optional key "1" replaces ∫ 1 dx, for example if w is -1 outside some
            range.
    """

    def prepare_density(x: Array, space: ParameterSpace) -> TableFunction:
        terms = {name: 3 * integral for name, integral in compute_integrals(x).items()}
        compute_log_density = space.build_linear_function(terms.pop("1", 3 * x), **terms)
        return lambda table: np.exp(compute_log_density(table))

    return prepare_density
