"""Chooses the fixes to try. A fix must fit in memory, and must not change the data that the model sees."""

from dataclasses import dataclass

from feedbench.diagnose import snippets
from feedbench.diagnose.advice import reads_ahead
from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.faults import MOST_XLA_SHAPES, working_caches
from feedbench.model.inspection import Batches, Change, Inspection, kinds_after
from feedbench.model.pipeline import KERAS_LOOPS, Pipeline
from feedbench.model.runs import Case

_MIN_WAIT = 0.05
_COPIES_WHILE_FILLING = 2.5
"""Covers the batches, the data built from them, and the model."""
_DEVICE_HEADROOM = 2.25
"""Covers the concatenated columns, the variables that they are copied to, and the model."""
_MAX_STEPS_PER_EXECUTION = 128
LEAVE_EAGER_MODE = "leave eager mode"
_FOR_INPUT = ("cache", "prefetch", "device prefetch", "resident data")
_FOR_OVERHEAD = (LEAVE_EAGER_MODE, "resident data", "steps_per_execution", "resident data with XLA")
_CHEAP = {"shuffle", "batch", "prefetch", "repeat", "take", "options", "assert_cardinality"}
_KEEP_A_PASS = {"batch", "padded_batch", "map", "prefetch", "options", "copy_to_device", "repeat"}
_COMPOSE_BATCHES = {"group_by_window", "directed_interleave", "window"}


@dataclass(frozen=True)
class Plan:
    name: str
    lines: str = ""
    own_loop: bool = False
    reason: str | None = None
    """Why the fix is not tried."""
    uses_xla: bool = False


@dataclass(frozen=True)
class FixContext:
    """What is known about a pipeline besides its metrics and its inspection."""

    pipeline: Pipeline
    loop: str
    endless: bool = False
    sampled: bool = False
    gpu: str | None = None
    works_between_epochs: bool = False


class _NotOffered(Exception):
    pass


def plan_remedies(case: Case, inspection: Inspection, context: FixContext) -> list[Plan]:
    """Plans every fix. The likeliest to help come first, in case there is no time for all."""
    planner = _Planner(case, inspection, context)
    builders = (
        *([(LEAVE_EAGER_MODE, planner.leave_eager_mode, False)] if inspection.model and inspection.model.eager else []),
        ("prefetch", planner.prefetch, False),
        ("cache", planner.cache, False),
        ("device prefetch", planner.device_prefetch, False),
        ("narrower dtype", planner.narrow, False),
        ("steps_per_execution", planner.steps_per_execution, False),
        ("XLA", planner.xla, context.loop not in KERAS_LOOPS),
        ("resident data", lambda: planner.resident(xla=False), True),
        ("resident data with XLA", lambda: planner.resident(xla=True), True),
    )
    plans = []
    for name, build, own_loop in builders:
        try:
            _skip_if(inspection.kind == "in-graph", "the input brings its own loop")
            _skip_if(context.pipeline.is_own_loop and inspection.kind != "dataset", "no single dataset feeds the loop")
            _skip_if(
                own_loop
                and (context.pipeline.is_own_loop or context.works_between_epochs or context.loop in KERAS_LOOPS[1:]),
                "it would replace the loop, with its validation and callbacks",
            )
            plans.append(Plan(name, "\n".join(filter(None, build())) + "\n", own_loop, uses_xla="XLA" in name))
        except _NotOffered as refusal:
            plans.append(Plan(name, reason=str(refusal)))
    breakdown = break_down(case, inspection)
    likeliest = _FOR_INPUT if breakdown and breakdown.bound in ("input", "copies") else _FOR_OVERHEAD
    return sorted(plans, key=lambda plan: (*likeliest, plan.name).index(plan.name))


def _skip_if(condition: object, reason: str) -> None:
    if condition:
        raise _NotOffered(reason)


