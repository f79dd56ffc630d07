"""Reads a run's suite and hardware from the start of its file, to skip other tracks' runs cheaply."""

import json
import re
from pathlib import Path
from typing import Any

from feedbench.model.runs import Hardware, Suite
from feedbench.store.document import key_from_document
from feedbench.store.files import decode_text
from feedbench.store.ownership import ENVELOPE_KEY

_HEAD_BYTES = 8192
_ENVELOPE = re.compile(rf'\s*\{{\s*"{ENVELOPE_KEY}"\s*:')
_MEMBER = re.compile(r'\s*[{,]\s*"(format|suite|hardware)"\s*:\s*')
_DECODER = json.JSONDecoder()


def peek_key(path: Path) -> tuple[Suite, Hardware] | None:
    """None if the keys are not at the start, as after a tool has sorted them. Then read the whole file."""
    head: dict[str, Any] = {}
    try:
        with path.open("rb") as stream:
            text = decode_text(stream.read(_HEAD_BYTES), "replace")
        position = envelope.end() if (envelope := _ENVELOPE.match(text)) else 0
        while member := _MEMBER.match(text, position):
            head[member[1]], position = _DECODER.raw_decode(text, member.end())
    except (OSError, ValueError, RecursionError):
        return None
    return key_from_document(head)
