"""A private view of all files that needs no namespace.

The mirror is a folder that stands for `/`. It holds links to the real entries. Just before the job changes something,
its parent replaces the link to a folder with a folder of links, and the link to a file with a copy. The job's working
folder is in the mirror, so a relative path gives this view to code in any language.
"""

import contextlib
import errno
import os
import shutil
import stat

from feedbench.isolation import libc
from feedbench.isolation.mirror_state import LINK_MARK, MirrorState, real_entry, real_name
from feedbench.isolation.plan import Plan, is_within
from feedbench.isolation.shared_clock import SharedClock

_EXCHANGE = 2


class Mirror:
    def __init__(self, plan: Plan) -> None:
        self._state, self._clock = MirrorState(plan.folder), SharedClock(plan.folder)
        self.root = self._state.root
        self._real = ("/proc", *plan.writable)
        self._spare = os.path.join(plan.folder, "mirror-spare")
        self._changed: set[str] = set()
        os.symlink(f"{LINK_MARK}/", self.root)

    def holds(self, path: str) -> bool:
        return is_within(path, [self.root])

    def resolve(self, path: str, thread: int, follow: bool) -> str:
        """The entry that a thread's call will reach. Makes each of the mirror's folders on the way private.

        A link that stands for a real entry is not followed at the end of the path. With `follow`, other links are.
        """
        rest, current, links = [part for part in reversed(path.split("/")) if part], "/", 0
        while rest:
            part = rest.pop()
            if current == "/proc" and part in ("self", "thread-self"):
                part = str(thread)
            entry = os.path.normpath(os.path.join(current, part))
            target = self._target(entry, rest[-1] if rest else "", follow)
            if target is None:
                current = entry
            elif (links := links + 1) > libc.MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            else:
                if self.holds(entry):  # The job may later read it by the absolute path that leads through this link.
                    self.note_change(entry)
                rest += (part for part in reversed(target.split("/")) if part)
                current = "/" if target.startswith("/") else current
        return current

    def make_private(self, entry: str, content: bool = True, following: str = "") -> None:
        """If the entry is a link that stands for a real file or folder, replaces it. A device or a pipe stays.

        A folder that may be entered but not listed keeps only its entry `following`.
        """
        real = real_entry(entry)
        if real is None or not (os.path.isdir(real) or os.path.isfile(real)):
            return
        with self._clock.stopped():
            try:
                self._link_entries(real, following) if os.path.isdir(real) else self._copy(real, content)
                # Another thread of the job may be reading, so the entry must never be absent.
                libc.call("renameat2", libc.AT_WORKING_FOLDER, self._spare, libc.AT_WORKING_FOLDER, entry, _EXCHANGE)
            finally:
                shutil.rmtree(self._spare, ignore_errors=True)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._spare)

    def note_change(self, entry: str) -> None:
        if entry not in self._changed:
            self._changed.add(entry)
            self._state.add_change(real_name(entry))

    def _target(self, entry: str, following: str, follow: bool) -> str | None:
        """Where the path goes on, if the entry is a link to follow."""
        if not (following or follow) or not os.path.islink(entry):
            return None
        target = os.readlink(entry)
        if not self.holds(entry) or not target.startswith("/") or is_within(os.path.normpath(target), self._real):
            return target
        if real_entry(entry):
            if following:
                self.make_private(entry, following=following)
            return None
        os.symlink(self.root + target, self._spare)  # The job has made this link, and it leads out of the mirror.
        os.replace(self._spare, entry)
        return self.root + target

    def _copy(self, file: str, content: bool) -> None:
        shutil.copyfile(file if content else os.devnull, self._spare)
        shutil.copystat(file, self._spare)

    def _link_entries(self, real: str, following: str) -> None:
        os.mkdir(self._spare)
        if os.access(real, os.R_OK):
            entries = [(each.name, each.is_symlink()) for each in os.scandir(real)]
        else:
            path = os.path.join(real, following)
            entries = [(following, os.path.islink(path))] if following and os.path.lexists(path) else []
        for name, is_link in entries:
            path = os.path.join(real, name)
            target = os.readlink(path) if is_link else LINK_MARK + path
            if is_link and target.startswith("/") and not is_within(target, self._real):
                target = self.root + target
            os.symlink(target, os.path.join(self._spare, name))
        status = os.stat(real)
        os.chmod(self._spare, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        os.utime(self._spare, ns=(status.st_atime_ns, status.st_mtime_ns))
