"""Selects the tests to measure, names them, and works out which saved cases they cover."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from feedbench.compare.judge.coverage import EXCEPT, is_covered
from feedbench.model.case_ids import BUILT_IN, masked
from feedbench.model.errors import FeedbenchError
from feedbench.model.layout import is_suite, project_of
from feedbench.model.runs import Case
from feedbench.plugin.collection import Uncollected, seems_to_use_feed
from feedbench.plugin.pytest_benchmark_compat import PytestBenchmarkAdapter
from feedbench.suite import BuiltInCase

MOST_SHARDS = 1000

_OTHER_SHARD = pytest.StashKey[bool]()


def narrow(
    config: pytest.Config, adapter: PytestBenchmarkAdapter, items: list[pytest.Item], ours: Sequence[pytest.Item]
) -> None:
    for item in ours:
        adapter.count_as_benchmark(item)
        if adapter.skipped:
            item.add_marker(pytest.mark.skip(reason="--benchmark-skip was given"))
    kept = list(ours)
    if shard := shard_of(config):
        # By name, so that the shards agree even if a plugin shuffles the tests.
        kept = sorted(kept, key=test_id)[shard[0] - 1 :: shard[1]]
        for item in set(ours) - set(kept):
            item.stash[_OTHER_SHARD] = True
    if plan := config.option.feedbench_turns:
        only = set(map(masked, json.loads(Path(plan).read_text())["only"]))
        kept = [item for item in kept if not only or masked(test_id(item)) in only]
    if dropped := set(ours if not plan else items) - set(kept):
        config.hook.pytest_deselected(items=[item for item in items if item in dropped])
        items[:] = [item for item in items if item not in dropped]


def shard_of(config: pytest.Config) -> tuple[int, int] | None:
    if (given := config.option.feedbench_shard) is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", given)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS:
        raise FeedbenchError(f"--feedbench-shard: cannot read {given!r}. Of three shards, write 1/3, 2/3 or 3/3.")
    return int(match[1]), int(match[2])


def built_in_case(item: pytest.Item) -> BuiltInCase | None:
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return next((value for value in values if isinstance(value, BuiltInCase)), None)


def case_id(item: pytest.Item) -> str:
    """The test's node id relative to its project, however pytest was started."""
    return "::".join((_relative(item.path, project_of(item.path)), *_names(item)))


def test_id(item: pytest.Item) -> str:
    """The test's id within the store, which several projects may share."""
    if built_in_case(item):
        return BUILT_IN + case_id(item)
    return "::".join((_relative(item.path, _anchor(item.config, item.path)), *_names(item)))


def covered(config: pytest.Config, uncollected: Uncollected) -> tuple[str, ...]:
    """The value of `Run.covers`. See `compare.judge.coverage`."""
    option = config.option
    if option.keyword or option.markexpr or any(getattr(option, name, False) for name in ("lf", "stepwise", "pyargs")):
        return ()
    covers = []
    for argument in config.args:
        where, separator, names = argument.partition("::")
        covers.append(path_id(config, config.invocation_params.dir / where) + separator + names)
    covers += [EXCEPT + test_id(item) for item in uncollected.deselected if _OTHER_SHARD not in item.stash]
    for path in uncollected.paths:
        if not path.name.startswith((".", "__")) and (prefix := path_id(config, path)) not in ("", BUILT_IN):
            covers.append(EXCEPT + prefix)
    return tuple(dict.fromkeys(covers))


def skipped_modules(config: pytest.Config, uncollected: Uncollected, baseline: Mapping[str, Case]) -> tuple[Case, ...]:
    """One skipped case for each skipped module that would have had cases."""
    cases = []
    for path, reason in uncollected.skipped.items():
        prefix, name = path_id(config, path), _relative(path, project_of(path)) or path.name
        if seems_to_use_feed(path) or any(is_covered(case.test, (prefix,)) for case in baseline.values()):
            cases.append(Case(name, "skipped", reason, group=name, test=prefix))
    return tuple(cases)


def _names(item: pytest.Item) -> list[str]:
    folders_and_files = pytest.Session | pytest.Directory | pytest.File
    return [node.name for node in item.listchain() if not isinstance(node, folders_and_files)]


def path_id(config: pytest.Config, path: Path) -> str:
    """The prefix of the test ids under this file or folder."""
    path = Path(os.path.normpath(path))
    # The store that `feedbench run` uses may also hold a user's cases, from a folder of the same name.
    if is_suite(project := project_of(path)):
        return BUILT_IN + _relative(path, project)
    return _relative(path, _anchor(config, path))


def _anchor(config: pytest.Config, path: Path) -> Path:
    root = project_of(config.rootpath)
    return root if path.is_relative_to(root) else project_of(path)


def _relative(path: Path, folder: Path) -> str:
    return "" if path == folder else path.relative_to(folder).as_posix()
