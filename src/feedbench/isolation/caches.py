"""The caches of libraries, which every worker would otherwise fill again: downloads, and compiled GPU kernels."""

import contextlib
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from feedbench.isolation.mirror_state import real_entry, real_name
from feedbench.isolation.removal import remove

VARIABLES = (
    "HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TMPDIR", "KERAS_HOME", "TFDS_DATA_DIR", "HF_HOME", "HF_HUB_CACHE",
    "HF_DATASETS_CACHE", "KAGGLEHUB_CACHE", "TFHUB_CACHE_DIR", "MPLCONFIGDIR",
)  # fmt: skip
"""Libraries find their caches through these."""

_KERNEL_CACHES = {"CUDA_CACHE_PATH": "~/.nv/ComputeCache", "TF_JIT_CACHE_DIR": ""}
_KERNEL_CACHE_ENTRY = re.compile(r"index|[0-9a-f]+")
_VERSION, _INFO = "[0-9]*.[0-9]*.[0-9]*", "dataset_info.json"
_UNFINISHED = re.compile(r"incomplete|\.lock$|\.tmp$")


def kernel_caches(variables: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """The folder that each variable is to name, in which the GPU's libraries may really write.

    That is the user's own folder only if it holds nothing else. Otherwise the workers of this run share a new one.
    """
    folders = {}
    for name, default in _KERNEL_CACHES.items():
        if given := variables.get(name) or default:
            folder = Path(os.path.realpath(os.path.expanduser(given)))
            entries = os.listdir(folder) if folder.is_dir() and os.access(folder, os.R_OK) else []
            if not entries or not all(map(_KERNEL_CACHE_ENTRY.fullmatch, entries)):
                (folder := scratch / name.lower()).mkdir(exist_ok=True)
            folders[name] = str(folder)
    return folders


def keep_downloads(view: str, variables: Mapping[str, str], cwd: str, open_files: Collection[str]) -> None:
    """Copies the finished downloads from a job's view of `/` to the real caches, and changes nothing that is there."""
    in_use = set(map(real_name, open_files))
    for cache, patterns in _layouts(variables).items():
        real = os.path.realpath(os.path.join(cwd, cache))
        for name in _downloads(view + real, patterns):
            target = os.path.join(real, name)
            if not os.path.lexists(target) and target not in in_use and not _UNFINISHED.search(name):
                with contextlib.suppress(OSError):  # A full or read-only cache costs only another download.
                    _add(view + target, target)


def _layouts(variables: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Where each library puts a download. A pattern gives files, or folders if it ends with `/` or with `_INFO`.

    Whatever else a job writes in a cache is its own output. That includes what Keras extracts, which jobs rearrange.
    """

    def folder(variable: str, default: str) -> str:
        return os.path.expanduser(variables.get(variable) or default)

    hugging_face = folder("HF_HOME", folder("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
    layouts: dict[str, tuple[str, ...]] = {}
    for cache, *patterns in (
        (folder("KERAS_HOME", "~/.keras"), "datasets/*", "datasets/fashion-mnist/*", "models/*"),
        (folder("TFDS_DATA_DIR", "~/tensorflow_datasets"), f"*/{_VERSION}/{_INFO}", f"*/*/{_VERSION}/{_INFO}"),
        (folder("HF_HUB_CACHE", f"{hugging_face}/hub"), "*--*/blobs/*", "*--*/snapshots/**", "*--*/refs/**"),
        (folder("HF_DATASETS_CACHE", f"{hugging_face}/datasets"), f"*/*/{_VERSION}/*/{_INFO}"),
        (folder("TFHUB_CACHE_DIR", f"{tempfile.gettempdir()}/tfhub_modules"), "[0-9a-f]" * 40 + "/"),
        (folder("KAGGLEHUB_CACHE", "~/.cache/kagglehub"), "**/*.complete"),
    ):
        layouts[cache] = (*layouts.get(cache, ()), *patterns)
    return layouts


def _downloads(cache: str, patterns: tuple[str, ...]) -> Iterator[str]:
    for pattern in patterns:
        if pattern.endswith(".complete"):
            yield from _kaggle_downloads(cache)
            continue
        for name in glob.iglob(pattern, root_dir=cache, recursive=True):
            if pattern.endswith("/") or not os.path.isdir(os.path.join(cache, name)):
                yield name.removesuffix(f"/{_INFO}").rstrip("/")


def _kaggle_downloads(cache: str) -> Iterator[str]:
    """Gives each download, then the file that marks it as complete. Skips one that the job has changed since."""
    for pattern, place in (
        ("datasets/*/*/*.complete", r"\1/versions/\2"),
        ("models/*/*/*/*/*.complete", r"\1/\2"),
        ("competitions/*.complete", r"\1/\2"),
    ):
        for marker in glob.iglob(pattern, root_dir=cache):
            name, marked = re.sub(r"(.*)/(.*)\.complete", place, marker), os.stat(f"{cache}/{marker}").st_mtime_ns
            entries = Path(cache, name).rglob("*")
            if not real_entry(f"{cache}/{name}") and all(each.lstat().st_ctime_ns <= marked for each in entries):
                yield from (name, marker)


def _add(source: str, target: str) -> None:
    """The download appears whole or not at all."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    folder = tempfile.mkdtemp(prefix=".feedbench-", dir=os.path.dirname(target))
    try:
        copy = os.path.join(folder, "download")
        if os.path.isdir(source):
            shutil.copytree(source, copy)
        else:
            shutil.copy2(source, copy, follow_symlinks=bool(real_entry(source)))
        if not os.path.lexists(target):
            os.rename(copy, target)
    finally:
        remove(folder)
