"""One pipeline on one side, and all that has been measured of it so far."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from feedbench.core.catalogue import REVISION
from feedbench.core.pipeline import Pipeline
from feedbench.core.protocol import SurveyJob, TimingJob
from feedbench.core.run import Case
from feedbench.core.side import Side
from feedbench.measure.copies import Copies
from feedbench.measure.gpu_copies import capture_copies, keep_host_capture
from feedbench.measure.gpu_watch import watch_gpus
from feedbench.measure.lab import Lab
from feedbench.measure.logical_copies import count_crossings
from feedbench.measure.machine import Load, LoadWatch
from feedbench.measure.readings import disagreements, readings_of
from feedbench.measure.survey import survey
from feedbench.measure.timing import Effort, Timer
from feedbench.measure.worker import Worker


class Subject:
    """Making one surveys the input. Every method raises WorkerError where the pipeline cannot be run."""

    def __init__(self, lab: Lab, side: Side, pipeline: Pipeline, seeded: bool = False) -> None:
        self.lab = lab
        self.side = side
        self.pipeline = pipeline
        self.description = lab.describe(side)
        self.survey = survey(lab, side, pipeline, seeded)
        self.copies: Copies | None = None
        self.timers: list[Timer] = []
        self.needs_room = False
        """Whether it ran out of memory beside another live worker."""

    def count_copies(self, keep_capture_as: Path | None = None) -> None:
        if self.description.gpus:
            self.copies = capture_copies(self.lab, self.side, self.pipeline, self.survey.endless, keep_capture_as)
        else:
            self.copies = count_crossings(self.lab, self.side, self.pipeline, self.survey.endless)
            if keep_capture_as:
                notes = keep_host_capture(self.lab, self.side, self.pipeline, self.survey.endless, keep_capture_as)
                self.copies = replace(self.copies, notes=(*self.copies.notes, *notes))

    def image_grid(self) -> str:
        with self.lab.job(self.side, SurveyJob, self.pipeline) as worker:
            return worker.job.image_grid()

    def time(self, effort: Effort) -> None:
        """Adds fresh processes, one after another."""
        for _ in range(effort.processes):
            with self.fresh_timer() as timer:
                load = LoadWatch(timer.pids)
                timer.run(effort)
                timer.load = load.so_far()
                timer.finish()
                self.watch_gpus(timer)
            self.timers.append(timer)

    @contextmanager
    def fresh_timer(self) -> Iterator[Timer]:
        with ExitStack() as workers:

            def start() -> Worker[TimingJob]:
                return workers.enter_context(
                    self.lab.job(self.side, TimingJob, self.pipeline, endless=self.survey.endless)
                )

            yield Timer(start(), self.survey, start)

    def watch_gpus(self, timer: Timer, own_processes: int = 1) -> None:
        spread = self.pipeline.replicas or (self.copies is not None and self.copies.distributed)
        timer.gpu_use = watch_gpus(timer.worker, self.description, self.lab.devices if spread else 1, own_processes)

    def fill(self, case: Case) -> Case:
        """`case` with the readings so far."""
        readings = readings_of(self.timers, self.survey, self.copies, self.description, self.pipeline)
        uses = [timer.gpu_use for timer in self.timers if timer.gpu_use]
        warnings = [*case.warnings, *self.survey.notes, *(self.copies.notes if self.copies else ())]
        warnings += disagreements(readings)
        warnings += Load.mean([timer.load for timer in self.timers]).warnings()
        warnings += [warning for timer in self.timers for warning in timer.warnings]
        warnings += [warning for use in uses for warning in use.warnings]
        exhibits = replace(
            case.exhibits,
            util_series=uses[0].series if uses else {},
            timeline=self.copies.timeline if self.copies else {},
        )
        return replace(
            case,
            readings=readings,
            revision=REVISION,
            samples=tuple(timer.sample() for timer in self.timers),
            checksum=self.survey.checksum,
            warnings=tuple(dict.fromkeys(warnings)),
            exhibits=exhibits,
        )
