"""Places a cache after the last stage that gives the same in each epoch, with shuffles and random maps behind it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from feedbench.diagnose.rewrites import helpers
from feedbench.diagnose.rewrites.moves import bytes_before, call_of, can_append
from feedbench.diagnose.rewrites.rewrite import Rewrite, new_step
from feedbench.model.rewrites import REGROUPING, Chain, Step
from feedbench.report.numbers import size

_HEADROOM = 2.0
"""The size of the data is estimated from a few elements, and the model needs memory too."""
_BYTES_PER_ELEMENT = 500
"""What a cache in memory needs for each element, beside its data."""
_BY_POSITION = ("shard", "take", "skip", "batch", *REGROUPING)


class NoCache(Exception):
    """Says why."""


class NoGain(NoCache):
    pass


@dataclass(frozen=True)
class Room:
    free_bytes: int | None
    elements: int | None
    """Those that leave the head of the chain in one pass."""
    batch_size: int | None


@dataclass(frozen=True)
class _Place:
    before: tuple[Step, ...]
    behind: tuple[Step, ...]
    element_bytes: float


def cached(chain: Chain, base: Rewrite, room: Room) -> list[Rewrite]:
    """In memory at the last place that fits, and on disk if a later place fits only there. Raises NoCache."""
    if chain.head_order is None:
        return []
    places = list(_places(chain, base))
    if not places:
        random = next((call for call in chain.calls if call.effect != "pure"), None)
        if random and not any(call.method == "cache" for call in chain.calls):
            raise NoCache(f"{random.label} is random or has state, and this would freeze it")
        raise NoGain("the data is cached already")
    if room.free_bytes is None or room.elements is None:
        raise NoCache("it is not known how much memory is free, or how large the data is")
    elements, last = room.elements, places[-1]

    def needed(place: _Place) -> float:
        return (place.element_bytes + _BYTES_PER_ELEMENT) * elements

    fitting = [place for place in places if _HEADROOM * needed(place) <= room.free_bytes]
    rewrites = [_in_memory(chain, base, place, room, needed(place)) for place in fitting[-1:]]
    # A buffer behind a file holds copies, so it must not be larger than the user's own.
    if last not in fitting and chain.head_order == "fixed" and _HEADROOM * needed(last) <= chain.free_disk_bytes:
        calls = (call_of(chain, step) for step in last.behind if step.method == "shuffle")
        sizes = ((call and call.number) or -1 for call in calls)
        buffered = sum(min(elements, each) if each > 0 else elements for each in sizes)
        if _HEADROOM * buffered * last.element_bytes <= room.free_bytes:
            steps = (*last.before, new_step("cache", "temporary_cache_file()"), *last.behind)
            caution = f"The cache takes about {size(needed(last))} in the folder for temporary files."
            rewrites.append(base.then("cache on disk", steps, helpers.TEMPORARY_CACHE_FILE, caution))
    if not rewrites:
        raise NoCache(f"it needs {size(_HEADROOM * needed(last))} of memory, and {size(room.free_bytes)} is free")
    return [replace(each, stores=True) for each in rewrites]


def _in_memory(chain: Chain, base: Rewrite, place: _Place, room: Room, needed: float) -> Rewrite:
    new, helper = [new_step("cache")], ""
    if chain.head_order == "within batches":
        if not room.batch_size or any("batch" in step.method for step in place.behind):
            raise NoCache("the batches cannot be made again from cached examples")
        new, helper = [new_step("apply", f"cache_examples({room.batch_size})")], helpers.CACHE_EXAMPLES
    elif chain.head_order != "fixed":  # The buffer shares the cache's memory.
        mixing = (call for call in chain.calls[chain.head :] if call.reshuffles or "batch" in call.method)
        if chain.head_order == "groups" and not getattr(next(mixing, None), "reshuffles", False):
            raise NoCache("it would freeze the order of the files, and a new shuffle might break up sequences")
        new.append(new_step("shuffle", "tf.data.UNKNOWN_CARDINALITY"))
    caution = f"The cache takes about {size(needed)} of memory."
    return base.then("cache", (*place.before, *new, *place.behind), helper, caution)


def _places(chain: Chain, base: Rewrite) -> Iterator[_Place]:
    """Each place after some work, from the first to the last."""
    steps = base.recipe.steps
    if not can_append(chain) and chain.head == len(steps):
        return
    before, later = list(steps[: chain.head]), list[Step]()
    places: list[_Place] = []
    has_work, is_shuffled = not chain.head_is_cached, chain.head_order != "fixed"
    for place in range(chain.head, len(steps) + 1):
        behind = (*later, *steps[place:])
        if has_work and _is_read_to_its_end(behind) and (each := bytes_before(chain, steps, place)) is not None:
            places.append(_Place(tuple(before), behind, each))
            has_work = False
        call = call_of(chain, steps[place]) if place < len(steps) else None
        if not call or call.effect != "pure" or call.method == "copy_to_device" or chain.head_order == "within batches":
            break
        reorders = is_shuffled or any(step.method in ("shuffle", "repeat") for step in later)
        if call.method == "cache":  # What it has frozen stays frozen.
            if is_shuffled or any(step.method == "repeat" for step in later):
                places.clear()
                break
            before, later, places, has_work = [*before, *later, steps[place]], [], [], False
        elif call.reshuffles or call.method in ("repeat", "prefetch", "with_options", "assert_cardinality"):
            later.append(steps[place])
        elif (call.method in (*_BY_POSITION, "shuffle") and reorders) or (
            call.method not in ("map", "shuffle")
            and any(chain.calls[step.origin or 0].method == "assert_cardinality" for step in later)
        ):
            break
        else:
            before.append(steps[place])
            has_work |= (
                call.method in ("map", "filter", "batch", *REGROUPING) or bool(places) or not chain.head_is_cached
            )
    yield from (place for place in places if not any(step.method == "cache" for step in place.behind))


def _is_read_to_its_end(behind: tuple[Step, ...]) -> bool:
    """A cache that is only partly read is thrown away."""
    return next((step.method for step in behind if step.method in ("take", "repeat")), "repeat") == "repeat"
