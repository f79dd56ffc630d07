"""Which remedies are worth a trial, and why not the others. None may change what the model sees, or fail to fit."""

from dataclasses import dataclass

from feedbench.diagnose import snippets
from feedbench.diagnose.advice import reads_ahead
from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.faults import MOST_XLA_SHAPES, working_caches
from feedbench.model.inspection import Batches, Change, Inspection, kinds_after
from feedbench.model.pipeline import Pipeline
from feedbench.model.runs import Case

_LEAST_WAIT = 0.05
_COPIES_WHILE_FILLING = 2.5
"""The batches, what is made of them, and room for the model."""
_DEVICE_HEADROOM = 2.25
"""The joined columns, the variables that they are copied to, and the model's own needs."""
_MOST_STEPS_PER_EXECUTION = 128
_FOR_INPUT = ("cache", "prefetch", "device prefetch", "resident data")
_FOR_OVERHEAD = ("resident data", "steps_per_execution", "resident data with XLA")
_CHEAP = {"shuffle", "batch", "prefetch", "repeat", "take", "options", "assert_cardinality"}
_KEEP_A_PASS = {"batch", "padded_batch", "map", "prefetch", "options", "copy_to_device", "repeat"}
_COMPOSE_BATCHES = {"group_by_window", "directed_interleave", "window"}


@dataclass(frozen=True)
class Plan:
    name: str
    lines: str = ""
    own_loop: bool = False
    reason: str | None = None
    """Why it is not tried."""
    uses_xla: bool = False


@dataclass(frozen=True)
class FixContext:
    """What is known of a pipeline besides its readings and its inspection."""

    pipeline: Pipeline
    loop: str
    endless: bool = False
    sampled: bool = False
    gpu: str | None = None


class _NotOffered(Exception):
    pass


def plan_remedies(case: Case, found: Inspection, setting: FixContext) -> list[Plan]:
    """The likeliest to help come first, for when there is no time for all."""
    planner = _Planner(case, found, setting)
    with_xla = (planner.xla, lambda: planner.resident(xla=True))
    builders = (
        ("prefetch", planner.prefetch, False),
        ("cache", planner.cache, False),
        ("device prefetch", planner.device_prefetch, False),
        ("narrower dtype", planner.narrow, False),
        ("steps_per_execution", planner.steps_per_execution, False),
        ("XLA", planner.xla, setting.loop != "fit"),
        ("resident data", lambda: planner.resident(xla=False), True),
        ("resident data with XLA", with_xla[1], True),
    )
    plans = []
    for name, build, own_loop in builders:
        try:
            _skip_if(found.kind == "in-graph", "the input brings its own loop")
            plans.append(Plan(name, "\n".join(filter(None, build())) + "\n", own_loop, uses_xla=build in with_xla))
        except _NotOffered as refusal:
            plans.append(Plan(name, reason=str(refusal)))
    time = break_down(case, found)
    likeliest = _FOR_INPUT if time and time.bound in ("input", "copies") else _FOR_OVERHEAD
    return sorted(plans, key=lambda plan: (*likeliest, plan.name).index(plan.name))


def _skip_if(condition: object, reason: str) -> None:
    if condition:
        raise _NotOffered(reason)


