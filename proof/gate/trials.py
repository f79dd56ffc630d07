"""False alarms, detection and seconds to a verdict, for feedbench and its peers on the same pipelines.

    python proof/gate/trials.py FOLDER

The number of trials is fixed below. Each result is kept in FOLDER as it comes, so the same command carries on after an
interruption. Run nothing else meanwhile.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from table import Record, table
from tools import HERE, Asv, PytestBenchmarkAdapter, Stored, Tool, Turns, call

TOOLS: dict[str, tuple[Callable[[Path], Tool], str]] = {
    "feedbench, stored": (Stored, "1.3"),
    "feedbench, in turns": (Turns, "1.1"),
    "pytest-benchmark": (PytestBenchmarkAdapter, "1.3"),
    "asv": (Asv, "1.3"),
}
"""Each tool, with the slowdown that it should detect."""
TRIALS = {
    "idle": {
        "feedbench, stored": (20, 10),
        "feedbench, in turns": (5, 10),
        "pytest-benchmark": (20, 10),
        "asv": (5, 5),
    },
    "hog": {"feedbench, stored": (3, 2), "feedbench, in turns": (2, 1), "pytest-benchmark": (3, 2), "asv": (2, 1)},
}
"""The numbers of runs of unchanged code and of slowed code."""


def schedule(load: str) -> Iterator[tuple[str, str, int]]:
    """Interleaves the tools, so that changes in machine speed affect all alike. Trial 0 is the first baseline."""
    rounds = max(max(counts) for counts in TRIALS[load].values())
    yield from ((name, "unchanged", 0) for name in TOOLS if TOOLS[name][0] is not Turns and load == "idle")
    for step in range(1, rounds + 1):
        for name, counts in TRIALS[load].items():
            for kind, count in zip(("unchanged", "slowed"), counts, strict=True):
                if (trial := step * count // rounds) > (step - 1) * count // rounds:
                    yield name, kind, trial


@contextlib.contextmanager
def beside(load: str) -> Iterator[None]:
    hog = subprocess.Popen([sys.executable, HERE / "hog.py"]) if load == "hog" else None
    try:
        yield
    finally:
        if hog:
            hog.kill()
            hog.wait()


def measure(folder: Path, records: list[Record], knobs: dict[str, Any]) -> None:
    done = {(each["load"], each["tool"], each["kind"], each["trial"]) for each in records}
    tools = {}
    for name, (make, _) in TOOLS.items():
        (own := folder / name.split()[-1]).mkdir(exist_ok=True)
        tools[name] = make(own)
    for load in TRIALS:
        with beside(load):
            for name, kind, trial in (each for each in schedule(load) if (load, *each) not in done):
                work = {"PROOF_WORK": json.dumps(knobs[TOOLS[name][1]])} if kind == "slowed" else {}
                began = time.monotonic()
                outcomes = tools[name].judge(f"{load}-{kind}-{trial}", work)
                seconds = round(time.monotonic() - began, 1)
                records.append(
                    {"load": load, "tool": name, "kind": kind, "trial": trial, "s": seconds, "cases": outcomes}
                )
                print(json.dumps(records[-1]), file=sys.stderr, flush=True)
                (folder / "records.json").write_text(json.dumps(records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", action="store_true", help="only print what has been measured")
    args = parser.parse_args()
    folder = args.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "knobs.json").exists():
        said = call(sys.executable, HERE / "calibrate.py", cwd=folder)
        (folder / "knobs.json").write_text(next(line for line in said.splitlines() if line.startswith("{")))
    knobs = json.loads((folder / "knobs.json").read_text())
    records = json.loads((folder / "records.json").read_text()) if (folder / "records.json").exists() else []
    if not args.table:
        measure(folder, records, knobs)
    print("\n".join(table(records, {name: float(slowdown) for name, (_, slowdown) in TOOLS.items()})))


if __name__ == "__main__":
    main()
