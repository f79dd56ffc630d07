"""The cache of environments and exported commits.

An entry is built under a temporary name and renamed when complete, so every entry with a final name is usable.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from feedbench.model.errors import FeedbenchError
from feedbench.model.layout import CACHE_RECORD
from feedbench.model.progress import ProgressCallback

_NAME = r"[a-z0-9.-]+-[0-9a-f]{10}"
_UNFINISHED = re.compile(rf"({_NAME})\.unfinished-[0-9a-f]{{32}}")


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    kind: str
    description: str
    created: str


def folder() -> Path:
    if chosen := os.environ.get("FEEDBENCH_CACHE"):
        return Path(chosen).expanduser().absolute() / "envs"
    xdg = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (xdg if xdg.is_absolute() else Path.home() / ".cache") / "feedbench" / "envs"


def entry_name(title: str, identity: Any) -> str:
    """A readable name that differs whenever `identity`, a JSON value, does."""
    readable = re.sub(r"[^a-z0-9.]+", "-", title.lower())[:40].strip("-.")
    return f"{readable}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:10]}"


def obtain(name: str, *, kind: str, needs: str, fill: Callable[[Path], str], say: ProgressCallback) -> Path:
    """Returns an entry's folder. If it lacks the path `needs`, `fill` builds it and returns a description."""
    path = folder() / name

    def usable() -> bool:
        return _read(path) is not None and (path / needs).exists()

    try:
        if usable():
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(name, say):
            if not usable():
                _make(path, kind, fill)
    except OSError as error:
        raise FeedbenchError(
            f"cannot write to the cache at {path.parent}: {error.strerror or error}. "
            "Make room with `feedbench envs clear`, or set FEEDBENCH_CACHE to another folder."
        ) from None
    return path


def entries() -> list[Entry]:
    return [entry for path in _children() if (entry := _read(path))]


def unfinished() -> set[str]:
    """The names of entries that are being built, or whose build was killed."""
    return {match[1] for path in _children() if (match := _UNFINISHED.fullmatch(path.name))}


def remove(name: str) -> bool:
    """Deletes an entry and the leftovers of killed jobs. Returns False if a job is building the entry."""
    try:
        with _lock(name).acquire(timeout=0):
            _discard(folder() / name)
    except Timeout:
        return False
    return True


def size_bytes(entry: Entry) -> int:
    total = 0
    for parent, _, files in os.walk(entry.path):
        for file in files:
            with suppress(FileNotFoundError):
                total += Path(parent, file).lstat().st_size
    return total


def _make(path: Path, kind: str, fill: Callable[[Path], str]) -> None:
    _discard(path)
    if os.path.lexists(path):
        raise FeedbenchError(f"{path} is in the way, and has no record that feedbench made it. Move or delete it.")
    staging = _temporary_name(path)
    try:
        staging.mkdir()
        description = fill(staging)
        created = datetime.now(timezone.utc).isoformat(timespec="seconds")
        record = {"kind": kind, "description": description, "created": created}
        (staging / CACHE_RECORD).write_text(json.dumps(record), encoding="utf-8")
        staging.rename(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _discard(path: Path) -> None:
    # Rename first, so that an interrupted deletion leaves nothing that looks complete.
    if _read(path):
        path.rename(_temporary_name(path))
    for other in _children():
        if (match := _UNFINISHED.fullmatch(other.name)) and match[1] == path.name:
            shutil.rmtree(other, ignore_errors=True)


def _temporary_name(path: Path) -> Path:
    # The name is unique, because the installer of a killed job may still be writing to its folder.
    return path.with_name(f"{path.name}.unfinished-{uuid.uuid4().hex}")


def _children() -> list[Path]:
    return sorted(folder().iterdir()) if folder().is_dir() else []


def _read(path: Path) -> Entry | None:
    if path.is_symlink() or not re.fullmatch(_NAME, path.name):
        return None
    try:
        record = json.loads((path / CACHE_RECORD).read_bytes())
        return Entry(path.name, path, str(record["kind"]), str(record["description"]), str(record["created"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _lock(name: str) -> FileLock:
    return FileLock(folder() / f".{name}.lock")


@contextmanager
def _locked(name: str, say: ProgressCallback) -> Iterator[None]:
    lock = _lock(name)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"waiting for another job that is making {name}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
