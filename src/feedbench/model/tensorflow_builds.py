"""Finds the distributions, such as `tensorflow-cpu` and `tf-nightly`, that installed this Python's `tensorflow`."""

import importlib.metadata
import importlib.util
import sys
from collections.abc import Sequence
from importlib.metadata import Distribution
from pathlib import Path


def tensorflow_folder() -> Path | None:
    """The folder that `import tensorflow` would load. What remains of it after an uninstallation does not count."""
    spec = importlib.util.find_spec("tensorflow")
    return Path(spec.origin).parent if spec and spec.origin else None


def installed_builds() -> list[Distribution]:
    """The builds are recognised by their files, because some wheels named `tensorflow` only require another build.

    A build that the imported one shadows from another folder is left out.
    """
    folder = tensorflow_folder()
    packages = importlib.metadata.distributions(path=[str(folder.parent)] if folder else sys.path)
    builds = {package.name: package for package in packages if _owns_tensorflow(package)}
    return [builds[name] for name in sorted(builds)]


def describe_conflict(builds: Sequence[Distribution]) -> str | None:
    """One line without a final full stop, or None if the builds do not overwrite each other."""
    if len(builds) < 2:
        return None
    listed = " and ".join(f"{build.name} {build.version}" for build in builds)
    # Uninstalling only one would delete the files that it shares with the other.
    return (
        f"{listed} are installed in the same folder, where they overwrite each other's files. "
        f"Run `pip uninstall {' '.join(build.name for build in builds)}`, then install only one of them"
    )


def _owns_tensorflow(package: Distribution) -> bool:
    # Searching the text of every record is quicker than `Distribution.files` is for TensorFlow alone.
    try:
        record = package.read_text("RECORD") or ""
    except (OSError, UnicodeDecodeError):
        return False
    return "\ntensorflow/__init__.py," in f"\n{record}" and "Name" in package.metadata
