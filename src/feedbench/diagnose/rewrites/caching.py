"""Places a cache after the last stage that gives the same in each epoch, with shuffles and random maps behind it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from feedbench.diagnose.rewrites import helpers
from feedbench.diagnose.rewrites.fix import CACHE_OF_EXAMPLES, FULL_SHUFFLE, Fix, new_step
from feedbench.diagnose.rewrites.moves import bytes_before, call_of, can_append
from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.model.rewrites import REGROUPING, Chain, Place, Recipe, Step
from feedbench.model.stages import Node, StageCall, cache_fills
from feedbench.report.numbers import size

_HEADROOM = 2.0
"""The model, the buffers and the validation need memory too."""
_BYTES_PER_ELEMENT = 500
"""What a cache in memory needs for each element, beside its data."""
PYTHON_IS_PURE = "the Python code that makes the cached data gives the same result in every epoch"
FULL_SHUFFLE_IS_THE_SAME = "a shuffle of all examples may replace one that mixes them only in part"
_SAME_AFTER_A_SHUFFLE = ("shuffle", "map", "filter", "batch", "cache", "prefetch", "with_options", "assert_cardinality")
_BY_POSITION = ("shard", "take", "skip", "batch", *REGROUPING)


@dataclass(frozen=True)
class Room:
    free_bytes: int | None
    elements: int | None
    """Those that leave the head of the chain in one pass."""
    batch_size: int | None
    measure: Callable[[Recipe, int], float | None] | None = None
    """Gives what a cache after a recipe holds, as `RewriteJob.cache_bytes`. Without it, the sample's sizes count."""
    writes: str = ""
    """As `KerasUse.writes`."""
    examples: int | None = None
    """Of an epoch, if that is one pass over all elements. It is exact, whereas `elements` may be rounded up."""


@dataclass(frozen=True)
class _Place:
    before: tuple[Step, ...]
    behind: tuple[Step, ...]
    element_bytes: float


def cached(chain: Chain, base: Fix, room: Room) -> list[Fix]:
    """In memory at the last place that fits, and on disk if a later place fits only there. Raises Refusal."""
    if chain.head_order is None:
        return []
    places = list(_places(chain, base))
    if not places:
        random = next((call for call in chain.calls if call.effect != "pure"), None)
        if random and not any(call.kind == "cache" for call in chain.calls):
            raise Refusal(
                f"{random.label_at} may be random or have state, in this run or another, and this would freeze it"
            )
        if chain.head_is_cached and not any(call.kind in ("map", "filter") for call in chain.calls):
            raise Refusal("the data is in memory already", applies=False)
        if any(call.kind == "cache" for call in chain.calls) or chain.head == len(chain.calls):
            raise Refusal("the data is cached already", applies=False)
        raise Refusal(
            "each epoch selects other elements, or reads only some, so a cache would freeze them or never fill"
        )
    if room.free_bytes is None or room.elements is None:
        raise Refusal("it is not known how much memory is free, or how large the data is")
    elements = room.elements
    places = _sized(places, base, room, elements)
    last = places[-1]

    def needed(place: _Place) -> float:
        return (place.element_bytes + _BYTES_PER_ELEMENT) * elements

    fitting = [place for place in places if _HEADROOM * needed(place) <= room.free_bytes]
    fixes = [_in_memory(chain, base, place, room) for place in fitting[-1:]]
    # A buffer behind a file holds copies, so it must not be larger than the user's own.
    if last not in fitting and chain.head_order == "fixed" and _HEADROOM * needed(last) <= chain.free_disk_bytes:
        calls = (call_of(chain, step) for step in last.behind if step.method == "shuffle")
        sizes = ((call and call.count) or -1 for call in calls)
        buffered = sum(min(elements, each) if each > 0 else elements for each in sizes)
        if _HEADROOM * buffered * last.element_bytes <= room.free_bytes:
            steps = (*last.before, new_step("cache", "temporary_cache_file()"), *last.behind)
            on_disk = base.then("cache on disk", steps, helpers.TEMPORARY_CACHE_FILE)
            fixes.append(_described(chain, on_disk, last, room, "in the folder for temporary files"))
    if not fixes:
        raise Refusal(f"it needs {size(_HEADROOM * needed(last))} of memory, and {size(room.free_bytes)} is free")
    return [replace(each, stores=True) for each in fixes]


def _in_memory(chain: Chain, base: Fix, place: _Place, room: Room) -> Fix:
    new, helper = [new_step("cache")], ""
    if chain.head_order == "within batches":
        if not room.batch_size or any("batch" in step.method for step in place.behind):
            raise Refusal("the batches cannot be made again from cached examples")
        new, helper = [CACHE_OF_EXAMPLES], helpers.CACHE_EXAMPLES
    elif chain.head_order != "fixed":  # The buffer shares the cache's memory.
        mixing = (call for call in chain.calls[chain.head :] if call.reshuffles or "batch" in call.kind)
        if chain.head_order == "groups" and not getattr(next(mixing, None), "reshuffles", False):
            raise Refusal("it would freeze the order of the files, and a new shuffle might break up sequences")
        new.append(FULL_SHUFFLE)
    return _described(chain, base.then("cache", (*place.before, *new, *place.behind), helper), place, room, "in memory")


