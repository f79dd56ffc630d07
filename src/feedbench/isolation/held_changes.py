"""The system calls that may change a file, and what a held one is about to do."""

import os
from typing import Literal, NamedTuple

from feedbench.isolation import libc
from feedbench.isolation.seccomp import HeldCall, Rule

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_NO_FOLLOW, _AT_REMOVE_FOLDER = 0x100, 0x200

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
    "fchdir": (_Path("enter", None, 0, follow=True),),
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


class Change(NamedTuple):
    path: str
    """A relative path starts at the caller's working folder or descriptor in /proc."""
    action: _Action
    follow: bool
    may_create: bool
    keeps_content: bool = True


def changes_of(call: HeldCall) -> list[Change]:
    return [_change_of(call, path) for path in _PATHS[call.name]]


def _change_of(call: HeldCall, path: _Path) -> Change:
    text = "" if path.text is None else call.text(path.text)
    descriptor = libc.AT_WORKING_FOLDER if path.descriptor is None else call.integer(path.descriptor)
    start = f"/proc/{call.thread}/" + ("cwd" if descriptor == libc.AT_WORKING_FOLDER else f"fd/{descriptor}")
    name, flags = os.path.join(start, text), 0 if path.flags is None else call.integer(path.flags)
    if path.action == "open":
        flags = os.O_CREAT | os.O_TRUNC if path.flags is None else flags
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return Change(name, "create", follow=False, may_create=True)
        return Change(name, "open", True, bool(flags & os.O_CREAT), keeps_content=not flags & os.O_TRUNC)
    action = "move" if path.action == "delete" and flags & _AT_REMOVE_FOLDER else path.action
    follow = not text or (path.follow and not flags & _AT_NO_FOLLOW)
    return Change(name, action, follow, may_create=action in ("create", "replace"))
