"""Runs the checks on a pipeline. One that fails or takes too long is noted, and costs no other."""

import contextlib
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedbench.capture import xplane
from feedbench.capture.stages import ran_before_a_cache, read_stages
from feedbench.core.errors import FeedbenchError
from feedbench.core.inspection import (
    MAP_STAGES,
    Batches,
    Column,
    Gap,
    Growth,
    Inspection,
    MapProbe,
    ModelProbe,
    Node,
    Passes,
    Repeats,
    Stage,
    Traces,
    kinds_after,
    upstream,
)
from feedbench.core.run import Case
from feedbench.measure.subject import Subject
from feedbench.measure.worker import Worker

PASS_S = 1.5
"""How long one pass over the data may take before it is cut short."""

_EPOCHS_PER_PASS = 4
"""A pass in which every example is hashed gets this many times an epoch's time."""
_ALL_CHECKS_PASSES = 16
_CHECK_PASSES = 6
_GRACE_S = 10.0
_PROFILE_S = 0.5
"""A profile grows by up to a million events a second."""
_FLOOR_S = 0.15
_TRACED_STEPS = 16
_FLOAT64 = "whether the float64 data is wider than needed"


def whole_pass_s(case: Case) -> float:
    return max(PASS_S, *(_EPOCHS_PER_PASS * (case.value(name) or 0.0) for name in ("epoch_s", "first_epoch_s")))


def inspect(subject: Subject, case: Case, pass_s: float = PASS_S) -> Inspection:
    with contextlib.ExitStack() as stack:
        checks = _Checks(subject, case, pass_s, stack)
        found = checks.of_model(checks.of_data())
        found = replace(found, step_compute_s=checks.step_compute_s(found))
        # Last, since it builds the input anew.
        found = replace(found, growth=checks.growth(found))
    return replace(found, gaps=tuple(checks.gaps))


