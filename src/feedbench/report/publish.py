"""Gathers what a report shows from the store, and writes the report."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from feedbench.compare.judge.history import steps_by_case
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Run
from feedbench.report.chart import chart_entries
from feedbench.report.csv_export import csv_text
from feedbench.report.file_names import MARK
from feedbench.report.markdown import markdown
from feedbench.store import files
from feedbench.store.document import start_time
from feedbench.store.store import Store

SUFFIXES = {"html": ".html", "markdown": ".md", "csv": ".csv", "chart": ".json"}
_FORMATS = {".htm": "html", ".markdown": "markdown", **{suffix: name for name, suffix in SUFFIXES.items()}}
_EARLIER_VERSIONS = 3


def publish(store: Store, run: Run, path: Path, format: str | None = None, extras: Sequence[Run] = ()) -> list[str]:
    """Write a report, and return a warning for each saved file left out. `extras` are from `diagnose` or `versus`."""
    format = format or format_of(path)
    if extras and format != "html":
        raise FeedbenchError(f"--with adds to the HTML page only. For {format}, report that file by itself.")
    files.check_writable(path)
    if _holds_a_run(path):
        raise FeedbenchError(f"{path} holds a run, which the report would replace. Choose another name.")
    warnings: list[str] = []
    if format == "html":
        content, warnings = _page(store, run, extras)
    elif format == "chart":
        # The line break lets `file_names` recognise an empty chart as ours.
        content = json.dumps(entries, indent=2) + "\n" if (entries := chart_entries(run)) else "[\n]\n"
    else:
        content = f"{markdown(run)}\n{MARK}\n" if format == "markdown" else csv_text(run)
    files.write_text(path, content)
    return warnings


def format_of(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise FeedbenchError(
            f"cannot tell the format from the name {path}. End it in {', '.join(SUFFIXES.values())}, or give --format."
        )
    return _FORMATS[path.suffix.lower()]


def _page(store: Store, run: Run, extras: Sequence[Run]) -> tuple[str, list[str]]:
    # Importing Jinja2 takes longer than writing any other format.
    from feedbench.report.html import html_page

    history, warnings = store.history(run.suite, run.hardware, times_only=True)
    history.sort(key=start_time)
    accepted: list[str] = []
    tracks: list[Run] = []
    try:
        accepted = store.acceptances(run.suite, run.hardware)
        tracks = _other_tracks(store, run)
    except FeedbenchError as error:
        # The verdicts are in the run itself, so the page is still worth having.
        warnings.append(f"baselines and other tracks may be missing from the page: {error}")
    versions = [*tracks, *_other_versions(history, run)]
    return html_page(run, history, accepted, steps_by_case(history), versions, extras, warnings), warnings


def _other_tracks(store: Store, run: Run) -> list[Run]:
    """The newest run of each track that has a baseline and differs in nothing else."""
    newest = {}
    for baseline in store.baselines():
        alike = replace(baseline.suite, track=run.suite.track) == run.suite and baseline.hardware == run.hardware
        if alike and baseline.suite != run.suite:
            saved, _ = store.history(baseline.suite, baseline.hardware, last=1)
            newest[baseline.suite.track or ""] = max([*saved, baseline], key=start_time)
    return [newest[track] for track in sorted(newest)]


def _other_versions(history: Sequence[Run], run: Run) -> list[Run]:
    newest: dict[str | None, Run] = {}
    for saved in reversed(history):
        newest.setdefault(saved.software.environment.get("tensorflow"), saved)
    newest.pop(run.software.environment.get("tensorflow"), None)
    return list(newest.values())[:_EARLIER_VERSIONS]


def _holds_a_run(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    try:
        files.read_run(path)
    except FeedbenchError as error:
        return isinstance(error, files.ForeignRun)
    return True
