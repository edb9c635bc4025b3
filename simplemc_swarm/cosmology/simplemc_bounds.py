"""``bounds = simplemc``: SimpleMC's bounds instead of the defaults, as the papers use them."""

from ..core.parameters import Parameter
from .model import MNU, NNU, OBH2, OK, OM, PR, S8, H
from .models.brane import OQ, WQ
from .models.linear import WA, W
from .models.polynomial import OM1, OM2, POLYNOMIAL_H, POLYNOMIAL_OM

#: The bounds in SimpleMC a268fe5, cosmo/paramDefs.py.
_SIMPLEMC_BOUNDS = {
    OM: (0.1, 0.5),
    POLYNOMIAL_OM: (0.1, 0.5),
    OBH2: (0.02, 0.025),
    H: (0.4, 0.9),
    POLYNOMIAL_H: (0.4, 0.9),
    PR: (5.0, 70.0),
    S8: (0.5, 1.0),
    OK: (-0.3, 0.3),
    MNU: (0.0, 1.0),
    NNU: (3.0, 3.1),
    W: (-3.0, 1.0),
    WA: (-3.5, 2.0),
    OM1: (-3.0, 3.0),
    OM2: (-3.0, 3.0),
    WQ: (-1.0, -0.5),
    OQ: (0.5, 1.0),
}


def apply_simplemc_bounds(parameter: Parameter) -> Parameter:
    """Return `parameter` with SimpleMC's bounds, as hard bounds that a fit cannot extend.

    A parameter that SimpleMC does not define keeps its default bounds, which also become hard.
    """
    lookup_key = parameter._replace(free=True, prior=None)
    low, high = _SIMPLEMC_BOUNDS.get(lookup_key, (parameter.low, parameter.high))
    return parameter._replace(low=low, high=high, reach=None)
