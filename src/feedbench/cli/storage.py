"""The `--storage` option, which every command that reads or writes runs shares."""

import argparse
import re
from pathlib import Path

from feedbench.store.search import FOLDER, find_store, storage_path
from feedbench.store.store import Store

# The files that make a folder pytest's root, each with the section that it must hold.
_CONFIGURATIONS = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": r"^\s*\[tool\.pytest[].]",
    "tox.ini": r"^\[pytest]",
    "setup.cfg": r"^\[tool:pytest]",
}


def add_storage_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--storage",
        "--benchmark-storage",
        metavar="DIR",
        help="the folder of runs and baselines (default: the project's reports/ if it has runs, else ./reports)",
    )


def open_store(args: argparse.Namespace) -> Store:
    """The store that pytest would use here. While that has no runs, it is ./reports."""
    if args.storage is not None:
        return Store(storage_path(str(args.storage), Path.cwd()))
    here = Path.cwd()
    root = _pytest_root(here)
    store = Store(find_store(root or here, [here], pinned=root is not None))
    return store if store.exists() else Store(here / FOLDER)


def _pytest_root(start: Path) -> Path | None:
    """pytest's rule for its rootdir, which it offers through no public function."""
    folders = (start, *start.parents)
    for folder in folders:
        if any(_holds(folder / name, section) for name, section in _CONFIGURATIONS.items()):
            return folder
    marked = (folder for name in ("pyproject.toml", "setup.py") for folder in folders if _holds(folder / name, ""))
    return next(marked, None)


def _holds(path: Path, section: str) -> bool:
    try:
        return re.search(section, path.read_text("utf-8-sig", "replace"), re.MULTILINE) is not None
    except OSError:
        return False
