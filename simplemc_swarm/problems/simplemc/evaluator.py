"""Evaluate SimpleMC's mutable objects at a batch of points, one point at a time."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError, UserCodeError, prefix_input_errors
from ...core.parameters import Parameter, ParameterSpace
from ...core.vectorization import describe_failure_at, enter_trial_mode, is_trial
from . import import_hook
from .distances import DistanceOverride, inherits_method

#: The number of points that are tried in the search for a valid one.
_TRIAL_POINT_COUNT = 6
#: The largest accepted residual of a decaying model's shooting method.
_SHOOTING_TOLERANCE = 1e-8


def read_parameters(source: Any) -> tuple[list[Any], list[Parameter]]:
    """Return SimpleMC's free parameter objects of `source`, and native copies of them."""
    handles, parameters = list(source.freeParameters()), []
    for p in handles:
        label = getattr(p, "Ltxname", None) or ""
        with prefix_input_errors(f"parameter {p.name}"):
            unbounded = Parameter(p.name, float(p.value), 0, 0, label)
            parameters.append(unbounded.with_bounds(*map(float, p.bounds)))
    if len({p.name for p in parameters}) < len(parameters):
        raise InputError(
            f"the model has two parameters of one name: {[p.name for p in parameters]}"
        )
    return handles, parameters


