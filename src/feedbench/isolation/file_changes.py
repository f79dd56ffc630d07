"""Decides on each system call that would change a file, where the job has a mirror in place of an overlay.

A change in the mirror is prepared and allowed. Any other change is refused and recorded, because a program may ignore
the error and go on with other data than it would have alone.
"""

import errno
import os
from typing import Literal, NamedTuple

from feedbench.isolation.mirror import Mirror
from feedbench.isolation.mirror_state import LINK_MARK, is_mirrored, real_entry
from feedbench.isolation.plan import Plan, is_within
from feedbench.isolation.removal import REAL_ENTRIES
from feedbench.isolation.seccomp import HeldCall, Rule

SHARED_MEMORY = "/dev/shm"
"""The C library makes semaphores there by absolute path. So the entries that a job makes are real, until it ends."""

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_WORKING_FOLDER, _AT_NO_FOLLOW, _AT_REMOVE_FOLDER = -100, 0x100, 0x200
_OPTIONAL = ("/var/cache",)
"""Libraries such as fontconfig try to update a cache there, and do the same without."""
_MOST_RECORDED = 100

_Action = Literal["open", "create", "delete", "move", "replace", "alter", "enter"]


class _Path(NamedTuple):
    """A path that a call takes. The numbers are the places of arguments."""

    action: _Action
    text: int | None
    descriptor: int | None = None
    flags: int | None = None
    follow: bool = False


def _altering(*names: str, text: int | None, descriptor: int | None, follow: bool) -> dict[str, tuple[_Path, ...]]:
    return dict.fromkeys(names, (_Path("alter", text, descriptor, follow=follow),))


_PATHS: dict[str, tuple[_Path, ...]] = {
    "open": (_Path("open", 0, flags=1),),
    "openat": (_Path("open", 1, 0, flags=2),),
    "creat": (_Path("open", 0),),
    "chdir": (_Path("enter", 0, follow=True),),
    **dict.fromkeys(("mkdir", "mknod"), (_Path("create", 0),)),
    **dict.fromkeys(("mkdirat", "mknodat"), (_Path("create", 1, 0),)),
    "symlink": (_Path("create", 1),),
    "symlinkat": (_Path("create", 2, 1),),
    "link": (_Path("alter", 0), _Path("create", 1)),
    "linkat": (_Path("alter", 1, 0), _Path("create", 3, 2)),
    "unlink": (_Path("delete", 0),),
    "unlinkat": (_Path("delete", 1, 0, flags=2),),
    "rmdir": (_Path("move", 0),),
    "rename": (_Path("move", 0), _Path("replace", 1)),
    **dict.fromkeys(("renameat", "renameat2"), (_Path("move", 1, 0), _Path("replace", 3, 2))),
    **_altering(
        "truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr", text=0, descriptor=None, follow=True
    ),
    **_altering("lchown", "lsetxattr", "lremovexattr", text=0, descriptor=None, follow=False),
    **_altering("fchmod", "fchown", "fsetxattr", "fremovexattr", text=None, descriptor=0, follow=True),
    **_altering("fchmodat", "futimesat", text=1, descriptor=0, follow=True),
    "fchownat": (_Path("alter", 1, 0, flags=4, follow=True),),
    "utimensat": (_Path("alter", 1, 0, flags=3, follow=True),),
}
_NEWER_CALLS = ("io_uring_setup", "openat2", "fchmodat2", "setxattrat", "removexattrat", "file_setattr")


def rules() -> list[Rule]:
    """A file that is opened only to read is not held."""
    return [
        *(
            Rule(name, path.flags, _WRITING) if path.action == "open" else Rule(name)
            for name, (path, *_) in _PATHS.items()
        ),
        *(Rule(name, absent=True) for name in _NEWER_CALLS),
    ]


class _Change(NamedTuple):
    path: str
    action: _Action
    follow: bool
    may_create: bool
    keeps_content: bool = True


class FileChanges:
    def __init__(self, plan: Plan) -> None:
        self.refused: dict[str, None] = {}
        self.mirror = Mirror(plan)
        self._writable, self._named = ("/proc", *plan.writable), plan.named
        self._in_shared_memory: set[str] = set()
        self._list_of_real_entries = os.path.join(plan.folder, REAL_ENTRIES)

    def decide(self, call: HeldCall) -> int | None:
        """Gives the answer for `Listener.answer`."""
        changes = [_change_of(call, path) for path in _PATHS[call.name]]
        if self._named and (error := self._keep_links_in_the_mirror(call, changes)):
            return error
        return next(filter(None, (self._prepare(change, call.thread) for change in changes)), None)

    def _keep_links_in_the_mirror(self, call: HeldCall, changes: list[_Change]) -> int | None:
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

    def _prepare(self, change: _Change, thread: int) -> int | None:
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

    def _may_really_change(self, entry: str, change: _Change) -> bool:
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

    def _refuse(self, entry: str, change: _Change) -> int:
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


def _change_of(call: HeldCall, path: _Path) -> _Change:
    text = "" if path.text is None else call.text(path.text)
    descriptor = _AT_WORKING_FOLDER if path.descriptor is None else call.integer(path.descriptor)
    start = f"/proc/{call.thread}/" + ("cwd" if descriptor == _AT_WORKING_FOLDER else f"fd/{descriptor}")
    name, flags = os.path.join(start, text), 0 if path.flags is None else call.integer(path.flags)
    if path.action == "open":
        flags = os.O_CREAT | os.O_TRUNC if path.flags is None else flags
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return _Change(name, "create", follow=False, may_create=True)
        return _Change(name, "open", True, bool(flags & os.O_CREAT), keeps_content=not flags & os.O_TRUNC)
    action = "move" if path.action == "delete" and flags & _AT_REMOVE_FOLDER else path.action
    follow = not text or (path.follow and not flags & _AT_NO_FOLLOW)
    return _Change(name, action, follow, may_create=action in ("create", "replace"))
