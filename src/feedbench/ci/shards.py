"""Joins the partial runs of xdist workers or CI shards into one run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from feedbench.compare.judge.confirmation import timed_interleaved
from feedbench.compare.judge.differences import key_differences
from feedbench.model.errors import FeedbenchError
from feedbench.model.metrics import COUNTS
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case, Hardware, Run


def join(parts: Sequence[Run], preferred: Sequence[Hardware] = ()) -> Run:
    """Join on the hardware with the most cases, `preferred` first. Cases from other hardware keep only counts."""
    first = parts[0]
    for part in parts:
        if part.suite != first.suite:
            raise FeedbenchError("the runs differ in size, scale, devices or track. Merge only the shards of one job.")
        if changed := key_differences(first.software, part.software):
            raise FeedbenchError(f"the runs differ in {', '.join(changed)}. Merge only the shards of one job.")
    parts = _without_repeated_skips(parts)
    ids = Counter(case.key for part in parts for case in part.cases)
    if twice := [case_id for (case_id, _), count in ids.items() if count > 1]:
        raise FeedbenchError(f"the case {twice[0]!r} was measured twice. Give each case one name, and each run once.")

    sizes = Counter(part.hardware for part in parts for _ in part.cases)
    hardware = max((part.hardware for part in parts), key=lambda each: (each in preferred, sizes[each]))
    cases = [
        case if part.hardware == hardware else _counts_only(case, part.hardware)
        for part in parts
        for case in part.cases
    ]
    notes = [note for part in parts for note in part.notes]
    elsewhere = (case for part in parts if part.hardware != hardware for case in part.cases)
    if untimed := sum(not timed_interleaved(case) for case in elsewhere):
        notes.append(f"TIMES WERE NOT COMPARED for {untimed} of {len(cases)} cases, which ran on other hardware.")
    return replace(
        first,
        hardware=hardware,
        started=min(part.started for part in parts),
        cases=tuple(cases),
        complete=all(part.complete for part in parts),
        covers=tuple(dict.fromkeys(start for part in parts for start in part.covers)),
        notes=tuple(dict.fromkeys(notes)),
        failed_tests=tuple(test for part in parts for test in part.failed_tests),
    )


def check_all_shards(parts: Sequence[Run]) -> None:
    counts = {part.shard[1] for part in parts if part.shard}
    if len(counts) > 1:
        raise FeedbenchError("the runs are from matrices of different sizes. Merge only the shards of one job.")
    present = {part.shard[0] for part in parts if part.shard}
    for count in counts:
        if absent := [f"{index}/{count}" for index in range(1, count + 1) if index not in present]:
            raise FeedbenchError(f"shard {', '.join(absent)} is absent, so its cases would go unjudged. Run it again.")


def _without_repeated_skips(parts: Sequence[Run]) -> list[Run]:
    """Every part collects all the tests, so every part reports each skipped module."""
    kept: list[Run] = []
    skipped: set[tuple[str, str | None]] = set()
    for part in parts:
        cases = tuple(case for case in part.cases if case.status != "skipped" or case.key not in skipped)
        skipped |= {case.key for case in cases if case.status == "skipped"}
        kept.append(replace(part, cases=cases))
    return kept


def _counts_only(case: Case, hardware: Hardware) -> Case:
    reason = Unavailable(f"taken on other hardware than the rest of the run ({hardware})")
    readings = {name: reading if name in COUNTS else reason for name, reading in case.readings.items()}
    return replace(case, readings=readings, samples=())
