"""Removes what a job has left, even where it, or an overlay, has taken the owner's rights away."""

import contextlib
import os
import shutil
import stat


def remove(path: str | os.PathLike[str]) -> None:
    """Never follows a link, since those of a mirror lead to the real files."""
    with contextlib.suppress(OSError):
        os.unlink(path)
    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):
        _unlock(os.fspath(path))
        shutil.rmtree(path, ignore_errors=True)


def _unlock(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.chmod(folder, stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                _unlock(entry.path)
