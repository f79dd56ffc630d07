"""A run as pytest-benchmark JSON, for its own command line and for other readers of that format."""

import json
import platform
from typing import Any

import pytest_benchmark
from pytest_benchmark.stats import Stats

from feedbench.model.runs import Case, Run
from feedbench.store.document import case_to_json, to_document
from feedbench.store.ownership import ENVELOPE_KEY


def benchmark_json(run: Run) -> dict[str, Any]:
    """Includes the result document, so that feedbench opens the file too."""
    return {
        ENVELOPE_KEY: to_document(run),
        "machine_info": {
            "node": platform.node(),
            "system": platform.system(),
            "release": platform.release(),
            "machine": platform.machine(),
            "python_implementation": platform.python_implementation(),
            "python_version": run.software.environment.get("python", platform.python_version()),
            "cpu": {"brand_raw": run.hardware.cpu, "count": run.hardware.cores},
            "gpus": list(run.hardware.gpus),
        },
        "commit_info": {"id": run.software.commit or "unversioned", "dirty": run.software.dirty},
        "benchmarks": [_benchmark(case) for case in run.cases if case.status == "measured" and _epochs_s(case)],
        "datetime": run.started,
        "version": pytest_benchmark.__version__,
    }


def saved_run_text(run: Run) -> str:
    """A line per case: a third of the size of indented JSON, in a folder that grows every night."""
    return _lines(benchmark_json(run), 2) + "\n"


def _lines(value: Any, depth: int) -> str:
    if depth and value and isinstance(value, dict):
        return (
            "{\n" + ",\n".join(f"{json.dumps(key)}: {_lines(item, depth - 1)}" for key, item in value.items()) + "\n}"
        )
    if value and isinstance(value, list):
        return "[\n" + ",\n".join(json.dumps(item, allow_nan=False) for item in value) + "\n]"
    return json.dumps(value, allow_nan=False)


def _epochs_s(case: Case) -> list[float]:
    epochs_s = [float(epoch_s) for sample in case.samples for epoch_s in sample.epochs_s]
    median_s = case.value("epoch_s")
    return epochs_s or ([float(median_s)] if median_s else [])


def _benchmark(case: Case) -> dict[str, Any]:
    stats = Stats()
    for epoch_s in _epochs_s(case):
        stats.update(epoch_s)
    readings = case_to_json(case)["readings"]
    extra_info = {name: reading["value"] for name, reading in readings.items() if reading["value"] is not None}
    if reasons := {name: reading["reason"] for name, reading in readings.items() if reading["value"] is None}:
        extra_info["unavailable"] = reasons
    name = case.with_side(case.id, gap="")
    return {
        "group": case.group or None,
        "name": name,
        "fullname": name,
        "params": None,
        "param": None,
        "extra_info": extra_info,
        "options": {"timer": "perf_counter"},
        "stats": {**stats.as_dict(), "data": stats.data, "iterations": 1},
    }
