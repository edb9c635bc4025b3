"""Parameters, the user's overrides of them, and the table that holds a batch of their values."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .errors import InputError, match_name, prefix_input_errors

#: A user's override of a parameter: a number fixes it, a pair bounds it, and text is parsed as in
#: an INI file.
ParameterOverride = float | str | Sequence[float] | Sequence[str | float]

#: Distance by which fits may exceed default bounds, in units of the width of those bounds.
_REACH_IN_WIDTHS = 10
#: If the user's bounds are this many times wider than the default bounds, searches start within the
#: default bounds.
_MAX_SEARCH_WIDTH_RATIO = 30
#: Relative tolerance within which bounds count as one full period, as 0 and 6.28 do.
PERIOD_TOLERANCE = 2e-3


class Parameter(NamedTuple):
    """One model parameter.

    `value` is the starting value if it is free, and the fixed value otherwise. `low` and `high` are
    the bounds of its flat prior. They also limit fits, unless they are only defaults; fits are then
    limited by the wider `reach`.
    """

    name: str
    value: float
    low: float
    high: float
    label: str = ""
    free: bool = True
    #: Mean and standard deviation of a Gaussian prior.
    prior: tuple[float, float] | None = None
    #: The name of another free parameter, and the slope of the prior's mean with respect to that
    #: parameter's offset from its starting value.
    prior_dependency: tuple[str, float] | None = None
    has_default_prior: bool = False
    #: Whether the user disabled the default prior.
    flat: bool = False
    #: The limits of best fits, profiles and refits, if the bounds are only defaults.
    reach: tuple[float, float] | None = None
    #: The lowest value that is physically meaningful.
    floor: float = -math.inf
    #: Whether the bounds span exactly one period.
    periodic: bool = False
    #: The region in which searches start, if it is smaller than the bounds.
    box: tuple[float, float] | None = None
    #: Whether the prior is an assumption of the model and not a measurement. Mocks of another model
    #: do not shift such a prior.
    prior_is_assumed: bool = False
    #: Whether posterior sampling uses a prior that is flat in the logarithm of the parameter.
    is_log_uniform: bool = False

    def with_fixed_value(self, value: float | None = None) -> Parameter:
        """Return a copy that is fixed at `value`, or at the current value if that is None."""
        return self._replace(value=self.value if value is None else value, free=False)

    def with_bounds(self, low: float, high: float) -> Parameter:
        """Return a free copy with the hard bounds `low` and `high`.

        A starting value outside the bounds moves to their midpoint.
        """
        if not low < high:
            raise InputError(f"the lower bound {low:g} must be below the upper bound {high:g}")
        width, box = self.high - self.low, None
        periodic = self.periodic and high - low > (1 - PERIOD_TOLERANCE) * width
        if periodic:
            if high - low > (1 + PERIOD_TOLERANCE) * width:
                low = (low + high - width) / 2
            high = low + width
        elif (
            self.reach
            and high - low > _MAX_SEARCH_WIDTH_RATIO * width
            and low <= self.value <= high
        ):
            box = max(low, self.low), min(high, self.high)
        start = self.value if low <= self.value <= high else (low + high) / 2
        return self._replace(
            value=start, low=low, high=high, free=True, reach=None, periodic=periodic, box=box
        )

    def with_default_bounds(
        self, low: float, high: float, reach: tuple[float, float] | None = None
    ) -> Parameter:
        """Return a copy with new default bounds. By default, `reach` is derived from them."""
        margin = _REACH_IN_WIDTHS * (high - low)
        reach = reach or (max(low - margin, self.floor), high + margin)
        return self._replace(low=low, high=high, reach=reach)

    def with_prior(self, mean: float, sigma: float) -> Parameter:
        """Return a copy with a Gaussian prior, and bounds widened to include 5σ of it."""
        if sigma <= 0:
            raise InputError(f"sigma of a normal prior must be positive, got {sigma:g}")
        low, high = min(self.low, mean - 5 * sigma), max(self.high, mean + 5 * sigma)
        if mean >= self.floor:
            low = max(low, self.floor)
        widened = self._replace(periodic=False).with_bounds(low, high)
        reach = self.reach and (min(self.reach[0], low), max(self.reach[1], high))
        return widened._replace(prior=(mean, sigma), reach=reach)

    def describe_bound(self, side: int) -> str:
        """Describe the lower (`side` 0) or upper (1) bound as physical, default or the user's."""
        bound = (self.low, self.high)[side]
        if bound == self.floor:
            kind = "physical limit"
        else:
            kind = "default bound" if self.reach else "bound"
        return f"the {kind} {self.name} {'><'[side]} {bound:g}"


