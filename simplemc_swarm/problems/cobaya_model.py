"""Build and evaluate Cobaya's model, with its errors reported and the process's logging intact."""

import logging
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import UserCodeError

#: The keys of a Cobaya input that define its model.
_MODEL_KEYS = ("params", "likelihood", "prior", "theory", "timing", "auto_params")


@contextmanager
def isolate_cobaya() -> Iterator[None]:
    """Disable Cobaya's MPI calls permanently, and its logging within the context."""
    from cobaya import mpi

    # The MPI ranks run independently, so a collective call on one of them would deadlock.
    mpi.set_mpi_disabled()
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(previous_level)


class CobayaModel:
    """The model of a Cobaya input, `info`. Each process builds it on first use."""

    def __init__(self, info: Mapping[str, Any]) -> None:
        self._info = info
        self._model: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    @property
    def model(self) -> Any:
        """The instance of `cobaya.model.Model`."""
        if self._model is None:
            with isolate_cobaya():
                self._model = _build_model(self._info)
        return self._model

    @property
    def sampled_names(self) -> list[str]:
        return list(self.model.parameterization.sampled_params())

    def evaluate_posterior(
        self, points: Array, row_count: int, get_rows: Callable[[Any], Any]
    ) -> Array:
        """Evaluate the posterior.

        Args:
            points: The values of the sampled parameters, (d, n).
            row_count: The number of values that `get_rows` returns.
            get_rows: Selects values from Cobaya's `LogPosterior`.

        Returns:
            Shape (row_count, n); NaN where the posterior is 0.
        """

        def evaluate_point(point: Array) -> Any:
            posterior = self.model.logposterior(point)
            return get_rows(posterior) if np.isfinite(posterior.logpost) else np.nan

        return self._evaluate_each(evaluate_point, points, row_count)

    def evaluate_external_priors(self, points: Array) -> Array:
        """Return ln of each external prior, (k, n), at `points`, (d, n). No theory code runs."""
        prior, parameterization = self.model.prior, self.model.parameterization

        def evaluate_point(point: Array) -> Any:
            return prior.logps_external(parameterization.to_input(point))

        return self._evaluate_each(evaluate_point, points, len(prior.external))

    def describe_failure(self, point: Array) -> str | None:
        """Return the failure that Cobaya turns into a likelihood of 0 at `point`, (d,), if any."""
        failed_components: list[str] = []

        def record_failure(component: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (status := original(*args, **kwargs)) is False and component in theories:
                failed_components.append(component)
            return status

        theories = list(self.model.theory.values())
        with ExitStack() as exit_stack:
            for component in self.model.components:
                exit_stack.callback(setattr, component, "stop_at_error", component.stop_at_error)
                exit_stack.callback(delattr, component, "calculate")
                # The wrappers of CAMB and CLASS raise their code's error only with this flag.
                component.stop_at_error = True
                component.calculate = partial(record_failure, component, component.calculate)
            try:
                self.evaluate_posterior(point[:, None], 1, lambda posterior: posterior.logpost)
            except UserCodeError as error:
                return str(error)
        if not failed_components:
            return None
        component_name = _describe_component(failed_components[0])
        return f"{component_name} returned False at {self._format_point(point)}"

    def _evaluate_each(
        self, evaluate_point: Callable[[Array], Any], points: Array, row_count: int
    ) -> Array:
        """Apply `evaluate_point` to each of `points`, (d, n), and return shape (row_count, n)."""
        rows = np.empty((row_count, points.shape[1]))
        reduce_periodic = self.model.prior.reduce_periodic
        for index, point in enumerate(points.T):
            try:
                # A search that has diverged is not an error in the user's code.
                is_finite = np.isfinite(point).all()
                rows[:, index] = evaluate_point(reduce_periodic(point)) if is_finite else np.nan
            except Exception as error:
                raise UserCodeError(
                    f"{_find_error_source(error)} raised {type(error).__name__} at "
                    f"{self._format_point(point)}: {error}"
                ) from error
        return rows

    def _format_point(self, point: Array) -> str:
        pairs = zip(self.sampled_names, point, strict=True)
        return ", ".join(f"{name} = {value:.6g}" for name, value in pairs)


def _build_model(info: Mapping[str, Any]) -> Any:
    """Build the model as `cobaya.get_model` does, but keep the root logger and excepthook."""
    from cobaya.input import update_info
    from cobaya.model import Model

    updated = update_info({key: info[key] for key in _MODEL_KEYS if key in info})
    model = Model(
        updated["params"],
        updated["likelihood"],
        updated.get("prior"),
        updated.get("theory"),
        packages_path=info.get("packages_path"),
        timing=updated.get("timing"),
        stop_at_error=info.get("stop_at_error", False),
    )
    # By default Cobaya would turn a likelihood's exception into a likelihood of 0.
    for name, likelihood in model.likelihood.items():
        options = info["likelihood"].get(name)
        has_options = isinstance(options, Mapping) and "stop_at_error" in options
        if not has_options:
            likelihood.stop_at_error = info.get("stop_at_error", True)
    for owner in (model, model.prior, model.parameterization, *model.components):
        # An unregistered logger is silenced without a change to the application's loggers.
        owner.log = logging.Logger(owner.log.name, logging.CRITICAL)
    return model


def _describe_component(component: Any) -> str:
    from cobaya.likelihood import is_LikelihoodInterface

    kind = "likelihood" if is_LikelihoodInterface(component) else "theory"
    return f"the Cobaya {kind} '{component.get_name()}'"


def _find_error_source(error: Exception) -> str:
    """Name the part of the input that raised `error`, from the objects in its traceback."""
    from cobaya.parameterization import Parameterization
    from cobaya.prior import Prior
    from cobaya.theory import Theory

    for frame, _ in traceback.walk_tb(error.__traceback__):
        match frame.f_locals.get("self"):
            case Theory() as component:
                return _describe_component(component)
            case Prior():
                return "an external prior of the Cobaya input"
            case Parameterization():
                return "a derived parameter of the Cobaya input"
    return "the Cobaya input"
