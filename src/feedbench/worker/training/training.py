"""Combines a pipeline's input, model and loop into a stream of steps."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import ARRAY_NAMES, KERAS_LOOPS
from feedbench.worker import tf_compat
from feedbench.worker.targets.loaded_pipeline import LoadedPipeline
from feedbench.worker.training import keras_loops, loops
from feedbench.worker.training.fix_code import apply_fix
from feedbench.worker.training.instrumented_model import InstrumentedModel
from feedbench.worker.training.pacer import Loop
from feedbench.worker.training.stream import Stream


class Training:
    """`endless` input continues across epochs of `steps`. Other input runs whole passes, whatever `steps` is."""

    first_step_s = 0.0
    can_be_placed = True
    """Whether its steps can be made to run on a logical device."""

    def __init__(self, loaded: LoadedPipeline, endless: bool, chunked: bool = False, bare: bool = False) -> None:
        """With `chunked`, even the `graph` loop can pause in an epoch. `bare` leaves out validation and callbacks."""
        self._loaded = loaded
        self._pipeline = pipeline = loaded.pipeline
        self._steps = pipeline.steps if endless else None
        self._chunked = chunked
        self._input = loaded.source()
        self._keywords = {
            name: value
            for name, value in self._input.keywords.items()
            if not (pipeline.step_time_s or (bare and name.startswith(("validation", "callbacks"))))
        }
        self.models = self._new_models()
        first = self.models[0]
        self.loop, self.strategy = first.loop, first.strategy
        if self._keywords and self.loop not in KERAS_LOOPS:
            raise FeedbenchError("fit_kwargs needs a Keras model, and the loop fit, evaluate or predict.")
        fix_loop = None
        if pipeline.pasted:
            self._input, fix_loop = apply_fix(pipeline, self._input, first.model, first.placed)
            self._keywords = {name: self._input.keywords[name] for name in self._keywords}
        self.stream = Stream(fix_loop or self._new_loop(), self.models, loaded, self._steps or 1)

    @property
    def jit(self) -> bool:
        return self.models[0].jit

    @property
    def weights(self) -> list[Any]:
        model = self.models[0].model
        return list(model.weights) if getattr(model, "built", False) else []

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
        return Stream(self._model_only_loop(models, steps), models, self._loaded)

    def _model_only_loop(self, models: Sequence[InstrumentedModel], steps: int) -> Loop:
        first = models[0]
        if self.loop == "step":
            return loops.step_loop(models, self._loaded.devices, [()] * steps, None, self._pipeline.step_time_s)
        if self._input.kind == "in-graph" or (self.loop == "graph" and (self._steps or self._chunked)):
            return loops.fixed_batch_loop(first, steps, one_program=self._input.kind == "in-graph")
        options = tf.data.Options()
        options.autotune.enabled = False
        scalars = tf.data.Dataset.range(steps * first.replicas).with_options(options)
        if self.loop == "graph":
            return loops.dataset_loop(first, scalars)
        scalars = scalars.batch(first.replicas) if first.strategy else scalars
        # A progress bar is no part of feeding the model.
        arguments = {"x": scalars.repeat() if self._steps else scalars, "verbose": self._keywords.get("verbose", 0)}
        return keras_loops.keras_loop(first.model, self.loop, arguments, self._steps and steps)

    def _new_models(self, unused: bool = False) -> list[InstrumentedModel]:
        names = self._loaded.devices.names[: None if self._pipeline.replicas else 1]
        return [InstrumentedModel(self._loaded, name, unused) for name in names]

    def _new_loop(self) -> Loop:
        first = self.models[0]
        if self.loop in KERAS_LOOPS:
            is_resident = self._input.kind == "in-graph"
            data = {"x": self._input.value.feed(first.model)} if is_resident else self._input.fit_arguments()
            arguments = self._keywords | data
            if self.loop == "predict":  # It takes no targets.
                arguments = {name: value for name, value in arguments.items() if name not in ARRAY_NAMES[1:]}
            return keras_loops.keras_loop(first.model, self.loop, arguments, self._steps)
        if self.loop == "graph":
            return loops.graph_loop(first, self._input, self._steps, self._chunked)
        devices, step_time_s = self._loaded.devices, self._pipeline.step_time_s
        return loops.step_loop(self.models, devices, self._input.batches(), self._steps, step_time_s)
