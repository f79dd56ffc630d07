"""Advice: the pipeline is right, and could be faster."""

from collections.abc import Iterator

from feedbench.diagnose.breakdown import Breakdown, share_of_input, slowest
from feedbench.model.findings import Finding
from feedbench.model.inspection import MAP_STAGES, Inspection, kinds_after
from feedbench.model.runs import Case

_BOUND = 1 / 3
"""A part that takes this share of an epoch is named, even if another takes more."""
_WORTH_A_WORD = 0.05
_LARGE_BATCH_BYTES = 1e6
"""About 0.1 ms on PCIe 3.0 x16. The copy of a smaller batch is lost in the overhead of its step."""
_READS_AHEAD = ("Prefetch", "Parallel", "MapAndBatch", "DALI")


def advice_of(case: Case, found: Inspection, time: Breakdown | None, loop: str) -> Iterator[Finding]:
    rules = [_copied_every_epoch(case, found, time), _copy_not_overlapped(case, found, time), _per_element(found, time)]
    if time:
        rules += [_input_bound(found, time), _overhead_bound(case, time, loop)]
        rules += [_python_generator(found, time), _no_prefetch(found, time, loop)]
    return (finding for finding in rules if finding)


def reads_ahead(found: Inspection, loop: str) -> bool:
    """TensorFlow appends a prefetch to most datasets by itself, and Keras to whatever else it is given."""
    if found.kind != "dataset":
        return loop == "fit" or any(stage.name.startswith(_READS_AHEAD) for stage in found.stages)
    if not found.stages:
        return any(node.kind == "prefetch" for node in found.nodes)
    last = next((stage for stage in found.stages if not stage.name.endswith(("Repeat", "Take"))), found.stages[0])
    return last.name.startswith(_READS_AHEAD)


def _input_bound(found: Inspection, time: Breakdown) -> Finding | None:
    share = time.shares["input"]
    if share < _BOUND and time.bound != "input":
        return None
    message = f"the step waits for input during {share:.0%} of the epoch"
    change = "Make the source faster, or cache what it gives if that is the same in every epoch."
    if stage := slowest(found.stages) if found.kind == "dataset" else None:
        part = stage.own_s / (sum(each.own_s for each in found.stages) or 1)
        message += f"; the slowest stage is {stage.label}, with {part:.0%} of the input's time"
        if stage.name in MAP_STAGES and any(node.python and node.kind == "map" for node in found.nodes):
            change = "Replace py_function or numpy_function, which run one at a time, with TensorFlow ops, or cache."
        elif stage.name in MAP_STAGES:
            change = "Give map() num_parallel_calls=tf.data.AUTOTUNE. " if stage.name == "Map" else ""
            change += _for_a_slow_map(found, stage.function)
        elif stage.name in ("Batch", "TensorSlice", "Shuffle"):
            change = "Handling examples one by one is the cost: slice whole batches from the arrays, or cache batches."
    return Finding("input-bound", message, change, share)


def _for_a_slow_map(found: Inspection, function: str) -> str:
    maps = [index for index, node in enumerate(found.nodes) if node.kind == "map" and node.function == function]
    if found.reread is None and any("cache" in kinds_after(found.nodes, index) for index in maps):
        return "It runs only until the cache after it is filled. To pay for it just once, give cache() a file."
    if any(probe.varies and function in ("", found.nodes[probe.node].function) for probe in found.maps):
        return (
            "Split the map: cache() the fixed part, such as decoding, and augment after the cache. "
            "Or move the work to the device, with Keras layers or DALI."
        )
    return "Do the work once: map(f).cache(), with any shuffle after it. If memory is short, give cache() a file."


def _overhead_bound(case: Case, time: Breakdown, loop: str) -> Finding | None:
    share, steps = time.shares.get("overhead", 0.0), case.value("steps") or 1
    if share < _BOUND and time.bound != "overhead":
        return None
    little = f", and gains {time.most_gain:.2f}x at most" if time.bound == "overhead" else ""
    step_ms = float(f"{share * time.epoch_s / steps * 1e3:.2g}")
    fewer = "compile with steps_per_execution, " if loop == "fit" else ""
    return Finding(
        "overhead-bound",
        f"each step has {step_ms:g} ms of overhead that is neither input nor compute; "
        f"a cache or a faster input cannot remove it{little}",
        f"Do more per call from Python: {fewer}use larger batches, or run the epoch inside one tf.function.",
        share,
    )


