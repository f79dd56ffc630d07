"""Finds a project's store, from any folder of the project.

Without a configuration file, pytest's root moves with the working folder. A store that is not found makes a first run,
which passes despite any regression.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from feedbench.model.errors import FeedbenchError
from feedbench.model.layout import PROJECT_TOP_MARKS, project_of
from feedbench.model.runs import Suite
from feedbench.store.store import Store

FOLDER = "reports"

_DEPTH, _MOST_FOLDERS, _ENTRIES_PER_FOLDER = 5, 2000, 2000
"""A project may hold a data set of millions of files."""


def find_store(root: Path, tests: Sequence[Path], pinned: bool, suite: Suite | None = None) -> Path:
    """Find the store for the paths `tests`. `root` is pytest's, and is `pinned` if a file or an option chose it.

    With a `suite`, a run is about to be judged, so the user must choose between several stores.
    """
    usual = root if pinned else project_of(root)
    near = [Store(folder / FOLDER) for folder in dict.fromkeys((root, usual))]
    if chosen := next((store for store in near if store.has_baselines(suite)), None):
        return chosen.root
    folders = (folder for folder in (*_above(root), *_below(root)) if folder != usual)
    far = [store for folder in folders if _has_run(store := Store(folder / FOLDER), tests)]
    if len(with_baselines := [store.root for store in far if store.has_baselines(suite)]) == 1:
        return with_baselines[0]
    if with_baselines and suite:
        raise FeedbenchError(
            f"these tests have baselines in several stores: {', '.join(map(str, with_baselines))}. "
            "Run the tests of one store at a time, or choose a store with --benchmark-storage."
        )
    return next(filter(Store.exists, [*near[::-1], *(far if len(far) == 1 else ())]), near[-1]).root


def _has_run(store: Store, tests: Sequence[Path]) -> bool:
    """Whether the store holds a run of any of these tests."""
    if not store.exists():
        return False
    try:
        runs = store.baselines() or [store.latest()]
    except FeedbenchError:  # The damage is reported if this store is chosen.
        return any(test.is_relative_to(store.root.parent) or store.root.is_relative_to(test) for test in tests)
    project = project_of(store.root.parent)
    files = {project / case.test.partition("::")[0] for run in runs for case in run.cases if case.test}
    return any(file.is_relative_to(test) and file.parent.is_dir() for file in files for test in tests)


def _above(root: Path) -> Iterator[Path]:
    for folder, parent in itertools.pairwise((root, *root.parents)):
        if _is_top(folder):
            return
        yield parent


def _below(root: Path) -> Iterator[Path]:
    """Breadth first, and not into other projects or environments."""
    waiting = [root]
    for folder in itertools.islice(waiting, _MOST_FOLDERS):
        children = []
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            listed = itertools.islice(entries, _ENTRIES_PER_FOLDER)
            children = sorted(Path(entry) for entry in listed if entry.is_dir(follow_symlinks=False))
        for child in children:
            if not (child.name.startswith((".", "__")) or _is_top(child, "pyvenv.cfg", "conda-meta")):
                yield child
                waiting += [child] if len(child.relative_to(root).parts) < _DEPTH else []


def _is_top(folder: Path, *other_marks: str) -> bool:
    return any(os.path.lexists(folder / mark) for mark in (*PROJECT_TOP_MARKS, *other_marks))


def storage_path(given: str, base: Path) -> Path:
    folder = given.removeprefix("file://")
    if not folder or re.match(r"[a-z+]+://", folder):
        # The value is not repeated: pytest-benchmark's Elasticsearch addresses may hold a password.
        raise FeedbenchError("the storage must be a folder, as in reports or file://reports.")
    return base / os.path.expanduser(folder)  # noqa: PTH111 (Path's own raises for an unknown user)
