"""Turns pytest's options into settings, and rejects invalid ones before anything is measured."""

import contextlib
import json
import math
import os
import re
import shutil
import sys
from pathlib import Path
from typing import cast, get_args

import pytest

from feedbench.compare.judge.limits import Limit, parse_limits
from feedbench.compare.settings import REQUIRABLE, ReferenceSide, Settings
from feedbench.model.errors import FeedbenchError
from feedbench.model.findings import parse_codes
from feedbench.model.metrics import CALL_TIMES, TIMES
from feedbench.model.quantities import parse_duration
from feedbench.model.runs import Size, Suite
from feedbench.model.side import Side
from feedbench.plugin.against import BASELINE, against_of, side_folder
from feedbench.plugin.expectation import storage_of, typed_options
from feedbench.plugin.pytest_benchmark_compat import PytestBenchmarkAdapter
from feedbench.plugin.selection import shard_of
from feedbench.process.pool import MOST_DEVICES
from feedbench.process.worker_handle import Timeout
from feedbench.store.files import check_writable
from feedbench.store.names import check_name

MOST_PROCESSES = 200


def settings_from(config: pytest.Config, adapter: PytestBenchmarkAdapter, project: Path) -> Settings:
    option, here = config.option, config.invocation_params.dir
    time_limits = adapter.time_limits()
    time_limit = min(time_limits.values(), default=None)
    limits = (
        *parse_limits(_configured_limits(config), "feedbench_limits"),
        *(Limit("*", name, time_limit) for name in TIMES if time_limit is not None),
        *(Limit("*", CALL_TIMES[statistic], fraction) for statistic, fraction in time_limits.items()),
        *parse_limits(option.feedbench_limit, "--feedbench-limit"),
    )
    require = frozenset(word for text in option.feedbench_require for word in text.replace(",", " ").split())
    if unknown := require - set(REQUIRABLE):
        raise FeedbenchError(f"--feedbench-require: there is no {min(unknown)!r}. Use {', '.join(REQUIRABLE)}.")
    if adapter.compare == "":
        raise FeedbenchError("--benchmark-compare= names no run. Give one, or leave out the = for the baseline.")
    must_compare = bool(require & {"baseline", "verdict"})
    if adapter.disabled and must_compare:
        raise FeedbenchError(
            "--feedbench-require needs a comparison, and benchmarks are disabled. Add --benchmark-enable."
        )
    if adapter.skipped and must_compare:
        raise FeedbenchError("--feedbench-require needs a comparison, and --benchmark-skip skips every case. Drop one.")
    typed_compare = "--benchmark-compare" in typed_options(config)
    if option.feedbench_turns and (option.feedbench_python or option.benchmark_save or typed_compare):
        raise FeedbenchError(
            "sides are judged against each other, so --benchmark-compare and --benchmark-save do not apply, "
            "and their Python is given with --python, before the --."
        )
    if option.benchmark_save:
        check_name(option.benchmark_save)
    outputs = [here / path if path else None for path in (option.feedbench_json, option.benchmark_json)]
    for path in filter(None, outputs):
        check_writable(path)
    side = against_of(config, adapter)
    confirm = option.feedbench_confirm or side == BASELINE
    compare = bool(adapter.compare or time_limit is not None or confirm or must_compare)
    suite = suite_of(option.feedbench_size, option.feedbench_scale, option.feedbench_devices, option.feedbench_track)
    return Settings(
        storage=storage_of(config, adapter, suite),
        project=project,
        suite=suite,
        python=find_python(option.feedbench_python, here),
        compare=compare and not adapter.disabled,
        against=adapter.compare if isinstance(adapter.compare, str) else None,
        save=None if adapter.disabled else option.benchmark_save,
        autosave=bool(option.benchmark_autosave) and not adapter.disabled,
        disabled=adapter.disabled,
        require=require,
        fail_on=parse_codes(option.feedbench_fail_on, "--feedbench-fail-on"),
        limits=limits,
        processes=_count(option.feedbench_processes, "processes", MOST_PROCESSES),
        budget_s=None if option.feedbench_budget is None else parse_duration(option.feedbench_budget, "the budget"),
        timeout=Timeout(_seconds(option.feedbench_timeout, "timeout") or Timeout().seconds),
        read_budget_s=_seconds(option.feedbench_read_budget, "read-budget"),
        confirm=confirm,
        interleave_every_case=side == BASELINE,
        captures=here / option.feedbench_captures if option.feedbench_captures else None,
        shard=shard_of(config),
        json=outputs[0],
        benchmark_json=outputs[1],
        sides=_sides(option.feedbench_turns),
        reference_side=ReferenceSide(side, side_folder(side, here, project)) if side and side != BASELINE else None,
    )


def suite_of(size: str | None, scale: str | None, devices: str | None, track: str | None) -> Suite:
    if size is not None and size not in get_args(Size):
        raise FeedbenchError(f"--feedbench-size: there is no size {size!r}. Use {', '.join(get_args(Size))}.")
    try:
        factor = float((scale or "1").strip().removesuffix("x"))
    except ValueError:
        factor = math.nan
    if not 1e-6 <= factor <= 1e6:
        raise FeedbenchError(f"--feedbench-scale: {scale!r} is no factor above 0 and up to a million. Write 4 or 0.5.")
    if track and not (track.isprintable() and len(track) <= 100):
        raise FeedbenchError("--feedbench-track: a name has at most 100 printable characters, as in tf2.19.")
    return Suite(cast(Size, size or "quick"), factor, _count(devices, "devices", MOST_DEVICES) or 1, track or None)


def find_python(given: str | None, here: Path) -> str:
    """Finds Python from a path, virtual environment or command. Symlinks stay: a venv's Python is one."""
    if not given:
        return sys.executable
    path = here / os.path.expanduser(given)  # noqa: PTH111 - Path's own may raise.
    if python := shutil.which(path / "bin" / "python") or shutil.which(path) or shutil.which(given):
        return str(Path(python).absolute())
    raise FeedbenchError(f"there is no Python at {given}. Give the path of one that has TensorFlow.")


def _configured_limits(config: pytest.Config) -> list[str]:
    """A TOML file can hold values of any type."""
    with contextlib.suppress(TypeError, ValueError):
        if all(isinstance(line, str) for line in config.getini("feedbench_limits")):
            return config.getini("feedbench_limits")
    raise FeedbenchError(f'feedbench_limits in {config.inipath} must be a list of text, as in ["time=15%"].')


def _count(given: str | None, name: str, most: int) -> int | None:
    if given is not None and not (re.fullmatch(r"\s*[0-9]{1,6}\s*", given) and 1 <= int(given) <= most):
        raise FeedbenchError(f"--feedbench-{name}: {given!r} is not a whole number from 1 to {most}.")
    return None if given is None else int(given)


def _seconds(given: str | None, name: str) -> float | None:
    seconds = None if given is None else parse_duration(given, f"--feedbench-{name}")
    if seconds is not None and not 0 < seconds <= 1e6:
        raise FeedbenchError(f"--feedbench-{name} must be above 0 and under 277h. Write it as in 30s or 5min.")
    return seconds


def _sides(file: str | None) -> tuple[Side, ...]:
    sides = json.loads(Path(file).read_text())["sides"] if file else []
    return tuple(Side(**{**side, "env": tuple(map(tuple, side["env"]))}) for side in sides)
