"""The rewrites that store nothing. Each gives only recipes that keep the data, judging by the chain's description."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from feedbench.diagnose.rewrites import helpers
from feedbench.diagnose.rewrites.fix import AUTOTUNE, Fix, new_step, with_argument
from feedbench.model.rewrites import ORIGINAL, SELECTING, VECTORISED, Chain, Step
from feedbench.model.stages import StageCall

Move = Callable[[Chain, Fix], Iterator[Fix]]
"""Gives alternatives, of which at most one is taken."""

LARGE_BUFFER_BYTES = 64e6
"""An earlier shuffle is advised and tried only if its buffer needs this much less memory."""
THREADS = (8, 32)
_PASSED_BY_A_MAP = ("shuffle", "repeat", "prefetch", "with_options")
_OPTIONS: dict[str, dict[str, object]] = {
    "options_without_autotuning": {"autotune.enabled": False},
    "options_with_parallel_batch": {"experimental_optimization.parallel_batch": True},
    "options_with_one_thread_per_op": {"threading.max_intra_op_parallelism": 1},
}


def call_of(chain: Chain, step: Step) -> StageCall | None:
    return None if step.origin is None else chain.calls[step.origin]


def is_movable_map(call: StageCall | None) -> bool:
    """Whether it may be called for other elements, or in another order."""
    return call is not None and call.kind == "map" and call.effect != "state"


def _with_passed_maps(chain: Chain, fix: Fix, passed: Sequence[Step]) -> Fix:
    """Those maps are now called for other elements, or in another order."""
    for call in (call for step in passed if (call := call_of(chain, step)) and call.python):
        fix = fix.assuming(f"no call of the Python code of {call.function} depends on an earlier one")
    return fix


def earliest_place(chain: Chain, steps: Sequence[Step], place: int) -> int:
    """How far forward a shuffle or a selecting stage can go, past maps alone."""
    call = call_of(chain, steps[place])
    while call and place > chain.head and (before := call_of(chain, steps[place - 1])):
        if not is_movable_map(before) or steps[place - 1].arguments:
            break
        if call.kind == "filter" and (call.effect == "state" or not {*call.columns} <= {*before.columns}):
            break
        place -= 1
    return place


def select_first(chain: Chain, base: Fix) -> Iterator[Fix]:
    fix = base
    for place in range(chain.head, len(base.recipe.steps)):
        steps = fix.recipe.steps
        if steps[place].method in SELECTING and (new := earliest_place(chain, steps, place)) < place:
            fix = fix.then(f"{steps[place].method} first", _moved(steps, place, new))
            fix = _with_passed_maps(chain, fix, steps[new:place])
    if fix is not base:
        yield fix


def shuffle_first(chain: Chain, base: Fix) -> Iterator[Fix]:
    """Moves a shuffle to where its elements are smallest."""
    steps = base.recipe.steps
    for place in range(chain.head, len(steps)):
        if steps[place].method == "shuffle" and (places := range(earliest_place(chain, steps, place), place)):
            sizes = {each: buffer_bytes(chain, steps, place, each) for each in (*places, place)}
            best = min(places, key=lambda each: sizes[each] or 0.0)
            if (now := sizes[place]) and (new := sizes[best]) is not None and new < now / 2:
                fix = _with_passed_maps(
                    chain, base.then("shuffle first", _moved(steps, place, best)), steps[best:place]
                )
                yield replace(fix, saved_bytes=base.saved_bytes + now - new)


def buffer_bytes(chain: Chain, steps: Sequence[Step], shuffle: int, place: int) -> float | None:
    """What the buffer of a shuffle would hold at that place. None where that is not known."""
    call, each = call_of(chain, steps[shuffle]), bytes_before(chain, steps, place)
    if (
        not call
        or call.count is None
        or each is None
        or any("batch" in step.method for step in steps[chain.head : place])
    ):
        return None
    repeated = any(step.method == "repeat" for step in steps[:shuffle])
    counts = [count for count in (call.count, None if repeated else chain.head_elements) if count and count > 0]
    return each * min(counts) if counts else None


def bytes_before(chain: Chain, steps: Sequence[Step], place: int) -> float | None:
    """For each element of the head."""
    calls = (call_of(chain, step) for step in reversed(steps[chain.head : place]) if step.method == "map")
    last = next(filter(None, calls), None)
    return last.example_bytes if last else chain.head_bytes


def batch_first(chain: Chain, base: Fix) -> Iterator[Fix]:
    """Gives the batch stage a place before all the maps that allow it, and then before fewer of them."""
    steps = base.recipe.steps
    batch = next((place for place in range(chain.head, len(steps)) if steps[place].method == "batch"), None)
    maps: list[int] = []
    for place in reversed(range(chain.head, batch or 0)):
        call = call_of(chain, steps[place])
        if call and call.batch_form:
            maps.insert(0, place)
        elif steps[place].method not in _PASSED_BY_A_MAP:
            break
    for moved in (maps[first:] for first in range(len(maps))):
        assert batch
        lifted = [_for_batches(chain, steps[place]) for place in moved]
        kept = [step for place, step in enumerate(steps[: batch + 1]) if place not in moved]
        is_vectorised = any("map_func" in dict(step.arguments) for step in lifted)
        yield base.then("batch first", (*kept, *lifted, *steps[batch + 1 :]), VECTORISED if is_vectorised else "")


def serial_maps(chain: Chain) -> list[int]:
    """The calls that TensorFlow does not make parallel by itself, although they could be."""
    return [
        index
        for index, call in enumerate(chain.calls)
        if (call.kind == "interleave" or (call.kind == "map" and call.stateful))
        and call.parallel_calls is None
        and call.effect != "state"
    ]


def parallel_calls(chain: Chain, base: Fix) -> Iterator[Fix]:
    if serial := serial_maps(chain):
        yield _parallel(chain, base, serial, AUTOTUNE)


def more_threads(chain: Chain, base: Fix) -> Iterator[Fix]:
    """Parallel calls share one thread for each core, which is too few for Python code that waits."""
    for count in THREADS:
        waiting = [
            index
            for index, call in enumerate(chain.calls)
            if call.python and is_movable_map(call) and (call.parallel_calls or 0) < count
        ]
        if waiting and not any(step.method == "with_options" and step.origin is not None for step in base.recipe.steps):
            name = f"options_with_{count}_threads"
            helper = helpers.options(name, {"threading.private_threadpool_size": count})
            fix = _parallel(chain, base, waiting, str(count))
            yield fix.appending(f"{count} threads", new_step("with_options", f"{name}()"), helper)


def parallel_reads(chain: Chain, base: Fix) -> Iterator[Fix]:
    """The records of the files then alternate, so a shuffle must come before any stage that depends on the order."""
    calls = (call for call in chain.calls if not (is_movable_map(call) or call.kind in ("cache", "prefetch", "repeat")))
    is_positional = any(call.kind in ("shard", "take", "skip") for call in chain.calls)
    if chain.reader and (first := next(calls, None)) and first.reshuffles and not is_positional:
        fix = base.then("parallel reads").assuming("the order of the records before the shuffle does not matter")
        yield replace(fix, recipe=replace(fix.recipe, reader=(("num_parallel_reads", AUTOTUNE),)))


def data_options(chain: Chain) -> list[Callable[[Fix], Fix]]:
    """Each adds one of tf.data's options. Options that the user has set are left alone."""
    if any(call.kind == "with_options" for call in chain.calls) or not can_append(chain):
        return []
    return [functools.partial(_with_option, name) for name in _OPTIONS]


