"""Frozen settings, which are converted and validated equally from INI text and Python keywords."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

import msgspec
import numpy as np

from .errors import InputError, match_name, prefix_input_errors

Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Seed = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

#: Spellings of booleans that are accepted in addition to those of msgspec.
_BOOLEAN_SPELLINGS = {"yes": True, "on": True, "no": False, "off": False}
#: Replacements for msgspec's type names in error messages.
_TYPE_DESCRIPTIONS = {
    "`int | null`": "an integer",
    "`int`": "an integer",
    "`float | null`": "a number",
    "`float`": "a number",
    "`bool | null`": "True or False",
    "`bool`": "True or False",
}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """One INI section; the fields are its keys."""

    #: The citations of an analyzer.
    citations: ClassVar[tuple[str, ...]] = ()
    #: For each key that holds a list, the function that parses it from text.
    text_readers: ClassVar[Mapping[str, Callable[[str], Any]]] = {}

    def find_changed_keys(self, *keys: str) -> list[str]:
        """Return those of `keys` whose values differ from their defaults."""
        defaults = {field.name: field.default for field in msgspec.structs.fields(self)}
        return [key for key in keys if getattr(self, key) != defaults[key]]

    def find_unused_keys(self) -> list[str]:
        """Return the keys that were set, but have no effect given the values of the other keys."""
        return []

    def format_unused_key_warnings(self) -> list[str]:
        """Return a list with one warning that names the unused keys, or an empty list."""
        idle = self.find_unused_keys()
        return [f"no effect with these settings: {', '.join(idle)}"] if idle else []

    def as_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


@cache
def _get_field_types(settings_class: type[Settings]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(settings_class)}


def read_settings[S: Settings](
    settings_class: type[S], values: Mapping[str, Any], section: str
) -> S:
    """Convert the `values` of the INI `section` to an instance of `settings_class`.

    Raises:
        InputError: If a key or value is invalid. The message names the section and the key.
    """
    (normalized_values,) = split_keys([settings_class], values, section)
    types, converted = _get_field_types(settings_class), {}
    for name, value in normalized_values.items():
        with prefix_input_errors(f"[{section}] {name}"):
            is_list = isinstance(value, str) and name in settings_class.text_readers
            parsed = settings_class.text_readers[name](value) if is_list else value
            converted[name] = _convert_value(parsed, types[name])
    try:
        return settings_class(**converted)
    except InputError as error:
        raise InputError(f"[{section}] {error}") from None


def split_keys(
    settings_classes: Sequence[type[Settings]], values: Mapping[str, Any], section: str
) -> list[dict[str, Any]]:
    """Distribute a section's `values` among settings classes, and normalize the keys' case.

    Returns:
        One dictionary for each of `settings_classes`.
    """
    class_index_by_key = {
        name: index
        for index, settings_class in enumerate(settings_classes)
        for name in settings_class.__struct_fields__
    }
    values_by_class: list[dict[str, Any]] = [{} for _ in settings_classes]
    for key, value in values.items():
        try:
            name = match_name(key, class_index_by_key, "key")
        except InputError as error:
            raise InputError(f"[{section}] {error}") from None
        values_by_class[class_index_by_key[name]][name] = value
    return values_by_class


def _convert_value(value: Any, field_type: Any) -> Any:
    """Convert `value`, which may be INI text, to `field_type`, or raise `InputError`."""
    candidate_types = (field_type, *get_args(field_type))
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        value = [each.item() if isinstance(each, np.generic) else each for each in value]
    if isinstance(value, str):
        if type(None) in candidate_types and value.lower() in ("", "none"):
            return None
        choices = [
            c
            for option in candidate_types
            if get_origin(option) is Literal
            for c in get_args(option)
        ]
        if choices:
            spellings = {str(choice): choice for choice in choices}
            return spellings[match_name(value, spellings, "value")]
        if bool in candidate_types:
            value = _BOOLEAN_SPELLINGS.get(value.lower(), value)
        elif str not in candidate_types:
            value = _parse_number(value)
    try:
        converted = msgspec.convert(value, field_type, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error).split(", got")[0].replace("Expected", "expected")
        for type_name, description in _TYPE_DESCRIPTIONS.items():
            reason = reason.replace(type_name, description)
        raise InputError(f"{reason}, got '{value}'") from None
    if isinstance(converted, float) and not math.isfinite(converted):
        raise InputError(f"expected a finite number, got '{value}'")
    return converted


def _parse_number(text: str) -> int | float | str:
    """Parse a number as Python does, which allows .5, 5. and +5; return other text unchanged."""
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text


def split_comma_list(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or if it is None, a random seed that is short enough to retype."""
    return int(np.random.default_rng().integers(2**31)) if seed is None else seed


def read_seed(seed: Any) -> int | None:
    with prefix_input_errors("[custom] seed"):
        return _convert_value(seed, Seed | None)
