"""Decides on each system call that would change a file, where the job has a mirror in place of an overlay.

A change in the mirror is prepared and allowed. Any other change is refused and recorded, because a program may ignore
the error and go on with other data than it would have alone.
"""

import errno
import os

from feedbench.isolation.held_changes import Change, changes_of
from feedbench.isolation.mirror import Mirror
from feedbench.isolation.mirror_state import LINK_MARK, is_mirrored, real_entry
from feedbench.isolation.plan import Plan, is_within
from feedbench.isolation.removal import REAL_ENTRIES
from feedbench.isolation.seccomp import HeldCall

SHARED_MEMORY = "/dev/shm"
"""The C library makes semaphores there by absolute path. So the entries that a job makes are real, until it ends."""

_OPTIONAL = ("/var/cache",)
"""Libraries such as fontconfig try to update a cache there, and do the same without."""
_MOST_RECORDED = 100


class FileChanges:
    def __init__(self, plan: Plan) -> None:
        self.refused: dict[str, None] = {}
        self.mirror = Mirror(plan)
        self._writable, self._named = ("/proc", *plan.writable), plan.named
        self._in_shared_memory: set[str] = set()
        self._list_of_real_entries = os.path.join(plan.folder, REAL_ENTRIES)

    def decide(self, call: HeldCall) -> int | None:
        """Gives the answer for `Listener.answer`."""
        changes = changes_of(call)
        if self._named and (error := self._keep_links_in_the_mirror(call, changes)):
            return error
        return next(filter(None, (self._prepare(change, call.thread) for change in changes)), None)

    def _keep_links_in_the_mirror(self, call: HeldCall, changes: list[Change]) -> int | None:
        """In a writable folder, a mirror's link would lead to the original, or to nothing once the worker has ended."""
        first, last = (self.mirror.resolve(each.path, call.thread, False) for each in (changes[0], changes[-1]))
        if changes[0].action in ("delete", "move") and real_entry(first) in self._named:
            return errno.EBUSY  # As in a namespace, where it is a mount.
        if not is_within(last, self._named):
            return None
        if call.name.startswith("symlink"):
            target = call.text(0)
            if target.startswith(f"{LINK_MARK}/") or is_mirrored(target):
                self.refused[last] = None
                return errno.EACCES
        elif self.mirror.holds(first):
            return errno.EXDEV
        return None

    def _prepare(self, change: Change, thread: int) -> int | None:
        if change.action == "create" and os.path.lexists(change.path):
            return errno.EEXIST
        entry = self.mirror.resolve(change.path, thread, change.follow)
        if self.mirror.holds(entry):
            is_entry_only = change.action in ("move", "replace") and not os.path.isdir(entry)
            if change.action != "delete" and not is_entry_only:
                self.mirror.make_private(entry, change.keeps_content)
            if change.action != "enter":
                self.mirror.note_change(entry)
            return None
        if change.action == "enter" or self._may_really_change(entry, change):
            return None
        return self._refuse(entry, change)

    def _may_really_change(self, entry: str, change: Change) -> bool:
        exists = os.path.lexists(entry)
        if is_within(entry, self._writable) or (entry.endswith(" (deleted)") and not exists):
            return True
        if change.action == "open" and exists and not (os.path.isfile(entry) or os.path.isdir(entry)):
            return True  # A device or a pipe.
        if os.path.dirname(entry) == SHARED_MEMORY and change.may_create and not exists:
            self._in_shared_memory.add(entry)
            with open(self._list_of_real_entries, "ab") as entries:
                entries.write(os.fsencode(entry) + b"\0")
        return "/".join(entry.split("/")[:4]) in self._in_shared_memory

    def _refuse(self, entry: str, change: Change) -> int:
        """A call that would also have failed alone is not recorded."""
        places = (entry, self.mirror.root + entry)
        if not change.may_create and not any(map(os.path.lexists, places)):
            return errno.ENOENT
        folders = [folder for folder in map(os.path.dirname, places) if os.path.isdir(folder)]
        if not folders:
            return errno.ENOENT
        in_place = change.action in ("open", "alter") and os.path.exists(entry)
        allowed_alone = os.access(entry if in_place else folders[0], os.W_OK) or (
            change.action == "alter" and in_place and os.stat(entry).st_uid == os.geteuid()
        )
        is_device = is_within(entry, ("/dev", "/sys")) and not is_within(entry, [SHARED_MEMORY])
        if allowed_alone and not is_device and not is_within(entry, _OPTIONAL) and len(self.refused) < _MOST_RECORDED:
            self.refused[entry] = None
        return errno.EACCES
