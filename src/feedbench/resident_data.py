"""Trains a Keras model from data that stays on the device, so that an epoch copies nothing.

This file needs only TensorFlow, and may be copied into any project.
"""

from typing import Any

import tensorflow as tf

_MOST_STEPS_PER_CALL = 256
"""More steps would gain little, and would make the progress bar move rarely."""
_FEWEST_CALLS = 4
_ONLY_IN_FIT = ("class_weight", "validation_split", "validation_steps")
"""With one of these arguments, the data is fed from the host as usual."""


def fit_on_device(model: Any, x: Any, y: Any = None, *, reshuffle: str | None = None, **kwargs: Any) -> Any:
    """As `model.fit`, for a dataset or arrays that are the same in each epoch. Callbacks see groups of batches.

    `reshuffle` says what a dataset shuffles in each epoch: "examples", "batches" or None.
    """
    is_dataset = isinstance(x, tf.data.Dataset)
    if any(kwargs.get(name) for name in (*_ONLY_IN_FIT, *["steps_per_epoch"] * (not is_dataset))):
        return model.fit(x, y, **kwargs)
    batch_size = kwargs.pop("batch_size", None) or 32
    if is_dataset:
        data = ResidentData(x.take(kwargs.pop("steps_per_epoch", None) or -1), reshuffle)
    else:
        parts = tuple(part for part in (x, y, kwargs.pop("sample_weight", None)) if part is not None)
        arrays = tf.nest.map_structure(_as_in_fit, parts)
        data = ResidentData([arrays], "examples" if kwargs.pop("shuffle", True) else None, batch_size)
        kwargs["validation_batch_size"] = kwargs.get("validation_batch_size") or batch_size
    steps_per_execution = int(tf.convert_to_tensor(model.steps_per_execution or 1))  # Keras 2 holds it in a variable.
    try:
        return model.fit(data.feed(model), **kwargs)
    finally:
        model.steps_per_execution = steps_per_execution
        model.train_function = model.test_function = model.predict_function = None


def _as_in_fit(array: Any) -> Any:
    column = tf.convert_to_tensor(array)
    return tf.cast(column, tf.keras.backend.floatx()) if column.dtype.is_floating else column


class ResidentData:
    """Copies one epoch to the device once. `shuffle` is "examples", "batches" or None."""

    def __init__(self, batches: Any, shuffle: str | None, batch_size: int | None = None) -> None:
        parts = list(batches)
        self.types = tf.nest.map_structure(lambda column: tf.as_dtype(column.dtype), parts[0])
        self.columns = tf.nest.map_structure(self.keep, *parts)
        self.rows, self.shuffle = tf.nest.flatten(self.columns)[0].shape[0], shuffle
        self.size = batch_size or tf.nest.flatten(parts[0])[0].shape[0]
        self.full, self.steps = self.rows // self.size, -(-self.rows // self.size)
        self.per_call = min(_MOST_STEPS_PER_CALL, -(-self.steps // _FEWEST_CALLS))
        self.calls = -(-self.steps // self.per_call)
        self.order = tf.Variable(tf.zeros([self.calls, self.per_call, self.size], tf.int64), trainable=False)
        self.seed = tf.Variable(tf.random.uniform([2], 0, 2**31, tf.int64), trainable=False)

    @staticmethod
    def keep(*parts: Any) -> Any:
        column = tf.concat(parts, 0)  # TensorFlow would keep int32 on the host.
        return tf.Variable(tf.cast(column, tf.int64) if column.dtype == tf.int32 else column, trainable=False)

    def permutation(self, count: int) -> Any:
        keys = tf.random.stateless_uniform([count], self.seed.assign_add([0, 1]))
        return tf.abs(tf.cast(tf.math.top_k(keys, count).indices, tf.int64))  # `abs` keeps the result on a GPU.

    @tf.function  # Under XLA, the sort would be several times slower on a CPU.
    def draw_order(self) -> None:
        order = tf.range(self.rows, dtype=tf.int64)
        if self.shuffle == "batches":
            starts = self.permutation(self.full)[:, None] * self.size
            order = tf.concat([tf.reshape(starts + order[: self.size], [-1]), order[self.full * self.size :]], 0)
        elif self.shuffle == "examples":
            order = self.permutation(self.rows)
        padding = tf.zeros(self.order.shape.num_elements() - self.rows, tf.int64)  # `tf.pad` would use the host.
        self.order.assign(tf.reshape(tf.concat([order, padding], 0), self.order.shape))

    def take(self, rows: Any) -> Any:
        return tf.nest.map_structure(lambda column: column.sparse_read(rows), self.columns)

    def trainer(self, model: Any) -> Any:
        """Returns a function that trains the nth part of an epoch. Call it with each n in range(self.calls)."""
        xla, rest = model.jit_compile is True, self.rows % self.size
        step = tf.function(lambda batch: model.train_step(tf.nest.map_structure(tf.cast, batch, self.types)))
        last = tf.function(lambda: step(self.take(self.order[-1, self.full % self.per_call, :rest])), jit_compile=xla)

        @tf.function(jit_compile=xla)
        def several(call: Any, count: Any) -> Any:
            rows, end = self.order.sparse_read(call), self.per_call - 1
            logs, batch = step(self.take(rows[0])), self.take(rows[min(1, end)])
            for index in tf.range(1, count):
                # Gathered one step ahead, a batch does not hold up its step.
                logs, batch = step(batch), self.take(rows[tf.minimum(index + 1, end)])
            return logs

        def train(call: int) -> Any:
            with tf.device(self.order.device):
                if call == 0:
                    self.draw_order()
                count = min(self.per_call, self.full - call * self.per_call)
                logs = several(tf.constant(call, tf.int64), tf.constant(count)) if count else None
                return last() if rest and call == self.calls - 1 else logs

        return train

    def feed(self, model: Any, endless: bool = False) -> Any:
        """Makes fit train from this data. Call it after compile, and pass the result to fit."""
        train = self.trainer(model)
        model.steps_per_execution = self.per_call  # Callbacks then see only one batch in that many.
        model.train_function = lambda iterator: train(int(next(iterator)))
        options = tf.data.Options()
        options.autotune.enabled = False
        calls = tf.data.Dataset.range(self.calls).repeat().take(-1 if endless else self.steps).with_options(options)
        calls.resident_data = self  # For tools that look at what fit is given.
        return calls
