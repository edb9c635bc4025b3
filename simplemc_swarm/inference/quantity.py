"""One parameter or derived quantity of a result, with its interval and its formatting."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..core.arrays import Array
from ..core.errors import FitError, InputError
from ..core.formatting import append_power_of_ten, format_mantissas, format_plus_minus
from .confidence_levels import ONE_SIGMA, compute_wilks_threshold

#: Upper and lower errors that differ by this fraction are quoted separately, as in getdist.
_MIN_ASYMMETRY = 0.1


@dataclass(frozen=True, repr=False)
class Quantity:
    """The value of ``result["H0"]``. `str` quotes it, with asymmetric errors or as a limit.

    Attributes:
        name: The name of the parameter or derived quantity.
        value: A posterior's mean, or the best fit.
        error: Its σ; None if it has none.
        words: The text that replaces `value` and `error` if they would mislead, such as a limit.
    """

    name: str
    value: float
    error: float | None
    words: str | None
    #: A function from a confidence level to the endpoints, if the interval is not Gaussian.
    _compute_interval: Callable[[float], tuple[float, float]] | None = None

    def interval(self, level: float = ONE_SIGMA) -> tuple[float, float]:
        """Return the lower and the upper endpoint. The open side of a limit is infinite.

        Args:
            level: The confidence level, such as 0.95.
        """
        sigma_count = compute_wilks_threshold(level) ** 0.5
        if self._compute_interval:
            return self._compute_interval(level)
        if not self.error:
            raise InputError(f"{self.name} has no error: it is {self.words or 'not measured'}")
        return self.value - sigma_count * self.error, self.value + sigma_count * self.error

    @cached_property
    def _quoted_interval(self) -> tuple[float, float] | None:
        """The 68% interval; None if it is Gaussian or unavailable, or if `words` replaces it."""
        if self._compute_interval and self.error and not self.words:
            # Too few samples, or too short a profile, give no interval, so σ is quoted.
            with contextlib.suppress(FitError, InputError):
                return self.interval()
        return None

    def __str__(self) -> str:
        if self.words:
            return self.words
        if self._quoted_interval:
            low, high = self._quoted_interval
            upper_error, lower_error = high - self.value, self.value - low
            if (
                min(upper_error, lower_error) > 0
                and abs(upper_error / lower_error - 1) >= _MIN_ASYMMETRY
            ):
                mantissas, exponent = format_mantissas(
                    (self.value, upper_error, lower_error), min(upper_error, lower_error)
                )
                return append_power_of_ten("{} +{} -{}".format(*mantissas), exponent)
            if min(upper_error, lower_error) < 0 < high - low:
                # A heavy tail puts the mean outside the interval, which ± σ would not show.
                mantissas, exponent = format_mantissas((low, high), (high - low) / 2)
                return append_power_of_ten(" to ".join(mantissas), exponent) + " (68%)"
        return format_plus_minus(self.value, self.error) if self.error else f"{self.value:.3g}"

    def __format__(self, format_spec: str) -> str:
        """Apply a numeric format, such as ``.3f``, to the value, and any other to the text."""
        is_numeric = format_spec.endswith(tuple("eEfFgGn%"))
        return format(self.value if is_numeric else str(self), format_spec)

    def __repr__(self) -> str:
        return f"<{self.name}: {self}>"

    def __float__(self) -> float:
        return self.value


@contextlib.contextmanager
def silence_getdist() -> Iterator[None]:
    """Suppress getdist's messages about its smoothing, and raise its failures as `FitError`."""
    previous_level = logging.root.manager.disable
    handlers = list(logging.root.handlers)
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise FitError(f"getdist could not estimate the densities: {error}") from error
    finally:
        logging.disable(previous_level)
        logging.root.handlers[:] = handlers


def compute_marginal_interval(
    values: Array, weights: Array, bounds: Sequence[float] | None, sampler_kind: str, level: float
) -> tuple[float, float]:
    """Return getdist's interval: equal-tailed, or of highest density for a skewed distribution.

    Args:
        values: The samples of one quantity, (n,).
        weights: Their weights, (n,).
        bounds: The (low, high) range of its prior; None if it has none.
        sampler_kind: The type of the samples for getdist: mcmc, nested or uncorrelated.
        level: The probability within the interval.
    """
    with silence_getdist():
        from getdist import MCSamples

        chain = MCSamples(
            samples=values[:, None],
            weights=weights,
            names=["x"],
            ranges={"x": bounds} if bounds else None,
            sampler=sampler_kind,
            settings={"contours": [level]},
        )
        (limits,) = chain.getMargeStats().parWithName("x").limits
    return float(limits.lower), float(limits.upper)
