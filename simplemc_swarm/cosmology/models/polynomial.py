"""PolyCDM: E² as a cubic in 1 + z."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..model import MNU, OK, OM, Friedmann, H, Model

# The names, the starting values and the prior on Ok are SimpleMC's.

#: The coefficient of 1 + z in E².
OM1 = create_default_parameter("Om1", 0.0, (-8.0, 18.0), r"\Omega_1")
#: The coefficient of (1+z)² in E², in addition to Ok.
OM2 = create_default_parameter("Om2", 0.0, (-10.0, 4.0), r"\Omega_2")
#: Om with wider default bounds. The other terms can cancel much of its term, so it can exceed 1.
POLYNOMIAL_OM = OM.with_default_bounds(0.01, 2.0)
#: h with wider default bounds, since it increases with Om through r_d.
POLYNOMIAL_H = H.with_default_bounds(0.3, 2.0, (0.1, 4.0))


def _prepare_friedmann(x: Array, space: ParameterSpace) -> Friedmann:
    """Prepare E² at x = ln(1+z): ΛCDM's, plus Om1 z + Om2 ((1+z)² - 1)."""
    compute_extra_terms = space.build_linear_function(
        np.zeros_like(x), Om1=np.expm1(x), Om2=np.expm1(2 * x)
    )
    return lambda table, standard, remainder: standard + remainder + compute_extra_terms(table)


MODELS = tuple(
    Model(
        name,
        f"{geometry}, no radiation, E² = Om (1+z)³ + (Om2 + Ok) (1+z)² + Om1 (1+z) + constant",
        (OM1, OM2, curvature, MNU.with_fixed_value(0.0)),
        citation="Aubourg et al. 2015, arXiv:1411.1074",
        friedmann=_prepare_friedmann,
        radiation=False,
        defaults=(POLYNOMIAL_OM, POLYNOMIAL_H),
    )
    for name, geometry, curvature in (
        ("PolyCDM", "curved", OK._replace(prior=(0.0, 0.1))),
        ("fPolyCDM", "flat", OK.with_fixed_value()),
    )
)
