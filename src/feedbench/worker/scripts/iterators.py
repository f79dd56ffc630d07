"""Watches which datasets a script iterates over, to know which of them feeds its loop."""

import contextlib
import functools
import inspect
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import tensorflow as tf

from feedbench.worker import user_code

Stack = frozenset[tuple[CodeType, int]]
"""The lines of the user's code that are in progress."""


@dataclass
class Opened:
    iterator: "weakref.ref[Any]"
    dataset: Any
    """None if no single dataset has the batches of whole steps."""
    reopen: Callable[[], Any]
    opened_at: Stack
    draws: Counter[Stack] = field(default_factory=Counter)
    ended: bool = False
    """Makes the iterator act as if it had no more batches."""


@dataclass(frozen=True)
class Distribution:
    dataset: Any
    distribute: Callable[[Any], Any]


class _ThreadState(threading.local):
    inside = False
    iterate: Callable[[Any, Callable[[Any], Any]], Any] | None = None
    """Replaces `iter` in this thread. It gets a dataset, distributed or not, and the real `iter`."""


thread = _ThreadState()
distributions: "weakref.WeakKeyDictionary[Any, Distribution]" = weakref.WeakKeyDictionary()


class Iterators:
    """Replaces `__iter__` of datasets for the life of the process, so create only one."""

    def __init__(self) -> None:
        self.draws_in_graphs: Counter[Any] = Counter()
        """By the graph that was being traced."""
        self._opened: dict[int, Opened] = {}
        self._recording = contextlib.ExitStack()
        self._is_recording = True
        self._watched: set[type] = set()
        self._watch_opening(tf.data.Dataset)
        self._replace(tf.data.Dataset, "as_numpy_iterator", self._as_numpy_iterator)
        self._replace(tf.distribute.Strategy, "experimental_distribute_dataset", self._distribute)
        self._replace(tf.distribute.Strategy, "distribute_datasets_from_function", self._distribute_from_function)

    def stop_recording(self) -> None:
        self._is_recording = False
        self._recording.close()
        self.draws_in_graphs.clear()

    def open_ones(self) -> list[Opened]:
        return list(self._opened.values())

    def of(self, value: Any) -> Opened | None:
        return self._opened.get(id(value))

    def _replace(self, owner: type, name: str, wrapper: Callable[..., Any], for_ever: bool = False) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        setattr(owner, name, call)
        if not for_ever:
            self._recording.callback(setattr, owner, name, original)

    def _watch_opening(self, kind: type) -> None:
        if kind not in self._watched:
            self._watched.add(kind)
            self._replace(kind, "__iter__", self._open, for_ever=True)

    def _open(self, original: Callable[[Any], Any], source: Any) -> Any:
        if thread.inside or not tf.executing_eagerly():
            return original(source)
        with _inside():
            if thread.iterate:
                return thread.iterate(source, iter)
            iterator = original(source)
        dataset = distributions[source].dataset if source in distributions else source
        return self._record(iterator, dataset, lambda: iter(source))

    def _as_numpy_iterator(self, original: Callable[[Any], Any], dataset: Any) -> Any:
        return self._record(original(dataset), dataset, lambda: dataset.as_numpy_iterator())

    def _record(self, iterator: Any, dataset: Any, reopen: Callable[[], Any]) -> Any:
        if self._is_recording:
            key, kind = id(iterator), type(iterator)
            reference = weakref.ref(iterator, lambda _: self._opened.pop(key, None))
            self._opened[key] = Opened(reference, dataset, reopen, _stack())
            if kind not in self._watched:
                self._watched.add(kind)
                for name in filter(functools.partial(hasattr, kind), ("__next__", "get_next", "get_next_as_optional")):
                    self._replace(kind, name, self._draw)
        return iterator

    def _draw(self, original: Callable[..., Any], iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        if thread.inside:
            return original(iterator, *arguments, **keywords)
        if not tf.executing_eagerly():
            self.draws_in_graphs[tf.compat.v1.get_default_graph()] += 1
        if opened := self.of(iterator):
            if opened.ended:
                raise StopIteration
            opened.draws[_stack()] += 1
        with _inside():
            return original(iterator, *arguments, **keywords)

    def _distribute(self, original: Callable[..., Any], strategy: Any, dataset: Any, options: Any = None) -> Any:
        distributed = original(strategy, dataset, options)
        return self._distributed(distributed, Distribution(dataset, lambda other: original(strategy, other, options)))

    def _distribute_from_function(
        self, original: Callable[..., Any], strategy: Any, dataset_fn: Any, options: Any = None
    ) -> Any:
        made: list[Any] = []

        def make(context: Any) -> Any:
            made.append(dataset_fn(context))
            return made[-1]

        distributed = original(strategy, make, options)
        dataset = made[0] if made and strategy.num_replicas_in_sync == 1 else None
        return self._distributed(
            distributed, Distribution(dataset, lambda other: original(strategy, lambda _: other, options))
        )

    def _distributed(self, distributed: Any, distribution: Distribution) -> Any:
        if not isinstance(distributed, tf.data.Dataset):
            distributions[distributed] = distribution
            self._watch_opening(type(distributed))
        return distributed


@contextlib.contextmanager
def _inside() -> Iterator[None]:
    """Iterators that another one uses are not the script's."""
    thread.inside = True
    try:
        yield
    finally:
        thread.inside = False


def _stack() -> Stack:
    return frozenset((frame.f_code, frame.f_lineno) for frame in user_code.frames_from(inspect.currentframe()))
