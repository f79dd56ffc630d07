"""The job that looks into a pipeline."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.inspection import (
    Batches,
    Change,
    Growth,
    Inspection,
    MapProbe,
    ModelProbe,
    Passes,
    Repeats,
    RetraceCount,
    upstream,
)
from feedbench.process.protocol import InputSize, InspectionJob
from feedbench.worker import memory_leak, resources, tf_compat
from feedbench.worker.batch_layout import BatchLayout, size_of
from feedbench.worker.dataset_graph import DatasetGraph
from feedbench.worker.fingerprints import Fingerprints
from feedbench.worker.input_scan import Stop, visit_batches
from feedbench.worker.inputs import Input, load_batch
from feedbench.worker.instrumented_model import InstrumentedModel
from feedbench.worker.loaded_pipeline import LoadedPipeline
from feedbench.worker.loops import fixed_batch_loop
from feedbench.worker.map_probe import probe_map
from feedbench.worker.model_probe import probe_model
from feedbench.worker.retrace_count import TraceCount
from feedbench.worker.training import Training

Visit = Callable[[Any], object]

_LAYOUT_BATCHES = 256
_TIMED_PASSES = 3
_TRIAL_S = 0.6
_PYTHON_MATTERS_S = 0.005
"""Fetching a batch from Python costs a few tenths of a millisecond, which are not the input's."""


