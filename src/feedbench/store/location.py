"""Resolves the storage option to a folder."""

import os
import re
from pathlib import Path

from feedbench.model.errors import FeedbenchError


def storage_path(given: str, base: Path) -> Path:
    folder = given.removeprefix("file://")
    if not folder or re.match(r"[a-z+]+://", folder):
        # The value is not repeated: pytest-benchmark's Elasticsearch addresses may hold a password.
        raise FeedbenchError("the storage must be a folder, as in reports or file://reports.")
    return base / os.path.expanduser(folder)  # noqa: PTH111 (Path's own raises for an unknown user)
