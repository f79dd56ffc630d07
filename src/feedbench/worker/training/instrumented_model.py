"""The model that a loop trains, with a step that counts its batches."""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import KERAS_LOOPS
from feedbench.worker import tf_compat
from feedbench.worker.devices import HOST
from feedbench.worker.inputs.tally import eager_rows, rows_of
from feedbench.worker.targets.loaded_pipeline import LoadedPipeline
from feedbench.worker.targets.plain_step import PlainStep
from feedbench.worker.training.dummy_model import Receiver
from feedbench.worker.training.keras_steps import STEP_NAMES


class InstrumentedModel:
    """Counts steps and examples itself: `optimizer.iterations` overcounts, and Keras reports no empty epoch."""

    def __init__(self, loaded: LoadedPipeline, device: str, unused: bool = False) -> None:
        self.device = device
        self._pinned = loaded.devices.logical or loaded.pipeline.replicas
        loop = loaded.pipeline.running_loop
        with self.placed():
            self.model: Any = (
                as_model(loaded.model(device, unused), loop) if loaded.pipeline.model else Receiver(device)
            )
        self.loop = "step" if isinstance(self.model, PlainStep) and loop in KERAS_LOOPS else loop
        self.step_name = STEP_NAMES.get(self.loop, "train_step")
        strategy = getattr(self.model, "distribute_strategy", None)
        self.strategy = None if strategy is None or strategy is tf.distribute.get_strategy() else strategy
        if self.strategy and self.loop not in KERAS_LOOPS:
            raise FeedbenchError('a model under a distribution strategy needs loop="fit".')
        self.replicas = self.strategy.num_replicas_in_sync if self.strategy else 1
        self._fixed_batch: Callable[[], Any] | None = None
        with self._variable_scope():
            self._counts = tf.Variable(
                [0, 0],
                dtype=tf.int64,
                trainable=False,
                synchronization=tf.VariableSynchronization.ON_READ,
                aggregation=tf.VariableAggregation.SUM,
            )
        self._seen = (0, 0)
        self._eager_steps = self._eager_examples = 0
        self._count_steps()

    @property
    def jit(self) -> bool:
        return getattr(self.model, "jit_compile", False) is True

    def placed(self) -> contextlib.AbstractContextManager[Any]:
        """The model's device scope. A single GPU needs none, so the model runs exactly as in the user's script."""
        return tf.device(self.device) if self._pinned else contextlib.nullcontext()

    def _count_steps(self) -> None:
        # The user's own train_step may need AutoGraph. Converting this wrapper too would only slow the first epoch.
        train_step = tf_compat.with_autograph(getattr(self.model, self.step_name))

        def counted_step(batch: Any) -> Any:
            with contextlib.nullcontext() if self.strategy else self.placed():
                batch = self._fixed_batch() if self._fixed_batch else batch
                if tf.executing_eagerly():  # Eager ops would slow the step.
                    self._eager_steps += 1
                    self._eager_examples += eager_rows(batch)
                else:
                    self._counts.assign_add(tf.stack([tf.constant(1, tf.int64), rows_of(batch)]))
                return train_step(batch)

        setattr(self.model, self.step_name, tf.autograph.experimental.do_not_convert(counted_step))

    def step(self, batch: Any) -> None:
        """Returns nothing, because returning the metrics would copy them to the host after every step."""
        getattr(self.model, self.step_name)(batch)

    def use_fixed_batch(self, batch: Any) -> None:
        """Makes every step ignore its input and read `batch` from the device, to measure the model-only time."""
        if self.replicas > 1:
            batch = tf.nest.map_structure(lambda leaf: leaf[: max(1, leaf.shape[0] // self.replicas)], batch)
        if self.strategy:  # The model is fed only scalars from now on.
            tf_compat.build_on_batch(self.model, batch)
        readers = list(map(self._stored, tf.nest.flatten(batch, expand_composites=True)))
        layout = tf.nest.map_structure(tf.type_spec_from_value, batch)
        self._fixed_batch = lambda: tf.nest.pack_sequence_as(
            layout, [read() for read in readers], expand_composites=True
        )

    def _stored(self, tensor: Any) -> Callable[[], Any]:
        """Keeps a tensor on the device, and returns the function that reads it.

        An int32 variable would be on the host, where XLA cannot read it, so its bits are kept as another type.
        """
        with tf.device(HOST):
            bits = tf.bitcast(tensor, tf.float32) if tensor.dtype == tf.int32 else tensor
        with tf.device(HOST) if tensor.dtype == tf.string else self._variable_scope():
            variable = tf.Variable(bits, trainable=False)
        return variable.value if bits is tensor else lambda: tf.bitcast(variable.value(), tf.int32)

    def take_counts(self) -> tuple[int, int]:
        """Steps and examples since the last call."""
        steps, examples = (int(count) for count in self._counts.numpy())
        steps, examples = steps + self._eager_steps, examples + self._eager_examples
        before, self._seen = self._seen, (steps, examples)
        return (steps - before[0]) // self.replicas, examples - before[1]

    def _variable_scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope() if self.strategy else tf.device(self.device)


def as_model(model: Any, loop: str) -> Any:
    """What a model function returned, with the methods of a Keras model's steps."""
    if not hasattr(model, "fit") or not hasattr(model, "train_step"):
        if callable(model) and not isinstance(model, tf.keras.layers.Layer | type):
            return PlainStep(model)
        raise FeedbenchError(
            f"the model function returned {type(model).__name__}. Return a compiled Keras model, or a step function."
        )
    if loop != "predict" and not getattr(model, "compiled", getattr(model, "optimizer", None)):
        raise FeedbenchError("the model is not compiled. Call model.compile(...) before you return it.")
    return model
