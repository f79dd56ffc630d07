"""Finds a Python for an environment: the running one, then an installed one, then a download."""

import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from feedbench.environments.installer import run_uv
from feedbench.model.errors import InstallError

# A worker runs feedbench's own code, which needs 3.10.
_OLDEST = Version("3.10")
_DOWNLOADS = ("3.14", "3.13", "3.12", "3.11", "3.10")


@dataclass(frozen=True)
class Python:
    version: str
    path: str | None
    """None where uv has to download it."""

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])


def by_preference(cwd: Path) -> Iterator[Python]:
    """Yields Pythons lazily, because the running one usually fits and the search for others takes a second."""
    yield Python(platform.python_version(), sys.executable)
    installed = [python for python in (*_known_to_uv(cwd), *_under_pyenv()) if Version(python.version) >= _OLDEST]
    yield from sorted(installed, key=lambda python: Version(python.version), reverse=True)
    yield from (Python(minor, None) for minor in _DOWNLOADS)


def closest_to(version: str, cwd: Path) -> Python:
    """That exact version if it is installed, or else another patch of the same minor version."""
    wanted = Python(version, None)
    fallback = None
    for python in by_preference(cwd):
        if python.path and python.version == version:
            return python
        if python.path and python.minor == wanted.minor:
            fallback = fallback or python
    return fallback or Python(wanted.minor, None)


def _known_to_uv(cwd: Path) -> list[Python]:
    try:
        listed = json.loads(run_uv("python", "list", "--only-installed", "--output-format=json", cwd=cwd))
    except (InstallError, ValueError):
        return []
    return [
        Python(entry["version"], str(cwd / entry["path"]))
        for entry in listed
        if (entry["implementation"], entry["variant"]) == ("cpython", "default")
        and not Version(entry["version"]).is_prerelease
    ]


def _under_pyenv() -> list[Python]:
    """pyenv's Pythons. uv misses the inactive ones, because their shims fail."""
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return [
        Python(path.parents[1].name, str(path))
        for path in root.glob("versions/*/bin/python")
        if re.fullmatch(r"3\.[0-9]+\.[0-9]+", path.parents[1].name) and os.access(path, os.X_OK)
    ]
