"""Tells the user's code from libraries, and names its lines as the user knows them."""

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from feedbench.isolation.mirror_state import real_name
from feedbench.model.layout import is_installed
from feedbench.model.pipeline import Pipeline, Target
from feedbench.model.stages import Site

_PACKAGE = str(Path(__file__).resolve().parents[1]) + os.sep
_STANDARD_LIBRARY = str(Path(contextlib.__file__).parent)
_FRAMEWORKS = {"tensorflow", "keras", "tf_keras"}

_pipeline = Pipeline(Target(""))


def name_files_from(pipeline: Pipeline) -> None:
    global _pipeline
    _pipeline = pipeline


@functools.cache
def is_outside_frameworks(filename: str) -> bool:
    """Whether a file belongs to neither Python, TensorFlow, Keras nor feedbench."""
    if filename.startswith(("<frozen", _PACKAGE)) or "__autograph_generated" in filename:
        return False
    path = Path(filename)
    return _FRAMEWORKS.isdisjoint(path.parts[:-1]) if is_installed(path) else not filename.startswith(_STANDARD_LIBRARY)


def own_files() -> tuple[str, ...]:
    """The user's script, and each module of the user's that has been imported."""
    modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    files = (real_name(file) for file in modules if isinstance(file, str) and file.endswith(".py"))
    own = (file for file in files if is_outside_frameworks(file) and not is_installed(Path(file)))
    return tuple(dict.fromkeys((*([_pipeline.script.file] if _pipeline.script else []), *own)))


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """The callers outside the frameworks, innermost first."""
    frames = (each for each, _ in traceback.walk_stack(frame)) if frame else ()
    return (each for each in frames if is_outside_frameworks(each.f_code.co_filename))


def caller_of(frame: FrameType | None) -> FrameType | None:
    """The nearest frame of the user's own code. Installed code counts only if no other code called it."""
    callers = list(frames_from(frame))
    own = (each for each in callers if not is_installed(Path(each.f_code.co_filename)))
    return next(own, callers[0] if callers else None)


def site_of(frame: FrameType | None) -> Site | None:
    """The nearest line of the user's own code."""
    caller = caller_of(frame)
    if not caller or is_installed(Path(caller.f_code.co_filename)):
        return None
    return Site(real_name(caller.f_code.co_filename), caller.f_lineno)


def direct_site(frame: FrameType | None) -> Site | None:
    """None if a library made the call."""
    while frame and (frame.f_code.co_filename.startswith(_PACKAGE) or "/autograph/" in frame.f_code.co_filename):
        frame = frame.f_back
    return site_of(frame) if frame and caller_of(frame) is frame else None


def calling_line(frame: FrameType | None) -> str:
    caller = caller_of(frame)
    return line_name(caller.f_code.co_filename, caller.f_lineno) if caller else ""


def line_name(filename: str, line: int) -> str:
    """`train.py:12`. The name is stored in baselines, so it holds no folder above the project."""
    path = Path(real_name(filename))
    if _pipeline.relocated and path.is_relative_to(_pipeline.relocated[1]):
        path = Path(_pipeline.relocated[0], path.relative_to(_pipeline.relocated[1]))
    inside = path.is_relative_to(_pipeline.cwd) and not is_installed(path)
    return f"{path.relative_to(_pipeline.cwd) if inside else path.name}:{line}"
