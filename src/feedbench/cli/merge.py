"""`feedbench merge`: join the runs of a sharded CI job, and judge them once."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from feedbench.ci.shards import check_all_shards, join
from feedbench.cli.compare import add_limit_option
from feedbench.cli.storage import add_storage_option, open_store
from feedbench.compare.judge.confirmation import has_interleaved_verdict, merged
from feedbench.compare.judge.groups import with_groups
from feedbench.compare.judge.limits import Limit, parse_limits
from feedbench.compare.reference import Reference, choose
from feedbench.compare.saved_runs import check_one_side, judged
from feedbench.compare.saving import close_run
from feedbench.compare.settings import Settings
from feedbench.model.runs import Run
from feedbench.report import terminal
from feedbench.store.files import check_writable, read_run
from feedbench.store.names import check_name


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="+", type=Path, metavar="FILE", help="the --feedbench-json of each shard")
    parser.add_argument(
        "--save", "--benchmark-save", metavar="NAME", help="save under this name, and accept it if nothing regressed"
    )
    add_limit_option(parser)
    add_storage_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the result document")
    parser.epilog = "The joined run is judged against the baseline, and appended to the history."


def run(args: argparse.Namespace) -> int:
    store, limits = open_store(args), parse_limits(args.limit, "--limit")
    store.check_writable()
    if args.save is not None:
        check_name(args.save)
    check_writable(args.json)
    parts = list(map(_read_part, args.parts))
    check_all_shards(parts)
    preferred = [baseline.hardware for baseline in store.baselines() if baseline.suite == parts[0].suite]
    joined = replace(join(parts, preferred), shard=None, label=None)
    reference = choose(store, joined, None)
    whole = _with_interleaved_verdicts(judged(joined, reference, limits), joined, reference, limits)

    settings = Settings(
        storage=store.root, project=Path.cwd(), compare=args.save is None, save=args.save, autosave=True, json=args.json
    )
    red = bool(whole.red or whole.failed_tests)
    whole = replace(whole, notes=(*whole.notes, *(f"Failed in its shard: {test}" for test in whole.failed_tests)))
    closed = close_run(whole, reference, settings, tests_passed=whole.complete and not red)
    if closed.error:
        raise closed.error
    print("\n".join([*terminal.tables(closed.shown), "", *terminal.summary(closed.shown)]))
    return 1 if red or closed.problems else 0 if whole.complete else 2


def _with_interleaved_verdicts(whole: Run, joined: Run, reference: Reference, limits: Sequence[Limit]) -> Run:
    """A shard's interleaved verdicts hold on any hardware, and cannot be recomputed from saved times."""
    settled = {case.id: case for case in joined.cases if has_interleaved_verdict(case)}
    outdated = reference.hardware_notes(whole)
    cases = (merged(settled[case.id], case, limits) if case.id in settled else case for case in whole.cases)
    whole = with_groups(replace(whole, cases=tuple(cases)))
    notes = [note for note in whole.notes if note not in outdated]
    return replace(whole, notes=(*notes, *reference.hardware_notes(whole)))


def _read_part(path: Path) -> Run:
    part = read_run(path)
    check_one_side(part, str(path))
    # Notes from judging or saving a shard do not apply to the joined run.
    return replace(part, notes=()) if part.against or part.label else part
