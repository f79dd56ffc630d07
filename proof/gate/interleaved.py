"""How often, and how soon, a slowdown of 10% is caught in epochs of 0.1 s, 1 s and 2 minutes.

    python proof/gate/interleaved.py FOLDER

The numbers of trials are fixed below. Run nothing else meanwhile.
"""

import functools
import itertools
import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from calibrate import EPOCHS_S, variables_for
from commands import HERE, RELEASE, call, git, release_python
from journal import Journal, Record, heading, row
from tools import PIPELINES, PytestBenchmark

SLOWDOWN = 1.1
WITHIN_S = 60
GIVE_UP_S = 75
TRIALS = {"feedbench": (5, 10), RELEASE: (1, 1), "pytest-benchmark": (1, 1)}
"""For each pipeline and epoch time: the numbers of runs of unchanged code and of slowed code."""


def commit_sides(folder: Path, work: str) -> None:
    """Makes a repository with the tags `plain`, `unchanged` and `slowed`, which differ in the knob's line."""
    for file in ("cases.py", "pipelines.py"):
        shutil.copy(HERE / file, folder)
    (folder / "pytest.ini").write_text("[pytest]\naddopts = -p no:cacheprovider\n")
    git("init", cwd=folder)
    for tag, knob in (("plain", "{}"), ("unchanged", "{ }"), ("slowed", work)):
        source = (HERE / "pipelines.py").read_text()
        (folder / "pipelines.py").write_text(f"{source}\n\nos.environ['PROOF_WORK'] = {knob!r}\n")
        git("add", "cases.py", "pipelines.py", "pytest.ini", cwd=folder)
        git("commit", "-m", tag, cwd=folder)
        git("tag", tag, cwd=folder)


def versus(python: Path, result: Path, name: str, kind: str, variables: Mapping[str, str]) -> Record:
    sides = ["git:plain", f"git:{kind}"]
    command = [python, "-m", "feedbench", "versus", *sides, "--json", result, "--", f"cases.py::test_proof[{name}]"]
    said = call(*command, cwd=result.parent, variables=variables, may_fail=True, timeout_s=GIVE_UP_S)
    result.with_suffix(".log").write_text(said)
    case = json.loads(result.read_text())["cases"][-1]
    if case["status"] != "measured":
        return {"red": None, "why": case["reason"]}
    failing = [name for name, each in case["verdicts"].items() if each["outcome"] in ("regressed", "different-work")]
    epoch = case["verdicts"].get("example_s") or case["verdicts"]["epoch_s"]
    return {"red": bool(failing), "failing": failing, "ratio": epoch.get("ratio"), "high": epoch.get("high")}


def trial(journal: Journal, tool: str, name: str, epoch_s: float, kind: str, number: int) -> Record:
    plain = variables_for(journal.shared, epoch_s)
    slowed = variables_for(journal.shared, epoch_s, SLOWDOWN)
    folder = journal.folder / f"{tool}-{name}-{epoch_s:g}"
    folder.mkdir(exist_ok=True)
    try:
        if tool == "pytest-benchmark":  # Like an interleaved comparison, it has to measure both versions.
            shutil.rmtree(folder / ".benchmarks", ignore_errors=True)
            stock = PytestBenchmark(folder, [name], GIVE_UP_S)
            stock.judge("baseline", plain)
            return {"red": stock.judge(kind, slowed if kind == "slowed" else plain)[name] == ["regressed"]}
        if not (folder / ".git").exists():
            commit_sides(folder, slowed["PROOF_WORK"])
        python = release_python(journal.shared) if tool == RELEASE else Path(sys.executable)
        return versus(python, folder / f"{kind}-{number}.json", name, kind, plain)
    except subprocess.TimeoutExpired:
        return {"red": None, "why": f"no verdict in {GIVE_UP_S} s"}


def measure(journal: Journal) -> None:
    """Goes round the tools and pipelines, so that changes in machine speed affect all alike."""
    release_python(journal.shared)
    variables_for(journal.shared, EPOCHS_S[0])
    rounds = range(1, max(map(max, TRIALS.values())) + 1)
    for epoch_s, number, name, (tool, counts) in itertools.product(EPOCHS_S, rounds, PIPELINES, TRIALS.items()):
        for kind, count in zip(("unchanged", "slowed"), counts, strict=True):
            # If unchanged code gave no verdict in time, slower code would not either.
            hopeless = tool != "feedbench" and journal.select(tool=tool, epoch_s=epoch_s, red=None)
            if number <= count and not (hopeless and epoch_s == max(EPOCHS_S)):
                run = functools.partial(trial, journal, tool, name, epoch_s, kind, number)
                journal.trial(run, tool=tool, pipeline=name, epoch_s=epoch_s, kind=kind, trial=number)


def table(journal: Journal) -> Iterator[str]:
    caught = f"Caught within {WITHIN_S} s"
    yield heading("Tool", "Epoch", "Red when unchanged", caught, "Estimated slowdown", "Seconds: median, most")
    for tool, epoch_s in itertools.product(TRIALS, EPOCHS_S):
        runs = [run for run in journal.select(tool=tool, epoch_s=epoch_s) if run["red"] is not None]
        if not runs:
            tried = journal.select(tool=tool, epoch_s=epoch_s)
            yield row(tool, f"{epoch_s:g} s", "-", "-", "-", f"no verdict in {GIVE_UP_S} s" if tried else "not run")
            continue
        same = [run["red"] for run in runs if run["kind"] == "unchanged"]
        slowed = [journal.select(tool=tool, epoch_s=epoch_s, kind="slowed", pipeline=name) for name in PIPELINES]
        ratios = [[run["ratio"] for run in each if run.get("ratio")] for each in slowed]
        seconds = [run["s"] for run in runs]
        yield row(
            tool,
            f"{epoch_s:g} s",
            f"{sum(same)}/{len(same)}",
            ", ".join(
                f"{sum(bool(run['red']) and run['s'] <= WITHIN_S for run in each)}/{len(each)}" for each in slowed
            ),
            ", ".join(f"{statistics.median(each) - 1:.0%}" if each else "-" for each in ratios),
            f"{statistics.median(seconds):.0f}, {max(seconds):.0f}",
        )
    yield f"\nCells in threes are {', '.join(PIPELINES)}."


if __name__ == "__main__":
    journal = Journal("interleaved", __doc__)
    if journal.measures:
        measure(journal)
    print("\n".join(table(journal)))
