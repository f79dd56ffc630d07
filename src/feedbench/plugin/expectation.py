"""Decides whether feedbench judges, and so may fail, a run that has no `feed` test to measure."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import pytest

from feedbench.model.runs import Suite
from feedbench.plugin.collection import Uncollected, seems_to_use_feed, uses_benchmark, uses_feed
from feedbench.plugin.pytest_benchmark_compat import PytestBenchmarkAdapter
from feedbench.store.search import find_store, storage_path
from feedbench.store.store import Store

_GATE_OPTIONS = ("--benchmark-compare", "--benchmark-compare-fail", "--feedbench-confirm", "--feedbench-fail-on")


def storage_of(config: pytest.Config, adapter: PytestBenchmarkAdapter, suite: Suite | None = None) -> Path:
    here = config.invocation_params.dir
    if adapter.storage is not None:
        return storage_path(adapter.storage, here)
    tests = [(here / argument.partition("::")[0]).resolve() for argument in config.args]
    return find_store(config.rootpath, tests, bool(config.inipath or config.option.rootdir), suite)


def typed_options(config: pytest.Config) -> list[str]:
    """The options on the command line or in PYTEST_ADDOPTS. One in the configuration file is only a default."""
    arguments = (*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args)
    return [str(each).partition("=")[0] for each in arguments if str(each).startswith("--")]


def typed_gate_option(config: pytest.Config) -> str | None:
    return next((option for option in typed_options(config) if option in _GATE_OPTIONS), None)


def comparison_is_ours(
    config: pytest.Config, adapter: PytestBenchmarkAdapter, items: Sequence[pytest.Item], uncollected: Uncollected
) -> bool:
    """False in a project that never uses `feed`, so that pytest-benchmark works there as usual."""
    if any(map(seems_to_use_feed, uncollected.skipped)) or "--feedbench-against" in typed_options(config):
        return True
    if config.option.feedbench_against not in (None, "baseline"):  # A default, in a run of other tests.
        return False
    store = Store(storage_of(config, adapter)) if adapter.stores_in_a_folder else None
    baselines = store.baselines() if store and store.has_baselines() else []
    known = [case for baseline in baselines for case in baseline.cases]
    if not (known or any(map(uses_feed, uncollected.deselected))):
        return False
    from feedbench.compare.judge.coverage import is_covered
    from feedbench.plugin.selection import covered, path_id

    covers, skipped = covered(config, uncollected), tuple(path_id(config, path) for path in uncollected.skipped)
    absent = [case for case in known if is_covered(case.test, covers) or is_covered(case.test, skipped)]
    if any(case.kind == "feed" for case in absent):
        return True
    if benchmarks := list(filter(uses_benchmark, items)):
        # pytest-benchmark saves a run of only these tests, so it must also compare with that run.
        saved = adapter.saved_benchmarks(None) if adapter.storage is None else {}
        return not isinstance(adapter.compare, str) and not any(item.nodeid in saved for item in benchmarks)
    return bool(absent) or typed_gate_option(config) is not None
