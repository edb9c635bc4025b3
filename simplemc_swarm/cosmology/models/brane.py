"""The Dvali-Gabadadze-Porrati brane, with or without dark energy on it."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..expansion import prepare_e_squared
from ..model import Friedmann, Model, TableFunction

#: The equation of state of dark energy on the brane. Its name and start are SimpleMC's.
WQ = create_default_parameter("wq", -0.9, (-3.0, 0.0), "w_q")
#: The density parameter of that dark energy. Its name and start are SimpleMC's.
OQ = create_default_parameter("Oq", 0.7, (0.0, 3.0), r"\Omega_q", floor=0.0)
#: The step in ln(1+z) of the central difference that gives d ln E / d ln(1+z).
_DIFFERENCE_STEP = 1e-4


def _compute_crossover(fluid: Array, curvature: Array) -> Array:
    """Return the r = ±√Ω_rc that makes E(0) = 1, given today's Ω of all fluids and of curvature.

    r is positive on the normal branch, and negative on the self-accelerating branch.
    """
    return (fluid - 1 + curvature) / (2 * np.sqrt(1 - curvature))


def _prepare_friedmann(x: Array, space: ParameterSpace) -> Friedmann:
    """Prepare E² = Ok (1+z)² + (√(ρ + r²) - r)² at x = ln(1+z).

    ρ is the sum of matter, radiation and Oq (1+z)^(3(1+wq)).
    """
    compute_log_dilution, one_plus_z_squared = (
        space.build_linear_function(3 * x, wq=3 * x),
        np.exp(2 * x),
    )
    rows = [space.row["Oq"], space.row["Ok"]]

    def compute_e_squared(table: Array, standard: Array, remainder: Array) -> Array:
        quintessence, curvature = table[rows]
        r = _compute_crossover(1 - remainder - curvature + quintessence, curvature)
        fluid = (
            standard
            - curvature * one_plus_z_squared
            + quintessence * np.exp(compute_log_dilution(table))
        )
        return curvature * one_plus_z_squared + np.square(np.sqrt(fluid + r**2) - r)

    return compute_e_squared


def _prepare_gravity(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare G_eff / G = 1 + 1 / 3β at x = ln(1+z), for a flat brane.

    β = 1 + (E / r)(1 + Ḣ / 3H²) (Koyama & Maartens 2006).
    """
    brane = Model("", "", friedmann=_prepare_friedmann)
    compute_earlier, compute_later = (
        prepare_e_squared(brane, space, x + step) for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP)
    )
    rows = [space.row[name] for name in ("Om", "Oq", "Ok")]

    def compute_gravity(table: Array) -> Array:
        matter, quintessence, curvature = table[rows]
        r = _compute_crossover(matter + quintessence, curvature)
        earlier, later = compute_earlier(table), compute_later(table)
        log_slope = np.log(earlier / later) / (4 * _DIFFERENCE_STEP)
        return 1 + r / (3 * r + np.sqrt(np.sqrt(earlier * later)) * (3 - log_slope))

    return compute_gravity


_CITATION = "Dvali, Gabadadze & Porrati 2000, hep-th/0005016; Deffayet 2001, hep-th/0010186"
MODELS = tuple(
    Model(name, summary, parameters, None, _CITATION, _prepare_friedmann, gravity=_prepare_gravity)
    for name, summary, parameters in (
        ("DGP", "flat brane that also holds dark energy Oq of constant wq", (WQ, OQ)),
        (
            "sDGP",
            "flat self-accelerating brane, without dark energy",
            (WQ.with_fixed_value(), OQ.with_fixed_value(0.0)),
        ),
    )
)
