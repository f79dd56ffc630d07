"""Writes files atomically, and reads JSON even after an editor has changed its encoding."""

import contextlib
import json
import os
import re
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Run
from feedbench.store.document import Damaged, from_document, to_document
from feedbench.store.ownership import ENVELOPE_KEY, MAX_BYTES, holds_a_run

UNFINISHED = ".feedbench-*.tmp"

_ALWAYS_PARSED_BYTES = 2**20
"""Parsing takes up to 30 times a file's size in memory, so a larger file must first look like a run."""


class ForeignRun(FeedbenchError):
    """A valid pytest-benchmark file that feedbench did not write. A store may be shared with such runs."""


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def write_run(path: Path | None, run: Run) -> None:
    """Write the result document, where a path is given."""
    if path:
        write_json(path, to_document(run))


def write_text(path: Path, text: str, errors: str = "backslashreplace") -> None:
    path, content = Path(path), text.encode("utf-8", errors)
    try:
        if (descriptor := _descriptor(path)) is not None:
            sys.stdout.flush()
            with os.fdopen(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
        elif path.exists() and not path.is_file():
            path.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise cannot_write(path, error) from None


def check_writable(path: Path | None) -> None:
    """Raise if `write_text` could not write `path`, where one is given. Creates no file or folder."""
    if not path:
        return
    path = Path(path)
    try:
        if (descriptor := _descriptor(path)) is not None:
            os.fstat(descriptor)
        elif path.is_dir():
            raise FeedbenchError(f"cannot write {path}: it is a folder. Name a file.")
        elif path.is_file() or not path.exists():
            folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
            if not folder.is_dir():
                raise FeedbenchError(f"cannot write {path}: {folder} is not a folder. Choose another place.")
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> FeedbenchError:
    return FeedbenchError(f"cannot write {path}: {error.strerror or error}. Fix that, or choose another place.")


def read_json(path: Path) -> Any:
    content = bytearray()
    try:
        with Path(path).open("rb") as stream:
            while len(content) <= MAX_BYTES and (block := stream.read(2**20)):
                content += block
    except OSError as error:
        raise FeedbenchError(f"cannot read {path}: {error.strerror or error}.") from None
    if len(content) > MAX_BYTES:
        raise FeedbenchError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the limit for a JSON file.")
    try:
        text = decode_text(bytes(content))
        if text and not text.isspace():
            return json.loads(text)
        problem = "it is empty"
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not {error.encoding.upper()} text"
    except json.JSONDecodeError as error:
        problem = f"it is not JSON at line {error.lineno}, column {error.colno} ({error.msg.removesuffix(' at')})"
    except (RecursionError, ValueError):
        problem = "it is nested too deeply, or holds a number of thousands of digits"
    raise Damaged(path, problem)


def decode_text(content: bytes, errors: str = "strict") -> str:
    """JSON starts with ASCII, so its first bytes show the encoding even without a byte order mark."""
    return content.decode(json.detect_encoding(content), errors).lstrip("\N{BYTE ORDER MARK}")


def read_run(path: Path) -> Run:
    """Read a saved run, a baseline or a result document."""
    try:
        return from_document(read_document(path), str(path))
    except Damaged as error:
        if holds_a_run(path):
            raise
        raise FeedbenchError(  # Never advise deleting somebody else's file.
            f"{path} is not a run of feedbench: {error.problem}. Name a saved run, or the file of --feedbench-json."
        ) from None


def read_leading_document(path: Path) -> Any:
    """Parse only the result document at the start of a saved run, and skip pytest-benchmark's part."""
    opening = f'{{\n"{ENVELOPE_KEY}": '
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.stat().st_size <= MAX_BYTES and (text := path.read_text("utf-8")).startswith(opening):
            return json.JSONDecoder().raw_decode(text, len(opening))[0]
    return read_document(path)


def read_document(path: Path) -> Any:
    with contextlib.suppress(OSError):  # `read_json` reports the error.
        if _ALWAYS_PARSED_BYTES < path.stat().st_size <= MAX_BYTES and not holds_a_run(path):
            raise Damaged(path, "it lacks the keys of a result document")
    data = read_json(path)
    if isinstance(data, dict) and ENVELOPE_KEY in data:
        return data[ENVELOPE_KEY]
    if isinstance(data, dict) and "benchmarks" in data and "format" not in data:
        raise ForeignRun(
            f"{path} was saved by pytest-benchmark alone, so it holds no metrics to judge. "
            "Open it with `pytest-benchmark compare`, or measure again with feedbench."
        )
    return data


def _descriptor(path: Path) -> int | None:
    """Opening or replacing /dev/stdout would wipe the file that the shell has redirected it to."""
    if numbered := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,6})", str(path)):
        return int(numbered[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not from tempfile, whose files only their owner can read.
    temporary = path.with_name(UNFINISHED.replace("*", uuid.uuid4().hex))
    try:
        with temporary.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(OSError):
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    # The new name lasts through a power cut only once its folder is synced, which some network disks refuse.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
