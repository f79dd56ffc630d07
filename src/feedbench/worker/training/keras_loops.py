"""The loops that Keras runs: `fit`, `evaluate` and `predict`, with the user's own validation and callbacks."""

import sys
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from feedbench.observer import patching
from feedbench.worker import tf_compat
from feedbench.worker.training.callbacks import TimedCallbacks
from feedbench.worker.training.keras_steps import steps_per_call, until_enough
from feedbench.worker.training.loops import by_epoch
from feedbench.worker.training.pacer import Loop, Pacer
from feedbench.worker.training.validation import Validation


def keras_loop(model: Any, name: str, arguments: Mapping[str, Any], steps: int | None) -> Loop:
    """`arguments` are those of the method `name`, without its number of steps."""
    keywords = {"verbose": 0, **arguments}
    epochs = range(keywords.pop("initial_epoch", 0), keywords.pop("epochs", sys.maxsize))
    callbacks = TimedCallbacks(keywords.pop("callbacks", None), epochs or range(1))
    if name == "fit":
        return _fit_loop(model, keywords, steps, callbacks, epochs or range(1))

    def run(pacer: Pacer) -> None:
        callbacks.pacer, group = pacer, steps_per_call(model)
        with until_enough(model, name, lambda: pacer.step_done(group)):
            getattr(model, name)(**keywords, steps=steps, callbacks=callbacks.copies)

    return by_epoch(run)


def _fit_loop(
    model: Any, keywords: dict[str, Any], steps: int | None, callbacks: TimedCallbacks, epochs: range
) -> Loop:
    """Runs all epochs in one call of `fit`. With `steps`, the input continues from one epoch to the next."""
    # A PyDataset's workers start before the first step, and would read ahead during a pause there.
    at_first_step = tf_compat.keras_major() >= 3 and getattr(keywords["x"], "workers", 1) <= 1
    last = (_EndsAtFirstStep if at_first_step else _EndsEpochs)(isinstance(keywords["x"], tf.keras.utils.Sequence))
    validation = Validation(_validated_share(keywords.pop("validation_freq", 1), epochs))
    if keywords.get("validation_data") is not None:

        def timed_evaluate(evaluate: Any, *arguments: Any, **options: Any) -> Any:
            if callbacks.is_running:  # A callback's own evaluation is that callback's time.
                return evaluate(*arguments, **options)
            with callbacks.untimed():
                return validation.evaluate(last.pacer, last.pacer.parts.extras, model, evaluate, *arguments, **options)

        patching.wrap(model, "evaluate", timed_evaluate)

    def loop(pacer: Pacer) -> None:  # Keras 2 returns when its input runs out.
        last.pacer = callbacks.pacer = pacer
        model.fit(**keywords, steps_per_epoch=steps, epochs=sys.maxsize, callbacks=[*callbacks.copies, last])

    return loop


def _validated_share(frequency: Any, epochs: range) -> float:
    """The share of the epochs that end with a validation."""
    if isinstance(frequency, int):
        return 1 / frequency
    return sum(epoch - 1 in epochs for epoch in set(frequency)) / len(epochs)


class _EndsEpochs(tf.keras.callbacks.Callback):
    """Ends an epoch after the old iterator is destroyed and before the new one reads.

    Iterator teardown can block until the autotuner next wakes, and an older autotuner sleeps longer. An iterator that
    lived through the pause would therefore make epochs slower than in a script. Keras 2 destroys the iterator before
    `on_epoch_begin`.
    """

    pacer: Pacer

    def __init__(self, leaves_fit: bool) -> None:
        """With `leaves_fit`, an abandoned epoch ends the call of `fit`. Only then does a PyDataset start afresh."""
        super().__init__()
        self._leaves_fit = leaves_fit
        self._epochs = 0
        self._ended = False

    def on_train_begin(self, logs: Any = None) -> None:
        """Wraps the step function. A callback after each step would make Keras copy the metrics to the host."""
        model, step, step_done = self.model, self.model.train_function, self.pacer.step_done
        steps = steps_per_call(model)

        def paced_step(iterator: Any) -> Any:
            logs = step(iterator)
            if step_done(steps):
                model.stop_training = True
            return logs

        self._step, model.train_function = step, paced_step

    def on_train_end(self, logs: Any = None) -> None:
        self.model.train_function = self._step

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._report()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._report()  # Reports only if the epoch had no step.
        tf.test.experimental.sync_devices()
        if self.pacer.cut:
            self.model.stop_training = self._leaves_fit
        elif not self._epochs:
            self.pacer.stop_clock()
        self._epochs, self._ended = self._epochs + 1, True

    def _report(self) -> None:
        if self._ended:
            self._ended = False
            self.pacer.epoch_done()


class _EndsAtFirstStep(_EndsEpochs):
    """Ends an epoch at the first step of the next, because Keras 3 keeps the old iterator until then."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        pass

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._report()
