"""Pipelines from tests/data and the shipped suite, measured without the plugin."""

from functools import cache

from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.measure.timing.timed_process import SamplingPlan
from feedbench.model.pipeline import Access, Pipeline, Target
from feedbench.model.runs import Case, Suite
from feedbench.suite import built_in_cases as all_built_in_cases
from support.project import ROOT

DATA = ROOT / "tests" / "data"


def pipeline(input, model=None, writable=(), **options):
    """`input` and `model` are `file:function`, with the file in tests/data and without its suffix."""

    def target(name):
        file, _, function = name.partition(":")
        return Target(str(DATA / f"{file}.py"), function)

    options.setdefault("access", Access(writable=tuple(map(str, writable))))
    return Pipeline(target(input), model and target(model), import_paths=(str(DATA), str(ROOT)), **options)


@cache
def built_in_cases(workload):
    return {case.id: case for case in all_built_in_cases() if case.workload.name == workload}


def shipped(case_id, **suite):
    return built_in_cases(case_id.split("/")[0])[case_id].request(Suite("smoke", **suite)).pipeline


def surveyed(pool, side, pipeline):
    return Measurement(prepare(pool, side, pipeline, seeded=True))


def counted(pool, side, pipeline):
    """The survey, and the readings of what crossed."""
    measurement = surveyed(pool, side, pipeline)
    measurement.count_copies()
    return measurement.prepared.scan, measurement.copies.readings


def trained(pool, side, pipeline, epochs=2):
    """Steps and examples of each epoch."""
    with surveyed(pool, side, pipeline).prepared.fresh_timer() as timer:
        found = [timer.worker.job.epochs()[0] for _ in range(epochs)]
    return [(epoch.steps, epoch.examples) for epoch in found]


def measured(pool, side, pipeline, copies=False):
    measurement = surveyed(pool, side, pipeline)
    if copies:
        measurement.count_copies()
    measurement.time(SamplingPlan(processes=1, turns=1))
    return measurement.fill(Case("case"))


def mirrored_copies(pool, side):
    """How often `fit` copies each batch under MirroredStrategy. Keras 3 takes it back to the host in between."""
    return 1 if pool.describe(side).environment["keras"].startswith("2.") else 2
