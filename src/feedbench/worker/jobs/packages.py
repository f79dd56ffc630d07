"""Lists the installed packages."""

import importlib.metadata
import re
from pathlib import Path

from feedbench.model.layout import is_installed


def installed() -> tuple[dict[str, str], list[str]]:
    """The version of each package, and the names of the packages that did not come from a package index."""
    packages: dict[str, tuple[str, bool]] = {}
    for package in importlib.metadata.distributions():
        meta = package.metadata
        if "Name" in meta and "Version" in meta:  # The first on the path is the one that is imported.
            packages.setdefault(re.sub(r"[-_.]+", "-", meta["Name"]).lower(), (meta["Version"], _is_local(package)))
    names = sorted(packages)
    return {name: packages[name][0] for name in names}, [name for name in names if packages[name][1]]


def _is_local(package: importlib.metadata.Distribution) -> bool:
    if (package.read_text("INSTALLER") or "").strip() == "conda":  # Its direct_url.json names where it was built.
        return False
    in_a_checkout = not is_installed(Path(str(package.locate_file(""))))
    return in_a_checkout or package.read_text("direct_url.json") is not None
