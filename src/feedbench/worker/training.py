"""Combines a pipeline's input, model and loop into a stream of steps."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.process.protocol import Stretch
from feedbench.worker import loops, tf_compat
from feedbench.worker.devices import Devices
from feedbench.worker.fix_code import apply_fix
from feedbench.worker.inputs import Input
from feedbench.worker.instrumented_model import InstrumentedModel
from feedbench.worker.loaded_pipeline import LoadedPipeline
from feedbench.worker.pacer import Loop, Pacer

_PROJECTION_S = 0.4
"""The steps of this long are enough to tell that an epoch is far too long."""
_FAR_TOO_LONG = 2.0
_LONGEST_STALL_S = 10.0
_SHORT_EPOCHS = 2
"""Where input that seemed endless ends, Keras may run a short epoch and an empty one before it starts again."""


class Stream:
    """The steps of one loop, with their counts."""

    def __init__(
        self,
        loop: Loop,
        models: Sequence[InstrumentedModel],
        devices: Devices,
        least_steps: int = 1,
        nominal: bool = False,
    ) -> None:
        self.pacer = Pacer(loop, tf.test.experimental.sync_devices if devices.gpu else lambda: None)
        self._models = models
        self._least_steps = least_steps
        self._nominal = nominal
        self._steps = self._examples = self._in_epoch = self._short_epochs = 0
        self._ended = False

    def run(self, seconds: float = math.inf, steps: float = math.inf) -> bool:
        """As `Pacer.run`. A short epoch would look like a speed-up, so it is discarded, or else is an error."""
        cut = self.pacer.cut
        while ended := self.pacer.run(seconds, steps):
            self._count()
            in_epoch, self._in_epoch = self._in_epoch, 0
            if cut or in_epoch >= self._least_steps:
                self._short_epochs = 0
                break
            self._short_epochs += 1
            if self._least_steps == 1 or self._short_epochs > _SHORT_EPOCHS:
                raise FeedbenchError(
                    f"an epoch ended after {in_epoch} steps, and {self._least_steps} were expected: the input ran out "
                    "of data. Make sure that it starts afresh each time it is iterated, or repeats."
                    + (" If it is only slow to end, raise --feedbench-read-budget." if self._nominal else "")
                )
            self.take()
        if self._nominal and not ended:  # Input whose end was not found may well have fewer steps in every pass.
            self._short_epochs = 0
        self._ended = ended
        return ended

    def take(self) -> Stretch:
        """What has run since the last call."""
        self._count()
        parts = self.pacer.take_parts()
        stretch = Stretch(self._steps, self._examples, self._ended, **vars(parts))
        self._steps = self._examples = 0
        return stretch

    def epoch(self) -> Stretch:
        self.run()
        return self.take()

    def first_epoch(self, longest_s: float | None, steps: int | None) -> Stretch:
        """Pauses in the epoch if its steps after the first take over `longest_s`, or all its `steps` clearly would.

        The slowest step does not count. Windows would miss the one stall of an epoch that is otherwise short.
        """
        if longest_s is None:
            return self.epoch()
        ended, usual_s = self.run(steps=1), 0.0
        while not (ended or (ended := self.run(seconds=min(_PROJECTION_S, longest_s - usual_s)))):
            parts = self.pacer.parts
            usual_s = parts.steady_s - min(parts.slowest_s, _LONGEST_STALL_S)
            if usual_s >= longest_s or usual_s / parts.steady_steps * (steps or 0) >= _FAR_TOO_LONG * longest_s:
                break
        return self.take()

    def abandon_epoch(self) -> None:
        self.pacer.cut = not self._ended
        if self.pacer.cut:
            self.run()

    def _count(self) -> None:
        counts = [instrumented.take_counts() for instrumented in self._models]
        steps = sum(steps for steps, _ in counts)
        self._steps, self._in_epoch = self._steps + steps, self._in_epoch + steps
        self._examples += sum(examples for _, examples in counts)


class Training:
    """`endless` input continues across epochs of `steps`. Other input runs whole passes, whatever `steps` is."""

    def __init__(self, loaded: LoadedPipeline, endless: bool, chunked: bool = False) -> None:
        """With `chunked`, even the `graph` loop can pause within an epoch."""
        self._loaded = loaded
        self._pipeline = pipeline = loaded.pipeline
        self._loop = pipeline.running_loop
        self._steps = pipeline.steps if endless else None
        self._chunked = chunked
        self._input = Input(loaded.input(), pipeline)
        self.models = self._new_models()
        fix_loop = None
        if pipeline.pasted:
            self._input, fix_loop = apply_fix(pipeline, self._input, self.models[0])
        self.stream = Stream(
            fix_loop or self._new_loop(), self.models, loaded.devices, self._steps or 1, pipeline.nominal
        )

    def model_only_stream(self, batch: Any, steps: int, second_model: bool) -> Stream:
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
        return Stream(self._model_only_loop(models, steps), models, self._loaded.devices)

    def _model_only_loop(self, models: Sequence[InstrumentedModel], steps: int) -> Loop:
        first = models[0]
        if self._loop == "step":
            return loops.step_loop(models, self._loaded.devices, [()] * steps, None, self._pipeline.step_time_s)
        if self._loop == "graph" and (self._input.kind == "in-graph" or self._steps or self._chunked):
            return loops.fixed_batch_loop(first, steps, one_program=self._input.kind == "in-graph")
        options = tf.data.Options()
        options.autotune.enabled = False
        scalars = tf.data.Dataset.range(steps * first.replicas).with_options(options)
        if self._loop == "graph":
            return loops.dataset_loop(first, scalars)
        scalars = scalars.batch(first.replicas) if first.distributed else scalars
        return loops.fit_loop(first.model, {"x": scalars.repeat() if self._steps else scalars}, self._steps and steps)

    def _new_models(self, unused: bool = False) -> list[InstrumentedModel]:
        names = self._loaded.devices.names[: None if self._pipeline.replicas else 1]
        return [InstrumentedModel(self._loaded, name, unused) for name in names]

    def _new_loop(self) -> Loop:
        first = self.models[0]
        if self._loop == "fit":
            return loops.fit_loop(first.model, self._input.fit_arguments(), self._steps)
        if self._loop == "graph":
            return loops.graph_loop(first, self._input, self._steps, self._chunked)
        devices, step_time_s = self._loaded.devices, self._pipeline.step_time_s
        return loops.step_loop(self.models, devices, self._input.batches(), self._steps, step_time_s)
