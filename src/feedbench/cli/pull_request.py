"""`feedbench pull-request`: judge the working tree against its merge base, and write the summary."""

import argparse
import os
import tempfile
from pathlib import Path

from feedbench.ci.merge_base import merge_base
from feedbench.cli.launch import pytest_command, wait_for
from feedbench.cli.sides import say
from feedbench.environments.git import commit_of, describe, run_git
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Run
from feedbench.report.markdown import add_to_job_summary, could_not_measure, markdown
from feedbench.report.text import plain
from feedbench.store.files import check_writable, read_run, write_run, write_text
from feedbench.store.hiding import hide
from feedbench.store.secret_values import secrets_of_environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--base REF] [--summary FILE] [--json FILE] [pytest arguments]"
    parser.set_defaults(pytest_args=[], takes_pytest_options=True)
    parser.add_argument(
        "--base", metavar="REF", help="the target branch (default: the one that GitHub or GitLab names, else main)"
    )
    parser.add_argument("--summary", type=Path, metavar="FILE", help="write the verdicts as Markdown")
    parser.add_argument("--json", "--feedbench-json", type=Path, metavar="FILE", help="write the result document")
    parser.epilog = "It runs your project's tests, or those that are named: feedbench pull-request tests/test_input.py"


def run(args: argparse.Namespace) -> int:
    if any(word.startswith("--feedbench-against") for word in args.pytest_args):
        raise FeedbenchError("pull-request compares with the merge base. Drop --feedbench-against, or run pytest.")
    for path in filter(None, (args.summary, args.json)):
        check_writable(path)
    try:
        status, result = _measure(_base(args.base), args.pytest_args)
    except FeedbenchError as error:
        _publish(could_not_measure(hide(error.summary, secrets_of_environment(os.environ))), args.summary)
        raise
    write_run(args.json, result)
    _publish(markdown(result), args.summary)
    return status


def _base(target: str | None) -> str:
    here = Path.cwd()
    base = merge_base(target or None, here, say)
    if base == commit_of("HEAD", here) and not run_git("--no-optional-locks", "status", "--porcelain", cwd=here):
        raise FeedbenchError(
            "HEAD is its own merge base and has no edits, so there is no change to judge. "
            "Check out the pull request, or name its target branch with --base."
        )
    say(f"The merge base is {plain(describe(base, here))}")
    return run_git("rev-parse", "--short=12", base, cwd=here)


def _measure(base: str, pytest_args: list[str]) -> tuple[int, Run]:
    with tempfile.TemporaryDirectory(prefix="feedbench-") as scratch:
        result = Path(scratch, "result.json")
        # Projects often disable benchmarks in their ini file.
        ours = ["--benchmark-enable", f"--feedbench-against=git:{base}", f"--feedbench-json={result}"]
        status = wait_for(pytest_command([*ours, *pytest_args], Path(scratch), built_in=False))
        if status not in (0, 1) or not result.exists():
            raise FeedbenchError(f"no run was judged: pytest ended with status {status}, and says why in its output.")
        return status, read_run(result)


def _publish(summary: str, file: Path | None) -> None:
    if file:
        write_text(file, summary)
    add_to_job_summary(summary)