class _Planner:
    """Each public method returns the code snippets of one fix, or raises `_NotOffered`."""

    def __init__(self, case: Case, inspection: Inspection, context: FixContext) -> None:
        self._inspection = inspection
        self._model = inspection.model
        self._narrowed = inspection.model.narrowed if inspection.model else ()
        self._context = context
        self._breakdown = break_down(case, inspection)
        self._steps, self._examples, self._payload = (
            round(case.value(name) or 0) for name in ("steps", "examples", "payload_bytes")
        )
        self._on_device = case.value("on_device_fraction") or 0.0
        self._kinds = {node.kind for node in inspection.nodes}
        self._steps_given = context.pipeline.steps is not None

    def leave_eager_mode(self) -> list[str]:
        _skip_if(not (self._model and self._model.keras) or self._model.all_eager, "it takes a change in your own code")
        return [snippets.LEAVE_EAGER_MODE]

    def prefetch(self) -> list[str]:
        _skip_if(reads_ahead(self._inspection, self._context.loop), "batches are read ahead already")
        self._require_a_wait()
        return [self._appendable(), snippets.PREFETCH]

    def cache(self) -> list[str]:
        nodes = self._inspection.nodes
        cached = any(set(kinds_after(nodes, index)) <= _CHEAP for index in working_caches(self._inspection))
        _skip_if(cached, "the data is cached already")
        _skip_if(
            self._inspection.kind == "arrays" and self._context.loop in KERAS_LOOPS, "the arrays are in memory already"
        )
        change = self._replayable()
        if change == "order":
            self._require_rebatchable()
        self._require_a_wait()
        self._require_memory(
            _COPIES_WHILE_FILLING if change == "order" else 1.25, self._inspection.free_bytes, "memory"
        )
        # A cache that is not read past its last element is kept only if it knows its length.
        one_epoch = [snippets.take(self._steps), snippets.known_length(self._steps)] if self._steps_given else []
        lines = [self._appendable(shuffled_later=True), *one_epoch]
        lines += [snippets.cache(change, self._batches, self._steps, self._examples)]
        lengthless = change == "order" and self._context.loop == "fit"
        lines += [snippets.known_length(self._steps)] if lengthless else []
        return [*lines, snippets.REPEAT if self._context.endless else "", snippets.PREFETCH]

    def device_prefetch(self) -> list[str]:
        _skip_if("copy_to_device" in self._kinds or self._on_device >= 0.5, "the pipeline copies to the device itself")
        _skip_if(not self._context.gpu, "there is no GPU here, so a copy to it cannot be timed")
        _skip_if(
            self._model and self._model.distributed,
            "a distribution strategy prefetches by itself",
        )
        _skip_if(any(column.dtype == "string" for column in self._batches.columns), "strings stay on the host")
        return [self._appendable(), snippets.device_prefetch(self._context.gpu or "")]

    def narrow(self) -> list[str]:
        _skip_if(not self._narrowed, "the model gets no float64 that it only casts down")
        return [self._appendable(), snippets.narrow(self._batches, self._narrowed), snippets.PREFETCH]

    def steps_per_execution(self) -> list[str]:
        self._require_a_model()
        assert self._model
        _skip_if(self._context.loop not in KERAS_LOOPS, "it is an option of fit")
        _skip_if(self._model.steps_per_execution > 1, "the model has it already")
        _skip_if(self._steps < 2, "an epoch is one step")
        most = min(self._steps, _MAX_STEPS_PER_EXECUTION)
        count = max(each for each in range(1, most + 1) if self._steps % each == 0)
        # Keras 3 finishes an execution even if that takes it past steps_per_epoch.
        count = count if self._steps_given or 4 * count >= most else most
        _skip_if(count == 1, f"no count up to {most} divides the {self._steps:,} steps of an epoch")
        # Keras 2 refuses it on a dataset of unknown length.
        unknown = self._inspection.nodes and self._inspection.nodes[0].length == -2 and not self._steps_given
        needs_length = unknown and self._model.keras == 2
        _skip_if(
            needs_length and "copy_to_device" in self._kinds, "Keras 2 needs steps_per_epoch for it here; give --steps"
        )
        return [snippets.known_length(self._steps) if needs_length else "", snippets.steps_per_execution(count)]

    def xla(self) -> list[str]:
        self._require_xla()
        assert self._model
        _skip_if(self._model.jit, "the model is compiled with it already")
        if self._context.loop in KERAS_LOOPS:
            return [snippets.XLA]
        _skip_if(self._context.sampled, "its loop runs an epoch in one call, and an epoch is too long; raise --budget")
        return [self._as_dataset(), snippets.xla_loop(self._context.pipeline.steps, self._context.endless)]

    def resident(self, xla: bool) -> list[str]:
        self._require_a_model()
        assert self._model
        _skip_if(self._model.distributed, "a distribution strategy needs fit")
        change = self._replayable()
        self._require_rebatchable()
        uneven = self._inspection.kind != "sequence" and change == "batch-order" and self._examples % self._batches.rows
        _skip_if(uneven, "whole batches are shuffled, and one of them is short")
        if xla:
            self._require_xla()
        self._require_memory(_COPIES_WHILE_FILLING, self._inspection.free_bytes, "memory")
        self._require_memory(_DEVICE_HEADROOM, self._inspection.free_device_bytes, "the device's memory")
        return [
            self._as_dataset(),
            snippets.take(self._steps) if self._steps_given else "",
            snippets.narrow(self._batches, self._narrowed) + "\n" if self._narrowed else "",
            snippets.resident(change, self._batches, self._examples, xla),
        ]

    @property
    def _batches(self) -> Batches:
        if not self._inspection.batches:
            raise _NotOffered("the batches' types and shapes could not be checked")
        return self._inspection.batches

    def _appendable(self, shuffled_later: bool = False) -> str:
        _skip_if("copy_to_device" in self._kinds, "a stage after the copy to the device would undo that copy")
        _skip_if(
            self._context.loop in KERAS_LOOPS and self._inspection.kind == "arrays", "fit slices the arrays itself"
        )
        return self._as_dataset(shuffled=self._fit_shuffles and not shuffled_later)

    @property
    def _fit_shuffles(self) -> bool:
        return (
            self._context.loop == "fit"
            and self._inspection.fit_shuffles
            and self._inspection.kind in ("arrays", "sequence")
        )

    def _as_dataset(self, shuffled: bool = False) -> str:
        kind = self._inspection.kind
        if kind == "dataset":
            return ""
        if kind == "arrays":
            return snippets.from_arrays(self._batches.parts, self._context.pipeline.batch_size or 1)
        _skip_if(not all(column.dense for column in self._batches.columns), "not all of a batch is dense tensors")
        _skip_if(kind == "sequence" and self._context.endless and not self._context.sampled, "the input is endless")
        signature = self._batches.signature
        return snippets.from_sequence(signature, shuffled) if kind == "sequence" else snippets.from_iterable(signature)

    def _replayable(self) -> Change:
        """How to reorder a stored epoch so that it can replace every later epoch."""
        inspection, passes = self._inspection, self._inspection.passes
        if random := next((probe for probe in inspection.maps if probe.varies), None):
            raise _NotOffered(f"map({inspection.nodes[random.node].function}) is random, and this would freeze it")
        if not passes or not passes.complete or self._context.sampled:
            raise _NotOffered("the data was not read to its end twice, so this might freeze or drop some of it")
        _skip_if(
            passes.change in ("content", "all"), "the examples differ from epoch to epoch, and this would freeze them"
        )
        later = set(kinds_after(inspection.nodes, passes.node)) if inspection.nodes else set()
        _skip_if(
            passes.repeats.examples != self._examples or not later <= _KEEP_A_PASS,
            "an epoch is not exactly one pass over the data, so this would drop or repeat examples",
        )
        if self._fit_shuffles and passes.change != "order":
            return "order" if inspection.kind == "arrays" else "batch-order"
        return passes.change

    def _require_rebatchable(self) -> None:
        batches = self._batches
        alike = all(column.dense and column.fixed_shape for column in batches.columns)
        _skip_if(not alike, "examples differ in shape, so they cannot be stored and batched again")
        _skip_if(not batches.even or self._kinds & _COMPOSE_BATCHES, "batching anew would give other batches")

    def _require_a_wait(self) -> None:
        if self._breakdown and self._breakdown.shares["input"] < _MIN_WAIT:
            raise _NotOffered(f"the step waits for input during less than {_MIN_WAIT:.0%} of the epoch")

    def _require_a_model(self) -> None:
        _skip_if(not self._context.pipeline.model, "it needs a model (--model)")
        _skip_if(not self._model, "the model could not be checked")
        _skip_if(self._model and not self._model.keras, "it needs a loop or a step of Keras")
        _skip_if(self._model and self._model.eager, "the model runs eagerly")

    def _require_xla(self) -> None:
        self._require_a_model()
        batches = self._batches
        plain = all(column.dense and column.dtype != "string" for column in batches.columns)
        _skip_if(not plain, "XLA takes no strings, ragged or sparse tensors")
        # Where most batches have a shape of their own, later epochs bring still others.
        few = max(2, min(MOST_XLA_SHAPES, batches.count // 4))
        _skip_if(batches.shapes > few, f"XLA would compile for each of {batches.shapes:,} batch shapes")

    def _require_memory(self, copies: float, free: int | None, where: str) -> None:
        if free is None:
            raise _NotOffered(f"it is not known how much of {where} is free")
        needed = copies * self._payload
        _skip_if(needed > free, f"it needs {needed / 1e9:,.2f} GB of {where}, and {free / 1e9:,.2f} GB is free")
