"""Starts a generator again, since measuring reads the input more often than a script does."""

import copy
import inspect
import types
from collections.abc import Iterator
from typing import Any

_COPYABLE = ("range_iterator", "list_iterator", "tuple_iterator")


class Restartable:
    """Each iteration calls the generator's function again, with the arguments that the generator holds now."""

    def __init__(self, generator: "types.GeneratorType[Any, Any, Any]") -> None:
        code, frame = generator.gi_code, generator.gi_frame
        assert frame
        values = dict(frame.f_locals)
        cells = tuple(types.CellType(values[name]) if name in values else types.CellType() for name in code.co_freevars)
        self._function = types.FunctionType(code, frame.f_globals, closure=cells)
        names = iter(code.co_varnames)
        self._arguments = [values.get(next(names)) for _ in range(code.co_argcount)]
        self._keywords = {name: values.get(name) for name in [next(names) for _ in range(code.co_kwonlyargcount)]}
        self._arguments += values[next(names)] if code.co_flags & inspect.CO_VARARGS else ()
        self._keywords |= values[next(names)] if code.co_flags & inspect.CO_VARKEYWORDS else {}

    def __iter__(self) -> Iterator[Any]:
        return self._function(*map(_anew, self._arguments), **self._keywords)


def can_restart(value: Any) -> bool:
    return isinstance(value, types.GeneratorType) and value.gi_frame is not None


def _anew(argument: Any) -> Any:
    """The argument of a generator expression is an iterator, such as that of a range or a list."""
    if can_restart(argument):
        return iter(Restartable(argument))
    return copy.copy(argument) if type(argument).__name__ in _COPYABLE else argument
