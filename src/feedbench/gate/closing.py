"""The end of a run: saving it and, if it may be, accepting it."""

from dataclasses import replace

from feedbench.core.run import Run
from feedbench.gate.reference import Reference
from feedbench.gate.settings import Settings
from feedbench.store.store import Store


def keep(run: Run, reference: Reference | None, settings: Settings, green: bool) -> Run:
    """`green` is whether every test passed, which the run's own verdicts cannot tell."""
    store = Store(settings.storage)
    notes = []
    if run.complete and run.cases and (settings.save or settings.autosave):
        run = store.save(run, settings.save)
        notes.append(f"Saved as {run.label} in {store.root}.")
    first = reference is not None and reference.kind == "first"
    if first:
        notes.append("First run: there was no baseline, so no time was compared.")
    if first or settings.save:
        refusal = _why_no_baseline(run, green)
        if not refusal and not first:
            store.accept(run)
        elif not refusal and not store.accept_first(run):
            refusal = "another job recorded one meanwhile"
        recorded = f"This run is now the baseline of its cases, in {store.root}."
        notes.append(f"This run was not made the baseline: {refusal}." if refusal else recorded)
    run = replace(run, notes=(*run.notes, *notes))
    if run.cases:
        store.keep_latest(run)
    return run


def _why_no_baseline(run: Run, green: bool) -> str | None:
    if not run.complete:
        return "it did not finish"
    if run.shard:
        return "it is a shard, and `feedbench merge` records one from all of them"
    if not any(case.status == "measured" for case in run.cases):
        return "it measured nothing"
    return None if green else "it is red. If its readings are right all the same: feedbench accept"
