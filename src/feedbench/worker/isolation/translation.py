"""Wraps functions so that their path arguments are translated."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from feedbench.observer import patching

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


def translate_paths(
    owner: Any, name: str, paths: Mapping[Parameter, Callable[[Any], Any]], everywhere: bool = False
) -> None:
    """`paths` gives the conversion of each argument of `owner.name` that holds a path."""

    def call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        given = list(arguments)
        for (place, keyword), convert in paths.items():
            if place < len(given):
                given[place] = convert(given[place])
            elif keyword in keywords:
                keywords[keyword] = convert(keywords[keyword])
        return function(*given, **keywords)

    patching.wrap(owner, name, call, everywhere)
