"""A pytest plugin that adds sides to support/seeded_workers.py: seeded numbers go through the real interleaved judge.

A pipeline's file steers it, as it is on each side, with lines such as `seconds = 1.3`, `bytes = 2` or `crash = 1`. So
do the variables SEEDED_SECONDS and SEEDED_DRIVER. Each interleaved measurement is logged to the file SEEDED_LOG.
"""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

from feedbench.compare import interleaved
from feedbench.compare.judge.cases import judge_case
from feedbench.compare.judge.differences import main_differences
from feedbench.compare.judge.limits import TURNS_TIME, limits_for
from feedbench.compare.stats.paired import paired_estimate
from feedbench.model.metrics import REVISION
from feedbench.model.runs import ABSENT
from feedbench.process.pool import WorkerPool
from support import seeded_workers  # noqa: F401 - It must replace the workers first.
from support.machine import Machine, case_of

_ONE_SIDED = WorkerPool.describe


def _describe(pool, side):
    described, driver = _ONE_SIDED(pool, side), os.environ.get("SEEDED_DRIVER")
    return replace(described, environment={**described.environment, **({"driver": driver} if driver else {})})


def _measured(runner, request, side, seed):
    file = side.locate(Path(request.pipeline.input.rpartition(":")[0]))
    case = replace(request.case, side=side.label, arguments=request.digest(runner.options.project))
    if not file.is_file():
        return replace(case, status="skipped", reason=f"{ABSENT}: there is no {file.name}")
    knobs = {name: float(value) for name, value in re.findall(r"^(\w+) = (\S+)$", file.read_text(), re.MULTILINE)}
    if knobs.get("crash"):
        return replace(case, status="failed", reason="the worker crashed with SIGSEGV.")
    slower = knobs.get("seconds", 1) * float({**os.environ, **dict(side.env)}.get("SEEDED_SECONDS", 1))
    machine = Machine(seed, run_mood=0, process_mood=0.002, drift=0, process=0.002, epoch=0.005)
    samples = machine.case(input=0.06 * slower - 0.04).samples
    seeded = case_of(case.id, samples, h2d_bytes=532_480 * knobs.get("bytes", 1))
    return replace(case, readings=seeded.readings, samples=seeded.samples, revision=REVISION)


def measure_interleaved(runner, request, sides, limits, budget_s, cases, add_findings=None):
    if log := os.environ.get("SEEDED_LOG"):
        with Path(log).open("a") as stream:
            print(json.dumps({"case": request.case.id, "budget_s": budget_s}), file=stream)
    first, *others = (_measured(runner, request, side, seed) for seed, side in enumerate(sides))
    results = [first]
    for side, case in zip(sides[1:], others, strict=True):
        changed = main_differences(runner.software(sides[0]), runner.software(side))
        options = {"limits": limits_for(case, limits, TURNS_TIME), "cases": cases, "changed": changed}
        results.append(judge_case(first, case, estimator=paired_estimate, basis="turns", **options))
    return results


WorkerPool.describe = _describe
interleaved.measure_interleaved = measure_interleaved
