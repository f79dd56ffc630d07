"""Which tests are benchmarks, and of which kind."""

import pytest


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
