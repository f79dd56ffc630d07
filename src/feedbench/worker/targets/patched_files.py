"""Runs the user's code with a patch applied, although the files on disk stay as they are."""

import io
import linecache
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from typing import Any

from feedbench.isolation.mirror_state import real_name
from feedbench.observer import patching

_texts: dict[str, bytes] = {}


def use(texts: Mapping[str, str]) -> None:
    """`texts` holds the new bytes of each file by its path, as UTF-8 with surrogate escapes."""
    _texts.update({path: text.encode("utf-8", "surrogateescape") for path, text in texts.items()})

    def patched_code(get_code: Any, loader: Any, name: str) -> Any:
        text = _texts.get(real_name(loader.path))
        return get_code(loader, name) if text is None else loader.source_to_code(text, loader.path)

    def patched_lines(update_cache: Any, file: str, *more: Any) -> list[str]:
        """AutoGraph and tracebacks read the source through this."""
        if (text := _texts.get(real_name(file))) is None:
            return update_cache(file, *more)
        linecache.cache[file] = (len(text), None, lines := io.StringIO(decode_source(text)).readlines(), file)
        return lines

    sys.meta_path.append(_NewFiles())
    patching.wrap(SourceFileLoader, "get_code", patched_code)
    patching.wrap(linecache, "updatecache", patched_lines)


class _NewFiles:
    """Imports the files that the patch adds."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        paths = (real_name(str(Path(folder, f"{name}.py").absolute())) for folder in sys.path)
        return next((spec_from_file_location(name, path) for path in paths if path in _texts), None)


def content_of(path: Path) -> bytes:
    return _texts[str(path)] if str(path) in _texts else path.read_bytes()
