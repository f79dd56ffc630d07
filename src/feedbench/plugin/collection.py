"""Which tests are benchmarks, and what pytest left out while it collected."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest

_TAKES_FEED = re.compile(rb"def (\w+)\([^)]*\bfeed\b")
_CALLS_FEED = re.compile(rb"(?<![\w.])feed\(")
_DEFINES_FEED = re.compile(rb"def feed\((?![^)]*\bfeed\b)")


@dataclass
class Uncollected:
    paths: list[Path] = field(default_factory=list)
    """Ignored, skipped or broken paths."""
    skipped: dict[Path, str] = field(default_factory=dict)
    """Modules and folders that skipped themselves, as with `importorskip`, each with its reason."""
    deselected: list[pytest.Item] = field(default_factory=list)
    """The tests that use `feed` or `benchmark`."""


def seems_to_use_feed(path: Path) -> bool:
    """Guesses from the source, because a skipped module has no items. A project's own `feed` does not count."""
    conftests = [_source(folder / "conftest.py") for folder in path.parents]
    sources = list(map(_source, path.rglob("*.py") if path.is_dir() else [path]))
    if any(map(_DEFINES_FEED.search, (*conftests, *sources))):
        return False
    wrappers = [name for conftest in conftests for name in _TAKES_FEED.findall(conftest)]
    return any(
        (_TAKES_FEED.search(source) and _CALLS_FEED.search(source))
        or any(re.search(rb"def \w+\([^)]*\b%b\b" % name, source) for name in wrappers)
        for source in sources
    )


def _source(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        return file.read_bytes()
    return b""


def uses_feed(item: pytest.Item) -> bool:
    """Whether the test uses feedbench's `feed`, not a project's own fixture of that name."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).get("feed", ())
    for definition in reversed(definitions):
        if definition.func.__module__ == "feedbench.plugin":
            return True
        if "feed" not in definition.argnames:
            break
    return False


def uses_benchmark(item: pytest.Item) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())
