"""Training from data that stays on the device. `feedbench diagnose` prints the class as it stands here."""

from typing import Any

import tensorflow as tf


class ResidentData:
    """Copies one epoch to the device once. `shuffle` is "examples", "batches" or None."""

    def __init__(self, batches: Any, batch_size: int, shuffle: str | None) -> None:
        parts = list(batches)
        self.types = tf.nest.map_structure(lambda column: tf.as_dtype(column.dtype), parts[0])
        self.columns = tf.nest.map_structure(self.keep, *parts)
        self.rows, self.size, self.shuffle = tf.nest.flatten(self.columns)[0].shape[0], batch_size, shuffle
        self.full, self.steps = self.rows // batch_size, -(-self.rows // batch_size)
        self.per_call = max(1, min(128, self.full // 5))  # These batches are gathered at once.
        self.calls = -(-self.steps // self.per_call)
        self.order = tf.Variable(tf.zeros([self.calls, self.per_call, batch_size], tf.int64), trainable=False)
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
            block = self.take(self.order.sparse_read(call))
            logs = step(tf.nest.map_structure(lambda column: column[0], block))
            for index in tf.range(1, count):
                logs = step(tf.nest.map_structure(lambda column, index=index: column[index], block))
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
        return tf.data.Dataset.range(self.calls).repeat().take(-1 if endless else self.steps).with_options(options)
