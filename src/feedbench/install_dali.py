"""`python -m feedbench.install_dali`: installs DALI, and compiles its plugin against the TensorFlow that is there.

A pip extra cannot do that: the plugin is built from source, after TensorFlow and DALI and outside an isolated build.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from feedbench.environments.index import index_variables
from feedbench.model.errors import FeedbenchError, run_command
from feedbench.process.system import require_linux

VERSION = "2.4.0"

_FOR_THE_BUILD = ("setuptools", "wheel", "nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12")
"""The last two hold the CUDA headers, so neither a toolkit nor a driver is needed."""
_DESCRIBE = "import sysconfig, tensorflow; print(tensorflow.__version__); print(sysconfig.get_path('platlib'))"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m feedbench.install_dali", description="Install DALI and its plugin."
    )
    parser.add_argument("--python", default=sys.executable, metavar="PATH", help="a Python that has TensorFlow")
    python = parser.parse_args(argv).python

    def command() -> int:
        install(python)
        print(f"DALI {VERSION} is installed. `feedbench doctor` tries it.")
        return 0

    return run_command(command)


def install(python: str) -> None:
    require_linux()
    if not shutil.which(compiler := os.environ.get("CXX") or "g++"):
        raise FeedbenchError(f"DALI's plugin is compiled here, and {compiler} is absent. Install g++, or set CXX.")
    # The build ends with a test that times out after 10 s. Without bytecode, importing TensorFlow can take that long.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    variables |= index_variables(Path.cwd())
    tensorflow, packages = _describe(python, variables)

    uv = [find_uv_bin(), "pip", "install", "--python", python]
    if subprocess.run([*uv, f"nvidia-dali-cuda120=={VERSION}", *_FOR_THE_BUILD], env=variables, check=False).returncode:
        raise FeedbenchError("DALI could not be installed; uv says why above. It needs about 1.1 GB of disk.")
    print(f"Compiling the plugin for TensorFlow {tensorflow}, which takes about a minute.", flush=True)
    variables["CUDA_HOME"] = f"{packages}/nvidia/cuda_runtime"
    variables["CPATH"] = os.pathsep.join(filter(None, [f"{packages}/nvidia/cuda_nvcc/include", variables.get("CPATH")]))
    # The build ignores the setting, but uv caches by it, and so never reuses a build for another TensorFlow.
    options = ["--no-build-isolation", "--no-deps", "--reinstall", f"--config-setting=tensorflow={tensorflow}"]
    plugin = [*uv, *options, f"nvidia-dali-tf-plugin-cuda120=={VERSION}"]
    if subprocess.run(plugin, env=variables, check=False).returncode:
        raise FeedbenchError(
            f"the plugin could not be built for TensorFlow {tensorflow}; the compiler's output is above. "
            "If only its closing test failed, the machine was too busy: run this again."
        )


def _describe(python: str, variables: Mapping[str, str]) -> list[str]:
    """Returns TensorFlow's version and the site-packages folder."""
    try:
        done = subprocess.run([python, "-c", _DESCRIBE], env=variables, capture_output=True, text=True, check=False)
    except OSError as error:
        raise FeedbenchError(f"cannot start {python}: {error.strerror}. Give a Python's path.") from None
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["it printed nothing"])[-1]
        raise FeedbenchError(f"{python} cannot import TensorFlow ({cause}). Install that first.")
    return done.stdout.splitlines()[-2:]


if __name__ == "__main__":
    sys.exit(main())
