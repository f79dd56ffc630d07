"""Turns the records of the trials into the table of docs/results.md."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tools import PIPELINES

Record = dict[str, Any]


def _regressed(runs: Sequence[Record], cases: Sequence[str]) -> str:
    """A case counts once, whichever of its times regressed."""
    seen = [found for run in runs for case, found in run["cases"].items() if case in cases]
    return f"{sum('regressed' in found for found in seen)}/{len(seen)}"


def _by_pipeline(runs: Sequence[Record]) -> str:
    return ", ".join(_regressed(runs, [pipeline]) for pipeline in PIPELINES)


def _cells(same: Sequence[Record], slowed: Sequence[Record], slowdown: float) -> tuple[str, ...]:
    by_run = [[outcome for found in run["cases"].values() for outcome in found] for run in same]
    verdicts = [outcome for outcomes in by_run for outcome in outcomes]
    shipped = [case for case in same[0]["cases"] if case not in PIPELINES]
    seconds = [statistics.median(run["s"] / len(run["cases"]) for run in runs) for runs in (same, slowed)]
    return (
        f"{sum('regressed' in outcomes for outcomes in by_run)}/{len(same)}",
        _by_pipeline(same) + (f"; shipped {_regressed(same, shipped)}" if shipped else ""),
        "-" if "passed" in verdicts else f"{verdicts.count('inconclusive')}/{len(verdicts)}",
        f"{slowdown - 1:.0%}",
        _by_pipeline(slowed),
        "{:.0f}, {:.0f}".format(*seconds),
    )


def table(records: Sequence[Record], slowdowns: Mapping[str, float]) -> Iterator[str]:
    """`slowdowns` maps each tool to the slowdown that it should detect."""
    yield "| Tool | Load | Red runs | False alarms | Inconclusive | Slowdown | Caught | Seconds a case |"
    yield "|---|---|---|---|---|---|---|---|"
    for load in dict.fromkeys(each["load"] for each in records):
        for name, slowdown in slowdowns.items():
            own = [each for each in records if (each["load"], each["tool"]) == (load, name) and each["cases"]]
            same, slowed = ([each for each in own if each["kind"] == kind] for kind in ("unchanged", "slowed"))
            if same and slowed:
                yield f"| {' | '.join((name, load, *_cells(same, slowed, slowdown)))} |"
    yield f"\nCells in threes are {', '.join(PIPELINES)}. Seconds are for unchanged, then slowed code."
