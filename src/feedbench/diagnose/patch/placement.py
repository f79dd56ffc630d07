"""Decides which of the user's calls stay where they are, and beside which call each other stage is written."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import libcst as cst

from feedbench.diagnose.rewrites.fix import CACHE_OF_EXAMPLES
from feedbench.diagnose.source.flow import Flow
from feedbench.diagnose.source.origins import Observed, require_no_other_stage, require_same_in_every_run
from feedbench.diagnose.source.source_file import Unpatchable
from feedbench.diagnose.source.stage_calls import Located
from feedbench.diagnose.source.traits import traits_of
from feedbench.diagnose.source.values import Code, Values, last_name
from feedbench.model.rewrites import Step

_MOST_MOVED = 4
"""The most stages that a patch moves. Every combination up to this size is tried."""


@dataclass(frozen=True, order=True)
class Slot:
    call: int
    """The index of the user's call."""
    after: bool


class Placement:
    def __init__(self, calls: Sequence[Located], values: Values, head: Observed) -> None:
        """`head` describes what comes before the calls that can move."""
        self._calls, self._values, self._head = calls, values, head
        self._refusal = ""
        nodes = {each.node for each in calls}
        self._flows = [Flow(each.file, nodes, values) for each in calls]
        self._private = [flow.is_private(each.node) for flow, each in zip(self._flows, calls, strict=True)]

    def slots(self, steps: Sequence[Step]) -> Mapping[int, Slot]:
        """The slot of each step that is new or moves, by its place in `steps`. As few calls as possible move."""
        self._check_meaning(steps)
        self._refusal = ""
        own = [place for place, step in enumerate(steps) if step.origin is not None]
        # A map is the likeliest to have long arguments, which are best left where they are.
        own.sort(key=lambda place: steps[place].method == "map")
        for count in range(_MOST_MOVED + 1):
            for moved in itertools.combinations(own, count):
                if (slots := self._fitted(steps, moved)) is not None:
                    return slots
        in_general = "other code uses the dataset between these stages, or they run under different conditions"
        raise Unpatchable(self._refusal or in_general)

    def _fitted(self, steps: Sequence[Step], moved: Sequence[int]) -> dict[int, Slot] | None:
        staying = {
            place: step.origin for place, step in enumerate(steps) if step.origin is not None and place not in moved
        }
        if list(staying.values()) != sorted(staying.values()):
            return None
        slots: dict[int, Slot] = {}
        lowest, reshuffles = Slot(0, False), any(step.origin is None and shuffles(step) for step in steps)
        for place, step in enumerate(steps):
            if place in staying:
                lowest = Slot(staying[place], True)
                continue
            following = next((origin for other, origin in staying.items() if other > place), None)
            highest = Slot(len(self._calls) - 1, True) if following is None else Slot(following, False)
            possible = [Slot(call, after) for call in range(len(self._calls)) for after in (False, True)]
            if step.origin is None and step.method == "shuffle":  # It must run whenever the cache before it does.
                highest = lowest
            fitting = (each for each in possible if lowest <= each <= highest and self._fits(step, each, reshuffles))
            slot = next(fitting, None)
            if not slot:
                return None
            slots[place] = lowest = slot
        # A cache's own slot does not show the stages that move before it, so they are checked where they stood.
        cache = max((place for place, step in enumerate(steps) if step.origin is None and stores(step)), default=0)
        cached = (origin for place in moved if place < cache and (origin := steps[place].origin) is not None)
        return slots if all(self._may_cache(Slot(origin, True)) for origin in cached) else None

    def _fits(self, step: Step, slot: Slot, reshuffles: bool) -> bool:
        host, flow = self._calls[slot.call], self._flows[slot.call]
        conditions = host.file.conditions(host.node)
        if step.origin is None:
            is_last, last = slot.call == len(self._calls) - 1, self._calls[-1]
            is_unnoticed = step.method == "cache" and not reshuffles
            if conditions and conditions != last.file.conditions(last.node) and not is_unnoticed:
                return False
            if slot.after and not (is_last or self._private[slot.call] or is_unnoticed):
                return False
            if (stores(step) or shuffles(step) or step.method == "map") and flow.is_shared(host.node):
                # Another caller may need its order or its types, and nobody has sized its data.
                self._refusal = f"the code at {host.file.place_of(host.node)} also runs for other data"
                return False
            return not stores(step) or self._may_cache(slot)
        own = self._calls[step.origin]
        crossed = range(step.origin, slot.call) if step.origin < slot.call else range(slot.call, step.origin)
        return (
            own.file is host.file
            and own.file.conditions(own.node) == conditions
            and all(self._private[index] for index in crossed)
            and flow.means_the_same(own.node, host.node)
            and not traits_of(self._values, Code(own.file, own.node)).rebound
        )

    def _check_meaning(self, steps: Sequence[Step]) -> None:
        """Another caller of the same function may build it from other functions, or leave a stage out."""
        for step in steps:
            if step.origin is not None and step.arguments:
                self._require_one_function(self._calls[step.origin], self._flows[step.origin])
        origins = [step.origin for step in steps if step.origin is not None]
        for first, second in itertools.combinations(origins, 2):
            if first < second:
                continue
            pair = [(self._calls[index], self._flows[index]) for index in (first, second)]
            for call, flow in pair:
                self._require_one_function(call, flow)
            of_first, of_second = ({*call.file.conditions(call.node)} for call, _ in pair)
            if last_name(pair[0][0].node.func) == "batch" and of_first - of_second:
                raise Unpatchable("the data is batched only under a condition")
            if last_name(pair[0][0].node.func) == "batch":
                moved = pair[1][0]
                dataset = Code(moved.file, cst.ensure_type(moved.node.func, cst.Attribute).value)
                require_no_other_stage(self._values, dataset, self._head)

    def _may_cache(self, slot: Slot) -> bool:
        host = self._calls[slot.call]
        dataset = host.node if slot.after else cst.ensure_type(host.node.func, cst.Attribute).value
        try:
            require_same_in_every_run(self._values, Code(host.file, dataset), self._head)
        except Unpatchable as reason:
            self._refusal = str(reason)
            return False
        return True

    def _require_one_function(self, call: Located, flow: Flow) -> None:
        if last_name(call.node.func) in ("map", "filter", "interleave") and flow.is_shared(call.node):
            traits = traits_of(self._values, Code(call.file, call.node))
            if traits.branches or traits.unknown:
                raise Unpatchable(f"the stage at {call.file.place_of(call.node)} may run other code for other callers")


def stores(step: Step) -> bool:
    return step.method == "cache" or step == CACHE_OF_EXAMPLES


def shuffles(step: Step) -> bool:
    return step.method == "shuffle" or step == CACHE_OF_EXAMPLES
