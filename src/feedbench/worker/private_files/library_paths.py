"""Sends the paths of TensorFlow, Keras, HDF5 and SQLite through the mirror. Their code opens files without Python."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.worker import tf_compat
from feedbench.worker.private_files.mirror import Mirror
from feedbench.worker.private_files.translation import Translate, replace_everywhere, translated, with_paths

_LARGEST_COPY = 64 * 2**20


def install(mirror: Mirror) -> None:
    def each(translate: Translate) -> Callable[[Any], Any]:
        def convert(paths: Any) -> Any:
            if tf.is_tensor(paths) and hasattr(paths, "numpy") and paths.shape.rank == 0:
                paths = paths.numpy()
            return translated(paths, translate)

        return convert

    read, write, fill = each(mirror.to_read), each(mirror.to_write), each(functools.partial(_to_save, mirror))
    read_all = functools.partial(_to_read, mirror)
    readers = (tf.data.TFRecordDataset, tf.data.TextLineDataset, tf.data.FixedLengthRecordDataset)
    table: list[tuple[Any, str, int, str, Callable[[Any], Any]]] = [
        (tf.train.Checkpoint, "save", 1, "file_prefix", fill),
        (tf.train.Checkpoint, "write", 1, "file_prefix", fill),
        (tf.train.CheckpointManager, "__init__", 2, "directory", fill),
        *((tf.keras.Model, name, 1, "filepath", fill) for name in ("save", "save_weights", "export")),
        (tf.keras.Model, "load_weights", 1, "filepath", read),
        (tf.keras.models, "save_model", 1, "filepath", fill),
        (tf.saved_model, "save", 1, "export_dir", fill),
        (tf.summary, "create_file_writer", 0, "logdir", fill),
        (tf.profiler.experimental, "start", 0, "logdir", fill),
        (tf.data.Dataset, "save", 1, "path", fill),
        (tf.io.TFRecordWriter, "__init__", 1, "path", write),
        (tf.io, "write_file", 0, "filename", write),
        (tf.io, "read_file", 0, "filename", read_all),
        *((reader, "__init__", 1, "filenames", read_all) for reader in (*readers, tf.data.experimental.CsvDataset)),
    ]
    for owner, name, place, keyword, convert in table:
        if hasattr(owner, name):
            wrapped = with_paths(mirror, getattr(owner, name), {(place, keyword): convert})
            (setattr if isinstance(owner, type) else replace_everywhere)(owner, name, wrapped)
    list_files = with_paths(mirror, tf.data.Dataset.list_files, {(0, "file_pattern"): read_all})
    tf.data.Dataset.list_files = staticmethod(list_files)
    try:
        _install_gfile(mirror)
    except tf_compat.Moved as moved:
        moved.warn("tf.io.gfile has no private copy of your files")
    _install_databases(mirror)


def _to_save(mirror: Mirror, path: str) -> str:
    """TensorFlow replaces the files of a checkpoint or a saved model, but writes a few small ones in place."""
    private = mirror.to_fill(path)
    for pattern in ("*.index", "/*.index", "/variables/*.index", "/fingerprint.pb"):
        for file in glob.glob(glob.escape(private) + pattern):
            mirror.to_write(file)
    return private


def _to_read(mirror: Mirror, paths: Any) -> Any:
    """Paths that are known only when the graph runs are translated there."""
    if not mirror.changed_folders:
        return paths
    if isinstance(paths, tf.data.Dataset):
        return paths.map(lambda path: _to_read(mirror, path))
    if tf.is_tensor(paths):
        folders = "|".join(re.escape(folder.rstrip("/") + "/") for folder in sorted(mirror.changed_folders))
        moved = tf.strings.regex_replace(paths, f"^({folders})", mirror.root + r"\1")
        return tf.strings.regex_replace(moved, f"^{re.escape(mirror.root * 2)}", mirror.root)
    return tf.nest.map_structure(lambda path: translated(path, mirror.to_read), paths)


def _install_gfile(mirror: Mirror) -> None:
    read, write, replace, fill = mirror.to_read, mirror.to_write, mirror.to_replace, mirror.to_fill
    reading = ("FileExists", "GetChildren", "GetMatchingFiles", "IsDirectory", "Stat", "BufferedInputStream")
    table: dict[str, tuple[Translate, ...]] = {
        **dict.fromkeys(reading, (read,)),
        **dict.fromkeys(("CreateDir", "RecursivelyCreateDir"), (fill,)),
        "WritableFile": (write,),
        "DeleteFile": (replace,),
        "CopyFile": (read, write),
        "RenameFile": (replace, replace),
    }
    functions = tf_compat.file_functions((*table, "DeleteRecursively"))
    for name, translations in table.items():
        paths = {(place, ""): functools.partial(translated, translate=each) for place, each in enumerate(translations)}
        setattr(functions, name, with_paths(mirror, getattr(functions, name), dict(paths.items())))

    def delete_recursively(path: bytes) -> None:
        """TensorFlow's own would follow the mirror's links."""
        try:
            mirror.remove_tree(os.fsdecode(path))
        except NotADirectoryError:
            functions.DeleteFile(path)
        except FileNotFoundError as error:
            raise tf.errors.NotFoundError(None, None, str(error)) from None

    functions.DeleteRecursively = delete_recursively


def _install_databases(mirror: Mirror) -> None:
    with contextlib.suppress(ImportError):
        import h5py

        open_hdf5 = h5py.File.__init__

        @functools.wraps(open_hdf5)
        def open_private_hdf5(file: Any, name: Any, mode: str = "r", *options: Any, **more: Any) -> None:
            write = functools.partial(mirror.to_write, keep_content=mode != "w")
            open_hdf5(file, translated(name, mirror.to_read if mode == "r" else write), mode, *options, **more)

        h5py.File.__init__ = open_private_hdf5
    with contextlib.suppress(ImportError):
        import sqlite3

        def database(path: str) -> str:
            """Only a small one is copied. A large one is data, which is read in place."""
            if path.startswith((":", "file:")) or (os.path.isfile(path) and os.path.getsize(path) > _LARGEST_COPY):
                return path
            return mirror.to_write(path)

        convert = functools.partial(translated, translate=database)
        replace_everywhere(sqlite3, "connect", with_paths(mirror, sqlite3.connect, {(0, "database"): convert}))
