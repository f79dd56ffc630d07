"""`feedbench accept`: make a run the baseline, on purpose."""

import argparse
import sys
from pathlib import Path

from feedbench.cli.storage import add_storage_option, load_run, open_store
from feedbench.model.case_ids import CasesById
from feedbench.model.runs import Run
from feedbench.store.acceptance import entering
from feedbench.store.document import to_document
from feedbench.store.files import check_writable, write_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", default="latest", metavar="RUN", help="number, name or path (default: latest)"
    )
    parser.add_argument("--prune", action="store_true", help="also drop the cases that this run does not have")
    add_storage_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the new baseline and what changed")


def run(args: argparse.Namespace) -> int:
    check_writable(args.json)
    store = open_store(args)
    accepted = load_run(store, args.run)
    before, after = store.exchange(accepted, args.prune)
    changes = _changes(before, accepted, after)
    print(_describe(accepted, changes, store.root), file=sys.stderr if args.json == Path("/dev/stdout") else sys.stdout)
    if args.json:
        write_json(args.json, {**to_document(after), "changes": changes})
    return 0


def _changes(before: Run | None, accepted: Run, after: Run) -> dict[str, list[str]]:
    old = CasesById(before.cases if before else ())
    measured = entering(before, accepted)
    new = CasesById(after.cases)
    return {
        "added": sorted(case_id for case_id in measured if case_id not in old),
        "replaced": sorted(case_id for case_id in measured if case_id in old),
        "kept": sorted(case_id for case_id in new if case_id not in measured),
        "dropped": sorted(case_id for case_id in old if case_id not in new),
    }


def _describe(accepted: Run, changes: dict[str, list[str]], root: Path) -> str:
    suite, hardware = accepted.suite, accepted.hardware
    track = f", track {suite.track}" if suite.track else ""
    lines = [
        f"Accepted {accepted.label or 'the run of ' + accepted.started} as the baseline in {root}",
        f"  for size {suite.size}{track} on {hardware}",
        "Cases: " + ", ".join(f"{len(ids)} {change}" for change, ids in changes.items() if ids),
    ]
    lines += [f"  dropped  {case_id}" for case_id in changes["dropped"]]
    lines += [f"  kept     {case_id}: this run did not time it" for case_id in changes["kept"]]
    for case in accepted.cases:
        failing = [f"{name} {verdict.outcome}" for name, verdict in case.verdicts.items() if verdict.fails]
        if case.status == "measured" and failing and case.id not in changes["kept"]:
            lines.append(f"  was red  {case.id}: {case.cause or ', '.join(failing)}")
    if set(changes["kept"]) - {case.id for case in accepted.cases if not case.red or case.status == "failed"}:
        lines.append("To drop the cases that no longer exist, accept a run of the whole suite with --prune.")
    return "\n".join(lines)
