"""Tells feedbench's files from other people's. A folder named `reports` usually holds both."""

import contextlib
import json
import re
from collections.abc import Callable
from pathlib import Path

from feedbench.model.errors import FeedbenchError

ENVELOPE_KEY = "feedbench"
"""Where a saved run, which is pytest-benchmark JSON, holds the result document."""
MAX_BYTES = 256 * 2**20

_BLOCK, _OVERLAP = 2**20, 256
_OUR_OPENING = re.compile(
    rf'\{{\s*(?:"{ENVELOPE_KEY}"\s*:\s*\{{\s*(?:$|"format")|"format"\s*:\s*[0-9]+\s*,\s*"suite"\s*:\s*\{{\s*"size")'
)
_KEYS = frozenset(re.compile(rf'"{key}"\s*:') for key in ("format", "suite", "hardware", "started", "cases"))


def holds_a_run(path: Path) -> bool:
    """Whether feedbench wrote this JSON file, even if it is now cut short or has its keys sorted. Nothing is parsed."""
    with contextlib.suppress(OSError):
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            encoding = json.detect_encoding(stream.read(4))
        with path.open(encoding=encoding, errors="replace") as text:
            block = text.read(_BLOCK).lstrip("\N{BYTE ORDER MARK} \t\r\n")
            if _OUR_OPENING.match(block):
                return True
            unseen = _KEYS if block.startswith("{") and path.stat().st_size <= MAX_BYTES else None
            while unseen:
                unseen = frozenset(key for key in unseen if not key.search(block))
                if not (following := text.read(_BLOCK)):
                    break
                block = block[-_OVERLAP:] + following
            return unseen == frozenset()
    return False


def own_place(usual: Path, is_ours: Callable[[Path], bool]) -> Path:
    """Return `usual`, or a second name if somebody else's file is there.

    Once the second name is in use it stays in use, so that two of our files never compete.
    """
    second = usual.with_name(f".feedbench{usual.name}" if usual.name.startswith(".") else f"feedbench-{usual.name}")
    try:
        if second.exists() and is_ours(second):
            return second
        if not usual.exists() or is_ours(usual):
            return usual
        if not second.exists():
            return second
    except OSError as error:
        raise FeedbenchError(f"cannot read {usual}: {error.strerror}. Fix that, or name another storage.") from None
    raise FeedbenchError(f"feedbench wrote neither {usual} nor {second}, and needs one name. Name another storage.")


def displacement_note(usual: Path, used: Path) -> list[str]:
    return [] if used == usual else [f"{usual.name} is not feedbench's, so {used} is written in its place."]
