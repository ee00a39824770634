"""Builds settings dataclasses from the plain values of a config or a stored file."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

from c2f_jax.errors import format_names, require

_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


def replace_settings[Settings: Any](defaults: Settings, values: Any, section: str) -> Settings:
    """Returns the dataclass `defaults` with the fields in the mapping `values` replaced.

    Raises `InputError`, naming `section.key`, for an unknown key, a wrong type, or a value that the
    result's `check_values` rejects.
    """
    require(isinstance(values, Mapping), f"{section} is {values!r}; it must be a mapping.")
    field_names = {field.name for field in dataclasses.fields(defaults)}
    unknown = [f"{section}.{key}" for key in values if key not in field_names]
    require(not unknown, f"there is no setting {format_names(unknown)}; check the spelling.")
    changes = {
        key: coerce_value(value, type(getattr(defaults, key)), f"{section}.{key}")
        for key, value in values.items()
    }
    settings = dataclasses.replace(defaults, **changes)
    settings.check_values()
    return settings


def coerce_value(value: Any, value_type: type, name: str) -> Any:
    """Returns `value` as a built-in bool, int, float or str, or unchanged for any other type.

    Raises `InputError`, naming the setting `name`, if `value` is not of that kind: 2.0 is a valid
    int, but 2.5, "2" and True are not.
    """
    if value_type not in _TYPE_NAMES:
        return value
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    numeric_checks = {int: is_number and value % 1 == 0, float: is_number}
    is_valid = numeric_checks.get(value_type, isinstance(value, value_type))
    require(is_valid, f"{name} is {value!r}; it must be {_TYPE_NAMES[value_type]}.")
    return value_type(value)
