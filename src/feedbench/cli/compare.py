"""`feedbench compare`: judge saved runs against the first."""

import argparse
from dataclasses import replace
from pathlib import Path

from feedbench.cli.storage import add_storage_option, load_run, open_store
from feedbench.compare.judge.limits import parse_limits
from feedbench.compare.reference import between
from feedbench.compare.saved_runs import check_one_side, judged, side_by_side
from feedbench.model.errors import FeedbenchError
from feedbench.report import terminal
from feedbench.report.sides import distinct
from feedbench.store.files import check_writable, write_run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a path, a number, a name, or latest")
    parser.add_argument("new", metavar="NEW", nargs="+", help="likewise; each is judged against OLD")
    add_limit_option(parser)
    add_storage_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the result document")


def add_limit_option(parser: argparse.ArgumentParser, metric: str = "epoch_s") -> None:
    parser.add_argument(
        "--limit",
        "--feedbench-limit",
        action="append",
        default=[],
        metavar="[CASES:]METRIC=PERCENT",
        help=f"how much worse a metric may get, as in {metric}=20%%; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    limits = parse_limits(args.limit, "--limit")
    check_writable(args.json)
    store = open_store(args)
    old, runs = load_run(store, args.old), []
    for name in args.new:
        new = load_run(store, name)
        check_one_side(new, name)
        runs.append(judged(replace(new, notes=()), between(old, new, store), limits, len(args.new)))
    together = side_by_side(old, runs, distinct([args.old, *args.new]))
    result = runs[0] if len(runs) == 1 else together
    print("\n".join([*terminal.sides_table(together), "", *terminal.summary(result)]))
    write_run(args.json, result)
    for name, new in zip(args.new, runs, strict=True):
        if not (new.complete or together.red):
            raise FeedbenchError(f"{name} was interrupted, so some of its cases went unjudged. Measure it again.")
        if not (new.compared or together.red):
            raise FeedbenchError(f"nothing was compared: {args.old} and {name} have no measured case in common.")
    return int(together.red)
