"""`feedbench nightly`: measure, judge, append to the history and write the reports."""

import argparse
import tempfile
from pathlib import Path

from feedbench.ci.nightly import JUNIT, close_night, keep_junit, remove_reports
from feedbench.cli.launch import names_tests, pytest_command, wait_for
from feedbench.cli.storage import add_storage_option, open_store
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Run
from feedbench.report.markdown import add_to_job_summary, could_not_measure
from feedbench.store.files import check_writable, read_run, write_run

_AGAINST_BASELINE = "--feedbench-against=baseline"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--storage DIR] [--accept [--prune]] [--json FILE] [pytest arguments]"
    parser.set_defaults(pytest_args=[], takes_pytest_options=True)
    add_storage_option(parser)
    parser.add_argument("--accept", action="store_true", help="make tonight's run the baseline, whatever its verdicts")
    parser.add_argument("--prune", action="store_true", help="with --accept: drop the cases that no longer exist")
    parser.add_argument("--json", "--feedbench-json", type=Path, metavar="FILE", help="write the result document")
    parser.epilog = "It measures the built-in suite, unless tests are named: feedbench nightly tests/"


def run(args: argparse.Namespace) -> int:
    if args.prune and not args.accept:
        raise FeedbenchError("--prune changes the baseline, so it goes with --accept.")
    if any(word.startswith("--feedbench-against") and word != _AGAINST_BASELINE for word in args.pytest_args):
        raise FeedbenchError("nightly always compares with the baseline. Drop --feedbench-against, or run pytest.")
    store = open_store(args)
    store.check_writable()
    check_writable(args.json)
    remove_reports(store)

    with tempfile.TemporaryDirectory(prefix="feedbench-") as scratch:
        result, junit = Path(scratch, "result.json"), Path(scratch, JUNIT)
        ours = [f"--junitxml={junit}", "--benchmark-compare", "--benchmark-autosave"]
        ours += ["--benchmark-enable"]  # Projects often disable benchmarks in their ini file.
        ours += [] if args.accept or "--feedbench-confirm" in args.pytest_args else [_AGAINST_BASELINE]
        arguments = [*ours, *args.pytest_args, f"--feedbench-json={result}"]
        try:
            status = wait_for(pytest_command(arguments, store.root, built_in=not names_tests(args.pytest_args)))
        finally:
            keep_junit(store, junit, result)
        if status not in (0, 1) or not result.exists():
            add_to_job_summary(could_not_measure(f"pytest ended with status {status}. See the log."))
            raise FeedbenchError(f"no run was judged: pytest ended with status {status}, and says why above.")
        night = read_run(result)

    write_run(args.json, night)
    print("\n".join(close_night(store, night, args.accept, args.prune)))
    return 0 if args.accept and _accepting_fixes(night, args.prune) else status


def _accepting_fixes(night: Run, prune: bool) -> bool:
    """Whether accepting the run removes every failure."""
    red = [case for case in night.cases if case.red and not case.xfailed]
    left = [case for case in red if case.status == "failed" or (case.status == "skipped" and not prune)]
    unmet = set(night.problems) - {"feedbench::baseline", "feedbench::compared"}
    return not (left or unmet or night.failed_tests)
