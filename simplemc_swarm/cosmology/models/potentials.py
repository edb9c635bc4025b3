"""Scalar fields with the potentials that are most common in the literature."""

import numpy as np

from ...core.parameters import Parameter, create_default_parameter
from ..model import Model
from .model_function import wrap_function
from .scalar_field import TRACKING, ScalarField

#: The slope λ of the exponential potential. Its sign has no effect, so 0 is a physical bound.
SLOPE = create_default_parameter("lam", 0.5, (0.0, 1.9), r"\lambda", reach=(0.0, 2.2), floor=0.0)
#: The initial slope λ_i = 2 / φ_i of the quadratic potential.
INITIAL_SLOPE = create_default_parameter(
    "lam", 0.5, (0.0, 1.2), r"\lambda_i", (0.0, 1.5), floor=0.0
)
#: log10 of the axion's decay constant f, in reduced Planck units. On a narrower hilltop the field
#: must start exponentially closer to the maximum, and the data do not bound that direction. The
#: bounds of this parameter and the next one are therefore part of the model.
LOG_DECAY_CONSTANT = Parameter("log10f", -0.3, -0.7, 0.5, r"\log_{10} f")
#: log10 of the axion's initial angle φ/f from the hilltop.
LOG_INITIAL_ANGLE = Parameter("log10theta", -1.0, -2.0, 0.4, r"\log_{10}\theta_i")
#: The exponent α of the potential V ∝ φ^-α.
INVERSE_EXPONENT = create_default_parameter(
    "alpha", 0.3, (0.001, 3.0), r"\alpha", (0.001, 5.0), floor=0.001
)

# The thawing potentials are shifted so that the field starts at φ = 0.
_EXPONENTIAL = ScalarField(
    wrap_function(lambda phi, lam: np.exp(-lam * phi)),
    wrap_function(lambda phi, lam: -lam * np.exp(-lam * phi)),
    has_single_maximum=True,
)
_QUADRATIC = ScalarField(
    wrap_function(lambda phi, lam: np.square(1 - lam * phi / 2)),
    wrap_function(lambda phi, lam: lam * (lam * phi / 2 - 1)),
    has_single_maximum=True,
)
_AXION = ScalarField(
    wrap_function(lambda phi, log10f, log10theta: 1 + np.cos(10**log10theta + phi * 10**-log10f)),
    wrap_function(
        lambda phi, log10f, log10theta: -np.sin(10**log10theta + phi * 10**-log10f) / 10**log10f
    ),
    has_single_maximum=True,
)
_INVERSE_POWER = ScalarField(
    wrap_function(lambda phi, alpha: phi**-alpha),
    wrap_function(lambda phi, alpha: -alpha * phi ** (-alpha - 1)),
    TRACKING,
)

MODELS = (
    _EXPONENTIAL.build_model(
        Model(
            "ExpPotential",
            "flat, thawing field with V ∝ exp(-lam φ)",
            (SLOPE,),
            citation="Copeland, Liddle & Wands 1998, gr-qc/9711068",
        )
    ),
    _QUADRATIC.build_model(
        Model(
            "QuadraticPotential",
            "flat, thawing field with V ∝ φ², which starts at φ = 2 / lam",
            (INITIAL_SLOPE,),
            citation="Scherrer & Sen 2008, arXiv:0712.3450",
        )
    ),
    _AXION.build_model(
        Model(
            "AxionPotential",
            "flat, thawing field with V ∝ 1 + cos(φ/f), which starts at φ/f = θ from the hilltop",
            (LOG_DECAY_CONSTANT, LOG_INITIAL_ANGLE),
            citation="Frieman, Hill, Stebbins & Waga 1995, astro-ph/9505060",
        )
    ),
    _INVERSE_POWER.build_model(
        Model(
            "InversePowerPotential",
            "flat, tracking field with V ∝ φ^-alpha",
            (INVERSE_EXPONENT,),
            citation="Ratra & Peebles 1988, Phys. Rev. D 37, 3406",
        )
    ),
)
