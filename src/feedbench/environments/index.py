"""Passes pip's package index on to uv, which does not read pip's settings."""

import configparser
import os
import re
import sys
from pathlib import Path

_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE")
_UV_SETTING = re.compile(r"^\s*(\[\[(tool\.uv\.)?index\]\]|(no-index|index-url|index)\s*=)", re.MULTILINE)


def index_variables(cwd: Path) -> dict[str, str]:
    """The environment variables to add for uv. An index that is configured for uv takes precedence."""
    url = os.environ.get("PIP_INDEX_URL") or _configured_for_pip()
    return {"UV_DEFAULT_INDEX": url} if url and not _configured_for_uv(cwd) else {}


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _configured_for_pip() -> str | None:
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return None
    weakest_first = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip" / "pip.conf",
        _user_folder() / "pip" / "pip.conf",
        Path(sys.prefix, "pip.conf"),
        Path(chosen),
    ]
    settings = configparser.RawConfigParser(strict=False)
    try:
        settings.read(weakest_first, encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError):
        return None
    urls = (
        settings.get(part, key, fallback="") for part in ("install", "global") for key in ("index-url", "index_url")
    )
    return next(filter(None, urls), None)


def _configured_for_uv(cwd: Path) -> bool:
    if any(os.environ.get(name) for name in _UV_VARIABLES):
        return True
    files = [parent / name for parent in (cwd, *cwd.parents) for name in ("uv.toml", "pyproject.toml")]
    files += [_user_folder() / "uv" / "uv.toml", Path("/etc/uv/uv.toml")]
    return any(_UV_SETTING.search(file.read_text("utf-8", "replace")) for file in files if os.access(file, os.R_OK))
