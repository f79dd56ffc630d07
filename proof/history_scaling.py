"""How long the store takes to read, as it grows. Usage: python proof/history_scaling.py

The runs hold seeded numbers, since only their size matters. Needs about 600 MB of temporary space and 2 GB of memory.
"""

import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from feedbench.model.metrics import METRICS
from feedbench.model.reading import Measured
from feedbench.model.runs import Case, Hardware, Run, Sample, Software, Suite
from feedbench.model.verdict import Verdict
from feedbench.store.store import Store

RUNS, CASES, RECENT = 1000, 100, 20


def seeded_run() -> Run:
    generator = random.Random(0)

    def values(count: int) -> tuple[float, ...]:
        return tuple(generator.uniform(0.1, 0.9) for _ in range(count))

    def case(number: int) -> Case:
        return Case(
            f"workload/strategy{number}/fit",
            readings={name: Measured(values(1)[0]) for name in list(METRICS)[:20]},
            samples=tuple(Sample(2.0, values(3), values(3), values(3), values(3), 0.01) for _ in range(2)),
            verdicts={name: verdict(*values(5)) for name in list(METRICS)[:10]},
        )

    def verdict(old: float, new: float, ratio: float, low: float, high: float) -> Verdict:
        return Verdict("unchanged", old, new, ratio, low, high, 0.1, "stored")

    software = Software({"tensorflow": "2.22.0"}, {f"package{number}": "1.0.0" for number in range(60)})
    return Run(Suite(), Hardware("cpu", 2), software, "2026-01-01T02:00:00+00:00", tuple(map(case, range(CASES))))


def fill(store: Store, run: Run, count: int) -> None:
    label = store.save(run, "nightly").label or ""
    path = next(store.root.glob(f"*/{label}.json"))
    first, content = int(label[:4]), path.read_bytes()
    for number in range(first + 1, first + count):
        started = run.started.replace("+", f".{number:06}+")  # A history holds each measurement once.
        path.with_name(f"{number:04}_nightly.json").write_bytes(content.replace(run.started.encode(), started.encode()))


def time_reading(what: str, store: Store, run: Run, last: int | None) -> None:
    start, cpu_start = time.perf_counter(), time.process_time()
    baseline = store.baseline(run.suite, run.hardware)
    runs, warnings = store.history(run.suite, run.hardware, last)
    wall_s, cpu_s = time.perf_counter() - start, time.process_time() - cpu_start
    if baseline is None or warnings or len(runs) != (last or RUNS):
        raise SystemExit(f"{what}: read {len(runs)} runs, with warnings {warnings}")
    print(f"{what:<52} {wall_s:6.2f} s  (CPU {cpu_s:5.2f} s, {cpu_s / len(runs) * 1000:.0f} ms a run)")


def main() -> None:
    run = seeded_run()
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        store.accept(run)
        fill(store, run, RECENT)
        fill(store, replace(run, suite=Suite(track="other")), RUNS - RECENT)
        time_reading(f"gate: the last {RECENT} runs, behind {RUNS - RECENT} of another track", store, run, RECENT)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        store.accept(run)
        fill(store, run, RUNS)
        print(f"one saved run of {CASES} cases: {next(store.root.glob('*/0001_*')).stat().st_size / 1000:.0f} kB")
        time_reading(f"gate: the last {RECENT} of {RUNS} runs", store, run, RECENT)
        for count in (100, 365, None):
            time_reading(f"history of {count or RUNS} runs", store, run, count)


if __name__ == "__main__":
    main()
