"""`python install.py`: installs feedbench from this checkout, and leaves an existing TensorFlow as it is.

`pip install .` requires the distribution `tensorflow`, and so installs it over `tensorflow-cpu` or `tf-nightly`.
This file runs before anything is installed, so it needs only the standard library.
"""

import argparse
import ast
import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036 - Any Python version may run this file.
    sys.exit("error: feedbench needs Python 3.10 or later.")

CHECKOUT = Path(__file__).resolve().parent
sys.path.insert(0, str(CHECKOUT / "src"))

from feedbench.model.errors import FeedbenchError, run_command  # noqa: E402
from feedbench.model.tensorflow_builds import describe_conflict, installed_builds, tensorflow_folder  # noqa: E402

_TENSORFLOW = "tensorflow>="
# A TensorFlow without metadata, such as a source build on PYTHONPATH, does not say that it depends on these.
_ALWAYS_KEPT = ("keras", "numpy", "protobuf")


def install() -> int:
    installer, requirements = _installer(), _requirements()
    builds = installed_builds()
    if not builds and not tensorflow_folder():
        _run([*installer, str(CHECKOUT)], "feedbench could not be installed. The installer says why above.")
        print("Installed feedbench and TensorFlow.")
        return 0

    (tensorflow,) = (line for line in requirements if line.startswith(_TENSORFLOW))
    requirements.remove(tensorflow)
    _check_usable(builds, oldest=tensorflow.removeprefix(_TENSORFLOW))
    kept = f"{builds[0].name} {builds[0].version}" if builds else f"the TensorFlow in {tensorflow_folder()}"
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("\n".join(_pins([*_ALWAYS_KEPT, *(build.name for build in builds)])), encoding="utf-8")
        _run(
            [*installer, f"--constraint={constraints.as_uri()}", *requirements],  # uv splits a path at its spaces.
            f"feedbench's requirements could not be installed beside {kept}, whose own requirements keep their "
            "versions. If the installer names one of those above, upgrade it yourself, and run this again.",
        )
    # Last, because pytest cannot start with a plugin whose requirements are missing.
    _run([*installer, "--no-deps", str(CHECKOUT)], "feedbench could not be installed. The installer says why above.")
    print(f"Installed feedbench beside {kept}.")
    return 0


def _installer() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--quiet"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", sys.executable]
    raise FeedbenchError(f"{sys.executable} has no pip, and there is no uv. Install one of them.")


def _requirements() -> list[str]:
    """Python 3.10 has no TOML parser, but this array of strings is also a Python literal."""
    project = (CHECKOUT / "pyproject.toml").read_text(encoding="utf-8")
    (array,) = re.findall(r"^dependencies = (\[$.*?^\])", project, re.MULTILINE | re.DOTALL)
    return ast.literal_eval(array)


def _check_usable(builds: Sequence[importlib.metadata.Distribution], oldest: str) -> None:
    if conflict := describe_conflict(builds):
        raise FeedbenchError(f"{conflict}.")
    for build in builds:
        if not tensorflow_folder():
            raise FeedbenchError(
                f"{build.name} {build.version} is installed, but its files are missing. "
                f"Run `pip uninstall {build.name}`, and install it again."
            )
        if _minor(build.version) < _minor(oldest):
            raise FeedbenchError(
                f"feedbench needs TensorFlow {oldest} or later, and this Python has {build.name} {build.version}. "
                "Upgrade it yourself, and run this again."
            )


def _minor(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _pins(names: Sequence[str]) -> list[str]:
    """The installed versions of these packages and of all that they depend on, for any extra or platform."""
    versions: dict[str, str] = {}
    pending = list(names)
    while pending:
        name = re.sub(r"[-_.]+", "-", pending.pop()).lower()
        if name not in versions and (package := next(iter(importlib.metadata.distributions(name=name)), None)):
            versions[name] = package.version
            pending += [match[0] for line in package.requires or () if (match := re.match(r"[\w.-]+", line))]
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _run(command: Sequence[str], failure: str) -> None:
    if subprocess.run(command, check=False).returncode:
        raise FeedbenchError(failure)


if __name__ == "__main__":
    argparse.ArgumentParser(description="Install feedbench, and leave an existing TensorFlow as it is.").parse_args()
    sys.exit(run_command(install))
