"""Extract the residuals of SimpleMC's Gaussian likelihoods, which do not expose them.

Each likelihood ends by multiplying its residual vector with `icov`. That matrix is temporarily
replaced by an object that records the vector, so the residuals are exactly SimpleMC's.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import UserCodeError
from ...core.vectorization import enter_trial_mode
from ...cosmology.observables import Requirements
from ...likelihoods.gaussian import GaussianData
from ...likelihoods.noise import Noise
from . import import_hook
from .distances import inherits_method
from .observables import require_real

#: The inverse variance at or below which a point is disabled. SimpleMC disables a point with a
#: variance of 1e10.
MIN_ACTIVE_PRECISION = 2e-10
#: The model's value minus the measured one, for each likelihood class of a single number.
_SCALAR_RESIDUALS: dict[str, Callable[[Any], float]] = {
    "HubbleParameterLikelihood": lambda likelihood: likelihood.theory_.h - likelihood.mean,
    "GaussBAODVLikelihood": lambda likelihood: (
        likelihood.theory_.DVOverrd(likelihood.z) - likelihood.DV
    ),
    "BBNLikelihood": lambda likelihood: likelihood.theory_.Obh2 - likelihood.mean,
}


class _ResidualRecorder:
    """A replacement for `icov` that records the vector it is multiplied with, and gives zero."""

    residuals: Any = None

    def __array_function__(self, function: Any, types: Any, arguments: Any, _: Any) -> Any:
        self.residuals = np.asarray(arguments[-1])
        return np.zeros(len(self.residuals)) if function is np.dot else 0.0


def _compute_whitened_residuals(likelihood: Any, whitening: Array) -> Array:
    """Return the likelihood's residuals, (N,), multiplied by `whitening`, (rows, N)."""
    precision, likelihood.icov = likelihood.icov, (recorder := _ResidualRecorder())
    try:
        remaining_log_like = likelihood.loglike()
    finally:
        likelihood.icov = precision
    if abs(remaining_log_like) > 0:
        raise UserCodeError(
            f"{likelihood.name()} adds a term to its χ² at some points, and not at others"
        )
    return whitening @ require_real(recorder.residuals)


def _compute_scalar_residual(likelihood: Any, compute_difference: Callable[[Any], float]) -> Array:
    """Return √χ², with shape (1,) and the sign of `compute_difference(likelihood)`."""
    return np.copysign(
        np.sqrt(-2 * require_real(likelihood.loglike())),
        require_real(compute_difference(likelihood)),
    ).reshape(1)


@enter_trial_mode()
def build_gaussian_term(likelihood: Any) -> GaussianData | None:
    """Return a term of residuals, or None unless they reproduce χ² at the current parameters."""
    with suppress(Exception, SystemExit), import_hook.suppress_output():
        if class_name := next(
            (name for name in _SCALAR_RESIDUALS if inherits_method(likelihood, "loglike", name)),
            None,
        ):
            residuals = partial(_compute_scalar_residual, likelihood, _SCALAR_RESIDUALS[class_name])
        elif likelihood.loglike.__module__.startswith("simplemc."):
            eigenvalues, eigenvectors = np.linalg.eigh(
                (likelihood.icov + np.transpose(likelihood.icov)) / 2
            )
            is_active = eigenvalues > MIN_ACTIVE_PRECISION
            residuals = partial(
                _compute_whitened_residuals,
                likelihood,
                (eigenvectors[:, is_active] * np.sqrt(eigenvalues[is_active])).T,
            )
        else:
            return None
        rows = residuals()
        if np.isclose(rows @ rows, -2 * likelihood.loglike(), rtol=1e-8, atol=1e-6):
            return GaussianData(
                0 * rows, Noise(0 * rows + 1), Requirements(), lambda _: residuals()[:, None]
            )
    return None
