"""Decides which of the user's calls stay where they are, and beside which call each other stage is written."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import libcst as cst
from libcst import metadata

from feedbench.diagnose.patch.flow import Flow
from feedbench.diagnose.patch.source_file import SourceFile, Unpatchable
from feedbench.model.rewrites import Step

_MOST_MOVED = 4


@dataclass(frozen=True)
class Located:
    file: SourceFile
    node: cst.Call


@dataclass(frozen=True, order=True)
class Slot:
    call: int
    """The index of the user's call."""
    after: bool


class Placement:
    def __init__(self, calls: Sequence[Located]) -> None:
        self._calls = calls
        nodes = {each.node for each in calls}
        self._flows = [Flow(each.file, nodes) for each in calls]
        self._private = [flow.is_private(each.node) for flow, each in zip(self._flows, calls, strict=True)]

    def slots(self, steps: Sequence[Step]) -> Mapping[int, Slot]:
        """The slot of each step that is new or moves, by its place in `steps`. As few calls as possible move."""
        self._check_meaning(steps)
        own = [place for place, step in enumerate(steps) if step.origin is not None]
        # A map is the likeliest to have long arguments, which are best left where they are.
        own.sort(key=lambda place: steps[place].method == "map")
        for count in range(_MOST_MOVED + 1):
            for moved in itertools.combinations(own, count):
                if (slots := self._fitted(steps, moved)) is not None:
                    return slots
        raise Unpatchable("other code uses the dataset between these stages, or they run under different conditions")

    def _fitted(self, steps: Sequence[Step], moved: Sequence[int]) -> dict[int, Slot] | None:
        staying = {
            place: step.origin for place, step in enumerate(steps) if step.origin is not None and place not in moved
        }
        if list(staying.values()) != sorted(staying.values()):
            return None
        slots: dict[int, Slot] = {}
        lowest = Slot(0, False)
        for place, step in enumerate(steps):
            if place in staying:
                lowest = Slot(staying[place], True)
                continue
            following = next((origin for other, origin in staying.items() if other > place), None)
            highest = Slot(len(self._calls) - 1, True) if following is None else Slot(following, False)
            possible = [Slot(call, after) for call in range(len(self._calls)) for after in (False, True)]
            slot = next((each for each in possible if lowest <= each <= highest and self._fits(step, each)), None)
            if not slot:
                return None
            slots[place] = lowest = slot
        return slots

    def _fits(self, step: Step, slot: Slot) -> bool:
        host, flow = self._calls[slot.call], self._flows[slot.call]
        if step.origin is None:
            is_last = slot.call == len(self._calls) - 1
            if flow.conditions(host.node) != flow.conditions(self._calls[-1].node) and flow.conditions(host.node):
                return False
            if slot.after and not (is_last or self._private[slot.call]):
                return False
            if _shuffles(step) and flow.has_other_callers(flow.function_of(host.node)):
                return False  # Another caller may need its order, as for predictions.
            return not _stores(step) or self._is_self_contained(slot.call + slot.after)
        own = self._calls[step.origin]
        crossed = range(step.origin, slot.call) if step.origin < slot.call else range(slot.call, step.origin)
        return (
            own.file is host.file
            and flow.conditions(own.node) == flow.conditions(host.node)
            and all(self._private[index] for index in crossed)
            and flow.means_the_same(own.node, host.node)
        )

    def _check_meaning(self, steps: Sequence[Step]) -> None:
        """Another caller of the same function may build it from other functions, or leave a stage out."""
        origins = [step.origin for step in steps if step.origin is not None]
        for first, second in itertools.combinations(origins, 2):
            if first < second:
                continue
            pair = [(self._calls[index], self._flows[index]) for index in (first, second)]
            for call, flow in pair:
                if flow.has_other_callers(flow.function_of(call.node)) and self._has_a_local_function(call, flow):
                    raise Unpatchable("a stage gets its function from a caller, and there are several callers")
            if _method(pair[0][0]) == "batch" and {*pair[0][1].conditions(pair[0][0].node)} - {
                *pair[1][1].conditions(pair[1][0].node)
            }:
                raise Unpatchable("the data is batched only under a condition")

    def _is_self_contained(self, end: int) -> bool:
        """Whether every caller that reaches the first `end` calls builds them in the same way."""
        calls, flows = self._calls, self._flows
        last = min(end, len(calls) - 1)
        function = flows[last].function_of(calls[last].node)
        if not flows[last].has_other_callers(function):
            return True
        start = calls[0].node.func.value if isinstance(calls[0].node.func, cst.Attribute) else None
        is_given = isinstance(start, cst.Name) and not flows[0].is_assigned_once_before(start)
        return not is_given and all(
            flows[index].function_of(calls[index].node) is function
            and not self._has_a_local_function(calls[index], flows[index])
            and (index == len(calls) - 1 or self._private[index])
            for index in range(end)
        )

    @staticmethod
    def _has_a_local_function(call: Located, flow: Flow) -> bool:
        local = (each.scope for _, assignments in flow.outer_names(call.node) for each in assignments)
        return _method(call) in ("map", "filter") and any(isinstance(scope, metadata.FunctionScope) for scope in local)


def _method(call: Located) -> str:
    return call.node.func.attr.value if isinstance(call.node.func, cst.Attribute) else ""


def _stores(step: Step) -> bool:
    return step.method == "cache" or any("cache" in code for _, code in step.arguments)


def _shuffles(step: Step) -> bool:
    return step.method == "shuffle" or any("cache_examples" in code for _, code in step.arguments)
