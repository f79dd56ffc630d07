"""Hooks on the loops, callbacks and checkpoints of Keras 2 and 3, and on its batches on other backends."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, Callable, Iterator

from ..listener import Observer, muted, thread

LOOPS = ("fit", "evaluate", "predict")
KERAS_DRAW = "keras"
_PART_OF_THE_STEP = ("History", "ProgbarLogger")
"""Keras adds these itself. On a GPU, they wait for the step's result."""
_FOR_A_BATCH = [f"on_{loop}batch_{end}" for loop in ("", "train_", "test_", "predict_") for end in ("begin", "end")]


def install(observer: Observer, keras: Any) -> None:
    model = keras.Model
    for kind in LOOPS:
        observer.wrap(model, kind, functools.partial(_loop, observer, kind))
    observer.wrap(model, "train_on_batch", functools.partial(_step, observer))
    for name in ("save", "save_weights"):
        observer.wrap(model, name, functools.partial(_checkpoint, observer))
    for name in ("_maybe_symbolic_build", "_symbolic_build", "test_on_batch", "predict_on_batch"):
        if hasattr(model, name):
            observer.wrap(model, name, muted)
    observer.wrap(keras.callbacks.CallbackList, "__init__", functools.partial(_list_callbacks, observer, keras))
    if keras.__name__ == "keras" and keras.backend.backend() != "tensorflow":
        observer.wrap(Batches, "__next__", functools.partial(_draw, observer))
        base = sys.modules["keras.src.trainers.epoch_iterator"].EpochIterator
        for owner in (each for each in (base, *base.__subclasses__()) if "_get_iterator" in vars(each)):
            observer.wrap(owner, "_get_iterator", _open)


class Batches:
    """Stands for the iterator from which Keras feeds JAX or PyTorch."""

    def __init__(self, batches: Iterator[Any], epochs: Any) -> None:
        self._batches, self.kind, self.steps_per_execution = batches, type(epochs), epochs.steps_per_execution
        jax_batches = getattr(epochs.data_adapter, "get_jax_iterator", list)
        self._stacks = "JAX" in self.kind.__name__ and "super_batch" in inspect.signature(jax_batches).parameters

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def steps_in(self, drawn: Any) -> int:
        """Newer releases stack the batches of `steps_per_execution`."""
        if not self._stacks:
            return 1
        return len(drawn) if type(drawn).__name__ == "PartialBatchList" else self.steps_per_execution


def _open(get_iterator: Callable[[Any], Any], epochs: Any) -> Any:
    batches = get_iterator(epochs)
    return batches if isinstance(batches, Batches) else Batches(iter(batches), epochs)


def _draw(observer: Observer, fetch: Callable[[Any], Any], batches: Batches) -> Any:
    return observer.draw(functools.partial(fetch, batches), batches, KERAS_DRAW)


def _loop(observer: Observer, kind: str, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    if thread.muted or thread.drawing:
        return call(*arguments, **keywords)
    return observer.listener.keras_call(call, kind, *arguments, **keywords)


def _step(observer: Observer, train: Callable[..., Any], model: Any, /, *arguments: Any, **keywords: Any) -> Any:
    call = functools.partial(muted, train, model, *arguments, **keywords)
    return call() if thread.muted else observer.listener.keras_step(call, model, [*arguments, *keywords.values()])


def _checkpoint(observer: Observer, save: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return observer.listener.checkpoint(functools.partial(muted, save, *arguments, **keywords))


def _list_callbacks(observer: Observer, keras: Any, initialise: Any, owner: Any, /, *given: Any, **named: Any) -> None:
    initialise(owner, *given, **named)
    owner.callbacks = _Callbacks(owner.callbacks)
    vars(owner.callbacks).update(observer=observer, base=keras.callbacks.Callback)


class _Callbacks(list):  # type: ignore[type-arg]
    """Keras runs each callback between two rounds of a loop over this list. So the callbacks stay as they are."""

    observer: Observer
    base: type
    _idle_count = -1
    """The length that the list had when it last was found to do nothing for a batch."""

    def __iter__(self) -> Iterator[Any]:
        if "batch" not in sys._getframe(1).f_code.co_name:
            self._idle_count = -1 if self.observer.run(self._acts_on_batches) else len(self)
        elif self._idle_count == len(self):
            return super().__iter__()
        return self._timed()

    def _acts_on_batches(self) -> bool:
        return any(
            getattr(getattr(callback, name, None), "__func__", None) is not getattr(self.base, name)
            for callback in self[:]
            for name in _FOR_A_BATCH
            if type(callback).__name__ not in _PART_OF_THE_STEP
        )

    def _timed(self) -> Iterator[Any]:
        for callback in super().__iter__():
            name = type(callback).__name__
            end = None if name in _PART_OF_THE_STEP else self.observer.run(self.observer.listener.callback, name)
            try:
                yield callback
            finally:
                if end:
                    self.observer.run(end)

    def __reduce__(self) -> Any:
        return list, (self[:],)
