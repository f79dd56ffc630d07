"""Resolves `2.22` or `tf-nightly` to today's release, so that a new patch replaces a cached environment."""

import contextlib
import re
import time
from collections.abc import Sequence
from pathlib import Path

from feedbench.environments import cache, installer
from feedbench.model.errors import InstallError
from feedbench.model.progress import ProgressCallback

TRUSTED_S = 3600


def resolve_latest(names: Sequence[str], specifier: str, cwd: Path, say: ProgressCallback) -> str | None:
    """Returns the release, or None for an exact version. If the index is unreachable, its last answer is used."""
    if re.fullmatch(r"==[^*,]+", specifier):
        return None
    cache_file = cache.folder() / f".{cache.entry_name('newest', [names, specifier])}"
    cached = None
    with contextlib.suppress(OSError, UnicodeDecodeError):
        cached = cache_file.read_text("ascii")
        if cached and time.time() - cache_file.stat().st_mtime < TRUSTED_S:
            return cached
    try:
        newest = installer.newest_of(names, specifier, cwd=cwd)
    except InstallError:
        newest = None
    if newest is None:
        if cached:
            say(f"the package index does not say what {names[0]}{specifier} is today, so it stays {cached}")
        return cached
    with contextlib.suppress(OSError):  # The build reports a cache that cannot be written.
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(str(newest), "ascii")
    return str(newest)
