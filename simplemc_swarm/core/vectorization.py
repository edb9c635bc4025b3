"""Call a user's function on a whole batch, or in a loop if it is not vectorized."""

import inspect
import traceback
from annotationlib import Format
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .errors import InputError, UserCodeError
from .problem import EvaluationCost

#: Arguments by name. The shape is (n, 1) for a parameter, (1, k) for redshifts, or (n, k).
Arguments = Mapping[str, Array]
#: Calls the user's function on a batch of n points, and returns shape (n, m).
Caller = Callable[[Arguments], Array]

#: Whether the current context is inside `enter_trial_mode`.
_IS_TRIAL = ContextVar("is_trial", default=False)


class VectorizedFunction(NamedTuple):
    """A user's function, wrapped to accept a batch.

    Attributes:
        call: The wrapper.
        cost: `VECTORIZED` if the wrapper calls the function once per batch, otherwise `PER_POINT`.
        cautions: Warnings for the user.
    """

    call: Caller
    cost: EvaluationCost
    cautions: tuple[str, ...]


def is_trial() -> bool:
    """Return whether trial mode is active.

    Closures call this function, because they could not be pickled if they held the context
    variable.
    """
    return _IS_TRIAL.get()


@contextmanager
def enter_trial_mode() -> Iterator[None]:
    """Within the block, convert exceptions in a user's function to NaN.

    This mode is for test points and redshifts that the fit itself does not request.
    """
    token = _IS_TRIAL.set(True)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _IS_TRIAL.reset(token)


def get_signature(function: Any) -> inspect.Signature:
    """Return the signature, even if an annotation names a type that is not imported at run time."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def get_argument_names(function: Any) -> tuple[str, ...]:
    """Return the named arguments of `function`, except keywords that a `partial` binds."""
    if not callable(function):
        raise InputError(f"expected a function, got {function!r}")
    parameters = get_signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    bound_keywords = function.keywords if isinstance(function, partial) else {}
    return tuple(name for name in names if name not in bound_keywords)


def match_argument_names(function: Any, available_names: Collection[str]) -> tuple[str, ...]:
    """Return the argument names of `function` that are in `available_names`.

    Raises:
        InputError: If any other argument has no default value.
    """
    names, signature = get_argument_names(function), get_signature(function)
    for name in names:
        if (
            name not in available_names
            and signature.parameters[name].default is inspect.Parameter.empty
        ):
            hint = f"declare it in parameters, or choose from: {', '.join(available_names)}"
            if nearest := get_close_matches(name, available_names, 1):
                hint = f"did you mean '{nearest[0]}'? If not, declare it in parameters"
            raise InputError(
                f"{format_function_name(function)} has the unknown argument '{name}'; {hint}"
            )
    return tuple(name for name in names if name in available_names)


def format_function_name(function: Any) -> str:
    """Return the name of `function` for messages, such as "w()"."""
    function = function.func if isinstance(function, partial) else function
    return f"{getattr(function, '__name__', type(function).__name__)}()"


def describe_error(error: BaseException) -> str:
    """Return the exception's type and message, and its last location in the user's code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", str(Path(__file__).parents[1])))
        and "site-packages" not in frame.filename
    ]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


