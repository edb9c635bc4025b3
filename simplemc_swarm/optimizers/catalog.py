"""The optimizer classes by name."""

from typing import Any

from ..core.errors import match_name
from .base import Method
from .ga import GA, GADeap
from .imode import IMODE
from .maxlike import MaxLike
from .multistart import Auto
from .peoa import PEOA
from .pso import PSO

OPTIMIZERS: dict[str, type[Method]] = {
    "auto": Auto,
    "pso": PSO,
    "imode": IMODE,
    "peoa": PEOA,
    "ga": GA,
    "ga_deap": GADeap,
    "maxlike": MaxLike,
}
#: Name of the optimizer that is used if none is given.
DEFAULT_OPTIMIZER = "auto"


def choose_optimizer(name: str | None, options: dict[str, Any]) -> tuple[str, type[Method]]:
    """Find the optimizer that a Python call names by position, ``method=`` or ``analyzer=``.

    After a positional name, ``method`` stays among the options: it is also a key of [pso].
    """
    name = name or options.pop("analyzer", None) or options.pop("method", DEFAULT_OPTIMIZER)
    spelling = match_name(name.strip(), OPTIMIZERS, "analyzer")
    return spelling, OPTIMIZERS[spelling]
