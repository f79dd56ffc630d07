"""Combines a pipeline's input, model and loop."""

from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.process.protocol import EpochTiming
from feedbench.worker import loops, tf_compat
from feedbench.worker.fix_code import apply_fix
from feedbench.worker.inputs import Input
from feedbench.worker.instrumented_model import InstrumentedModel
from feedbench.worker.loaded_pipeline import LoadedPipeline


class Training:
    """With `steps`, input that the input scan found `endless` continues across epochs, and other input restarts."""

    def __init__(self, loaded: LoadedPipeline, endless: bool) -> None:
        self._loaded = loaded
        self._pipeline = pipeline = loaded.pipeline
        self._loop = pipeline.running_loop
        self._restart = not endless
        self._input = Input(loaded.input(), pipeline)
        self.models = self._new_models()
        self._fix_loop = None
        if pipeline.pasted:
            self._input, self._fix_loop = apply_fix(pipeline, self._input, self.models[0])
        self._steps = None if pipeline.steps == self._input.length() else pipeline.steps
        self._epoch = self._new_loop()

    def epoch(self) -> EpochTiming:
        """Trains one epoch. Raises if the input runs out early, since a short epoch would look like a speed-up."""
        timing = self._attempt()
        wanted = self._pipeline.steps or 1
        if timing.steps < wanted and not self._restart and self._input.kind != "iterator":
            self._restart = True  # The input scan found no end, but the input is finite.
            self._epoch = self._new_loop()
            timing = self._attempt()
        if timing.steps < wanted:
            raise FeedbenchError(
                f"an epoch ended after {timing.steps} steps, and {wanted} were expected: the input ran out of data. "
                "Make sure that it starts afresh each time it is iterated, or repeats."
            )
        return timing

    def model_only_loop(self, batch: Any, steps: int, second_model: bool) -> loops.Epoch:
        """The same loop on one batch that is already on the device, to measure the model-only time.

        With `second_model`, raises OnlyOneModel if no new model can be built. Without it, the training model is used,
        so no real epoch may run before or after.
        """
        models = self.models
        if second_model:
            with tf_compat.seed_unchanged():
                models = self._new_models(unused=True)
        for instrumented in models:
            instrumented.use_fixed_batch(batch)
        first = models[0]
        if self._loop == "step":
            return loops.step_loop(models, self._loaded.devices, [()] * steps, None, True, self._pipeline.step_time_s)
        if self._loop == "graph" and (self._input.kind == "in-graph" or self._steps):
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

    def _new_models(self, unused: bool = False) -> list[InstrumentedModel]:
        names = self._loaded.devices.names[: None if self._pipeline.replicas else 1]
        return [InstrumentedModel(self._loaded, name, unused) for name in names]

    def _new_loop(self) -> loops.Epoch:
        first = self.models[0]
        if self._fix_loop:
            return self._fix_loop
        if self._loop == "fit":
            return loops.fit_loop(first.model, self._input.fit_arguments(), self._steps, self._restart)
        if self._loop == "graph":
            return loops.graph_loop(first, self._input, self._steps, self._restart)
        devices, step_time_s = self._loaded.devices, self._pipeline.step_time_s
        return loops.step_loop(self.models, devices, self._input.batches(), self._steps, self._restart, step_time_s)

    def _attempt(self) -> EpochTiming:
        try:
            seconds = self._epoch()
        except (tf.errors.OutOfRangeError, StopIteration):
            seconds = None
        counts = [instrumented.take_counts() for instrumented in self.models]
        if seconds is None:
            return EpochTiming(0.0, 0, 0)
        return EpochTiming(seconds, sum(steps for steps, _ in counts), sum(examples for _, examples in counts))
