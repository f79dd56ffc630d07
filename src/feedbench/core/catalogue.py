"""Every reading: its name in words, its unit and how it is taken. Per steady epoch unless the name says otherwise."""

from dataclasses import dataclass
from typing import Literal

Unit = Literal["s", "bytes", "count", "fraction", "percent", "per_s", "bytes_per_s", "joules"]


@dataclass(frozen=True)
class Kind:
    label: str
    unit: Unit
    method: str


_CAPTURE = "from a CUPTI capture of an untimed epoch"
_CROSSING = "observed in an untimed pass: CUPTI copies on a GPU, else tensors that cross to a logical device"
_NVML = "NVML, sampled from outside the worker over epochs run back to back"

READINGS = {
    "epoch_s": Kind("epoch", "s", "wall clock with a device sync; the median over processes of each one's median"),
    "first_epoch_s": Kind("first epoch", "s", "wall clock, tracing and compiling included; the median over processes"),
    "floor_s": Kind("floor", "s", "the same model, loop and steps on one batch that is already on the device"),
    "setup_s": Kind("set-up", "s", "wall clock of the input function and the model function"),
    "import_s": Kind("import", "s", "wall clock of importing the pipeline's modules, less compiling them to bytecode"),
    "example_s": Kind("time per example", "s", "the steady epoch over its examples"),
    "stall_fraction": Kind("stall", "fraction", "the share of the epoch above the floor"),
    "examples": Kind("examples", "count", "counted in the training step"),
    "steps": Kind("steps", "count", "counted in the training step"),
    "examples_per_s": Kind("examples/s", "per_s", "examples over the steady epoch; the first epoch is the burn-in"),
    "payload_bytes": Kind("payload", "bytes", "the size of the batches that the loop receives"),
    "h2d_bytes": Kind("H2D", "bytes", _CROSSING),
    "first_epoch_h2d_bytes": Kind("first H2D", "bytes", _CROSSING + "; set-up included"),
    "d2h_bytes": Kind("D2H", "bytes", _CROSSING),
    "h2d_count": Kind("H2D copies", "count", _CAPTURE),
    "h2d_pinned_bytes": Kind("pinned H2D", "bytes", _CAPTURE),
    "h2d_pageable_bytes": Kind("pageable H2D", "bytes", _CAPTURE),
    "h2d_bytes_per_s": Kind("H2D bandwidth", "bytes_per_s", _CAPTURE + ", while a copy was under way"),
    "kernel_busy_s": Kind("kernels busy", "s", _CAPTURE),
    "overlap_fraction": Kind("overlap", "fraction", "the share of H2D time during which a kernel ran, " + _CAPTURE),
    "on_device_fraction": Kind("on device", "fraction", "batches already on the device when their step gets them"),
    "gpu_util_percent": Kind("GPU busy", "percent", _NVML),
    "gpu_memory_bytes": Kind("GPU memory", "bytes", _NVML + "; all processes"),
    "energy_j": Kind("energy", "joules", _NVML),
    "peak_rss_bytes": Kind(
        "peak memory",
        "bytes",
        "the worker's peak above its size after import, plus what its child processes hold",
    ),
    "rss_growth_bytes": Kind(
        "memory growth",
        "bytes",
        "what the worker and its child processes keep adding in each epoch",
    ),
    "import_rss_bytes": Kind("import memory", "bytes", "the resident size of a process that has imported TensorFlow"),
    "peak_device_bytes": Kind("peak device memory", "bytes", "the peak of TensorFlow's allocator for the GPU"),
}

OF_A_PIPELINE = tuple(READINGS)

CALL_TIMES = {statistic: f"call_{statistic}_s" for statistic in ("median", "min", "mean", "max")}
"""The readings of a test that uses pytest-benchmark's own fixture, by pytest-benchmark's name for each."""
READINGS |= {
    name: Kind(f"{statistic} call", "s", f"the {statistic} of pytest-benchmark's rounds, in pytest's own process")
    for statistic, name in CALL_TIMES.items()
}

SET_UP = ("setup_s", "import_s")
TRAINING_TIMES = ("epoch_s", "first_epoch_s", "floor_s")
TIMES = (*TRAINING_TIMES, *SET_UP)
WORK = ("examples", "steps")
BYTES = ("h2d_bytes", "first_epoch_h2d_bytes", "payload_bytes")
MEMORY = ("peak_rss_bytes", "rss_growth_bytes", "peak_device_bytes")
JUDGED = (*TIMES, *WORK, *BYTES, "on_device_fraction", "gpu_util_percent", *MEMORY)

REVISION = 2
"""Of the way that readings are taken. Raise it when a correction changes what some pipelines read, give their readings
this number as `Measured.since`, and say here what the earlier revisions got wrong."""
CORRECTIONS = {
    **dict.fromkeys(("epoch_s", "first_epoch_s", "example_s"), "ignored the workers of a PyDataset"),
    **dict.fromkeys(
        ("h2d_bytes", "first_epoch_h2d_bytes"), "miscounted a model built at import, or a redirected standard error"
    ),
    "peak_rss_bytes": "left out child processes and the workers of a PyDataset",
}
