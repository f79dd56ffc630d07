"""Runs a call of Keras on JAX or PyTorch without end, so that its draws can be given other batches."""

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from feedbench.model.pipeline import ARRAY_NAMES
from feedbench.worker import tf_compat
from feedbench.worker.inputs.generators import Restartable
from feedbench.worker.inputs.kinds import Input
from feedbench.worker.training.callbacks import TimedCallbacks

_OF_THE_DATA = ("class_weight", "shuffle")
_STOPS = {"fit": "stop_training", "evaluate": "stop_evaluating", "predict": "stop_predicting"}


class KerasLoop:
    def __init__(self, call: Callable[..., Any], kind: str, model: Any, source: Input) -> None:
        self._call, self._kind, self._model = call, kind, model
        keywords = dict(source.keywords)
        self._of_the_data = {"shuffle": kind == "fit"} | {
            name: keywords.pop(name) for name in _OF_THE_DATA if name in keywords
        }
        epochs = range(keywords.pop("initial_epoch", 0), keywords.pop("epochs", 1))
        self.callbacks = TimedCallbacks(keywords.pop("callbacks", None), epochs or range(1))
        self._keywords, self._source = keywords, source

    def epochs_of(self, source: Input) -> Any:
        """The object by which Keras reads the input in each epoch."""
        kind = tf_compat.epoch_iterator_class()
        data: Mapping[str, Any] = {"x": iter(source.value) if isinstance(source.value, Restartable) else source.value}
        if source.kind == "arrays":
            data = dict(zip(ARRAY_NAMES, source.value, strict=False), batch_size=source.batch_size)
        return kind(**data, **self._of_the_data, steps_per_execution=self._model.steps_per_execution)

    def stop(self) -> None:
        setattr(self._model, _STOPS[self._kind], True)

    def run(self) -> NoReturn:
        first = next(iter(self.epochs_of(self._source).data_adapter.get_numpy_iterator()))
        first = tuple(first) if isinstance(first, list) else first  # A DataLoader gives lists.
        keywords = {**self._keywords, "callbacks": self.callbacks.copies}
        if self._kind == "fit":
            goes_on = sys.modules["keras"].callbacks.LambdaCallback(
                on_epoch_end=lambda *_: setattr(self._model, "stop_training", False)
            )
            keywords |= {"epochs": sys.maxsize, "shuffle": False, "callbacks": [*self.callbacks.copies, goes_on]}
        while True:
            self._call(self._model, x=(first for _ in itertools.count()), **keywords)
