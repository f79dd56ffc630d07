"""Rebuilds the environment and the code of a saved run.

A saved run may have been edited by anyone. Only names, exact versions and a hash are taken from it, and only wheels
are installed, so no build script runs.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from feedbench.environments import environment, installer, pythons
from feedbench.environments.environment import LEGACY_KERAS
from feedbench.environments.export import at_commit
from feedbench.environments.parse import TENSORFLOW_NAMES
from feedbench.model.errors import FeedbenchError, InstallError
from feedbench.model.progress import ProgressCallback
from feedbench.model.runs import Software
from feedbench.model.side import Side

_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,200}[A-Za-z0-9])?"
_VERSION = r"[0-9][A-Za-z0-9.!+_-]{0,100}"
_PYTHON_VERSION = r"3\.[1-9][0-9](\.[0-9]{1,3}((a|b|rc)[0-9]{1,2})?)?"
_HASH = r"[0-9a-fA-F]{7,64}"

# No worker imports these. pytest and setuptools are not among them: test modules and TensorFlow import those.
_TOOLING = re.compile(
    r"feedbench|pip|pip-tools|uv|virtualenv|tox(-.+)?|nox|build|twine|hatch|hatchling|poetry|pre-commit"
    r"|ruff|black|flake8|isort|pylint|mypy|pyright|types-.+|import-linter|playwright|asv|asv-runner|pyperf"
)
# Without one of these, the rebuilt side would run differently from the saved run.
_ESSENTIAL = TENSORFLOW_NAMES | {"keras", "keras-nightly", "tf-keras", "numpy", "protobuf"}
_CUDA_LIBRARY = re.compile(r"nvidia-(cu|nccl|nvjitlink).*")


def side_from_record(
    before: Software, now: Software, *, python: str, cwd: Path, gpu: bool, say: ProgressCallback
) -> Side:
    """Builds the `baseline` side. It runs on `python` unless a relevant package differs from the current one."""
    commit = before.commit if before.commit != now.commit or now.dirty else None
    if commit is not None:
        _check(commit, _HASH, "a commit hash")
    legacy_keras = "tf_keras" in before.environment
    variables: tuple[tuple[str, str], ...] = ()
    if legacy_keras or LEGACY_KERAS in os.environ:
        variables = ((LEGACY_KERAS, "1" if legacy_keras else "0"),)
    side = Side("baseline", python, variables)
    # Export the commit first: that fails at once, while an installation takes a minute.
    if commit is not None:
        side = at_commit(side, commit, cwd, say)
    for name in before.packages:
        _check(name, _NAME, "a package name")
    local = {str(canonicalize_name(name)) for name in before.local}
    recorded, current = (
        {name: version for name, version in relevant(each.packages).items() if name not in local}
        for each in (before, now)
    )
    if recorded == current:
        return side
    if essential := sorted(name for name in local if _is_essential(name, gpu)):
        raise InstallError(
            f"the saved run's {', '.join(essential)} did not come from a package index, so it cannot be rebuilt. "
            "Give that environment's Python to `feedbench versus`."
        )
    rebuilt = _rebuild(_one_tensorflow(recorded, gpu), before.environment.get("python", ""), cwd, gpu, say)
    return replace(side, python=rebuilt)


def relevant(packages: Mapping[str, str]) -> dict[str, str]:
    """The packages that a worker may import."""
    named = {str(canonicalize_name(name)): version for name, version in packages.items()}
    return {name: version for name, version in named.items() if not _TOOLING.fullmatch(name)}


def _check(value: object, pattern: str, what: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise _malformed(value, what)


def _malformed(value: object, what: str) -> FeedbenchError:
    return FeedbenchError(
        f"the saved run gives {value!r:.80} as {what}, so it cannot be rebuilt. Record a new baseline."
    )


def _pin(name: str, version: str) -> str:
    what = f"the version of {name}"
    _check(version, _VERSION, what)
    try:
        exact = Version(version)
    except InvalidVersion:
        raise _malformed(version, what) from None
    # A local version can end like the name of an archive, which an installer would take for a path.
    if re.search(r"\.(whl|zip|tar|t?[gxl]z|t?bz2?|zst|lzma)$", str(exact)):
        raise _malformed(version, what)
    return f"{name}=={exact}"


def _one_tensorflow(packages: dict[str, str], gpu: bool) -> dict[str, str]:
    """Keeps only one build of TensorFlow, because the builds overwrite each other's files."""
    builds = sorted(TENSORFLOW_NAMES & packages.keys())
    if not builds:
        raise InstallError(
            "the saved run's TensorFlow did not come from a package index, so it cannot be rebuilt. "
            "Give that environment's Python to `feedbench versus`."
        )
    if any(packages[name] != packages[builds[0]] for name in builds):
        raise InstallError(
            f"the saved run had {' and '.join(builds)} in different versions, and does not say which one ran. "
            "Keep one of them, and record a new baseline."
        )
    kept = next((name for name in builds if name.endswith("-cpu") != gpu), builds[0])
    return {name: version for name, version in packages.items() if name == kept or name not in builds}


def _rebuild(packages: Mapping[str, str], python_version: str, cwd: Path, gpu: bool, say: ProgressCallback) -> str:
    _check(python_version, _PYTHON_VERSION, "its Python version")
    pins = sorted(_pin(name, version) for name, version in packages.items())

    def populate(folder: Path) -> str:
        base = pythons.closest_to(python_version, cwd)
        say(f"rebuilding the baseline's {len(pins)} packages on Python {base.version} (it ran on {python_version})")
        python = environment.create(folder, base, cwd, say)
        absent = _absent(pins, python, cwd)
        if essential := [pin for pin in absent if _is_essential(pin.split("==")[0], gpu)]:
            raise InstallError(
                f"the package index has no wheel of {', '.join(essential)} for Python {base.minor}. "
                "Build that environment yourself, and give its Python to `feedbench versus`."
            )
        environment.install(python, [pin for pin in pins if pin not in absent], *installer.WHEELS_ONLY, cwd=cwd)
        (folder / "left-out.txt").write_text(", ".join(absent), encoding="utf-8")
        return python

    python = environment.cached_python("baseline", [pins, python_version, gpu], populate, say)
    if left_out := (Path(python).parents[2] / "left-out.txt").read_text(encoding="utf-8"):
        say(f"the rebuilt baseline lacks {left_out} (no wheel in the index); cases that need them cannot run there")
    return python


def _is_essential(name: str, gpu: bool) -> bool:
    return name in _ESSENTIAL or (gpu and _CUDA_LIBRARY.fullmatch(name) is not None)


def _absent(pins: Sequence[str], python: str, cwd: Path) -> list[str]:
    """The pins that have no wheel. uv reports only the first, so the list is bisected."""
    try:
        installer.resolve(pins, "--no-deps", *installer.WHEELS_ONLY, python=python, cwd=cwd)
    except installer.UnsatisfiableError:
        if len(pins) == 1:
            return list(pins)
        half = len(pins) // 2
        return _absent(pins[:half], python, cwd) + _absent(pins[half:], python, cwd)
    return []
