"""Pipelines from tests/data and the shipped suite, measured without the plugin."""

from functools import cache

from feedbench.core.pipeline import Pipeline
from feedbench.core.run import Case, Suite
from feedbench.measure.subject import Subject
from feedbench.measure.timing import Effort
from feedbench.suite import shipped_cases as all_shipped_cases
from support.project import ROOT

DATA = ROOT / "tests" / "data"


def pipeline(input, model=None, **options):
    """`input` and `model` are `file:function`, with the file in tests/data and without its suffix."""

    def target(name):
        return str(DATA / name.replace(":", ".py:"))

    return Pipeline(target(input), model and target(model), import_paths=(str(DATA), str(ROOT)), **options)


@cache
def shipped_cases(workload):
    return {case.id: case for case in all_shipped_cases() if case.workload.name == workload}


def shipped(case_id, **suite):
    return shipped_cases(case_id.split("/")[0])[case_id].request(Suite("smoke", **suite)).pipeline


def surveyed(lab, side, pipeline):
    return Subject(lab, side, pipeline, seeded=True)


def counted(lab, side, pipeline):
    """The survey, and the readings of what crossed."""
    subject = surveyed(lab, side, pipeline)
    subject.count_copies()
    return subject.survey, subject.copies.readings


def trained(lab, side, pipeline, epochs=2):
    """Steps and examples of each epoch."""
    with surveyed(lab, side, pipeline).fresh_timer() as timer:
        found = [timer.worker.job.epochs()[0] for _ in range(epochs)]
    return [(epoch.steps, epoch.examples) for epoch in found]


def measured(lab, side, pipeline, copies=False):
    subject = surveyed(lab, side, pipeline)
    if copies:
        subject.count_copies()
    subject.time(Effort(processes=1, epochs=1))
    return subject.fill(Case("case"))