class _Planner:
    """Each public method gives the pieces of a remedy's lines, or raises `_NotOffered`."""

    def __init__(self, case: Case, found: Inspection, setting: FixContext) -> None:
        self._found = found
        self._setting = setting
        self._time = break_down(case, found)
        self._steps, self._examples, self._payload = (
            round(case.value(name) or 0) for name in ("steps", "examples", "payload_bytes")
        )
        self._on_device = case.value("on_device_fraction") or 0.0
        self._kinds = {node.kind for node in found.nodes}
        self._steps_given = setting.pipeline.steps is not None

    def prefetch(self) -> list[str]:
        _skip_if(reads_ahead(self._found, self._setting.loop), "batches are read ahead already")
        self._require_a_wait()
        return [self._appendable(), snippets.PREFETCH]

    def cache(self) -> list[str]:
        nodes = self._found.nodes
        cached = any(set(kinds_after(nodes, index)) <= _CHEAP for index in working_caches(self._found))
        _skip_if(cached, "the data is cached already")
        _skip_if(self._found.kind == "arrays" and self._setting.loop == "fit", "the arrays are in memory already")
        change = self._replayable()
        if change == "order":
            self._require_rebatchable()
        self._require_a_wait()
        self._require_room(_COPIES_WHILE_FILLING if change == "order" else 1.25, self._found.free_bytes, "memory")
        # A cache that is not read past its last element is kept only if it knows its length.
        one_epoch = [snippets.take(self._steps), snippets.known_length(self._steps)] if self._steps_given else []
        lines = [self._appendable(shuffled_later=True), *one_epoch]
        lines += [snippets.cache(change, self._batches, self._steps, self._examples)]
        lengthless = change == "order" and self._setting.loop == "fit"
        lines += [snippets.known_length(self._steps)] if lengthless else []
        return [*lines, snippets.REPEAT if self._setting.endless else "", snippets.PREFETCH]

    def device_prefetch(self) -> list[str]:
        _skip_if("copy_to_device" in self._kinds or self._on_device >= 0.5, "the pipeline copies to the device itself")
        _skip_if(not self._setting.gpu, "there is no GPU here, so a copy to it cannot be timed")
        _skip_if(self._found.model and self._found.model.distributed, "a distribution strategy prefetches by itself")
        _skip_if(any(column.dtype == "string" for column in self._batches.columns), "strings stay on the host")
        return [self._appendable(), snippets.device_prefetch(self._setting.gpu or "")]

    def narrow(self) -> list[str]:
        _skip_if(not self._narrowed, "the model gets no float64 that it only casts down")
        return [self._appendable(), snippets.narrow(self._batches, self._narrowed), snippets.PREFETCH]

    def steps_per_execution(self) -> list[str]:
        self._require_a_model()
        assert self._found.model
        _skip_if(self._setting.loop != "fit", "it is an option of fit")
        _skip_if(self._found.model.steps_per_execution > 1, "the model has it already")
        _skip_if(self._steps < 2, "an epoch is one step")
        most = min(self._steps, _MOST_STEPS_PER_EXECUTION)
        count = max(each for each in range(1, most + 1) if self._steps % each == 0)
        # Keras 3 finishes an execution even if that takes it past steps_per_epoch.
        count = count if self._steps_given or 4 * count >= most else most
        _skip_if(count == 1, f"no count up to {most} divides the {self._steps:,} steps of an epoch")
        # Keras 2 refuses it on a dataset of unknown length.
        unknown = self._found.nodes and self._found.nodes[0].length == -2 and not self._steps_given
        told = unknown and self._found.model.keras == 2
        _skip_if(told and "copy_to_device" in self._kinds, "Keras 2 needs steps_per_epoch for it here; give --steps")
        return [snippets.known_length(self._steps) if told else "", snippets.steps_per_execution(count)]

    def xla(self) -> list[str]:
        self._require_xla()
        assert self._found.model
        _skip_if(self._found.model.jit, "the model is compiled with it already")
        if self._setting.loop == "fit":
            return [snippets.XLA]
        return [self._as_dataset(), snippets.xla_loop(self._setting.pipeline.steps, self._setting.endless)]

    def resident(self, xla: bool) -> list[str]:
        self._require_a_model()
        assert self._found.model
        _skip_if(self._found.model.distributed, "a distribution strategy needs fit")
        change = self._replayable()
        self._require_rebatchable()
        uneven = self._found.kind != "sequence" and change == "batch-order" and self._examples % self._batches.rows
        _skip_if(uneven, "whole batches are shuffled, and one of them is short")
        if xla:
            self._require_xla()
        self._require_room(_COPIES_WHILE_FILLING, self._found.free_bytes, "memory")
        self._require_room(_DEVICE_HEADROOM, self._found.free_device_bytes, "the device's memory")
        return [
            self._as_dataset(),
            snippets.take(self._steps) if self._steps_given else "",
            snippets.narrow(self._batches, self._narrowed) + "\n" if self._narrowed else "",
            snippets.resident(change, self._batches, self._examples, xla),
        ]

    @property
    def _batches(self) -> Batches:
        if not self._found.batches:
            raise _NotOffered("the batches' types and shapes could not be checked")
        return self._found.batches

    @property
    def _narrowed(self) -> tuple[str, ...]:
        return self._found.model.narrowed if self._found.model else ()

    def _appendable(self, shuffled_later: bool = False) -> str:
        _skip_if("copy_to_device" in self._kinds, "a stage after the copy to the device would undo that copy")
        _skip_if(self._setting.loop == "fit" and self._found.kind == "arrays", "fit slices the arrays itself")
        return self._as_dataset(shuffled=self._fit_shuffles and not shuffled_later)

    @property
    def _fit_shuffles(self) -> bool:
        return self._setting.loop == "fit" and self._found.kind in ("arrays", "sequence")

    def _as_dataset(self, shuffled: bool = False) -> str:
        kind = self._found.kind
        if kind == "dataset":
            return ""
        if kind == "arrays":
            return snippets.from_arrays(self._batches.parts, self._setting.pipeline.batch_size or 1)
        _skip_if(not all(column.dense for column in self._batches.columns), "not all of a batch is dense tensors")
        _skip_if(kind == "sequence" and self._setting.endless and not self._setting.sampled, "the input is endless")
        signature = self._batches.signature
        return snippets.from_sequence(signature, shuffled) if kind == "sequence" else snippets.from_iterable(signature)

    def _replayable(self) -> Change:
        """How a stored epoch has to be reordered to stand for every later one."""
        found, passes = self._found, self._found.passes
        if random := next((probe for probe in found.maps if probe.varies), None):
            raise _NotOffered(f"map({found.nodes[random.node].function}) is random, and this would freeze it")
        if not passes or not passes.complete or self._setting.sampled:
            raise _NotOffered("the data was not read to its end twice, so this might freeze or drop some of it")
        _skip_if(
            passes.change in ("content", "all"), "the examples differ from epoch to epoch, and this would freeze them"
        )
        later = set(kinds_after(found.nodes, passes.node)) if found.nodes else set()
        _skip_if(
            passes.repeats.examples != self._examples or not later <= _KEEP_A_PASS,
            "an epoch is not exactly one pass over the data, so this would drop or repeat examples",
        )
        if self._fit_shuffles and passes.change != "order":
            return "order" if found.kind == "arrays" else "batch-order"
        return passes.change

    def _require_rebatchable(self) -> None:
        batches = self._batches
        alike = all(column.dense and column.fixed_shape for column in batches.columns)
        _skip_if(not alike, "examples differ in shape, so they cannot be stored and batched again")
        _skip_if(not batches.even or self._kinds & _COMPOSE_BATCHES, "batching anew would give other batches")

    def _require_a_wait(self) -> None:
        if self._time and self._time.shares["input"] < _LEAST_WAIT:
            raise _NotOffered(f"the step waits for input during less than {_LEAST_WAIT:.0%} of the epoch")

    def _require_a_model(self) -> None:
        _skip_if(not self._setting.pipeline.model, "it needs a model (--model)")
        _skip_if(not self._found.model, "the model could not be checked")
        _skip_if(self._found.model and self._found.model.eager, "the model runs eagerly")

    def _require_xla(self) -> None:
        self._require_a_model()
        batches = self._batches
        plain = all(column.dense and column.dtype != "string" for column in batches.columns)
        _skip_if(not plain, "XLA takes no strings, ragged or sparse tensors")
        # Where most batches have a shape of their own, later epochs bring still others.
        few = max(2, min(MOST_XLA_SHAPES, batches.count // 4))
        _skip_if(batches.shapes > few, f"XLA would compile for each of {batches.shapes:,} batch shapes")

    def _require_room(self, copies: float, free: int | None, where: str) -> None:
        if free is None:
            raise _NotOffered(f"it is not known how much of {where} is free")
        needed = copies * self._payload
        _skip_if(needed > free, f"it needs {needed / 1e9:,.2f} GB of {where}, and {free / 1e9:,.2f} GB is free")