def _described(chain: Chain, fix: Fix, place: _Place, room: Room, where: str) -> Fix:
    is_batched = chain.head_order == "within batches" or not any(
        "batch" in step.method for step in fix.recipe.steps[chain.head :]
    )
    examples = _selected(chain, place, room.elements or 1) * ((room.batch_size or 1) if is_batched else 1)
    fix = with_size(fix, place.element_bytes * (room.elements or 1), room.examples or examples, where)
    fix = with_files_assumed(fix, room.writes)
    if chain.head_order == "groups":
        fix = fix.assuming(FULL_SHUFFLE_IS_THE_SAME)
    if chain.head_order != "fixed":
        fix = with_shuffles_assumed(fix, chain.calls[: chain.head], room.elements or 0)
    calls = (call_of(chain, step) for step in place.before)
    if chain.head_runs_python or any(call and call.python for call in calls):
        return fix.assuming(PYTHON_IS_PURE)
    return fix


def _selected(chain: Chain, place: _Place, elements: int) -> int:
    """How many of the head's elements reach the cache, at most."""
    rows = 1
    for call in filter(None, (call_of(chain, step) for step in place.before[chain.head :])):
        if (number := call.count or 0) > 0:
            left = {"take": number * rows, "skip": elements - number * rows, "shard": elements // number}
            elements = min(elements, left.get(call.kind, elements))
            rows *= number if "batch" in call.kind else 1
    return elements


def with_shuffles_assumed(fix: Fix, calls: Sequence[StageCall], elements: int) -> Fix:
    """The user's `calls` come before a new cache, so a shuffle of all that it holds replaces their shuffles."""
    shuffled = calls[next((index for index, call in enumerate(calls) if call.reshuffles), len(calls)) :]
    if any(call.reshuffles and 0 < (call.count or 0) < elements for call in shuffled):
        fix = fix.assuming(FULL_SHUFFLE_IS_THE_SAME)
    batch = next((index for index, call in enumerate(shuffled) if call.kind == "batch"), len(shuffled))
    if any(call.drops_rows or call.kind not in _SAME_AFTER_A_SHUFFLE for call in shuffled) or any(
        call.kind in ("map", "filter") and not call.elementwise for call in shuffled[batch:]
    ):
        fix = fix.assuming("with any data and batch size, the shuffle changes only the order of the examples")
    return fix


def with_files_assumed(fix: Fix, writes: str, place: Place = "input") -> Fix:
    assumption = f"the data files stay the same while the cache is in use, although the source has {writes}"
    return fix.assuming(assumption, place) if writes else fix


def with_size(fix: Fix, total: float, examples: int, where: str, place: Place = "input") -> Fix:
    each = f"about {size(total / max(examples, 1))} {where} for each example"
    name = {"validation": "validation cache", "fit": "copy"}.get(place, "cache")
    caution = f"The {name} keeps {each}, and up to {size(total)} for the data that was measured."
    return fix.then("", caution=caution).remarking(
        f"Prepare the data once. The {name.split()[-1]} keeps {each}.", place
    )


def _sized(places: list[_Place], base: Fix, room: Room, elements: int) -> list[_Place]:
    """Measures them from the last on, until one fits. Leaves out those whose size has no bound."""
    sized: list[_Place] = []
    for place in reversed(places):
        total = (
            room.measure(replace(base.recipe, steps=place.before), elements)
            if room.measure
            else place.element_bytes * elements
        )
        sized[:0] = [] if total is None else [replace(place, element_bytes=total / elements)]
        if total is not None and _HEADROOM * (total + _BYTES_PER_ELEMENT * elements) <= (room.free_bytes or 0):
            break
    if not sized:
        raise Refusal("the examples differ in size, and are too many to measure, so the cache's size has no bound")
    return sized


def _places(chain: Chain, base: Fix) -> Iterator[_Place]:
    """Each place after some work, from the first to the last."""
    steps = base.recipe.steps
    if not can_append(chain) and chain.head == len(steps):
        return
    before, later = list(steps[: chain.head]), list[Step]()
    places: list[_Place] = []
    has_work, is_shuffled = not chain.head_is_cached, chain.head_order != "fixed"
    for place in range(chain.head, len(steps) + 1):
        behind = (*later, *steps[place:])
        fills = cache_fills(Node("cache"), (call_of(chain, step) or Node(step.method) for step in behind))
        if has_work and fills and (each := bytes_before(chain, steps, place)) is not None:
            places.append(_Place(tuple(before), behind, each))
            has_work = False
        call = call_of(chain, steps[place]) if place < len(steps) else None
        if not call or call.effect != "pure" or call.kind == "copy_to_device":
            break
        if chain.head_order == "within batches" and not call.elementwise:  # The cache makes new batches.
            break
        reorders = is_shuffled or any(step.method in ("shuffle", "repeat") for step in later)
        if call.kind == "cache":  # What it has frozen stays frozen.
            if is_shuffled or any(step.method == "repeat" for step in later):
                places.clear()
                break
            before, later, places, has_work = [*before, *later, steps[place]], [], [], False
        elif call.reshuffles or call.kind in ("repeat", "prefetch", "with_options", "assert_cardinality"):
            later.append(steps[place])
        elif (call.kind in (*_BY_POSITION, "shuffle") and reorders) or (
            call.kind not in ("map", "shuffle")
            and any(chain.calls[step.origin or 0].kind == "assert_cardinality" for step in later)
        ):
            break
        else:
            before.append(steps[place])
            has_work |= call.kind in ("map", "filter", "batch", *REGROUPING) or bool(places) or not chain.head_is_cached
    yield from (place for place in places if not any(step.method == "cache" for step in place.behind))