def create_default_parameter(
    name: str,
    value: float,
    bounds: tuple[float, float],
    label: str,
    reach: tuple[float, float] | None = None,
    floor: float = -math.inf,
) -> Parameter:
    """Create a parameter whose `bounds` are only a default prior, which fits may exceed."""
    return Parameter(name, value, *bounds, label, floor=floor).with_default_bounds(*bounds, reach)


def create_gaussian_parameter(name: str, mean: float, sigma: float, label: str) -> Parameter:
    """Create a parameter whose Gaussian prior is part of its model, bounded at ±5σ."""
    bounds = (mean - 5 * sigma, mean + 5 * sigma)
    return Parameter(name, mean, *bounds, label, prior=(mean, sigma), prior_is_assumed=True)


def parse_numbers(tokens: Iterable[str | float]) -> list[float]:
    """Convert `tokens` to finite floats, or raise `InputError`."""
    numbers = []
    for token in tokens:
        try:
            numbers.append(float(token))
        except TypeError, ValueError:
            raise InputError(f"'{token}' is not a number") from None
        if not math.isfinite(numbers[-1]):
            raise InputError(f"'{token}' is not a finite number")
    return numbers


def split_tokens(choice: ParameterOverride, default_high: float = 9) -> list[str | float]:
    """Split an override into tokens, at whitespace, commas, semicolons and brackets.

    Args:
        choice: Text, a number, or a sequence of tokens.
        default_high: The largest single digit N for which "0,N" is accepted as a range.

    Raises:
        InputError: If the text could be a number with a decimal comma.
    """
    if not isinstance(choice, str):
        return list(choice) if isinstance(choice, Iterable) else [choice]
    tokens = choice.translate(str.maketrans("()[],;−", "      -")).split()
    # "0,68" could be a number with a decimal comma, or the range from 0 to 68.
    integer_part, _, fraction = choice.strip().partition(",")
    is_decimal = integer_part.lstrip("+-") == "0" and fraction.isdecimal()
    if is_decimal and (len(fraction) > 1 or int(fraction) > default_high):
        raise InputError(
            f"'{choice}' is ambiguous: write {integer_part}.{fraction} for a value, "
            f"or '{integer_part}, {fraction}' for bounds"
        )
    return list(tokens)


def parse_range(choice: ParameterOverride) -> tuple[float, float]:
    """Parse ``low, high``. A single value gives a range of zero width."""
    numbers = parse_numbers(split_tokens(choice))
    if len(numbers) not in (1, 2):
        raise InputError(f"expected a value or 'low, high', got '{choice}'")
    return numbers[0], numbers[-1]


