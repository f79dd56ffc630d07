"""Builds an environment from a TensorFlow version and other requirements."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from feedbench.environments import environment, installer, pythons
from feedbench.environments.newest import resolve_latest
from feedbench.environments.parse import TENSORFLOW_NAMES, Packages, requirement_name
from feedbench.environments.pythons import Python
from feedbench.model.errors import InstallError
from feedbench.model.progress import ProgressCallback

_CONFLICTING_BUILDS = ("tensorflow", "tensorflow-cpu")
# Where a release of `tensorflow` has no files of its own, it requires one of these in the matching version.
_PLATFORM_BUILDS = frozenset({"tensorflow-cpu-aws", "tensorflow-intel", "tensorflow-macos"})
_INDEX_OPTION = re.compile(r"-i|-f|--(index-url|extra-index-url|find-links|no-index|no-binary|only-binary)")


def distributions(gpu: bool) -> tuple[str, ...]:
    """The builds of TensorFlow to try on this machine, best first."""
    if gpu:
        return ("tensorflow[and-cuda]",)
    if platform.machine().lower() in ("x86_64", "amd64"):
        return ("tensorflow-cpu", "tensorflow")
    return ("tensorflow",)


def other_requirements(request: Packages, extra_lines: Sequence[str]) -> list[str]:
    """The requirements other than TensorFlow. The side overrides a project's file, which often pins the same ones."""
    taken = TENSORFLOW_NAMES | _PLATFORM_BUILDS | {requirement_name(line) for line in request.others}
    lines = [*request.others, *(line for line in extra_lines if requirement_name(line) not in taken)]
    # A worker imports the test module in which a pipeline is defined, and most of those import pytest.
    return lines if "pytest" in map(requirement_name, lines) else [*lines, "pytest"]


def python_for(
    title: str, request: Packages, others: Sequence[str], *, cwd: Path, gpu: bool, say: ProgressCallback
) -> str:
    names = (request.distribution,) if request.distribution else distributions(gpu)

    def populate(folder: Path) -> str:
        name, version, base = _choose(names, request.specifier, cwd)
        say(f"installing {name} {version} on Python {base.version}, once; `feedbench envs` lists what is cached")
        python = environment.create(folder, base, cwd, say)
        pins = _resolve(name, version, others, python, folder, cwd)
        environment.install(python, [*filter(_INDEX_OPTION.match, others), *pins], cwd=cwd)
        return python

    # A path among the requirements means something else in another folder.
    where = str(cwd) if any(requirement_name(line) is None for line in others) else None
    release = resolve_latest(names, request.specifier, cwd, say)
    return environment.cached_python(title, [names, request.specifier, release, sorted(others), where], populate, say)


def _choose(names: Sequence[str], specifier: str, cwd: Path) -> tuple[str, Version, Python]:
    """Chooses the build, version and Python from the index's wheels, so a new release needs no change here."""
    for name in names:
        if installer.newest(name + specifier, *installer.ANY_PYTHON, cwd=cwd) is None:
            continue
        tried: set[str] = set()
        for python in pythons.by_preference(cwd):
            if python.minor not in tried:
                tried.add(python.minor)
                if version := installer.newest(name + specifier, f"--python-version={python.minor}", cwd=cwd):
                    return name, version, python
    latest = installer.newest(names[0], *installer.ANY_PYTHON, cwd=cwd)
    hint = f"The newest release is {latest}." if latest else "Check the network, and the index that uv is set to use."
    raise InstallError(
        f"the package index has no {names[0]}{specifier} for this machine and Python 3.10 or later. {hint}"
    )


def _resolve(name: str, version: Version, others: Sequence[str], python: str, folder: Path, cwd: Path) -> list[str]:
    matched = f"tf-keras=={version.major}.{version.minor}.*"
    lines = [f"{name}=={version}", *(matched if line.replace("_", "-") == "tf-keras" else line for line in others)]
    # tf-keras and tensorflow-text require `tensorflow`, whose files would overwrite those of `tensorflow-cpu`.
    # Both builds are resolved, so that such packages get a matching version, but only the chosen build is installed.
    chosen = requirement_name(name)
    options = [f"--no-emit-package={build}" for build in sorted(TENSORFLOW_NAMES) if build != chosen]
    if chosen in _CONFLICTING_BUILDS:
        (folder / "twins.txt").write_text(
            "".join(f"{build}=={version}\n" for build in _CONFLICTING_BUILDS), encoding="utf-8"
        )
        options.append(f"--constraint={(folder / 'twins.txt').as_uri()}")
    try:
        pins = installer.resolve(lines, *options, python=python, cwd=cwd)
    except installer.UnsatisfiableError as error:
        raise InstallError(f"its requirements cannot all be met; correct or loosen them.\n  {error}") from None
    if f"{chosen}=={version}" not in pins:
        raise InstallError(f"uv's settings for {cwd} override the version of {chosen}. Set UV_NO_CONFIG=1.")
    return pins
