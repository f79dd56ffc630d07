"""Turns the protection on: changes go to a mirror, and the kernel refuses those that get past it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from feedbench.worker import notes, services
from feedbench.worker.private_files import landlock, library_paths, python_paths
from feedbench.worker.private_files.mirror import Mirror

_DOWNLOADS = {
    "KERAS_HOME": "~/.keras",
    "TFDS_DATA_DIR": "~/tensorflow_datasets",
    "HF_HOME": "~/.cache/huggingface",
    "KAGGLEHUB_CACHE": "~/.cache/kagglehub",
    "CUDA_CACHE_PATH": "~/.nv",
}
"""Libraries keep downloads and compiled kernels there, which every worker would otherwise fetch or build again."""
_OTHER_CACHES = ("HF_DATASETS_CACHE", "HF_HUB_CACHE", "TFHUB_CACHE_DIR", "TF_JIT_CACHE_DIR", "MPLCONFIGDIR")


def protect_files(writable: Sequence[str]) -> None:
    scratch, here = os.environ["FEEDBENCH_SCRATCH"], Path.cwd()
    caches = [os.environ[name] for name in _OTHER_CACHES if os.environ.get(name)]
    for variable, default in _DOWNLOADS.items():
        folder = Path(os.environ.get(variable) or default).expanduser()
        if not folder.is_dir():  # The workers of this run share one in its place.
            os.environ[variable] = str(folder := Path(scratch, variable.lower()))
            folder.mkdir(exist_ok=True)
        caches.append(str(folder))
    caches = [each for each in (*caches, str(Path.home() / ".cache/matplotlib")) if not here.is_relative_to(each)]
    for each in writable:
        Path(each).mkdir(parents=True, exist_ok=True)
    gpu_service = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    named = (scratch, "/dev", "/proc", gpu_service, *caches, *writable)
    allowed = [form(each) for each in named for form in (os.path.abspath, os.path.realpath)]
    if not landlock.restrict_to(allowed):
        notes.add(
            "this system has no Landlock (Linux 5.19 or later), so only what Python, TensorFlow and Keras write is "
            "kept from your files, and not what other programs write"
        )
    mirror = Mirror(tempfile.gettempdir(), allowed)
    python_paths.install(mirror)
    library_paths.install(mirror)
    os.chdir(here)
    services.turn_off_trackers()
