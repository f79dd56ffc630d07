"""Counts how often each `tf.function` is traced. TensorFlow's own count is per object, and misses those made anew."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from feedbench.core.inspection import Traces


class TraceCount:
    def __init__(self) -> None:
        self._seconds: dict[str, list[float]] = defaultdict(list)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        from tensorflow.python.eager.polymorphic_function import tracing_compilation

        trace = tracing_compilation._create_concrete_function

        def counted(function_type: Any, context: Any, graph: Any, options: Any) -> Any:
            outermost, began = tf.executing_eagerly(), time.perf_counter()
            traced = trace(function_type, context, graph, options)
            if outermost:  # Within one trace, an optimiser may rightly trace its update once for each variable.
                self._seconds[options.name].append(time.perf_counter() - began)
            return traced

        tracing_compilation._create_concrete_function = counted
        try:
            yield
        finally:
            tracing_compilation._create_concrete_function = trace

    def most(self, steps: int) -> tuple[Traces, ...]:
        ranked = sorted(self._seconds.items(), key=lambda item: -len(item[1]))
        return tuple(Traces(name, len(seconds), steps, sum(seconds)) for name, seconds in ranked[:1])
