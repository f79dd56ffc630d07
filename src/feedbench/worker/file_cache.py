"""Keeps workers from writing a user's file cache.

Reading an unfilled `cache(path)` once leaves a lock file that breaks the user's next run.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from feedbench.worker.private_files.mirror import is_mirrored

_folder: list[str] = []
notes: dict[str, None] = {}


def protect() -> None:
    cache, snapshot = tf.data.Dataset.cache, tf.data.Dataset.snapshot

    def private_cache(self: Any, filename: Any = "", name: str | None = None) -> Any:
        return cache(self, _redirect(filename), name=name)

    def private_snapshot(self: Any, path: Any, *args: Any, **keywords: Any) -> Any:
        return snapshot(self, _redirect(path), *args, **keywords)

    tf.data.Dataset.cache = tf.autograph.experimental.do_not_convert(private_cache)
    tf.data.Dataset.snapshot = tf.autograph.experimental.do_not_convert(private_snapshot)


def reset() -> None:
    """The next dataset that is built finds every redirected cache empty."""
    _folder.clear()


def is_complete(filename: Any) -> bool:
    known = tf.get_static_value(filename) if tf.is_tensor(filename) else filename
    return bool(known) and tf.io.gfile.exists(f"{os.fsdecode(known)}.index")


def _redirect(filename: Any) -> Any:
    if tf.is_tensor(filename):
        known = tf.get_static_value(filename)
        if known is None:
            private = tf.strings.as_string(tf.strings.to_hash_bucket_fast(filename, 2**62))
            return tf.where(filename == "", filename, tf.strings.join([_private_folder(), "/", private]))
        filename = known
    path = os.fsdecode(filename)
    if not path or (path.startswith(os.environ["FEEDBENCH_SCRATCH"]) and not is_mirrored(path)):
        return filename
    if is_complete(path):
        notes[f"the file cache {path} is complete, so it was only read, and the stages before it never ran"] = None
        return filename
    notes[f"the file cache {path} was left alone: a temporary one was filled in its place"] = None
    return str(Path(_private_folder(), f"{hash(path) % 2**62}"))


def _private_folder() -> str:
    if not _folder:
        _folder.append(tempfile.mkdtemp(prefix="cache-"))
    return _folder[0]
