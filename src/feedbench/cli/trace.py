"""`feedbench trace`: copies, busy time and overlap in an existing profile."""

import argparse
from pathlib import Path

from feedbench.model.errors import FeedbenchError
from feedbench.profiler import xplane
from feedbench.profiler.activity import read_capture
from feedbench.profiler.timeline import write_chrome_trace
from feedbench.report.text import plain
from feedbench.report.trace import trace_document, trace_text
from feedbench.store.files import write_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="a *.xplane.pb file, or a log folder, whose newest profile is read"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    parser.add_argument("--chrome-trace", type=Path, metavar="FILE", help="also write every event, for Perfetto")


def run(args: argparse.Namespace) -> int:
    paths = xplane.find_all(args.path)
    _check_targets([target for target in (args.json, args.chrome_trace) if target], paths)
    profile = read_capture(paths[-1])
    if not profile.profiler_fault:
        print(trace_text(profile, others=len(paths) - 1))
    # Both files are written for a failed profile too: they hold the reason and the host's events.
    if args.json:
        write_json(args.json, trace_document(profile))
    if args.chrome_trace:
        write_chrome_trace(profile.path, args.chrome_trace)
        print(f"Open {plain(str(args.chrome_trace))} in Perfetto (https://ui.perfetto.dev).")
    if profile.profiler_fault:
        raise FeedbenchError(plain(f"{profile.path} gives no GPU figures: {profile.profiler_fault.reason}."))
    return 0


def _check_targets(targets: list[Path], paths: list[Path]) -> None:
    for target in targets:
        if target.is_dir():
            raise FeedbenchError(f"{target} is a folder. Give the name of the file to write.")
        if target.exists() and (target.name.endswith(".xplane.pb") or any(map(target.samefile, paths))):
            raise FeedbenchError(f"{target} is a profile, and would be overwritten. Give the output another name.")
    if len({target.resolve() for target in targets}) < len(targets):
        raise FeedbenchError(f"--json and --chrome-trace both name {targets[0]}. Give each a file of its own.")