def _with_option(name: str, base: Fix) -> Fix:
    return base.appending(
        "tf.data options", new_step("with_options", f"{name}()"), helpers.options(name, _OPTIONS[name])
    )


def can_append(chain: Chain) -> bool:
    """A stage after a copy to the device would undo that copy."""
    return not any(call.kind == "copy_to_device" for call in chain.calls)


def _parallel(chain: Chain, base: Fix, indices: Sequence[int], count: str) -> Fix:
    def changed(step: Step) -> Step:
        call = call_of(chain, step)
        if call and call.kind == "interleave" and not call.has_cycle_length:
            # The default is the number of cores, and a third of that once the calls are parallel.
            cores = (
                "os.cpu_count()" if os.cpu_count() == len(os.sched_getaffinity(0)) else "len(os.sched_getaffinity(0))"
            )
            step = with_argument(step, "cycle_length", cores)
        return with_argument(step, "num_parallel_calls", count)

    fix = base.then("parallel calls", [changed(step) if step.origin in indices else step for step in base.recipe.steps])
    for call in (chain.calls[index] for index in indices):
        if call.python:
            fix = fix.assuming(f"the Python code of {call.function} is safe to call from several threads at once")
        if call.effect == "reads":
            fix = fix.assuming(f"{call.function} may read its variables some steps earlier")
        if call.effect == "random" and call.seeded:
            fix = fix.assuming("a seed need not fix which example gets which random numbers")
    return fix


def _for_batches(chain: Chain, step: Step) -> Step:
    call = call_of(chain, step)
    return with_argument(step, "map_func", f"vectorised({ORIGINAL})") if call and call.batch_form != "as is" else step


def _moved(steps: Sequence[Step], old: int, new: int) -> tuple[Step, ...]:
    return (*steps[:new], steps[old], *steps[new:old], *steps[old + 1 :])
