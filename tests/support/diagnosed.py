"""Measures and inspects a pipeline in real workers, taking only the readings that a test asks for."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.core.inspection import Inspection
from feedbench.core.run import Case
from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.remedies import Setting, plan_remedies
from feedbench.gate.findings import with_findings
from feedbench.gate.request import pipeline_from
from feedbench.measure.inspection import inspect
from feedbench.measure.stand_in import count_copies_quickly
from feedbench.measure.subject import Subject
from feedbench.measure.timing import Effort

DATA = Path(__file__).resolve().parents[1] / "data"
_WHOLE_PASSES_S = 20.0


@dataclass
class Examined:
    subject: Subject
    case: Case
    found: Inspection

    @property
    def faults(self):
        return {finding.code for finding in self.case.findings if finding.severity == "fault"}

    @property
    def advice(self):
        return {finding.code for finding in self.case.findings if finding.severity == "advice"}

    @property
    def time(self):
        return break_down(self.case, self.found)

    def message(self, code):
        return next(finding.message for finding in self.case.findings if finding.code == code)

    def plans(self, gpu=None):
        pipeline = self.subject.pipeline
        setting = Setting(pipeline, pipeline.running_loop, self.subject.survey.endless, gpu=gpu)
        return {plan.name: plan for plan in plan_remedies(self.case, self.found, setting)}


def pipeline_in(file, name, model="model", **options):
    return pipeline_from(f"{file}:{name}", base=DATA, model=model and f"{file}:{model}", **options)


def examine(lab, side, pipeline, floor=False, copies=False):
    subject = Subject(lab, side, pipeline, seeded=True)
    if floor:
        subject.time(Effort(1, 3))
    else:
        with subject.fresh_timer() as timer:
            timer.first_epoch()
            timer.epoch()
        subject.timers.append(timer)
    found = inspect(subject, subject.fill(Case("examined")), _WHOLE_PASSES_S)
    if copies:
        count_copies_quickly(subject, found)
    return Examined(subject, with_findings(subject.fill(Case("examined")), found, pipeline), found)
