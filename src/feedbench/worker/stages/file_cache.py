"""Gives each dataset that a worker builds an empty file cache of its own, whatever the worker's isolation.

Reading an unfilled `cache(path)` once leaves a lock file that breaks the next dataset, or the user's next run.
"""

import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from feedbench.isolation.mirror_state import is_mirrored
from feedbench.worker import notes

_folder: list[str] = []
_earlier: set[str] = set()
"""The temporary files that were there before the job."""


def note_earlier_files() -> None:
    _earlier.update(entry.name for entry in Path(tempfile.gettempdir()).iterdir())


def snapshot(original: Callable[..., Any], dataset: Any, path: Any, *arguments: Any, **keywords: Any) -> Any:
    """The hook for `Dataset.snapshot`."""
    return original(dataset, private(path), *arguments, **keywords)


def reset() -> None:
    """The next dataset that is built finds every redirected cache empty."""
    _folder.clear()


def is_complete(filename: Any) -> bool:
    known = tf.get_static_value(filename) if tf.is_tensor(filename) else filename
    return bool(known) and tf.io.gfile.exists(f"{os.fsdecode(known)}.index")


def private(filename: Any) -> Any:
    if tf.is_tensor(filename):
        known = tf.get_static_value(filename)
        if known is None:
            private = tf.strings.as_string(tf.strings.to_hash_bucket_fast(filename, 2**62))
            return tf.where(filename == "", filename, tf.strings.join([_private_folder(), "/", private]))
        filename = known
    path = os.fsdecode(filename)
    if not path or _is_temporary(path):
        return filename
    if is_complete(path):
        notes.add(f"the file cache {path} is complete, so it was only read, and the stages before it never ran")
        return filename
    notes.add(f"the file cache {path} was left alone: a temporary one was filled in its place")
    return str(Path(_private_folder(), f"{hash(path) % 2**62}"))


def _is_temporary(path: str) -> bool:
    """Whether the path is in a folder that feedbench has made, or that `tempfile.mkdtemp` has made in this worker."""
    if path.startswith(os.environ["FEEDBENCH_SCRATCH"]) and not is_mirrored(path):
        return True
    top = next((each for each in Path(path).parents if each.parent == Path(tempfile.gettempdir())), None)
    return bool(top and top.name not in _earlier and top.is_dir() and stat.S_IMODE(top.stat().st_mode) == 0o700)


def _private_folder() -> str:
    if not _folder:
        _folder.append(tempfile.mkdtemp(prefix="cache-"))
    return _folder[0]
