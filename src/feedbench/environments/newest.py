"""Which release `2.22` or `tf-nightly` means today, so that a cached environment does not outlive a new patch."""

import contextlib
import re
import time
from collections.abc import Sequence
from pathlib import Path

from feedbench.environments import cache, installer
from feedbench.environments.errors import InstallError
from feedbench.model.progress import ProgressCallback

TRUSTED_S = 3600


def meant_by(names: Sequence[str], specifier: str, cwd: Path, say: ProgressCallback) -> str | None:
    """None for an exact version. Where the index cannot be reached, its last answer stands."""
    if re.fullmatch(r"==[^*,]+", specifier):
        return None
    note = cache.folder() / f".{cache.entry_name('newest', [names, specifier])}"
    known = None
    with contextlib.suppress(OSError, UnicodeDecodeError):
        known = note.read_text("ascii")
        if known and time.time() - note.stat().st_mtime < TRUSTED_S:
            return known
    try:
        versions = (installer.newest(name + specifier, *installer.ANY_PYTHON, cwd=cwd) for name in names)
        newest = next(filter(None, versions), None)
    except InstallError:
        newest = None
    if newest is None:
        if known:
            say(f"the package index does not say what {names[0]}{specifier} is today, so it stays {known}")
        return known
    with contextlib.suppress(OSError):  # Building says so, if the cache cannot be written.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(str(newest), "ascii")
    return str(newest)