def _copied_every_epoch(case: Case, found: Inspection, time: Breakdown | None) -> Finding | None:
    copied, payload, passes = case.value("h2d_bytes"), case.value("payload_bytes"), found.passes
    if not copied or not payload or copied < payload / 2 or not passes:
        return None
    if passes.change in ("content", "all") or any(probe.varies for probe in found.maps):
        return None
    if not passes.complete or (found.free_device_bytes is not None and payload > found.free_device_bytes):
        return None
    on_host = "; cache() keeps it on the host" if any(node.kind == "cache" for node in found.nodes) else ""
    return Finding(
        "copied-every-epoch",
        f"the same data is copied to the device in every epoch, {copied:,.0f} bytes each time{on_host}",
        "Keep the data on the device in variables, and slice the batches there.",
        time.shares.get("copies") if time else None,
    )


def _copy_not_overlapped(case: Case, found: Inspection, time: Breakdown | None) -> Finding | None:
    change = "End the pipeline with apply(tf.data.experimental.prefetch_to_device(device))."
    overlap = case.value("overlap_fraction")
    if time and overlap is not None and "copies" in time.shares:
        if overlap >= 0.5 or time.shares["copies"] < _WORTH_A_WORD:
            return None
        message = f"a kernel ran during only {overlap:.0%} of the time spent copying to the device"
        return Finding("copy-not-overlapped", message, change, time.shares["copies"])
    on_device, per_step = case.value("on_device_fraction"), (case.value("h2d_bytes") or 0) / (case.value("steps") or 1)
    if on_device is None or per_step < _LARGE_BATCH_BYTES:
        return None
    copies = [index for index, node in enumerate(found.nodes) if node.kind == "copy_to_device"]
    if on_device < 0.5:
        how = "inside its step, which waits for it"
    elif copies and "prefetch" not in kinds_after(found.nodes, copies[0]):
        how = "only when its step asks for it, since no prefetch follows the copy"
    elif found.kind in ("iterable", "iterator") and not found.stages:
        how = "by the thread that also runs the steps, so copy and step take turns"
    else:
        return None
    message = f"each batch of {per_step:,.0f} bytes is copied {how}; what that costs shows only on a GPU"
    return Finding("copy-not-overlapped", message, change)


def _per_element(found: Inspection, time: Breakdown | None) -> Finding | None:
    probe = next((probe for probe in found.maps if probe.takes_batches), None)
    if not probe:
        return None
    return Finding(
        "per-element-map",
        f"map({found.nodes[probe.node].function}) is called once for each small example, "
        "and gave the same result when tried on a batch",
        "Batch first and map afterwards: batch(b).map(f).",
        time.shares["input"] * share_of_input(found.stages, *MAP_STAGES) if time and found.stages else None,
    )


def _python_generator(found: Inspection, time: Breakdown) -> Finding | None:
    if found.kind == "dataset":
        if not any(node.python and node.kind != "map" for node in found.nodes):
            return None
        part = share_of_input(found.stages, "Generator")
        message = f"from_generator runs Python for every element, and takes {part:.0%} of the input's time"
    elif found.kind in ("sequence", "iterable", "iterator") and not found.stages:
        part, message = 1.0, "every batch is made by Python code, which shares one interpreter lock with the loop"
    else:
        return None
    change = "Use from_tensor_slices for arrays and a tf.data reader for files. Failing that, yield whole batches."
    if found.kind == "sequence":
        change = "Give the PyDataset workers=, or read the data with tf.data."
    cost = part * time.shares["input"]
    return Finding("python-generator", message, change, cost) if cost >= 2 * _WORTH_A_WORD else None


def _no_prefetch(found: Inspection, time: Breakdown, loop: str) -> Finding | None:
    cost = min(time.shares["input"], time.floor_s / time.epoch_s)
    if found.kind not in ("dataset", "sequence", "iterable") or reads_ahead(found, loop) or cost < _WORTH_A_WORD:
        return None
    change = "End the pipeline with prefetch(tf.data.AUTOTUNE)."
    if found.kind != "dataset":
        change = "Wrap it in tf.data.Dataset.from_generator, followed by prefetch(tf.data.AUTOTUNE)."
    return Finding("no-prefetch", "no batch is prepared while a step runs, so the two take turns", change, cost)
