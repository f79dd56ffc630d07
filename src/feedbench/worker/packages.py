"""The packages of this environment."""

import importlib.metadata
import re
from pathlib import Path

from feedbench.model.layout import is_installed


def installed() -> tuple[dict[str, str], list[str]]:
    """Every version by name, and the names of those that came from no package index."""
    found: dict[str, tuple[str, bool]] = {}
    for each in importlib.metadata.distributions():
        meta = each.metadata
        if "Name" in meta and "Version" in meta:  # The first on the path is the one that is imported.
            found.setdefault(re.sub(r"[-_.]+", "-", meta["Name"]).lower(), (meta["Version"], _is_local(each)))
    return {name: found[name][0] for name in sorted(found)}, [name for name in sorted(found) if found[name][1]]


def _is_local(package: importlib.metadata.Distribution) -> bool:
    if (package.read_text("INSTALLER") or "").strip() == "conda":  # Its direct_url.json names where it was built.
        return False
    in_a_checkout = not is_installed(Path(str(package.locate_file(""))))
    return in_a_checkout or package.read_text("direct_url.json") is not None
