"""Wraps functions so that their path arguments are translated."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

Translate = Callable[[str], str]
Parameter = tuple[int, str]
"""The place and the name of an argument."""

_read_link = os.readlink


def translated(path: Any, translate: Translate, folder_descriptor: int | None = None) -> Any:
    """Anything but a path, such as a file descriptor or a stream, is returned as it is."""
    if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)):
        return path
    if folder_descriptor is not None:
        text = os.path.join(_read_link(f"/proc/self/fd/{folder_descriptor}"), text)
    new = translate(text)
    return path if new == text else os.fsencode(new) if isinstance(path, bytes) else new


def with_paths(function: Callable[..., Any], paths: Mapping[Parameter, Callable[[Any], Any]]) -> Any:
    """`paths` gives the conversion of each argument that holds a path."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = list(arguments)
        for (place, name), convert in paths.items():
            if place < len(given):
                given[place] = convert(given[place])
            elif name in keywords:
                keywords[name] = convert(keywords[name])
        return function(*given, **keywords)

    return call


def replace_everywhere(owner: Any, name: str, replacement: Any) -> None:
    """A function may be exported by several modules."""
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    for module_name, module in list(sys.modules.items()):
        if module_name != "posix" and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, replacement)