def apply_override(parameter: Parameter, choice: ParameterOverride) -> Parameter:
    """Return `parameter` with a user's override applied.

    The accepted forms are ``value``; ``low, high``; ``normal mean σ`` or ``flat``, alone or after
    bounds; ``low, high, periodic``; and ``low, high, log``.
    """
    tokens = split_tokens(choice, parameter.high if parameter.high > parameter.low else 9)
    if tokens and str(tokens[-1]).lower() == "flat" and len(tokens) in (1, 3):
        parameter = parameter._replace(flat=True, prior=None, free=True)
        if len(tokens) == 1 and parameter.reach:
            return parameter
        return apply_override(parameter, tokens[:-1] or (parameter.low, parameter.high))
    if len(tokens) == 3 and str(tokens[-1]).lower() == "periodic":
        bounded = apply_override(parameter._replace(periodic=False), tokens[:-1])
        return bounded._replace(periodic=True, box=None)
    if len(tokens) == 3 and str(tokens[-1]).lower() in ("log", "loguniform", "log-uniform"):
        bounded = apply_override(parameter._replace(periodic=False, prior=None), tokens[:-1])
        if bounded.low <= 0:
            raise InputError(
                f"a log-uniform prior needs a lower bound above 0, got {bounded.low:g}"
            )
        return bounded._replace(is_log_uniform=True, flat=True, box=None)
    lowercase_tokens = [str(token).lower() for token in tokens]
    prior_index = lowercase_tokens.index("normal") if "normal" in lowercase_tokens else len(tokens)
    expected_forms = "expected a value, 'low, high', 'normal mean sigma' or 'flat'"
    try:
        numbers, prior = (
            parse_numbers(tokens[:prior_index]),
            parse_numbers(tokens[prior_index + 1 :]),
        )
    except InputError as error:
        raise InputError(f"{error}; {expected_forms}") from None
    has_prior = prior_index < len(tokens)
    if has_prior and len(prior) == 2 and len(numbers) in (0, 2):
        parameter = parameter.with_prior(*prior)
    elif has_prior or len(numbers) not in (1, 2):
        raise InputError(f"{expected_forms}, got '{choice}'")
    if len(numbers) == 1:
        return parameter.with_fixed_value(numbers[0])
    return parameter.with_bounds(*numbers) if numbers else parameter


class ConditionalOverride:
    """An override that applies only to models in which its parameter is free.

    Attributes:
        choice: The override.
        includes_fixed: Whether it also applies if the parameter exists but is fixed.
        is_used: Whether it was applied. `apply_overrides` sets this.
    """

    def __init__(self, choice: ParameterOverride, includes_fixed: bool = False) -> None:
        self.choice, self.includes_fixed, self.is_used = choice, includes_fixed, False


def apply_overrides(
    parameters: Iterable[Parameter], choices: Mapping[str, ParameterOverride | ConditionalOverride]
) -> tuple[Parameter, ...]:
    """Return `parameters` with the overrides in `choices` applied by name."""
    by_name = {parameter.name: parameter for parameter in parameters}
    for key, choice in choices.items():
        if isinstance(choice, ConditionalOverride):
            eligible = [p.name.lower() for p in by_name.values() if p.free or choice.includes_fixed]
            choice.is_used = key.lower() in eligible
            if not choice.is_used:
                continue
            choice = choice.choice
        with prefix_input_errors(f"[parameters] {key}"):
            name = match_name(key, by_name, "parameter")
            by_name[name] = apply_override(by_name[name], choice)
    return tuple(by_name.values())


def declare_parameters(
    choices: Mapping[str, ParameterOverride],
    default_parameters: Iterable[Parameter] = (),
    start: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
) -> tuple[Parameter, ...]:
    """Create the parameters of a user's model or likelihood.

    A new parameter starts at the mean of its prior, or at the midpoint of its bounds.

    Args:
        choices: The value, bounds or prior of each parameter, by name.
        default_parameters: Existing parameters, which an entry of the same name overrides.
        start: Starting values by name.
        labels: LaTeX labels by name.
    """
    declared, defaults = {}, {p.name: p for p in default_parameters}
    for name, choice in choices.items():
        with prefix_input_errors(f"parameter {name}"):
            if not str(name).isidentifier() or name.startswith("_"):
                raise InputError(
                    "the name must be a Python identifier that does not start with '_'"
                )
            p = apply_override(defaults.get(name, Parameter(name, math.nan, 0, 0)), choice)
            if name not in defaults and p.prior:
                if len(split_tokens(choice)) == 3:
                    raise InputError(
                        "a prior needs bounds too: "
                        f"expected 'low, high, normal mean sigma', got '{choice}'"
                    )
                p = p._replace(value=min(max(p.prior[0], p.low), p.high))
            declared[name] = p
    for name, value in (start or {}).items():
        p = declared[match_name(name, declared, "parameter")]
        if not (p.free and p.low <= value <= p.high):
            raise InputError(
                f"start of {name}: expected a free parameter's value within its bounds, got {value}"
            )
        declared[p.name] = p._replace(value=value)
    for name, label in (labels or {}).items():
        p = declared[match_name(name, declared, "parameter")]
        declared[p.name] = p._replace(label=" ".join(label.strip("$").split()))
    return tuple(declared.values())


