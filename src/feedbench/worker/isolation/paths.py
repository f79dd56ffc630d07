"""Maps a path that the job names to the path that it is to use."""

import os
import re

from feedbench.isolation.file_changes import SHARED_MEMORY
from feedbench.isolation.mirror_state import MirrorState, is_mirrored
from feedbench.isolation.plan import Plan, is_within

_URL = re.compile(r"(?!ram:|file:)(\w+)://")
_working_folder = os.getcwd


class _Changes:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.folders: set[str] = set()

    def add(self, name: str) -> None:
        self.names.add(name)
        self.folders.add(os.path.dirname(name))

    def affect(self, name: str) -> bool:
        """Whether reading or listing the name, which may be a pattern, meets a change."""
        if (os.path.dirname(name.partition("*")[0]) if "*" in name else name) in self.folders:
            return True
        while name and name not in self.names:
            name = name.rpartition("/")[0]
        return bool(name)


class PrivatePaths:
    """What the job writes to a URL, such as `gs://bucket/model`, goes to a local folder and is read back from there."""

    root = ""

    def __init__(self, plan: Plan) -> None:
        self.changed_folders: set[str] = set()
        """The real folders in which an entry was changed by its absolute path. Their copies are below `root`."""
        self._remote_root = os.path.join(plan.folder, "remote-files")
        self._remote = _Changes()

    def to_read(self, path: str) -> str:
        if "://" in path and _URL.match(path) and self._remote.affect(name := self._local_name(path)):
            return name
        return path

    def to_change(self, path: str) -> str:
        if not _URL.match(path):
            return path
        self._remote.add(name := self._local_name(path))
        os.makedirs(os.path.dirname(name), exist_ok=True)
        return name

    def _local_name(self, url: str) -> str:
        return self._remote_root + os.path.normpath("/" + url.replace("://", "/", 1))


class MirroredPaths(PrivatePaths):
    """Also leads each absolute path into the mirror, where a relative one is already."""

    def __init__(self, plan: Plan, state: MirrorState) -> None:
        super().__init__(plan)
        self.root = state.root
        self._state, self._changes, self._journal_end = state, _Changes(), 0
        self._stay_real = ("/dev", "/proc", "/sys", *plan.writable)
        existing = os.listdir(SHARED_MEMORY) if os.path.isdir(SHARED_MEMORY) else []
        shared = (os.path.join(SHARED_MEMORY, name) for name in existing)
        self._in_shared_memory = [] if is_within(SHARED_MEMORY, plan.writable) else list(shared)

    def to_read(self, path: str) -> str:
        if "://" in path and not path.startswith("file://"):
            return super().to_read(path)
        if not path.startswith(("/", "..", "file://")) or path.startswith(self.root):
            return path
        names, self._journal_end = self._state.changes_after(self._journal_end)
        for name in names:
            self._changes.add(name)
        full = _absolute(path)
        name = os.path.normpath(full)
        # The name may be only the start of changed files' names, as that of a checkpoint is.
        changed = os.path.dirname(name) in self._changes.folders or self._changes.affect(name)
        return self.root + full if changed and self.is_private(full) else path

    def to_change(self, path: str) -> str:
        if "://" in path and not path.startswith("file://"):
            return super().to_change(path)
        full = _absolute(path)
        if is_mirrored(full) or not self.is_private(full):
            return path
        self.changed_folders.add(os.path.dirname(os.path.normpath(full)))
        return self.root + full

    def to_enter(self, path: str) -> str:
        full = _absolute(path)
        return path if is_mirrored(full) or not self.is_private(full) else self.root + full

    def is_private(self, path: str) -> bool:
        name = os.path.normpath(path)
        if name.startswith(SHARED_MEMORY) and is_within(name, self._in_shared_memory):
            return True
        return not is_within(name, self._stay_real)


def _absolute(path: str) -> str:
    """Keeps `..`, which only the kernel can follow through links."""
    path = path.removeprefix("file://")
    return path if path.startswith("/") else os.path.join(_working_folder(), path)
