"""Whether a run that has no `feed` test to measure is still feedbench's to judge, and so to fail."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from feedbench.plugin.fixture_use import uses_benchmark, uses_feed
from feedbench.plugin.stock import Stock
from feedbench.plugin.uncollected import Uncollected, seems_to_use_feed
from feedbench.store.location import storage_path
from feedbench.store.search import find_store
from feedbench.store.store import Store

_GATE_OPTIONS = ("--benchmark-compare", "--benchmark-compare-fail", "--feedbench-confirm", "--feedbench-fail-on")
_STORAGE = pytest.StashKey[Path]()


def storage_of(config: pytest.Config, stock: Stock) -> Path:
    if _STORAGE not in config.stash:
        here = config.invocation_params.dir
        if stock.storage is not None:
            config.stash[_STORAGE] = storage_path(stock.storage, here)
        else:
            tests = [(here / argument.partition("::")[0]).resolve() for argument in config.args]
            pinned = bool(config.inipath or config.option.rootdir)
            config.stash[_STORAGE] = find_store(config.rootpath, tests, pinned)
    return config.stash[_STORAGE]


def typed_gate_option(config: pytest.Config) -> str | None:
    """One that is only in `addopts` is a default, which a user may switch off or have no use for."""
    typed = (str(argument).partition("=")[0] for argument in config.invocation_params.args)
    return next((option for option in typed if option in _GATE_OPTIONS), None)


def comparison_is_ours(
    config: pytest.Config, stock: Stock, items: Sequence[pytest.Item], uncollected: Uncollected
) -> bool:
    """False in a project that never uses `feed`, which pytest-benchmark serves as if feedbench were not there."""
    if any(map(seems_to_use_feed, uncollected.skipped)):
        return True
    store = Store(storage_of(config, stock)) if stock.stores_in_a_folder else None
    held = (
        [case for baseline in store.baselines() for case in baseline.cases] if store and store.has_baselines() else []
    )
    if not (held or any(map(uses_feed, uncollected.deselected))):
        return False
    from feedbench.judge.coverage import is_covered
    from feedbench.plugin.selection import covered, path_id, test_id

    covers, skipped = covered(config, uncollected), tuple(path_id(config, path) for path in uncollected.skipped)
    if any(is_covered(case.test, covers) or is_covered(case.test, skipped) for case in held):
        return True
    if benchmarks := set(map(test_id, filter(uses_benchmark, items))):
        known = any(case.test in benchmarks for case in held)
        return not isinstance(stock.compare, str) and (known or not stock.saved_benchmarks(None))
    return typed_gate_option(config) is not None
