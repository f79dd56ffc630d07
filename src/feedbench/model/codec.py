"""Converts dataclasses to JSON values and back by their type hints, so a new field needs no code here."""

import dataclasses
import json
import math
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

Convert = Callable[[Any], Any]

# Python's integers have no bound, so finite has to mean that a float can hold it.
LARGEST = sys.float_info.max


class Invalid(Exception):
    """A JSON value has the wrong type or range. Each enclosing container adds its key."""

    def __init__(self, problem: str, *keys: str | int) -> None:
        super().__init__(problem)
        self.keys = list(keys)

    def under(self, key: str | int) -> "Invalid":
        self.keys.insert(0, key)
        return self

    @property
    def place(self) -> str:
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys).removeprefix(".")


def wrong(value: Any, wanted: str, *keys: str | int) -> Invalid:
    shown = "an object" if isinstance(value, dict) else "a list" if isinstance(value, list) else None
    return Invalid(f"is {shown or json.dumps(value, default=repr)[:60]}, but must be {wanted}", *keys)


def number(wanted: str = "a finite number", least: float = -LARGEST, most: float = LARGEST) -> Convert:
    def decode(value: Any) -> Any:
        # Check the exact type, since True is an int. NaN fails the comparison.
        if (type(value) is float or type(value) is int) and least <= value <= most:
            return value
        raise wrong(value, wanted)

    return decode


def encode(value: Any) -> Any:
    """Convert to JSON values. Omits unset or empty fields, and optional fields that hold NaN or infinity."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if not dataclasses.is_dataclass(value):
        return value.tolist()  # NumPy's scalars and arrays
    result = {}
    for field in dataclasses.fields(value):
        item, default = encode(getattr(value, field.name)), default_of(field)
        if default is None:
            keep = item is not None and is_finite(item)
        else:
            keep = item not in ("", [], {}) or item != (default if default is dataclasses.MISSING else encode(default))
        if keep:
            result[field.name] = item
    return result


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def is_finite(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


class Decoders:
    """Builds a validating decoder for each type once, since a year of history holds a million records."""

    def __init__(
        self,
        numbers: Mapping[tuple[type, str], Convert],
        fields: Mapping[tuple[type, str], Convert],
        checks: Mapping[type, Callable[[Any], None]],
    ) -> None:
        """`numbers` gives the range of the numbers in a field, `fields` its whole decoder, `checks` a record's rule."""
        self._numbers, self._fields, self._checks = numbers, fields, checks

    def of(self, hint: Any, numbers: Convert | None = None) -> Convert:
        origin, args = get_origin(hint), get_args(hint)
        if hint is Any or hint is type(None):
            return lambda value: value
        if hint is float:
            return numbers or number()
        if hint is int:
            return _integer(numbers or number())
        if hint is str or hint is bool:
            return _exactly(hint, "text" if hint is str else "true or false")
        if origin is Literal:
            return _one_of(args)
        if origin in (Union, types.UnionType) and args[1:] == (type(None),):
            return _optional(self.of(args[0], numbers))
        if origin is tuple and args[-1] is ...:
            return _sequence(self.of(args[0], numbers))
        if origin is tuple:
            return _fixed_tuple([self.of(arg, numbers) for arg in args])
        if origin in (Mapping, dict):
            return _mapping(self.of(args[1], numbers))
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            return self._record(hint)
        raise TypeError(f"{hint} has no JSON form")

    def _record(self, cls: Any) -> Convert:
        decoders = {
            name: self._fields.get((cls, name)) or self.of(hint, self._numbers.get((cls, name)))
            for name, hint in get_type_hints(cls).items()
        }
        required = [field.name for field in dataclasses.fields(cls) if default_of(field) is dataclasses.MISSING]
        check = self._checks.get(cls)

        def decode(value: Any) -> Any:
            if type(value) is not dict:
                raise wrong(value, "an object")
            arguments = {}
            try:
                for key, item in value.items():
                    if key in decoders:
                        arguments[key] = decoders[key](item)
            except Invalid as error:
                raise error.under(key) from None
            for key in required:
                if key not in arguments:
                    raise Invalid("is missing", key)
            record = cls(**arguments)
            if check:
                check(record)
            return record

        return decode


def _exactly(kind: type, wanted: str) -> Convert:
    def decode(value: Any) -> Any:
        if type(value) is kind:
            return value
        raise wrong(value, wanted)

    return decode


def _integer(in_range: Convert) -> Convert:
    def decode(value: Any) -> int:
        if in_range(value) % 1:
            raise wrong(value, "a whole number")
        return int(value)

    return decode


def _one_of(choices: tuple[Any, ...]) -> Convert:
    def decode(value: Any) -> Any:
        if value in choices:
            return value
        raise wrong(value, "one of " + ", ".join(map(str, choices)))

    return decode


def _optional(present: Convert) -> Convert:
    return lambda value: None if value is None else present(value)


def _sequence(element: Convert) -> Convert:
    def decode(value: Any) -> tuple[Any, ...]:
        if type(value) is not list:
            raise wrong(value, "a list")
        result = []
        try:
            for item in value:
                result.append(element(item))
        except Invalid as error:
            raise error.under(len(result)) from None
        return tuple(result)

    return decode


def _fixed_tuple(elements: list[Convert]) -> Convert:
    def decode(value: Any) -> tuple[Any, ...]:
        if type(value) is not list or len(value) != len(elements):
            raise wrong(value, f"a list of {len(elements)}")
        return tuple(element(item) for element, item in zip(elements, value, strict=True))

    return decode


def _mapping(element: Convert) -> Convert:
    def decode(value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise wrong(value, "an object")
        result = {}
        try:
            for key, item in value.items():
                result[key] = element(item)
        except Invalid as error:
            raise error.under(key) from None
        return result

    return decode
