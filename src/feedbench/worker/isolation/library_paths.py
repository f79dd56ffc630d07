"""Translates the paths of TensorFlow, Keras, HDF5 and SQLite, whose code opens files without Python."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.observer import patching
from feedbench.worker import tf_compat
from feedbench.worker.isolation.paths import PrivatePaths
from feedbench.worker.isolation.translation import Translate, translate_paths, translated

_SQLITE_NAME = re.compile(r"(?P<scheme>file:(?://(?=/))?)?(?P<file>(?(scheme)[^?]*|.*))(?P<options>.*)", re.DOTALL)


def install(private_paths: PrivatePaths) -> None:
    def each(translate: Translate) -> Callable[[Any], Any]:
        def convert(paths: Any) -> Any:
            if tf.is_tensor(paths) and hasattr(paths, "numpy") and paths.shape.rank == 0:
                paths = paths.numpy()
            return translated(paths, translate)

        return convert

    read, write = each(private_paths.to_read), each(private_paths.to_change)
    read_all = functools.partial(_to_read, private_paths)
    readers = (tf.data.TFRecordDataset, tf.data.TextLineDataset, tf.data.FixedLengthRecordDataset)
    table: list[tuple[Any, str, int, str, Callable[[Any], Any]]] = [
        (tf.train.Checkpoint, "save", 1, "file_prefix", write),
        (tf.train.Checkpoint, "write", 1, "file_prefix", write),
        *((tf.train.Checkpoint, name, 1, "save_path", read) for name in ("restore", "read")),
        (tf.train.CheckpointManager, "__init__", 2, "directory", write),
        *((tf.keras.Model, name, 1, "filepath", write) for name in ("save", "save_weights", "export")),
        (tf.keras.Model, "load_weights", 1, "filepath", read),
        (tf.keras.models, "save_model", 1, "filepath", write),
        (tf.saved_model, "save", 1, "export_dir", write),
        (tf.saved_model, "load", 0, "export_dir", read),
        (tf.keras.models, "load_model", 0, "filepath", read),
        (tf.train, "load_checkpoint", 0, "ckpt_dir_or_file", read),
        (tf.io, "matching_files", 0, "pattern", read_all),
        (tf.summary, "create_file_writer", 0, "logdir", write),
        (tf.profiler.experimental, "start", 0, "logdir", write),
        (tf.data.Dataset, "save", 1, "path", write),
        (tf.data.Dataset, "load", 0, "path", read_all),
        (tf.data.Dataset, "list_files", 0, "file_pattern", read_all),
        (tf.io.TFRecordWriter, "__init__", 1, "path", write),
        (tf.io, "write_file", 0, "filename", write),
        (tf.io, "read_file", 0, "filename", read_all),
        *((reader, "__init__", 1, "filenames", read_all) for reader in (*readers, tf.data.experimental.CsvDataset)),
    ]
    for owner, name, place, keyword, convert in table:
        if hasattr(owner, name):
            translate_paths(owner, name, {(place, keyword): convert}, everywhere=not isinstance(owner, type))
    try:
        _install_gfile(private_paths)
    except tf_compat.Moved as moved:
        moved.warn("tf.io.gfile has no private copy of your files")


def _to_read(private_paths: PrivatePaths, paths: Any) -> Any:
    """Paths that are known only when the graph runs are translated there."""
    if isinstance(paths, tf.data.Dataset):
        return paths.map(lambda path: _to_read(private_paths, path)) if private_paths.changed_folders else paths
    if tf.is_tensor(paths):
        if not private_paths.changed_folders:
            return paths
        folders = "|".join(re.escape(folder.rstrip("/") + "/") for folder in sorted(private_paths.changed_folders))
        moved = tf.strings.regex_replace(paths, f"^({folders})", private_paths.root + r"\1")
        return tf.strings.regex_replace(moved, f"^{re.escape(private_paths.root * 2)}", private_paths.root)
    if isinstance(paths, list | tuple):
        return [translated(path, private_paths.to_read) for path in paths]
    return translated(paths, private_paths.to_read)


def _install_gfile(private_paths: PrivatePaths) -> None:
    read, write = private_paths.to_read, private_paths.to_change
    reading = ("FileExists", "GetChildren", "GetMatchingFiles", "IsDirectory", "Stat", "BufferedInputStream")
    table: dict[str, tuple[Translate, ...]] = {
        **dict.fromkeys(reading, (read,)),
        **dict.fromkeys(("CreateDir", "RecursivelyCreateDir", "WritableFile", "DeleteFile"), (write,)),
        "DeleteRecursively": (write,),
        "CopyFile": (read, write),
        "RenameFile": (write, write),
    }
    functions = tf_compat.file_functions(tuple(table))
    if private_paths.root:
        patching.wrap(functions, "DeleteRecursively", _delete_without_following)
    for name, translations in table.items():
        places = {(place, ""): functools.partial(translated, translate=each) for place, each in enumerate(translations)}
        translate_paths(functions, name, dict(places.items()))


def _delete_without_following(original: Any, path: bytes) -> None:
    """TensorFlow's own function would follow a mirror's links, and copy all that it then deletes."""
    try:
        shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.remove(path)
    except FileNotFoundError as error:
        raise tf.errors.NotFoundError(None, None, str(error)) from None


def install_databases(private_paths: PrivatePaths) -> None:
    with contextlib.suppress(ImportError):
        import h5py

        def open_private(open_hdf5: Any, file: Any, name: Any, mode: str = "r", *options: Any, **more: Any) -> None:
            translate = private_paths.to_read if mode == "r" else private_paths.to_change
            open_hdf5(file, translated(name, translate), mode, *options, **more)

        patching.wrap(h5py.File, "__init__", open_private)
    with contextlib.suppress(ImportError):
        import sqlite3

        convert = functools.partial(translated, translate=functools.partial(_to_connect, private_paths))
        translate_paths(sqlite3, "connect", {(0, "database"): convert}, everywhere=True)


def _to_connect(private_paths: PrivatePaths, name: str) -> str:
    """SQLite resolves links itself, so the file must be a copy before SQLite sees it, unless it is only read."""
    parts = _SQLITE_NAME.fullmatch(name)
    assert parts
    scheme, file, options = parts.groups("")
    if file.startswith(":") or not file or "mode=memory" in options:
        return name
    if re.search("mode=ro|immutable=1", options) and not os.path.exists(f"{file}-wal"):
        return scheme + private_paths.to_read(file) + options
    private = private_paths.to_change(file)
    with contextlib.suppress(OSError):
        os.close(os.open(private, os.O_RDWR))
    return scheme + private + options
