"""Dark energy whose equation of state oscillates in ln(1+z). Its χ² has many minima."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import Parameter, ParameterSpace, create_default_parameter
from ..model import PR, Model, TableFunction

#: The amplitude A of the oscillation in w.
AMPLITUDE = create_default_parameter("A", 0.3, (0.0, 2.0), "A", floor=0.0)
#: The angular frequency k in ln(1+z). Its bounds are part of the model, since a wider range fits
#: any noise better.
FREQUENCY = Parameter("k", 10.0, 1.0, 60.0, "k")
#: The phase φ today, in radians.
PHASE = Parameter("phi", np.pi, 0.0, 2 * np.pi, r"\phi", periodic=True)


def prepare_oscillating_density(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density f for w = -1 + A sin(k x + φ), at x = ln(1+z).

    ln f = 3 ∫ (1 + w) dx = (3A / k) [cos φ - cos(k x + φ)].
    """
    x_and_today = np.vstack((x, np.zeros_like(x[:1])))
    compute_half_angle = space.build_linear_function(
        np.zeros_like(x_and_today), k=x_and_today / 2, phi=0.5
    )
    amplitude_row, frequency_row = space.row["A"], space.row["k"]

    def compute_density(table: Array) -> Array:
        # cos θ = 2 / (1 + tan²(θ/2)) - 1, and NumPy vectorizes the tangent but not the cosine.
        cos_squared = np.reciprocal(1 + np.square(np.tan(compute_half_angle(table))))
        return np.exp(
            (cos_squared[-1] - cos_squared[:-1]) * (6 * table[amplitude_row] / table[frequency_row])
        )

    return compute_density


MODELS = (
    Model(
        "OscCDM",
        "flat, no radiation, w = -1 + A sin(k ln(1+z) + phi)",
        (PR.with_default_bounds(25.0, 35.0), AMPLITUDE, FREQUENCY, PHASE),
        prepare_oscillating_density,
        radiation=False,
        prefact="pre",
    ),
)
