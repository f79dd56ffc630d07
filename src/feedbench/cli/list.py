"""`feedbench list`: the built-in cases, and why any cannot run here."""

import argparse
from pathlib import Path

from feedbench.measure.runner import missing_requirements
from feedbench.model.side import Side
from feedbench.plugin.settings import find_python
from feedbench.process.pool import WorkerPool
from feedbench.report.table import wrap
from feedbench.report.text import grouped
from feedbench.store.files import check_writable, write_json
from feedbench.suite import built_in_cases


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", "--feedbench-python", metavar="PATH", help="ask about this environment")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the list to this file")


def run(args: argparse.Namespace) -> int:
    check_writable(args.json)
    side = Side("here", find_python(args.python, Path.cwd()))
    with WorkerPool() as pool:
        info = pool.describe(side)
    cases = built_in_cases()
    absent = {case.id: list(missing_requirements(case.case.needs, info).values()) for case in cases}
    width = max(len(case.id) for case in cases) + 4
    for case in cases:
        name = ("* " if absent[case.id] else "  ") + case.id
        print("\n".join(wrap(f"{name:<{width}}{case.case.question}", indent=" " * width)))
    print(f"\n{sum(not reasons for reasons in absent.values())} of {len(cases)} cases can run here.")
    for reason, ids in grouped((reason, case_id) for case_id in absent for reason in absent[case_id]).items():
        print("\n".join(wrap(f"* {', '.join(ids)}: {reason}")))
    if args.json:
        rows = [
            {"id": case.id, "question": case.case.question, "runnable": not why, "reason": "; ".join(why) or None}
            for case, why in zip(cases, absent.values(), strict=True)
        ]
        write_json(args.json, {"format": 1, "environment": info.environment, "cases": rows})
    return 0