@np.errstate(all="ignore")
def vectorize_function(
    function: Any, probes: Arguments, elementwise: bool, vector_names: Collection[str] = ()
) -> VectorizedFunction:
    """Wrap `function` in the fastest calling mode that agrees with the simplest valid one.

    The modes are one call per batch, per point, and, if `elementwise`, per point and redshift.

    Args:
        function: The user's function, which takes keyword arguments.
        probes: Arguments near the starting values, on which the modes are compared.
        elementwise: Whether the function returns one value per redshift. Otherwise it may return
            any number of values per point.
        vector_names: Arguments that stay arrays in a per-point call, even with one element.

    Raises:
        InputError: If no mode returns a finite value for `probes`.
    """
    callers: dict[str, Caller] = {
        "batch": partial(_call_per_batch, function, elementwise),
        "point": partial(_call_per_point, function, elementwise, vector_names),
    }
    if elementwise:
        callers["number"] = partial(_call_per_scalar, function)
    outcomes, failure, simplest_caller = {}, "it returns no finite value", [*callers.values()][-1]
    for mode, caller in callers.items():
        try:
            # Outliers expose a function that branches on the whole batch, as with np.any.
            trial_arguments = _append_outlier_points(probes) if mode == "batch" else probes
            with enter_trial_mode():
                outcomes[mode] = caller(trial_arguments)[: _get_batch_shape(probes).point_count]
        except (Exception, SystemExit) as error:
            failure = describe_error(error)
    valid_results = [result for result in outcomes.values() if np.isfinite(result).any()]
    if not valid_results:
        failure = _describe_first_failure(simplest_caller, probes, elementwise) or failure
        raise InputError(
            f"{format_function_name(function)} fails near the starting values: {failure}"
        )
    mode = next(
        mode for mode, result in outcomes.items() if _matches_reference(result, valid_results[-1])
    )
    output_size = outcomes[mode].shape[1]
    warning = (
        f"{format_function_name(function)} is not vectorized, so it is called "
        f"for one {mode} at a time, which is much slower; "
        "use NumPy's functions, np.where for 'if', and axis=-1 in sums"
    )

    def call_function(arguments: Arguments) -> Array:
        try:
            return callers[mode](arguments)
        except (Exception, SystemExit) as error:
            if is_trial():
                return simplest_caller(arguments)
            # Non-finite arguments mark points that the model found unphysical. An exception at such
            # a point is not an error in the user's function.
            point_count = _get_batch_shape(arguments).point_count
            physical_indices = [
                i for i in range(point_count) if _is_finite(_select_arguments(arguments, 0, [i]))
            ]
            if len(physical_indices) == point_count:
                failure = _describe_first_failure(callers[mode], arguments, elementwise)
                message = (
                    f"{format_function_name(function)} failed: {failure or describe_error(error)}"
                )
                raise UserCodeError(message) from error
        result = np.full(
            (
                point_count,
                _get_batch_shape(arguments).redshift_count if elementwise else output_size,
            ),
            np.nan,
        )
        if physical_indices:
            result[physical_indices] = call_function(
                _select_arguments(arguments, 0, physical_indices)
            )
        return result

    if mode == "batch":
        return VectorizedFunction(call_function, EvaluationCost.VECTORIZED, ())
    return VectorizedFunction(call_function, EvaluationCost.PER_POINT, (warning,))


def describe_failure_at(error: BaseException, point: Mapping[str, Any]) -> str:
    """Return a message with `error` and the argument values `point` that caused it."""
    values = (
        f"{name} = {np.array2string(np.squeeze(value), separator=', ', threshold=6)}"
        for name, value in point.items()
        if not name.startswith("_")
    )
    return (
        f"{describe_error(error)}, at {', '.join(values) or 'every point'}. "
        "Narrow the bounds, or return NaN where a point is unphysical"
    )


def _describe_first_failure(caller: Caller, arguments: Arguments, elementwise: bool) -> str:
    """Describe the first point and redshift at which `caller` raises; return "" if none does."""
    failure = ""
    for axis in (0, 1) if elementwise else (0,):
        for index in range(_get_batch_shape(arguments)[axis]):
            subset = _select_arguments(arguments, axis, [index])
            try:
                caller(subset)
            except (Exception, SystemExit) as error:
                arguments, failure = subset, describe_failure_at(error, subset)
                break
    return failure


def _select_arguments(arguments: Arguments, axis: int, indices: list[int]) -> Arguments:
    """Select `indices` along `axis` of each argument that is not broadcast along that axis."""
    return {k: v.take(indices, axis) if v.shape[axis] > 1 else v for k, v in arguments.items()}


