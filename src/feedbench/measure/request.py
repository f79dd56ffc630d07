"""One case to measure, and the checks that need no worker."""

import hashlib
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.model.errors import FeedbenchError
from feedbench.model.layout import is_installed, project_of
from feedbench.model.pipeline import LOOPS, Pipeline
from feedbench.model.quantities import parse_duration
from feedbench.model.runs import Case

Target = str | Callable[..., Any]

_MODULE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")
_LONGEST_STEP_S = 60.0
_ARGUMENTS = ("input", "model", "loop", "steps", "batch_size", "step_time_s", "params", "model_params")


@dataclass(frozen=True)
class Request:
    case: Case
    """The case's id, and the other fields that are known before measuring."""
    pipeline: Pipeline
    built_in: bool = False
    examples: int | None = None
    """The number of examples in the case's workload."""
    needs: tuple[str, ...] = ()
    shows_images: bool = False

    def digest(self, project: Path) -> str:
        """A hash of the arguments that does not depend on the project's location."""
        asked = json.dumps({name: getattr(self.pipeline, name) for name in _ARGUMENTS}, sort_keys=True)
        return hashlib.sha256(asked.replace(json.dumps(f"{project}{os.sep}")[:-1], '"').encode()).hexdigest()[:16]


def pipeline_from(
    input: Target,
    *,
    base: Path,
    model: Target | None = None,
    loop: str = "fit",
    steps: int | None = None,
    batch_size: int | None = None,
    step_time: str | float | None = None,
    params: Mapping[str, Any] | None = None,
) -> Pipeline:
    """Validates the arguments. Paths are relative to `base`, and the worker keeps this process's working folder."""
    if loop not in LOOPS:
        raise FeedbenchError(f"there is no loop {loop!r}. Use one of {', '.join(LOOPS)}.")
    for name, count in (("steps", steps), ("batch_size", batch_size)):
        if count is not None and (isinstance(count, bool) or not isinstance(count, int) or count < 1):
            raise FeedbenchError(f"{name} must be a whole number of 1 or more, not {count!r}.")
    step_time_s = None if step_time is None else parse_duration(step_time, "step time")
    if step_time_s is not None and model is not None:
        raise FeedbenchError("a step time stands in for a model. Give one or the other.")
    if step_time_s is not None and not 0 < step_time_s <= _LONGEST_STEP_S:
        raise FeedbenchError(f"the step time must be above 0 and at most {_LONGEST_STEP_S:g} s. Write it as in 12ms.")
    return Pipeline(
        input=_target(input, base),
        model=None if model is None else _target(model, base),
        loop=loop,
        steps=steps,
        batch_size=batch_size,
        step_time_s=step_time_s,
        params=_json_params(params),
        cwd=str(Path.cwd()),
        import_paths=_import_paths(base),
    )


def _import_paths(base: Path) -> tuple[str, ...]:
    """The worker's import paths, including project folders added by pytest's `pythonpath` or an editable install."""
    project = project_of(base)
    environments = [Path(each) for each in (sys.prefix, sys.base_prefix) if project in Path(each).parents]
    added = [
        path
        for path in map(Path, sys.path)
        if project in path.parents
        and not is_installed(path.relative_to(project))
        and not any(map(path.is_relative_to, environments))
    ]
    return tuple(str(path) for path in dict.fromkeys((base, project, project / "src", *added)) if path.is_dir())


def _target(given: Target, base: Path) -> str:
    if callable(given):
        name = getattr(given, "__qualname__", "")
        if not (inspect.isfunction(given) and name.isidentifier()):
            raise FeedbenchError(
                f"{name or type(given).__name__} cannot be found again in a worker, as a lambda, closure or method "
                "cannot. Use a top-level function, and pass values with params=."
            )
        return f"{Path(inspect.getfile(inspect.unwrap(given))).absolute()}:{name}"
    where, _, name = given.strip().replace("::", ":").rpartition(":") if isinstance(given, str) else ("", "", "")
    if not where or not name.isidentifier():
        shown = repr(given) if isinstance(given, str | Path) else f"a {type(given).__name__}"
        raise FeedbenchError(f'{shown} names no function. Write "file.py:function" or "package.module:function".')
    if not where.endswith(".py") and _MODULE.fullmatch(where):
        return f"{where}:{name}"
    path = Path(os.path.normpath(base / os.path.expanduser(where)))  # noqa: PTH111 - Path.expanduser may raise.
    if not (where.endswith(".py") and os.path.isfile(path)):  # noqa: PTH113 - Path.is_file may raise.
        raise FeedbenchError(f"there is no Python file {path}. The path is relative to {base}.")
    return f"{path}:{name}"


def _json_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    if params is None:
        return {}
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise FeedbenchError('params must map names to values, as in params={"rows": 1000}.')

    def as_json(value: object) -> str:
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        raise FeedbenchError(f"params travel as JSON, and a {type(value).__name__} cannot. Build it in the function.")

    try:
        return json.loads(json.dumps(dict(params), default=as_json))
    except (TypeError, ValueError) as error:
        raise FeedbenchError(f"params travel as JSON: {error}.") from None
