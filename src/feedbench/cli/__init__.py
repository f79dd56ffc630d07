"""The `feedbench` command. Each subcommand is a module with `configure(parser)` and `run(args) -> exit status`."""

import argparse
import contextlib
import importlib
import signal
import sys
from collections.abc import Sequence

from feedbench import __version__
from feedbench.model.errors import run_command
from feedbench.model.progress import debug_log
from feedbench.process.system import require_linux
from feedbench.report.text import plain

_COMMANDS = {
    "run": "measure the built-in suite, from any folder; takes pytest's options",
    "list": "list the cases, and why any cannot run here",
    "accept": "make a run the baseline, on purpose",
    "compare": "judge saved runs against the first",
    "versus": "measure sides interleaved, and judge each against the first",
    "bisect": "find the first release or commit with a regression",
    "diagnose": "explain why a pipeline is slow, and measure what helps",
    "watch": "run a real job to its end, and report on its steps, waiting and memory over time",
    "trace": "copies, busy time and overlap in a profile",
    "doctor": "check that each GPU metric comes out right on this machine",
    "report": "write a run as HTML, Markdown, CSV or chart data",
    "nightly": "measure, judge, append to the history and write the reports",
    "pull-request": "judge the working tree against its merge base, and write the summary",
    "merge": "join the runs of a sharded CI job, and judge them once",
    "envs": "list or clear the cached environments",
}
_WORK_ANYWHERE = ("accept", "compare", "trace", "report", "merge", "envs")
_ACCESS = {"network": "let each job use the network", "no-isolation": "let each job change your files"}


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _dispatch(argv))


def _dispatch(argv: Sequence[str] | None) -> int:
    words = [*(sys.argv[1:] if argv is None else argv)]  # Once imported, the command `list` hides the builtin here.
    parser = argparse.ArgumentParser(
        prog="feedbench",
        description="Did feeding the accelerator get worse, and why is it waiting?",
        epilog="Exit status: 0 nothing wrong, 1 a regression or a failed case, else the job could not be done.",
    )
    parser.add_argument("--version", action="version", version=f"feedbench {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {name: commands.add_parser(name, help=job, description=job) for name, job in _COMMANDS.items()}
    if not words or words[0] not in parsers:
        parser.parse_args(words or ["--help"])

    name, rest = words[0], words[1:]
    command = importlib.import_module(f"feedbench.cli.{name.replace('-', '_')}")
    parsers[name].allow_abbrev = False
    command.configure(parsers[name])
    parsers[name].add_argument("-v", "--verbose", action="count", default=0, help="show what is chosen, and why")
    args = _parse(parsers[name], rest)
    if name not in _WORK_ANYWHERE:
        require_linux()
    # A CI runner cancels with SIGTERM; unwinding as for Ctrl-C removes workers and temporary data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with debug_log(lambda text: print(plain(text), file=sys.stderr)) if args.verbose else contextlib.nullcontext():
        return int(command.run(args))


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """A command that sets a default for `pytest_args` or `script_args` gets all that follows `--` there."""
    split = words.index("--") if "--" in words else len(words)
    if parser.get_default("script_args") is not None:
        args, unknown = parser.parse_known_args(words[:split])
        if unknown:
            parser.error(f"unrecognized arguments: {' '.join(unknown)}. The job's own words go after --")
        args.script_args = words[split + 1 :]
        return args
    if parser.get_default("pytest_args") is None:
        return parser.parse_args(words)
    for name, meaning in _ACCESS.items():
        parser.add_argument(
            f"--{name}", action="append_const", dest="access", const=f"--feedbench-{name}", help=meaning
        )
    if parser.get_default("takes_pytest_options"):
        args, unknown = parser.parse_known_args(words[:split])
    else:
        args, unknown = parser.parse_args(words[:split]), []
    args.pytest_args = [*(args.access or ()), *["-v"] * args.verbose, *unknown, *words[split + 1 :]]
    return args
