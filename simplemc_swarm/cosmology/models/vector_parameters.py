"""Vectors among a user's parameters: `c` is fitted as c0, c1, ..., and passed as one array."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.parameters import ParameterOverride, split_tokens
from ...core.vectorization import format_function_name, get_argument_names, get_signature


class VectorParameters:
    """The vectors among `parameters`, and their conversion to scalar parameters."""

    def __init__(
        self, parameters: Mapping[str, ParameterOverride | Sequence[ParameterOverride]] | None
    ) -> None:
        #: The names of each vector's elements.
        self.element_names: dict[str, list[str]] = {}
        choices: Mapping[str, Any] = parameters or {}
        used_names = set(choices)
        for name, choice in choices.items():
            if _is_list(choice) and any(map(_is_complete_choice, choice)):
                self.element_names[name] = [f"{name}{j}" for j in range(len(choice))]
                if duplicates := used_names.intersection(self.element_names[name]):
                    raise InputError(
                        f"{min(duplicates)} is declared twice, once in the vector {name}"
                    )
                used_names.update(self.element_names[name])

    def expand_vectors(self, values_by_name: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return choices, starts or labels with each vector's list replaced by its elements."""
        expanded = {}
        for name, value in (values_by_name or {}).items():
            if name not in self.element_names:
                expanded[name] = value
            elif _is_list(value) and len(value) == len(self.element_names[name]):
                expanded.update(zip(self.element_names[name], value, strict=True))
            else:
                raise InputError(
                    f"the vector {name} needs a list of {len(self.element_names[name])} entries, "
                    f"got {value!r}"
                )
        return expanded

    def wrap_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper of `function` that takes one argument for each vector element.

        The wrapper stacks the elements of each vector along a new first axis.
        """
        names = get_argument_names(function)
        vectors = {name: self.element_names[name] for name in names if name in self.element_names}
        if not vectors:
            return function

        # `wraps` links the wrapper to `function`, so that its digest covers the user's code.
        @wraps(function, updated=())
        def call_with_vectors(**values: Any) -> Any:
            arrays = {
                name: np.array([values[element] for element in elements])
                for name, elements in vectors.items()
            }
            return function(**{name: values[name] for name in names if name in values}, **arrays)

        declared, keyword_only = get_signature(function).parameters, inspect.Parameter.KEYWORD_ONLY
        arguments = {n: declared[n].replace(kind=keyword_only) for n in names if n not in vectors}
        arguments |= {
            element: inspect.Parameter(element, keyword_only)
            for elements in vectors.values()
            for element in elements
        }
        call_with_vectors.__signature__ = inspect.Signature([*arguments.values()])  # type: ignore[attr-defined]
        call_with_vectors.__name__ = format_function_name(function).removesuffix("()")
        return call_with_vectors


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_complete_choice(item: Any) -> bool:
    """Return whether `item` is a complete choice, and not one token such as 0, "1" or "flat"."""
    return _is_list(item) or (isinstance(item, str) and len(split_tokens(item)) > 1)