class ParameterSpace:
    """The layout of a parameter table: one row per parameter, and one column per point.

    The free parameters come first, then the fixed ones, then a row of ones. Any quantity that is
    linear in the parameters is therefore one matrix product with the table.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = {parameter.name: parameter for parameter in parameters}
        self.free = tuple(p for p in self.parameters.values() if p.free)
        self.fixed = {p.name: p.value for p in self.parameters.values() if not p.free}
        order = [p.name for p in self.free] + list(self.fixed)
        self.row = {name: index for index, name in enumerate(order)}
        self._default_column = np.array([*(self.parameters[name].value for name in order), 1.0])[
            :, None
        ]
        self._cache: list[tuple[object, Any]] = []

    def get_or_create[T](self, owner: object, factory: Callable[[ParameterSpace], T]) -> T:
        """Return ``factory(self)``, cached by the identity of `owner`."""
        if not any(other is owner for other, _ in self._cache):
            self._cache.append((owner, factory(self)))
        return next(cached_value for other, cached_value in self._cache if other is owner)

    def build_table(self, points: Array) -> Array:
        """Return the parameter table for the free parameter values `points`, (d, n)."""
        table = self._default_column.repeat(points.shape[1], 1)
        table[: len(points)] = points
        return table

    def generate_trial_points(self, count: int) -> Array:
        """Return points (d, count) of a Kronecker sequence, a deterministic fill of the box."""
        unit = np.outer(np.sqrt(2 + np.arange(len(self.free)) * np.pi), np.arange(1, count + 1)) % 1
        boxes = np.array([p.box or (p.low, p.high) for p in self.free])
        low, high = boxes.reshape(-1, 2).T[..., None]
        return low + unit * (high - low)

    def build_linear_matrix(self, constant: Array, **slopes: Array | float) -> Array:
        """Return M such that ``M @ table`` is constant + Σ slope × parameter, row by row."""
        matrix = np.zeros((len(constant), len(self.row) + 1), order="F")
        matrix[:, -1] = constant
        for name, slope in slopes.items():
            matrix[:, self.row[name]] = slope
        return matrix

    def build_linear_function(
        self, constant: Array, **slopes: Array | float
    ) -> Callable[[Array], Array]:
        """Return a function that maps the table to constant + Σ slope × parameter, (k, n).

        `constant` and the `slopes` have shape (k, 1), or (k, n) if they differ between points.
        """
        if constant.shape[1] == 1:
            return self.build_linear_matrix(
                constant[:, 0], **{k: np.ravel(v) for k, v in slopes.items()}
            ).dot
        return lambda table: sum((v * table[self.row[k]] for k, v in slopes.items()), +constant)

    @cached_property
    def probes(self) -> Array:
        """A table of points that fill the search box, for testing numerical methods."""
        return self.build_table(self.generate_trial_points(128 if self.free else 1))

    @cached_property
    def likely_probes(self) -> Array:
        """`probes`, moved halfway to the start within default bounds, whose edges are unlikely."""
        points = self.probes[: len(self.free)].copy()
        for row, p in zip(points, self.free, strict=True):
            if p.reach or p.box:
                row += (p.value - row) / 2
        return self.build_table(points)

    def build_table_near_start(self, count: int = 4) -> Array:
        """Return a table of `count` points near the starting values, which are its first column."""
        start = np.array([p.value for p in self.free])[:, None]
        steps = 0.1 * np.arange(count) / count
        return self.build_table(start + steps * (self.generate_trial_points(count) - start))
