"""The end of a nightly job: list change points, accept the run and write the reports."""

import os
from dataclasses import replace
from pathlib import Path

from feedbench.ci.junit import stored_junit
from feedbench.compare.judge.history import steps_by_case
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Run
from feedbench.report.file_names import MARK, report_path
from feedbench.report.markdown import add_to_job_summary
from feedbench.report.numbers import change
from feedbench.report.publish import publish
from feedbench.report.text import plain
from feedbench.store.document import moment, start_time
from feedbench.store.files import read_run, write_text
from feedbench.store.ownership import displacement_note
from feedbench.store.secret_values import secrets_of_environment
from feedbench.store.store import Store

JUNIT, SUMMARY = "junit.xml", "summary.md"
REPORTS = ("report.html", SUMMARY, "readings.csv", "chart.json")

_NIGHTS = 60
_MAX_LISTED = 10


def step_notes(store: Store, run: Run) -> list[str]:
    """The change points in epoch time since a run was last accepted, largest first."""
    history, _ = store.history(run.suite, run.hardware, last=_NIGHTS, times_only=True)
    history.sort(key=start_time)
    since = max(map(moment, store.acceptances(run.suite, run.hardware)), default=None)
    labels = {night.started: night.label for night in history}
    changes = [
        (ratio, f"{plain(case_id)} changed by {change(ratio)} on {started[:10]}, in run {labels[started]}.")
        for case_id, points in steps_by_case(history).items()
        for started, ratio in points
        if since is None or moment(started) > since
    ]
    notes = [f"Change point: {text}" for _, text in sorted(changes, reverse=True)]
    more = [f"report.html shows {len(notes) - _MAX_LISTED} more change points."] if len(notes) > _MAX_LISTED else []
    return notes[:_MAX_LISTED] + more


def close_night(store: Store, run: Run, accept: bool, prune: bool) -> list[str]:
    """Write the reports, even if the run cannot be accepted. Returns the lines to print."""
    notes = step_notes(store, run)
    if accept:
        try:
            store.accept(run, prune)
        except FeedbenchError as error:
            _report(store, run, [*notes, f"This run was NOT accepted: {error}"])
            raise
        notes.append("This run was accepted, and is now the baseline.")
    warnings = _report(store, run, notes)
    paths = _report_paths(store)
    notes += [note for name, path in paths.items() for note in displacement_note(store.root / name, path)]
    written = ", ".join(path.name for path in paths.values() if path.exists())
    return [*notes, *(f"warning: {text}" for text in warnings), f"Wrote {written} in {store.root}"]


def remove_reports(store: Store) -> None:
    """Delete old reports, so that nobody takes them for this run's."""
    for path in _report_paths(store).values():
        path.unlink(missing_ok=True)


def keep_junit(store: Store, written: Path, result: Path) -> None:
    """Put the JUnit file in the store. It is absent if pytest did not start or had another --junitxml."""
    if written.exists():
        run = read_run(result) if result.exists() else None
        if text := stored_junit(written.read_bytes(), run, secrets_of_environment(os.environ)):
            store.create()
            write_text(report_path(store.root, JUNIT), f"{text}\n{MARK}\n")


def _report_paths(store: Store) -> dict[str, Path]:
    return {name: report_path(store.root, name) for name in (*REPORTS, JUNIT)}


def _report(store: Store, run: Run, notes: list[str]) -> list[str]:
    """Returns warnings."""
    run = replace(run, notes=(*run.notes, *notes))
    warnings = [warning for name in REPORTS for warning in publish(store, run, report_path(store.root, name))]
    add_to_job_summary(report_path(store.root, SUMMARY).read_text("utf-8"))
    return warnings
