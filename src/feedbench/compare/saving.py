"""Closes a run: finds what fails it, saves it, and makes it the baseline if it qualifies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedbench.compare.outcome import problems_of
from feedbench.compare.reference import Reference
from feedbench.compare.settings import Settings
from feedbench.model.errors import FeedbenchError
from feedbench.model.problem import Problem, nothing_compared
from feedbench.model.runs import Run
from feedbench.store.files import write_run
from feedbench.store.redaction import redacted
from feedbench.store.secret_values import Secrets
from feedbench.store.store import Store


@dataclass(frozen=True)
class ClosedRun:
    shown: Run
    """With the whole of every message, for the terminal."""
    stored: Run
    """Without the secrets."""
    problems: tuple[Problem, ...]
    error: FeedbenchError | None
    """Why it could not be saved. Raise this once the other outputs are written."""


def close_run(
    run: Run,
    reference: Reference | None,
    settings: Settings,
    tests_passed: bool,
    secrets: Secrets | None = None,
    known: Sequence[Problem] = (),
) -> ClosedRun:
    """`known` are the problems that only the caller can see."""
    problems, error = [*known, *problems_of(run, reference, settings)], None
    run = _with_problems(run, problems)
    stored = redacted(run, secrets) if secrets else run
    try:
        if settings.has_sides:
            stored = _keep_sides(stored, settings)
        elif not settings.disabled:
            stored, late = _keep(stored, reference, settings, green=tests_passed and not problems)
            problems += late
    except FeedbenchError as failure:
        error = failure
    write_run(settings.json, stored)
    notes = (*run.notes, *stored.notes[len(run.notes) :])
    return ClosedRun(
        replace(run, label=stored.label, notes=notes, problems=stored.problems), stored, tuple(problems), error
    )


def _keep(run: Run, reference: Reference | None, settings: Settings, green: bool) -> tuple[Run, list[Problem]]:
    """Stores the run. `green` means that no test failed, which the verdicts alone cannot tell."""
    store = Store(settings.storage)
    notes, problems = [], []
    if run.complete and run.cases and (settings.save or settings.autosave):
        run = store.save(run, settings.save)
        notes.append(f"Saved as {run.label} in {store.root}.")
    first = reference is not None and reference.kind == "first"
    if first:
        notes.append("First run: there was no baseline, so no time was compared.")
    if first or settings.save:
        # In a green run, red cases are expected failures. They must not block the others.
        passing = replace(run, cases=tuple(case for case in run.cases if not case.red))
        refusal = _why_no_baseline(passing, green)
        if not refusal and not first:
            store.accept(passing)
        elif not refusal and not store.accept_first(passing):
            refusal = "another job recorded one meanwhile"
            if settings.compare and not run.compared:
                problems.append(nothing_compared("Another job recorded the first baseline meanwhile. Run again."))
        recorded = f"This run is now the baseline of its cases, in {store.root}."
        notes.append(f"This run was not made the baseline: {refusal}." if refusal else recorded)
    run = _with_problems(replace(run, notes=(*run.notes, *notes)), problems)
    return store.keep_latest(run) if run.cases else run, problems


def _keep_sides(run: Run, settings: Settings) -> Run:
    """Stores a run that has sides, apart from the baselines. --feedbench-against also works without a store."""
    store = Store(settings.storage)
    try:
        store.check_writable()
    except FeedbenchError:
        if settings.reference_side:
            return run
        raise
    return store.keep_latest(run, "versus")


def _with_problems(run: Run, problems: Sequence[Problem]) -> Run:
    """Records the problems that no case or failed test shows, so that reports do not look green."""
    named = {case.id for case in run.cases if case.red and not case.xfailed}
    unnamed = [problem for problem in problems if problem.name not in named and not problem.group]
    notes = (problem.message or f"{problem.name} does not meet what the run requires." for problem in unnamed)
    names = (f"feedbench::{problem.name}" for problem in unnamed)
    return replace(run, notes=(*run.notes, *notes), problems=(*run.problems, *names))


def _why_no_baseline(run: Run, green: bool) -> str | None:
    if not run.complete:
        return "it did not finish"
    if run.shard:
        return "it is a shard, and `feedbench merge` records one from all of them"
    if not any(case.status == "measured" and case.kind == "feed" for case in run.cases):
        return "it measured no `feed` case that passed"
    return None if green else "it failed. If its results are correct anyway: feedbench accept"
