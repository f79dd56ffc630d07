"""What stored comparisons and live turns share: a lab, the run's header, and the fate of a case that cannot run."""

import contextlib
from dataclasses import replace
from datetime import datetime, timezone

from feedbench.core.errors import FeedbenchError
from feedbench.core.run import Case, Hardware, Run, Software
from feedbench.core.say import Say
from feedbench.core.side import Side
from feedbench.gate.needs import lacking, lacking_gpu_readings
from feedbench.gate.request import Request
from feedbench.gate.settings import Settings
from feedbench.measure import machine
from feedbench.measure.lab import Lab
from feedbench.measure.subject import Subject
from feedbench.measure.worker import MissingModule, WorkerError
from feedbench.sides.git import run_git


class Bench:
    def __init__(self, settings: Settings, say: Say) -> None:
        self.settings = settings
        self.say = say
        self.lab = Lab(settings.suite.devices, settings.timeout)
        self.logs: list[str] = []
        """What the workers of failed cases printed."""

    def header(self, side: Side) -> Run:
        """A run without its cases."""
        hardware = Hardware(machine.cpu_model(), machine.core_share(), self.lab.describe(side).gpus)
        started = datetime.now(timezone.utc).isoformat(timespec="microseconds")
        return Run(self.settings.suite, hardware, self.software(side), started)

    def software(self, side: Side) -> Software:
        description = self.lab.describe(side)
        commit, dirty = side.commit, False
        with contextlib.suppress(FeedbenchError):
            # An installed suite may lie in a virtual environment inside somebody's repository.
            if not commit and run_git("ls-files", "--", ".", cwd=self.settings.project):
                commit = run_git("rev-parse", "HEAD", cwd=self.settings.project)
                changes = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
                dirty = bool(run_git(*changes, cwd=self.settings.project))
        return Software(description.environment, description.packages, commit, dirty, description.local)

    def turned_away(self, request: Request, side: Side) -> Case | None:
        """The case as skipped or failed, if the side lacks what it needs or what the run requires."""
        require = self.settings.require
        absent = lacking({*request.needs, *(require & {"gpu"})}, self.lab.describe(side))
        if required := [absent[need] for need in absent if need in require]:
            return replace(request.case, status="failed", reason=f"--feedbench-require: it {required[0]}")
        return replace(request.case, status="skipped", reason=" and ".join(absent.values())) if absent else None

    def subject(self, request: Request, side: Side) -> Subject:
        pipeline = request.pipeline
        if pipeline.read_budget_s:
            pipeline = replace(pipeline, read_budget_s=self.settings.read_budget_s)
        return Subject(self.lab, side, pipeline, seeded=request.shipped)

    def measured(self, request: Request, subject: Subject) -> Case:
        case = subject.fill(replace(request.case, arguments=request.digest(self.settings.project)))
        delivered, held = case.value("examples"), request.examples
        if held and delivered and delivered != held:
            reason = f"different work: it delivers {delivered:,.0f} examples, {delivered / held:.2g}x its workload's"
            case = replace(case, unranked=reason)
        if "gpu" in self.settings.require and (problem := lacking_gpu_readings(case)):
            case = replace(case, status="failed", reason=problem)
        return case

    def failed(self, request: Request, error: FeedbenchError) -> Case:
        if isinstance(error, WorkerError) and error.log.strip():
            self.logs.append(error.log)
        cause, *rest = str(error).split("\n")
        if isinstance(error, MissingModule) and self.settings.sides:
            cause += ". Install it on this side (for a version: --with PACKAGE), or put its folder on PYTHONPATH."
        return replace(request.case, status="failed", reason="\n".join([cause, *rest]))
