"""Times the user's Keras callbacks, and keeps them from ending the measurement or reporting it to a service."""

import contextlib
import copy
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from feedbench.worker import clock, isolated, notes, trackers
from feedbench.worker.pacer import Pacer, is_training

_EPOCH_HOOKS = ("on_epoch_begin", "on_epoch_end")
_HOOKS = [name for name in dir(tf.keras.callbacks.Callback) if name.startswith("on_")]


class TimedCallbacks:
    pacer: Pacer

    def __init__(self, given: Any, epochs: range) -> None:
        """The measurement runs more epochs than the user's `epochs`, so the callbacks see those numbers over again."""
        self._epochs = epochs
        self._timing = True
        self._running = threading.local()
        self.copies: list[Any] = []
        for callback in tf.nest.flatten(getattr(given, "callbacks", given) or []):
            if isolated.plan and isolated.plan.network and (service := trackers.service_of(callback)):
                notes.add(f"the callback {type(callback).__name__} was left out, because it reports to {service}")
            else:
                self.copies.append(self._timed_copy(callback))

    @property
    def is_running(self) -> bool:
        return getattr(self._running, "callback", False)

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        self._timing = False
        try:
            yield
        finally:
            self._timing = True

    def _timed_copy(self, original: Any) -> Any:
        """Hooks that do nothing stay as they are, since Keras looks at them to decide what to do after each step."""
        callback = copy.copy(original)
        for hook in _HOOKS:
            method = getattr(callback, hook)
            if getattr(method, "__func__", None) is not getattr(tf.keras.callbacks.Callback, hook):
                setattr(callback, hook, self._timed(callback, hook, method))
        if self._epochs.stop != sys.maxsize:
            set_params = callback.set_params
            callback.set_params = lambda params: set_params({**params, "epochs": self._epochs.stop})
        return callback

    def _timed(self, callback: Any, hook: str, method: Callable[..., Any]) -> Callable[..., None]:
        name, per_epoch = type(callback).__name__, hook in _EPOCH_HOOKS

        def timed(*arguments: Any, **keywords: Any) -> None:
            if self.is_running:  # One hook calls another.
                method(*arguments, **keywords)
                return
            if per_epoch:
                arguments = (self._epochs[arguments[0] % len(self._epochs)], *arguments[1:])
            began = clock.now()
            self._call(callback, method, arguments, keywords)
            if self._timing and is_training():  # Keras 3 runs some callbacks in other threads, beside the steps.
                seconds, extras = clock.now() - began, self.pacer.parts.extras
                times = extras.epoch_callbacks if per_epoch else extras.step_callbacks
                times[name] = times.get(name, 0.0) + seconds
                if per_epoch:
                    self.pacer.leave_out(seconds)

        return timed

    def _call(self, callback: Any, method: Callable[..., Any], arguments: Any, keywords: Any) -> None:
        model = callback.model
        stopping, self._running.callback = getattr(model, "stop_training", False), True
        try:
            method(*arguments, **keywords)
        finally:
            self._running.callback = False
        if not stopping and getattr(model, "stop_training", False) and is_training():
            model.stop_training = False