class _Checks:
    def __init__(self, subject: Subject, case: Case, pass_s: float, stack: contextlib.ExitStack) -> None:
        self._subject = subject
        self._case = case
        self._pass_s = pass_s
        self._stack = stack
        self._worker: Worker | None = None
        self._deadline = time.monotonic() + _ALL_CHECKS_PASSES * pass_s + (case.value("setup_s") or 0.0)
        self._steps = round(case.value("steps") or subject.survey.steps)
        self.gaps: list[Gap] = []

    def of_data(self) -> Inspection:
        structure = self._ask("the dataset's stages", "structure") or {}
        nodes = tuple(Node(**node) for node in structure.pop("nodes", ()))
        found = Inspection(nodes=nodes, **structure)
        if read := self._ask("order, repeated examples and caches", "passes", seconds=self._pass_s):
            passes = Passes(**{**read["passes"], "repeats": Repeats(**read["passes"]["repeats"])})
            found = replace(found, passes=passes, traces=tuple(Traces(**each) for each in read["traces"]))
            if not passes.complete and not self._subject.survey.endless:
                what = f"order, repeated examples and whether a cache fills, after {passes.repeats.examples:,} examples"
                self.gaps.append(Gap("whole_pass", what, f"a pass takes over {self._pass_s:g} s"))
        if batches := self._ask("types and shapes", "batches", seconds=self._pass_s / 3):
            columns = tuple(Column(**column) for column in batches["columns"])
            found = replace(found, batches=Batches(**{**batches, "columns": columns}))
        if found.kind != "in-graph":
            timing = {"seconds": self._pass_s / 2, "carries_on": self._subject.survey.endless}
            found = replace(found, batch_s=self._ask("the input alone", "alone", **timing))
        if found.kind in ("dataset", "iterable"):
            found = replace(found, stages=_with_functions(self._stages() or (), nodes))
        return self._of_stages(found)

    def _of_stages(self, found: Inspection) -> Inspection:
        nodes, maps, before_caches = found.nodes, [], []
        for index, node in enumerate(nodes):
            before = [nodes[each] for each in upstream(nodes, index)]
            if node.kind == "map":
                if probe := self._ask(f"whether map({node.function}) is random", "map", index=index):
                    maps.append(MapProbe(**probe))
            elif node.kind == "cache" and _may_vary_unseen(before):
                what = "what a cache freezes"
                if change := self._ask(what, "before_cache", index=index, seconds=self._pass_s / 2):
                    before_caches.append((index, change))
            elif node.kind in ("interleave", "flat_map") and node.ignores_input and not found.branches:
                repeats = self._ask("an interleave's branches", "branches", index=index, seconds=self._pass_s / 5)
                found = replace(found, branches=Repeats(**repeats) if repeats else None)
        if found.passes and found.passes.complete and any(node.kind == "cache" for node in nodes):
            repeated = any(node.kind == "repeat" and node.count == -1 for node in nodes)
            stages = self._stages(one_pass=True) if repeated else found.stages
            found = replace(found, reread=ran_before_a_cache(stages) if stages else None)
        return replace(found, maps=tuple(maps), before_caches=tuple(before_caches))

    def of_model(self, found: Inspection) -> Inspection:
        pipeline = self._subject.pipeline
        if not pipeline.model:
            if found.batches and any(column.dtype == "float64" for column in found.batches.columns):
                self.gaps.append(Gap("float64_use", _FLOAT64, "there is no model"))
            return found
        probe = self._ask("the model's types", "model")
        model = ModelProbe(**{**probe, "narrowed": tuple(probe["narrowed"])}) if probe else None
        if model and model.untraced:
            self.gaps.append(Gap("float64_use", _FLOAT64, "the step runs eagerly or under a distribution strategy"))
        # A compiled step on a dataset is traced for the dataset's signature, and so only once.
        if found.kind not in ("dataset", "arrays", "in-graph") or pipeline.loop == "step" or (model and model.eager):
            steps, endless = min(self._steps, _TRACED_STEPS), self._subject.survey.endless
            traces = self._ask("retracing", "training_traces", steps=steps, endless=endless) or ()
            found = replace(found, traces=(*found.traces, *(Traces(**each) for each in traces)))
        return replace(found, model=model)

    def growth(self, found: Inspection) -> tuple[Growth, ...]:
        whole = bool(found.passes and found.passes.complete)
        grown = self._ask("memory leaks", "growth", seconds=(_CHECK_PASSES - 1) * self._pass_s, whole=whole)
        if grown is None and not any(gap.check == "growth" for gap in self.gaps):
            self.gaps.append(Gap("growth", "memory leaks", "rebuilding the input takes too much time or memory"))
        return tuple(Growth(**{**each, "kept_bytes": tuple(each["kept_bytes"])}) for each in grown or ())

    def step_compute_s(self, found: Inspection) -> float | None:
        subject, floor_s = self._subject, self._case.value("floor_s")
        if floor_s is None or not subject.pipeline.model:
            return subject.pipeline.step_time_s
        what = "per-step overhead"
        if found.model and (found.model.distributed or found.model.eager):
            self.gaps.append(Gap("step_compute_s", what, "the step cannot run inside a graph of its own"))
            return None
        steps = max(1, min(self._steps, round(_FLOOR_S / floor_s * self._steps)))
        return self._ask(what, "step_compute_s", steps=steps, batch_file=str(subject.survey.batch_file))

    def _stages(self, one_pass: bool = False) -> tuple[Stage, ...] | None:
        what, folder = "the time of each stage", tempfile.mkdtemp(dir=self._subject.lab.scratch)
        try:
            seconds, endless = min(_PROFILE_S, self._pass_s), self._subject.survey.endless
            self._call("profile", seconds=seconds, folder=folder, one_pass=one_pass, carries_on=endless)
            return read_stages(xplane.load(Path(folder)))
        except FeedbenchError as error:
            self._note("profile", what, error)
            return None
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _ask(self, what: str, call: str, **arguments: Any) -> Any:
        try:
            return self._call(call, **arguments)
        except FeedbenchError as error:
            self._note(call, what, error)
            return None

    def _call(self, name: str, **arguments: Any) -> Any:
        self._require_time()
        if self._worker is None or self._worker.closed:
            subject, fresh = self._subject, self._worker is None
            self._worker = self._stack.enter_context(subject.lab.job(subject.side, "inspection", subject.pipeline))
            self._worker.timeout_s = self._timeout_s
            if not fresh:  # Later checks count on caches that are filled.
                self._worker.call("passes", seconds=self._pass_s)
        return self._worker.call(name, **arguments)

    @property
    def _timeout_s(self) -> float:
        return _CHECK_PASSES * self._pass_s + _GRACE_S

    def _require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise FeedbenchError("the time for checks ran out")

    def _note(self, check: str, what: str, error: FeedbenchError) -> None:
        cause = "it took too long" if str(error).startswith("the worker hung") else str(error).splitlines()[0]
        self.gaps.append(Gap(check, what, cause[:200]))


def _with_functions(stages: tuple[Stage, ...], nodes: tuple[Node, ...]) -> tuple[Stage, ...]:
    """Both are depth first. Where TensorFlow has fused maps, or a branch has its own, they cannot be paired."""
    places = [place for place, stage in enumerate(stages) if stage.name in MAP_STAGES]
    maps = [index for index, node in enumerate(nodes) if node.kind == "map"]
    if not ran_before_a_cache(stages):
        maps = [index for index in maps if "cache" not in kinds_after(nodes, index)]
    if len(places) != len(maps) or any(node.kind in ("interleave", "flat_map") for node in nodes):
        return stages
    functions = {place: nodes[index].function for place, index in zip(places, maps, strict=True)}
    return tuple(replace(stage, function=functions.get(place, "")) for place, stage in enumerate(stages))


def _may_vary_unseen(stages: list[Node]) -> bool:
    """Shuffles and maps are judged by themselves, and would hide what the others do."""
    others = any((node.stateful and node.kind not in ("map", "filter")) or node.kind == "random" for node in stages)
    return others and not any(node.shuffles for node in stages)