class Evaluator:
    """An evaluator that updates a SimpleMC object and reads values from it, point by point.

    A point at which SimpleMC raises, exits or returns a complex number is unphysical, and gives
    NaN. An exception in the user's code stops the run.

    Args:
        target: The object whose `updateParams` is called: a likelihood or the model.
        theory: The SimpleMC model, whose distances are overridden where possible.
        handles: SimpleMC's parameter objects.
        space: The free and fixed parameters.
        disable_baryon_prior: Whether to disable the model's prior on Obh2 during evaluation.
        restore_values: The values to which a user's `target` is reset after each batch.
        is_fork_model: Whether the user added the model to a fork, so that it is user code.
    """

    def __init__(
        self,
        target: Any,
        theory: Any,
        handles: Sequence[Any],
        space: ParameterSpace,
        *,
        disable_baryon_prior: bool = False,
        restore_values: Sequence[float] | None = None,
        is_fork_model: bool = False,
    ) -> None:
        self._target, self._theory, self._handles = target, theory, list(handles)
        self.space, self._disable_baryon_prior, self._restore_values = (
            space,
            disable_baryon_prior,
            restore_values,
        )
        self._row_indices = [space.row[handle.name] for handle in handles]
        self.distances = DistanceOverride(theory)
        self._last_failure = ""
        self._fork_class_name = type(theory).__qualname__ if is_fork_model else None

    def evaluate_points(
        self,
        points: Array,
        read_values: Callable[[Array], Any],
        row_count: int,
        *,
        use_integrator: bool = True,
    ) -> Array:
        """Return the `row_count` values of `read_values` at `points` (d, n), as (row_count, n).

        `read_values` gets one point, (d, 1), after the model has been updated to it. If
        `use_integrator` is False, the model computes its distances itself.
        """
        result = np.full((row_count, points.shape[1]), np.nan)
        with self._prepare_model():
            for index, values in enumerate(
                self.space.build_table(points)[self._row_indices].T.tolist()
            ):
                try:
                    self._update_parameters(values)
                    if use_integrator:
                        self.distances.compute_distances()
                    numbers = np.array(read_values(points[:, [index]]))
                except UserCodeError:
                    raise
                except (Exception, SystemExit) as error:
                    if not is_trial() and (function_name := self._find_user_function(error)):
                        point = {p.name: points[i, index] for i, p in enumerate(self.space.free)}
                        failure = describe_failure_at(error, point)
                        raise UserCodeError(f"{function_name}() failed: {failure}") from error
                    self._last_failure = import_hook.describe_failure(error)
                    continue
                if np.isfinite(numbers).all() and not numbers.imag.any():
                    result[:, index] = numbers.real
                else:
                    self._last_failure = "it gives a complex, infinite or undefined value"
        return result

    def _find_user_function(self, error: BaseException) -> str | None:
        """Return the innermost non-library function in the traceback, if it is user code."""
        if isinstance(error, np.exceptions.ComplexWarning):
            return None
        model_modules = {type(self._target).__module__, type(self._theory).__module__}
        for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
            module, code = frame.f_globals.get("__name__", ""), frame.f_code
            package = module.partition(".")[0]
            if package in ("simplemc", "simplemc_swarm"):
                is_fork_class = code.co_qualname.partition(".")[0] == self._fork_class_name
                return code.co_qualname if is_fork_class else None
            is_installed = any(f"{kind}-packages" in code.co_filename for kind in ("site", "dist"))
            if module in model_modules or not (is_installed or package in sys.stdlib_module_names):
                return code.co_qualname
        return None

    def calibrate_distances(self, chi2: Callable[[Array, bool], float], subject: str) -> None:
        """Find a valid point, record the requested redshifts, and validate the integrator there.

        Args:
            chi2: A function of a point, (d,), and of whether to use the integrator.
            subject: The problem's description, for the error message.
        """
        start = np.array([p.value for p in self.space.free])
        first_failure = ""
        for trial, trial_point in enumerate(self.space.generate_trial_points(_TRIAL_POINT_COUNT).T):
            point = start + trial / _TRIAL_POINT_COUNT * (trial_point - start)
            with enter_trial_mode():
                reference_chi2 = chi2(point, False)
            if np.isfinite(reference_chi2):
                self._refine_integrator_at(point)
                self._refine_until_matching(chi2, point, reference_chi2)
                return
            first_failure = first_failure or self._last_failure
        raise InputError(
            f"{subject} cannot be evaluated at its starting values, or at "
            f"{_TRIAL_POINT_COUNT - 1} other points: {first_failure}"
        )

    def verify_best_fit(self, chi2: Callable[[Array, bool], float], point: Array) -> bool:
        """Validate the integrator at `point`. If it is inaccurate, refine it and return False."""
        return not self.distances.active or self._refine_until_matching(
            chi2, point, chi2(point, False)
        )

    def _refine_until_matching(
        self, chi2: Callable[[Array, bool], float], point: Array, reference_chi2: float
    ) -> bool:
        """Refine the integrator until χ² matches `reference_chi2`; return True if unchanged."""
        matched_initially = True
        # The effect of a given distance error grows with χ², so scale the tolerance.
        scale = max(1, abs(reference_chi2) / 100) if np.isfinite(reference_chi2) else 0
        while (
            self.distances.active
            and not abs(chi2(point, True) - reference_chi2) <= scale * self.distances.chi2_tolerance
        ):
            matched_initially = False
            self._refine_integrator_at(point)
        return matched_initially

    def set_restore_point(self, point: Array) -> None:
        """Reset a user's target to `point`, (d,), now and after every later batch."""
        if self._restore_values is not None:
            self._restore_values = self.space.build_table(point[:, None])[
                self._row_indices, 0
            ].tolist()
            self.evaluate_points(point[:, None][:, :0], list, 0)

    def _refine_integrator_at(self, point: Array) -> None:
        def refine_at_point(_: Array) -> list[float]:
            self.distances.refine_integrator()
            return []

        self.evaluate_points(point[:, None], refine_at_point, 0, use_integrator=False)

    def _update_parameters(self, values: Sequence[float]) -> None:
        self.distances.clear_cache()
        for handle, value in zip(self._handles, values, strict=True):
            handle.setValue(value)
        self._target.updateParams(self._handles)
        # The decaying models do not check that their shooting method has converged.
        uses_shooting = inherits_method(self._theory, "FuncMin_", "DecayLCDMCosmology")
        if (
            uses_shooting
            and self._theory.FuncMin_([self._theory.fractoday, self._theory.Or])
            > _SHOOTING_TOLERANCE
        ):
            raise ArithmeticError("its densities were not solved")

    @contextmanager
    def _prepare_model(self) -> Iterator[None]:
        """Prepare the model for a batch, and restore its state afterwards."""
        values = [handle.value for handle in self._handles]
        with import_hook.suppress_output(), self.distances.patch_model():
            try:
                if self._disable_baryon_prior:
                    self._theory.noObh2prior = True
                yield
            finally:
                self.distances.clear_cache()
                if self._disable_baryon_prior:
                    self._theory.noObh2prior = False
                if self._restore_values is not None:
                    # A model that fails at its starting values cannot be restored.
                    with suppress(Exception, SystemExit):
                        self._update_parameters(self._restore_values)
                for handle, value in zip(self._handles, values, strict=True):
                    handle.setValue(value)
