"""Writes reference/SIZE.json from runs of that size: the counts and bytes on which they all agree.

Give runs on the oldest and the newest TensorFlow, so that no count is kept that depends on the version.
"""

import sys
from dataclasses import replace
from pathlib import Path

from feedbench.compare.judge.cases import judge_case
from feedbench.compare.judge.limits import STORED_TIME, limits_for
from feedbench.model.metrics import COUNTS
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case, Run, Software
from feedbench.store.document import to_document
from feedbench.store.files import read_run, write_json


def agreed(first: Case, *others: Case) -> Case:
    names = [name for name in COUNTS if first.value(name) is not None]
    for other in others:
        limits = limits_for(other, (), STORED_TIME)
        verdicts = judge_case(
            first, other, limits=limits, estimator=Unavailable("counts only"), basis="exact", cases=1
        ).verdicts
        for name in [name for name in names if name not in verdicts or verdicts[name].outcome != "unchanged"]:
            print(f"{first.id}: {name} is left out, as it was {first.value(name)} and {other.value(name)}")
            names.remove(name)
    readings = {name: found for name in names if isinstance(found := first.readings[name], Measured)}
    return Case(first.id, group=first.group, test=first.test, readings=readings)


def main(runs: list[Run]) -> None:
    if len({replace(run.suite, track=None) for run in runs}) != 1:
        raise SystemExit("give the result documents of runs of one size")
    seen: dict[str, list[Case]] = {}
    for case in (case for run in runs for case in run.cases if case.status == "measured"):
        seen.setdefault(case.id, []).append(case)
    first = runs[0]
    cases = tuple(agreed(*found) for found in seen.values())
    reference = Run(replace(first.suite, track=None), first.hardware, Software(), first.started, cases)
    write_json(Path(__file__).parent / "reference" / f"{first.suite.size}.json", to_document(reference))


if __name__ == "__main__":
    main([read_run(Path(name)) for name in sys.argv[1:]])
