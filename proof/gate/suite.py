"""The time and the error rates of `pytest benchmarks --benchmark-compare`, beside the first release.

    python proof/gate/suite.py FOLDER

Each run is judged against the unchanged run before it, with no history. The numbers of trials are fixed below. Run
nothing else meanwhile.
"""

import functools
import json
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from commands import CHECKOUT, HERE, RELEASE, call, release_python
from journal import Journal, Record, heading, row

UNCHANGED, SLOWED, OF_THE_RELEASE = 20, 10, 2
TOOLS = ("feedbench", RELEASE)
SUITES = {"quick": ["benchmarks"], "full records": ["benchmarks/test_records.py", "--feedbench-size=full"]}

_SWITCH = '\nif __import__("os").environ.get("PROOF_SLOWER_FIT"):\n    import fixtures.slower_fit\n'


def project_of(journal: Journal, tool: str) -> tuple[Path, Path]:
    """The interpreter, and a copy of the tool's suite."""
    project, python = journal.folder / tool, release_python(journal.shared) if tool == RELEASE else Path(sys.executable)
    if not project.exists():
        source = journal.shared / "release-source" if tool == RELEASE else CHECKOUT
        for folder in ("benchmarks", "fixtures", "reports/reference"):
            shutil.copytree(source / folder, project / folder)
        for file in ("conftest.py", "pyproject.toml"):
            shutil.copy(source / file, project)
        shutil.copy(HERE / "slower_fit.py", project / "fixtures")
        with (project / "fixtures" / "__init__.py").open("a") as package:
            package.write(_SWITCH)
    return python, project


def trial(journal: Journal, tool: str, suite: str, kind: str, number: int) -> Record:
    python, project = project_of(journal, tool)
    result, began = project / f"{suite}-{kind}-{number}.json", time.monotonic()
    command = [python, "-m", "pytest", *SUITES[suite], "--benchmark-compare", f"--feedbench-json={result}"]
    variables = {"PROOF_SLOWER_FIT": "1"} if kind == "slowed" else {}
    result.with_suffix(".log").write_text(call(*command, cwd=project, variables=variables, may_fail=True))
    seconds, run = round(time.monotonic() - began, 1), json.loads(result.read_text())
    if failed := [case["id"] for case in run["cases"] if case["status"] == "failed"]:
        raise SystemExit(f"{', '.join(failed)} could not run. See {result.with_suffix('.log')}")
    if kind == "unchanged":
        call(python, "-m", "feedbench", "accept", cwd=project)
    verdicts = [(case["id"], name, each) for case in run["cases"] for name, each in case["verdicts"].items()]
    verdicts += [(group["name"], "group", group["verdict"]) for group in run.get("groups", ())]
    epochs = [(who, each) for who, name, each in verdicts if name == "epoch_s" and "ratio" in each]
    bounds = [each["high"] for _, each in epochs if each["outcome"] == "unchanged"]
    fits = [each["ratio"] for who, each in epochs if who.endswith("/fit")]
    return {
        "s": seconds,
        "red": [f"{who} {name}" for who, name, each in verdicts if each["outcome"] in ("regressed", "different-work")],
        "bound": statistics.median(bounds) if bounds else None,
        "fit": statistics.median(fits) if fits else None,
    }


def schedule() -> Iterator[tuple[str, str, str, int]]:
    yield from ((tool, "quick", "baseline", 0) for tool in TOOLS)
    for number in range(1, UNCHANGED + 1):
        yield "feedbench", "quick", "unchanged", number
        if number <= OF_THE_RELEASE:
            yield RELEASE, "quick", "unchanged", number
        if number * SLOWED % UNCHANGED == 0:
            yield "feedbench", "quick", "slowed", number
    yield from ((tool, "full records", "baseline", 0) for tool in TOOLS)


def table(journal: Journal) -> Iterator[str]:
    yield heading("Suite", "Run", "Tool", "Red runs", "Median seconds", "Not ruled out", "Estimated change of `fit`")
    for suite, kind in dict.fromkeys((record["suite"], record["kind"]) for record in journal.records):
        for tool in TOOLS:
            if runs := journal.select(suite=suite, kind=kind, tool=tool):
                red = f"{sum(bool(run['red']) for run in runs)}/{len(runs)}"
                changes = ([run[key] for run in runs if run[key]] for key in ("bound", "fit"))
                medians = (f"{statistics.median(each) - 1:+.0%}" if each else "-" for each in changes)
                yield row(suite, kind, tool, red, f"{statistics.median(run['s'] for run in runs):.0f}", *medians)


if __name__ == "__main__":
    journal = Journal("suite", __doc__)
    for tool, suite, kind, number in schedule() if journal.measures else ():
        run = functools.partial(trial, journal, tool, suite, kind, number)
        journal.trial(run, tool=tool, suite=suite, kind=kind, trial=number)
    print("\n".join(table(journal)))