def _is_finite(arguments: Arguments) -> bool:
    return all(np.isfinite(values).all() for values in arguments.values())


def _append_outlier_points(probes: Arguments) -> Arguments:
    """Return `probes` followed by 200 points at relative distances from 0.01 to 1000."""
    rng = np.random.default_rng(0)

    def append_outliers(values: Array) -> Array:
        steps = rng.choice((-1, 1), (200, 1)) * 10 ** rng.uniform(-2, 3, (200, 1))
        return np.vstack((values, values[0] + steps * (np.abs(values[0]) + 0.1)))

    return {name: append_outliers(each) if len(each) > 1 else each for name, each in probes.items()}


def _matches_reference(result: Array, reference: Array) -> bool:
    """Return whether `result` matches `reference` in shape, and wherever that is finite."""
    is_finite = np.isfinite(reference)
    return result.shape == reference.shape and np.allclose(
        result[is_finite], reference[is_finite], 1e-9, 1e-12
    )


class _BatchShape(NamedTuple):
    point_count: int
    redshift_count: int


def _get_batch_shape(arguments: Arguments) -> _BatchShape:
    return _BatchShape(
        *map(max, (1, 1), *[array.shape for array in arguments.values()], strict=True)
    )


def _convert_to_real(result: Any) -> Array:
    """Convert a function's result to a float array, with NaN for non-real values."""
    array = np.asarray(result)
    if array.dtype.kind == "c":
        return np.where(array.imag == 0, array.real, np.nan)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"expected the function to return numbers, got {result!r:.40}")
    return array.astype(float, copy=False)


def _call_with_copies(function: Any, arguments: Mapping[str, Any]) -> Array:
    """Call `function` with copies of `arguments`.

    Names that start with "_" only define the shape of the batch, and are not passed.
    """
    return _convert_to_real(
        function(**{k: v.copy("K") for k, v in arguments.items() if k[0] != "_"})
    )


def _call_per_batch(function: Any, elementwise: bool, arguments: Arguments) -> Array:
    result, shape = _call_with_copies(function, arguments), _get_batch_shape(arguments)
    if elementwise and result.shape != shape:
        return np.broadcast_to(result, shape)
    return result.reshape(shape.point_count, -1)


def _call_repeatedly(function: Any, calls: list[dict[str, Any]]) -> list[Array]:
    """Call `function` with each entry of `calls`. In trial mode, an exception gives NaN."""
    results = []
    for arguments in calls:
        try:
            results.append(_call_with_copies(function, arguments).ravel())
        except Exception, SystemExit:
            if not is_trial():
                raise
            results.append(np.full(1, np.nan))
    return results


def _call_per_point(
    function: Any, elementwise: bool, vector_names: Collection[str], arguments: Arguments
) -> Array:
    """Call `function` once per point, and stack the results to shape (n, m)."""
    point_count, redshift_count = _get_batch_shape(arguments)
    rows = {k: np.broadcast_to(v, (point_count, v.shape[1])) for k, v in arguments.items()}
    results = _call_repeatedly(
        function,
        [
            {k: v[i] if k in vector_names else v[i].squeeze()[()] for k, v in rows.items()}
            for i in range(point_count)
        ],
    )
    return np.array(
        np.broadcast_arrays(*results, np.empty(redshift_count if elementwise else 1))[:-1]
    )


def _call_per_scalar(function: Any, arguments: Arguments) -> Array:
    """Call `function` with scalars, once per point and redshift, and return shape (n, k)."""
    shape = _get_batch_shape(arguments)
    flattened = {name: np.broadcast_to(array, shape).ravel() for name, array in arguments.items()}
    calls = [
        dict(zip(flattened, numbers, strict=True))
        for numbers in zip(*flattened.values(), strict=True)
    ]
    return np.reshape(_call_repeatedly(function, calls), shape)
