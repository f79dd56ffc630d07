"""Finds and parses the `*.xplane.pb` file that the TensorFlow and JAX profilers write."""

from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from feedbench.model.errors import FeedbenchError
from feedbench.profiler.xplane_schema import XSpace

MAX_BYTES = 512 * 2**20
"""Reading takes several times the file's size in memory; proof/capture_scaling.py measures the factor."""

_WHAT_TO_GIVE = "Give the *.xplane.pb file that the profiler wrote, or the log folder that holds it."


def find(path: Path) -> Path:
    """The profile that `path` stands for: the file itself, or the newest one anywhere below a folder."""
    return find_all(path)[-1]


def find_all(path: Path) -> list[Path]:
    """The file itself, or the profiles below a folder, oldest first. Never empty."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        problem = "is neither a file nor a folder" if path.exists() else "does not exist"
        raise FeedbenchError(f"{path} {problem}. {_WHAT_TO_GIVE}")
    profiles = [file for file in path.rglob("*.xplane.pb") if file.is_file()]
    if not profiles:
        raise FeedbenchError(
            f"{path} holds no *.xplane.pb profile. "
            "Record one between tf.profiler.experimental.start(folder) and stop()."
        )
    # The profiler names its folders by date, which settles ties between files that were copied together.
    return sorted(profiles, key=lambda file: (file.stat().st_mtime_ns, file))


def load(path: Path) -> Any:
    """The XSpace message of a profile, or of the newest profile in a log folder."""
    file = find(path)
    space = XSpace()
    try:
        space.ParseFromString(_read(file))
    except (DecodeError, UnicodeDecodeError):
        raise FeedbenchError(
            f"{file} is cut short, damaged or not a TensorFlow profile. Copy or record it again. {_WHAT_TO_GIVE}"
        ) from None
    # Other protobuf files, such as a GraphDef, can parse without an error.
    if not any(plane.name.startswith(("/host:", "/device:")) for plane in space.planes):
        raise FeedbenchError(f"{file} is not a TensorFlow profile: it describes no host or device. {_WHAT_TO_GIVE}")
    return space


def stat_value(plane: Any, stat: Any) -> str | int | float | bytes | None:
    """A stat's value. Text is held either in place or as a reference into the plane's table of stat names."""
    field = stat.WhichOneof("value")
    if field != "ref_value":
        return getattr(stat, field) if field else None
    # Indexing a protobuf map with an unknown key would add it, and raises past the range of int64.
    known = stat.ref_value < 2**63 and stat.ref_value in plane.stat_metadata
    return plane.stat_metadata[stat.ref_value].name if known else None


def _read(file: Path) -> bytes:
    try:
        size = file.stat().st_size
        if size > MAX_BYTES:
            raise FeedbenchError(
                f"{file} is {size / 2**20:,.0f} MiB, and profiles are read up to {MAX_BYTES // 2**20} MiB. "
                "Profile fewer steps."
            )
        if size == 0:
            raise FeedbenchError(f"{file} is empty. Record it again, and let the profiler stop before the job exits.")
        return file.read_bytes()
    except OSError as error:
        raise FeedbenchError(f"{file} cannot be read: {error.strerror}. Check its permissions and disk.") from None