class Inspect(InspectionJob):
    def __post_init__(self) -> None:
        self._targets = LoadedPipeline(self.pipeline, apart=False)
        self._source = self._build()
        self._dataset_graph: DatasetGraph | None = None

    def structure(self) -> Inspection:
        free, on_device = resources.free_memory_bytes(), resources.free_device_bytes(self._targets.devices.first)
        nodes = self._graph.nodes if self._is_dataset else ()
        return Inspection(self._source.kind, nodes, free_bytes=free, free_device_bytes=on_device)

    def size_up(self, seconds: float, to_fill_s: float) -> InputSize | None:
        length, steps = self._source.length(), self._targets.pipeline.steps
        if (length == np.inf and not steps) or self._source.kind == "in-graph":
            return None
        caches = False
        with contextlib.suppress(tf_compat.Moved):  # `structure` gives the reason.
            caches = self._is_dataset and any(node.kind == "cache" for node in self._graph.nodes)
        count, ended, batch_s = self._pace(to_fill_s if caches else seconds)
        if caches and ended and count * (batch_s or 0) > seconds:
            count, ended, batch_s = self._pace(seconds)
        length = count if ended else steps or length
        return (
            None
            if batch_s is None
            else InputSize(ended, caches and ended, count, int(length) if length else None, batch_s)
        )

    def step_s(self, steps: int, enough_s: float) -> float | None:
        batches = tf.data.Dataset.from_tensors(self._layout(0.0, 1).first)
        model = self._targets.model(self._targets.devices.first)

        def fit_s(count: int) -> float:
            began = time.perf_counter()
            model.fit(batches.repeat(count), verbose=0)
            return time.perf_counter() - began

        try:
            fit_s(1)
            per_call_s, count = fit_s(1), 1
            if per_call_s > 4 * _TRIAL_S:
                return per_call_s
            while True:
                count *= 4
                extra_s = max(0.0, fit_s(1 + count) - per_call_s)
                if extra_s > _TRIAL_S or (per_call_s + extra_s) / count < enough_s or count >= steps:
                    return extra_s / count
        except Exception:  # If the model is at fault, the first real epoch says how.
            return None

    def passes(self, seconds: float) -> tuple[Passes, tuple[RetraceCount, ...], str | None]:
        index = self._graph.one_pass() if self._is_dataset else 0
        traces, uncounted = TraceCount(), None
        with contextlib.ExitStack() as watching:
            try:
                watching.enter_context(traces.watching())
            except tf_compat.Moved as moved:
                uncounted = str(moved)
            first = self._fingerprints(index, seconds)
        second = self._fingerprints(index, seconds)
        found = Passes(first.complete and second.complete, first.change_to(second), first.repeats(), index)
        steps = len(first.elements)
        if self._is_dataset and not self._graph.gives_batches(index):
            steps = min(steps, self._targets.pipeline.steps or steps)
        return found, traces.most(steps), uncounted

    def batches(self, seconds: float) -> Batches:
        spec = tf.nest.flatten(self._source.value.element_spec)[0] if self._is_dataset else None
        static_rows = bool(spec is not None and spec.shape.rank and spec.shape[0] is not None)
        return self._layout(seconds, _LAYOUT_BATCHES).summary(static_rows)

    def alone(self, seconds: float, endless: bool) -> float:
        until, steps = time.monotonic() + seconds, self._targets.pipeline.steps
        pace_s = self._pace(seconds)[2] if endless else None
        if pace_s and pace_s > _PYTHON_MATTERS_S:
            return pace_s
        began = time.perf_counter()
        count, ended = self._read(0, seconds, lambda batch: None, steps)
        first_s = (time.perf_counter() - began) / count
        copies = self._is_dataset and any(node.kind == "copy_to_device" for node in self._graph.nodes)
        in_graph = self._is_dataset and not copies and first_s < _PYTHON_MATTERS_S
        read = _in_graph(self._source.value if ended else self._source.value.take(count)) if in_graph else None
        times = [] if read else [first_s]
        while not times or (len(times) < _TIMED_PASSES and time.monotonic() < until):
            began = time.perf_counter()
            count = read() if read else self._read(0, seconds, lambda batch: None, steps)[0]
            times.append((time.perf_counter() - began) / count)
        return min(median(times), pace_s) if pace_s else median(times)

    def profile(self, seconds: float, folder: str, one_pass: bool, endless: bool) -> None:
        options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=2, device_tracer_level=0)
        index, steps = (self._graph.one_pass(), None) if one_pass else (0, self._targets.pipeline.steps)
        if one_pass or not endless or not self._is_dataset:
            with tf.profiler.experimental.Profile(folder, options):
                self._read(index, seconds, lambda batch: None, steps)
            return
        batches = iter(self._source.value)
        next(batches)
        with tf.profiler.experimental.Profile(folder, options):
            until = time.monotonic() + seconds
            for _ in itertools.islice(batches, steps):
                if time.monotonic() > until:
                    break

    def map(self, index: int) -> MapProbe | None:
        return probe_map(self._graph, index)

    def before_cache(self, index: int, seconds: float) -> Change:
        source = self._graph.inputs_of(index)[0]
        return self._fingerprints(source, seconds).change_to(self._fingerprints(source, seconds))

    def branches(self, index: int, seconds: float) -> Repeats:
        return self._fingerprints(index, seconds).repeats()

    def model(self) -> ModelProbe:
        model = self._targets.model(self._targets.devices.first)
        return probe_model(model, self._layout(0.0, 1).first)

    def step_compute_s(self, steps: int, batch_file: str) -> float:
        instrumented = InstrumentedModel(self._targets, self._targets.devices.first)
        instrumented.hold(load_batch(batch_file))
        loop = fixed_batch_loop(instrumented, steps)
        loop()
        return min(loop() for _ in range(_TIMED_PASSES)) / steps

    def training_traces(self, steps: int, endless: bool) -> tuple[RetraceCount, ...]:
        pipeline = self._targets.pipeline
        self._targets.pipeline = dataclasses.replace(pipeline, steps=steps)
        try:
            training, traces = Training(self._targets, endless), TraceCount()
            with traces.watching():
                training.epoch()
        finally:
            self._targets.pipeline = pipeline
        return traces.most(steps)

    def growth(self, seconds: float, whole: bool) -> tuple[Growth, ...] | None:
        deadline = time.monotonic() + seconds
        least_bytes = memory_leak.LEAST_BYTES
        if not whole:  # A loader that remembers what it has read does not leak.
            least_bytes += 4 * sum(map(size_of, tf.nest.flatten(self._layout(0.0, 1).first)))

        def read() -> None:
            self._read(self._graph.one_pass() if self._is_dataset else 0, seconds if whole else 0.0, lambda batch: None)

        def rebuild() -> None:
            del self._source
            self._dataset_graph = None
            self._source = self._build()
            read()

        found = []
        for per, action in (("epoch", read), ("rebuild", rebuild))[0 if whole else 1 :]:
            kept = memory_leak.kept_bytes(action, least_bytes, deadline)
            if kept is None:
                return None
            found.append(Growth("epoch" if per == "epoch" else "rebuild", kept, least_bytes))
        return tuple(found)

    @property
    def _is_dataset(self) -> bool:
        return self._source.kind == "dataset"

    @property
    def _graph(self) -> DatasetGraph:
        self._dataset_graph = self._dataset_graph or DatasetGraph(self._source.value)
        return self._dataset_graph

    def _build(self) -> Input:
        return Input(self._targets.input(), self._targets.pipeline)

    def _read(self, index: int, seconds: float, visit: Visit, most: int | None = None) -> tuple[int, bool]:
        """Shows `visit` the elements of one stage. Returns how many, and whether they came to their end."""
        count, until = 0, time.monotonic() + seconds

        def counted(element: Any) -> None:
            nonlocal count
            count += 1
            if visit(element) or count == most or time.monotonic() > until:
                raise Stop

        if not self._is_dataset:
            ended = visit_batches(self._source, "", counted)
            return count, ended
        try:
            for element in self._graph.datasets[index] if index else self._source.value:
                counted(element)
        except Stop:
            return count, False
        return count, True

    def _pace(self, seconds: float) -> tuple[int, bool, float | None]:
        """Batches read, whether that was a whole epoch, and the time of each. The clock starts at the first."""
        arrivals: list[float] = []
        steps = self._targets.pipeline.steps

        def visit(batch: Any) -> None:
            arrivals.append(time.monotonic())
            if arrivals[-1] - arrivals[0] > seconds or len(arrivals) == steps:
                raise Stop

        ended, count = visit_batches(self._source, "", visit) or len(arrivals) == steps, len(arrivals)
        return count, ended, (arrivals[-1] - arrivals[0]) / (count - 1) if count > 1 else None

    def _fingerprints(self, index: int, seconds: float) -> Fingerprints:
        prints = Fingerprints(batched=not self._is_dataset or self._graph.gives_batches(index))
        endless = self._source.kind == "iterator" or (self._source.length() == np.inf and not index)
        if self._is_dataset and index:
            nodes = self._graph.nodes
            endless = nodes[index].length == -1 and any(nodes[each].length == -1 for each in upstream(nodes, index))

        def visit(element: Any) -> bool:
            prints.add(element)
            return prints.full

        _, prints.complete = self._read(index, seconds, visit, self._targets.pipeline.steps if endless else None)
        return prints

    def _layout(self, seconds: float, most: int) -> BatchLayout:
        layout, until = BatchLayout(), time.monotonic() + seconds
        pipeline = self._targets.pipeline

        def visit(batch: Any) -> None:
            layout.add(batch)
            if layout.count in (most, pipeline.steps) or time.monotonic() > until:
                raise Stop

        visit_batches(self._source, pipeline.loop if pipeline.model else "", visit)
        return layout


def _in_graph(dataset: Any) -> Callable[[], int]:
    """A function that reads the dataset through and counts its elements, with no Python between them."""
    read = tf.function(lambda: dataset.reduce(0, lambda count, _: count + 1), autograph=False).get_concrete_function()
    return lambda: int(read())
