"""Computes a case's metrics from what the workers observed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median, median_low

from feedbench.measure import gpu_watch
from feedbench.measure.input_scan import InputScan
from feedbench.measure.timing import extras
from feedbench.measure.timing.memory_growth import growth_reading
from feedbench.measure.timing.samples import is_scaled, sample_of
from feedbench.measure.timing.timed_process import TimedProcess
from feedbench.measure.transfers.copies import BYTE_COUNTS, Copies, total
from feedbench.model.metrics import METRICS, OF_A_PIPELINE
from feedbench.model.pipeline import Pipeline
from feedbench.model.reading import CORRECTED_IN, ESTIMATED, NOMINAL, Measured, Reading, Unavailable
from feedbench.model.runs import Sample
from feedbench.process.results import EnvironmentInfo

_MIN_PAYLOAD_RATIO = 0.9
_MAX_PAYLOAD_RATIO = 1.5
"""Counted bytes outside these multiples of the payload get a warning."""
_SCALARS_BYTES_PER_STEP = 1024
_UTIL_DISAGREEMENT_POINTS = 25
"""A larger difference between NVML's utilisation and the profile's busy share gets a warning."""
_EPOCH_TIMES = ("epoch_s", "first_epoch_s", "example_s")
_NOT_TAKEN = Unavailable("not taken in this kind of run")
NO_VALIDATION = Unavailable("there is no validation")
ENDLESS_VALIDATION = Unavailable.because(
    "the validation has no known length and did not end in time, so the epoch time leaves it out",
    "give validation_steps, or assert_cardinality",
)


def readings_of(
    timers: Sequence[TimedProcess],
    scan: InputScan,
    copies: Copies | None,
    description: EnvironmentInfo,
    pipeline: Pipeline,
) -> dict[str, Reading]:
    readings: dict[str, Reading] = {
        **{name: _over_processes([timer.usage.metrics[name] for timer in timers]) for name in timers[0].usage.metrics},
        **_times(timers, "emulated" if pipeline.step_time_s else None),
        **_work(timers, scan),
        **_memory(timers, description),
        **_gpu_use(timers),
        "payload_bytes": _with_margin(_count(scan.payloads_bytes), scan),
        "on_device_fraction": Measured(scan.on_device_fraction, "gpu" if description.gpus else "logical-device"),
        **(copies.readings if copies else {}),
    }
    if copies and copies.distributed:
        readings["on_device_fraction"] = Unavailable("a distribution strategy places its batches itself")
    if scan.found and scan.found.framework != "tensorflow":
        readings["on_device_fraction"] = Unavailable("the steps do not run in TensorFlow")
    epoch, examples = readings["epoch_s"], readings["examples"]
    assert isinstance(epoch, Measured) and isinstance(examples, Measured)
    readings["examples_per_s"] = Measured(examples.value / epoch.value, epoch.method)
    readings["example_s"] = (
        Measured(epoch.value / examples.value, epoch.method)
        if examples.value
        else Unavailable("the batches hold no example")
    )
    for name in _wrong_in_revision_1(timers, copies, bool(description.gpus), pipeline):
        if isinstance(reading := readings.get(name), Measured):
            readings[name] = replace(reading, since=CORRECTED_IN)
    no_gpu = _NOT_TAKEN if description.gpus else gpu_watch.why_no_gpu(description)
    if not copies:
        readings |= dict.fromkeys(BYTE_COUNTS, Unavailable("bytes were not counted"))
    if pipeline.script:
        readings["import_s"] = Unavailable("a script's imports are part of its set-up")
    return {name: readings.get(name, no_gpu if METRICS[name].needs_gpu else _NOT_TAKEN) for name in OF_A_PIPELINE}


def disagreements(readings: Mapping[str, Reading]) -> tuple[str, ...]:
    """Warns where independently measured metrics contradict each other."""
    value = {name: reading.value for name, reading in readings.items() if isinstance(reading, Measured)}
    warnings = []
    if "h2d_bytes" in value:
        observed, payload = value["h2d_bytes"], value["payload_bytes"]
        from_host = payload * (1 - value.get("on_device_fraction", 0.0))
        amounts = f"{observed:,.0f} bytes were transferred for a payload of {payload:,.0f}"
        if observed < _MIN_PAYLOAD_RATIO * from_host:
            warnings.append(
                f"{amounts}: part of each batch is text, unused or narrowed on the host, or copies were missed"
            )
        elif observed > _MAX_PAYLOAD_RATIO * payload + _SCALARS_BYTES_PER_STEP * value["steps"]:
            warnings.append(f"{amounts}: something is transferred more than once, or is widened on the host")
    busy = readings["kernel_busy_s"]
    if isinstance(busy, Measured) and "gpu_util_percent" in value:
        by_profile = min(100.0, 100 * busy.value / (len(busy.per_device) or 1) / value["epoch_s"])
        if abs(by_profile - value["gpu_util_percent"]) > _UTIL_DISAGREEMENT_POINTS:
            warnings.append(
                f"NVML says that the GPU was {value['gpu_util_percent']:.0f}% busy, and the profile {by_profile:.0f}%; "
                "run `feedbench doctor`"
            )
    return tuple(warnings)


def _wrong_in_revision_1(
    timers: Sequence[TimedProcess], copies: Copies | None, has_gpu: bool, pipeline: Pipeline
) -> Iterator[str]:
    scan = timers[0].scan
    if any(timer.has_children for timer in timers):
        yield "peak_rss_bytes"
    if scan.read_by_workers and pipeline.emulates_fit:
        yield from (*_EPOCH_TIMES, "peak_rss_bytes")
    # It started finite input again in every epoch of `steps`, and timed a cache that was still filling.
    if pipeline.steps and (scan.steps < (scan.pass_steps or 0) or timers[0].fill_s is not None):
        yield from (*_EPOCH_TIMES, "floor_s", "peak_rss_bytes", "rss_growth_bytes")
    if pipeline.running_loop == "graph" and scan.kind != "in-graph" and timers[0].usage.xla:
        yield "floor_s"
    if has_gpu:  # It was wrong about what TensorFlow places or compiles there.
        yield from ("floor_s", "gpu_util_percent")
        if scan.kind not in ("dataset", "in-graph"):
            yield from ("on_device_fraction", "first_epoch_h2d_bytes")
        if pipeline.model and pipeline.loop in ("step", "graph"):
            yield from (*_EPOCH_TIMES, "peak_device_bytes")
    elif copies and copies.distributed and pipeline.devices > 1:
        yield from (*_EPOCH_TIMES, "floor_s")


def _with_margin(count: Measured, scan: InputScan) -> Measured:
    return replace(count, margin=scan.margin * count.value) if scan.margin else count


def _over_processes(values: Sequence[float], method: str | None = None) -> Measured:
    return Measured(median(values), method, samples=tuple(values))


def _count(values: Sequence[int]) -> Measured:
    """A count, with samples only if it varies, as after a random filter."""
    return Measured(median_low(values), samples=(min(values), max(values)) if len(set(values)) > 1 else ())


def _times(timers: Sequence[TimedProcess], emulated: str | None) -> dict[str, Reading]:
    samples, timer = list(map(sample_of, timers)), timers[0]
    scaled = ", ".join(filter(None, (emulated, ESTIMATED)))
    method = scaled if is_scaled(timer) or timer.scan.caches.shortened else emulated
    whole_first = timer.fill_s is None and all(each.first.ended for each in timers)
    readings: dict[str, Reading] = {
        "epoch_s": _over_processes([fmean(sample.epochs_s) for sample in samples], method),
        "first_epoch_s": _over_processes(
            [sample.first_epoch_s for sample in samples], method if whole_first else scaled
        ),
    }
    why = "the loop runs an epoch in one call"
    if samples[0].step_s:
        why = "the input continues from one epoch to the next" if timer.scan.endless else "no epoch was run to its end"
    for name in ("first_batch_s", "step_s", "boundary_s"):
        values = [value for sample in samples if (value := getattr(sample, name))]
        readings[name] = _over_processes(values, emulated) if values else Unavailable(why)
    readings |= _validation_and_callbacks(timers, samples)
    with_model_only = [sample for sample in samples if sample.floors_s]
    if not with_model_only:
        reason = timer.no_floor or _NOT_TAKEN
        return {**readings, "floor_s": reason, "stall_fraction": reason}
    method = scaled if timer.pace.floor_steps else method
    stalls = [
        1 - (fmean(each.floors_s) + (each.validation_s or 0.0) + (each.callbacks_s or 0.0)) / fmean(each.epochs_s)
        for each in with_model_only
    ]
    readings["floor_s"] = _over_processes([fmean(sample.floors_s) for sample in with_model_only], method)
    readings["stall_fraction"] = _over_processes([max(0.0, stall) for stall in stalls], method)
    return readings


def _validation_and_callbacks(timers: Sequence[TimedProcess], samples: Sequence[Sample]) -> dict[str, Reading]:
    ends = [stretch.extras for timer in timers for stretch in extras.epoch_ends(timer)]
    validations = [sample.validation_s for sample in samples if sample.validation_s]
    callbacks = [sample.callbacks_s for sample in samples if sample.callbacks_s]
    readings: dict[str, Reading] = {"validation_s": NO_VALIDATION, "callbacks_s": Unavailable("there is no callback")}
    if any(each.validation_endless for each in ends):
        readings["validation_s"] = ENDLESS_VALIDATION
    elif validations:
        method = ESTIMATED if any(each.validation_cut for each in ends) else None
        readings["validation_s"] = _over_processes(validations, method)
    if callbacks:
        readings["callbacks_s"] = _over_processes(callbacks)
    return readings


def _work(timers: Sequence[TimedProcess], scan: InputScan) -> dict[str, Reading]:
    stretches = [stretch for timer in timers for turn in timer.turns for stretch in turn]
    method, at_least = (NOMINAL, scan.known_steps) if scan.nominal else (None, None)
    if scan.pipeline.is_own_loop and not scan.pipeline.step_time_s:  # It gets the batches that the scan has read.
        steps = Measured(scan.steps, method, at_least=at_least)
        return {"examples": _with_margin(Measured(scan.examples), scan), "steps": steps}
    if not (is_scaled(timers[0]) or scan.caches.shortened):
        steps = replace(_count([each.steps for each in stretches]), method=method, at_least=at_least)
        return {"examples": _count([each.examples for each in stretches]), "steps": steps}
    # The input scan saw more of the epoch. It holds unless the steps got other batches, as a fix could make them.
    trained = sum(each.steps for each in stretches)
    seen = sum(each.examples for each in stretches) / trained * scan.steps
    margin = (scan.margin + scan.margin_of(trained) + 1 / min(trained, scan.pass_steps or trained)) * scan.examples
    agrees = abs(seen - scan.examples) <= margin or scan.caches.shortened
    examples = _with_margin(Measured(scan.examples), scan) if agrees else Measured(round(seen), margin=margin)
    steps = Measured(scan.steps, method, at_least=at_least)
    return {"examples": examples, "steps": _with_margin(steps, scan) if scan.read_steps == scan.steps else steps}


def _memory(timers: Sequence[TimedProcess], description: EnvironmentInfo) -> dict[str, Reading]:
    readings: dict[str, Reading] = {"import_rss_bytes": Measured(description.import_rss_bytes)}
    if "peak_rss_bytes" not in timers[0].usage.metrics:
        readings |= dict.fromkeys(("peak_rss_bytes", "rss_growth_bytes"), Unavailable("this system has no /proc"))
    else:
        peaks = [timer.usage.metrics["peak_rss_bytes"] + timer.children_bytes for timer in timers]
        readings["rss_growth_bytes"] = growth_reading(timers)
        # A fork counts library code again as it first runs it, so the two ways of starting differ.
        method = "fork" if description.forks else "spawn"
        method += ", shortened cache" if timers[0].scan.caches.shortened else ""
        readings["peak_rss_bytes"] = _over_processes(peaks, method)
    if description.gpus:
        totals = [total(timer.usage.peak_device_bytes, "allocator") for timer in timers]
        readings["peak_device_bytes"] = _across(totals)
    return readings


def _gpu_use(timers: Sequence[TimedProcess]) -> dict[str, Reading]:
    uses = [timer.gpu_use.readings for timer in timers if timer.gpu_use]
    readings: dict[str, Reading] = {}
    for name in gpu_watch.METRICS if uses else ():
        taken = [reading for use in uses if isinstance(reading := use[name], Measured)]
        readings[name] = _across(taken) if taken else uses[0][name]
    return readings


def _across(taken: Sequence[Measured]) -> Measured:
    """Combines one metric from several processes."""
    by_device = zip(*(reading.per_device for reading in taken), strict=True)
    per_device = tuple((pairs[0][0], fmean(value for _, value in pairs)) for pairs in by_device)
    values = tuple(reading.value for reading in taken)
    return Measured(median(values), taken[0].method, values, per_device)
