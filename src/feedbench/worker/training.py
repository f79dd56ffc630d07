"""Puts a pipeline's input, model and loop together, and does the same for its floor."""

from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.process.protocol import EpochTiming
from feedbench.worker import loops, tf_compat
from feedbench.worker.fix_code import paste
from feedbench.worker.inputs import Input
from feedbench.worker.instrumented_model import InstrumentedModel
from feedbench.worker.loaded_pipeline import LoadedPipeline


class Training:
    """`endless` comes from the survey: with `steps`, endless input carries on across epochs and finite restarts."""

    def __init__(self, targets: LoadedPipeline, endless: bool) -> None:
        self._targets = targets
        self._loop = targets.pipeline.running_loop
        self._restart = not endless
        self.source = Input(targets.input(), targets.pipeline)
        self.trainees = self._new_trainees()
        self._pasted_loop = None
        if targets.pipeline.pasted:
            self.source, self._pasted_loop = paste(targets.pipeline, self.source, self.trainees[0])
        steps = targets.pipeline.steps
        self._steps = None if steps == self.source.length() else steps
        self._epoch = self._new_loop()

    def epoch(self) -> EpochTiming:
        """An epoch that the input cut short is never returned: it would pass for a speed-up."""
        trained = self._attempt()
        wanted = self._targets.pipeline.steps or 1
        if trained.steps < wanted and not self._restart and self.source.kind != "iterator":
            self._restart = True  # It outlasted the survey, but has an end after all.
            self._epoch = self._new_loop()
            trained = self._attempt()
        if trained.steps < wanted:
            raise FeedbenchError(
                f"an epoch ended after {trained.steps} steps, and {wanted} were expected: the input ran out of data. "
                "Make sure that it starts afresh each time it is iterated, or repeats."
            )
        return trained

    def floor(self, batch: Any, steps: int, second_model: bool) -> loops.Epoch:
        """A model in the same loop, on one batch that is already on the device.

        Raises OnlyOneModel where a `second_model` cannot be had. Without one, no epoch may run, before or after.
        """
        trainees = self.trainees
        if second_model:
            with tf_compat.seed_unchanged():
                trainees = self._new_trainees(unused=True)
        for instrumented in trainees:
            instrumented.hold(batch)
        first, pipeline = trainees[0], self._targets.pipeline
        if self._loop == "step":
            return loops.step_loop(trainees, self._targets.devices, [()] * steps, None, True, pipeline.step_time_s)
        if self._loop == "graph" and (self.source.kind == "in-graph" or self._steps):
            return loops.fixed_batch_loop(first, steps)
        options = tf.data.Options()
        options.autotune.enabled = False
        scalars = tf.data.Dataset.range(steps * first.replicas).with_options(options)
        if self._loop == "graph":
            return loops.dataset_loop(first, scalars)
        scalars = scalars.batch(first.replicas) if first.distributed else scalars
        scalars = scalars if self._restart else scalars.repeat()
        per_epoch = steps if self._steps or not self._restart else None
        return loops.fit_loop(first.model, {"x": scalars}, per_epoch, self._restart)

    def _new_trainees(self, unused: bool = False) -> list[InstrumentedModel]:
        names = self._targets.devices.names[: None if self._targets.pipeline.replicas else 1]
        return [InstrumentedModel(self._targets, name, unused) for name in names]

    def _new_loop(self) -> loops.Epoch:
        first = self.trainees[0]
        if self._pasted_loop:
            return self._pasted_loop
        if self._loop == "fit":
            return loops.fit_loop(first.model, self.source.fit_arguments(), self._steps, self._restart)
        if self._loop == "graph":
            return loops.graph_loop(first, self.source, self._steps, self._restart)
        devices, step_time_s = self._targets.devices, self._targets.pipeline.step_time_s
        return loops.step_loop(self.trainees, devices, self.source.batches(), self._steps, self._restart, step_time_s)

    def _attempt(self) -> EpochTiming:
        try:
            seconds = self._epoch()
        except (tf.errors.OutOfRangeError, StopIteration):
            seconds = None
        counts = [instrumented.take_counts() for instrumented in self.trainees]
        if seconds is None:
            return EpochTiming(0.0, 0, 0)
        return EpochTiming(seconds, sum(steps for steps, _ in counts), sum(examples for _, examples in counts))
