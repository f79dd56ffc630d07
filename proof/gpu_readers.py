"""Checks the profile reader and the NVML sampler against work of known size. Needs a GPU, JAX and CuPy.

    python proof/gpu_readers.py [--keep FOLDER]

JAX writes the same profiles as TensorFlow. CUPTI sees the whole process, so CuPy can issue exact copies and kernels.
Exit status 1 if a check fails. docs/gpu.md holds the results.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy  # type: ignore[import-not-found]
import cupyx  # type: ignore[import-not-found]
import jax
import numpy as np
import pynvml

from feedbench.model.reading import Unavailable
from feedbench.nvml import WINDOW_S, Gpu, GpuSampler, GpuWindow, driver_version, open_gpus
from feedbench.profiler import xplane
from feedbench.profiler.activity import DeviceActivity, read_capture

MIB = 2**20
PLANE = "/device:GPU:0"
SPIN = cupy.RawKernel(
    """extern "C" __global__ void spin(unsigned long long ns) {
        unsigned long long start, now;
        asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
        do { asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now)); } while (now - start < ns);
    }""",
    "spin",
)
failures: list[str] = []


def check(what: str, got: float | Unavailable, expected: float, within: float = 0) -> None:
    passed = not isinstance(got, Unavailable) and abs(got - expected) <= within
    print(f"{'ok  ' if passed else 'FAIL'} {what}: {got} (expected {expected} +- {within:g})")
    if not passed:
        failures.append(what)


def spin(seconds: float, stream: Any = cupy.cuda.Stream.null) -> None:
    """Queues one kernel that runs for a known time."""
    with stream:
        SPIN((1,), (1,), (np.uint64(seconds * 1e9),))


def finish() -> None:
    cupy.cuda.Device().synchronize()


def duty_cycle(share: float, seconds: float, period_s: float = 0.02) -> None:
    began = time.monotonic()
    for tick in range(1, round(seconds / period_s) + 1):
        if share:
            spin(share * period_s)
        time.sleep(max(0, began + tick * period_s - time.monotonic()))
    finish()


def capture(work: Callable[[], object], keep: Path | None = None) -> DeviceActivity:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            work()
            finish()
        if keep:
            keep.write_bytes(anonymous(Path(folder)))
        activity = read_capture(Path(folder)).activity(PLANE)
    if isinstance(activity, Unavailable):
        sys.exit(f"no capture: {activity.reason}")
    return activity


def anonymous(folder: Path) -> bytes:
    """The profile without the machine's name, environment and GPU identity."""
    space = xplane.load(folder)
    space.DiscardUnknownFields()
    del space.hostnames[:]
    for plane in list(space.planes):
        del plane.stats[:]
        if plane.name not in (PLANE, "/host:CPU"):
            space.planes.remove(plane)
    return space.SerializeToString()


def check_copies(keep: Path | None) -> None:
    pageable, pinned = np.ones(3 * MIB, np.uint8), cupyx.zeros_pinned(8 * MIB, np.uint8)
    device, other = cupy.zeros(8 * MIB, np.uint8), cupy.zeros(8 * MIB, np.uint8)
    first, second, copier = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))

    def upload(host: Any) -> None:
        device.data.copy_from_host_async(host.ctypes.data, host.nbytes, copier)

    def mixture() -> None:
        upload(pageable)
        upload(pageable)
        device.data.copy_to_host_async(pinned.ctypes.data, 5 * MIB, copier)
        other.data.copy_from_device_async(device.data, 2 * MIB, copier)
        other.data.memset_async(0, MIB, copier)
        finish()
        spin(0.02, first)
        spin(0.02, second)
        for _ in range(4):
            upload(pinned)

    def in_turns() -> None:
        for _ in range(4):
            upload(pinned)
            spin(0.002, copier)

    def under_a_kernel() -> None:
        spin(0.02, first)
        time.sleep(0.002)
        for _ in range(4):
            upload(pinned)

    mixture()
    finish()
    seen = capture(mixture, keep and keep / "copies.xplane.pb")
    check("H2D copies", seen.h2d_count, 6)
    check("H2D bytes", seen.h2d_bytes, 38 * MIB)
    check("pageable bytes", seen.h2d_pageable_bytes, 6 * MIB)
    check("pinned bytes", seen.h2d_pinned_bytes, 32 * MIB)
    check("D2H bytes", seen.d2h_bytes, 5 * MIB)
    check("D2D bytes", seen.d2d_bytes, 2 * MIB)
    check("kernels, a memset not among them", seen.kernel_count, 2)
    check("two 20 ms kernels at once, summed s", seen.kernel_sum_ps / 1e12, 0.04, 0.001)
    check("two 20 ms kernels at once, busy s", seen.kernel_busy_s, 0.02, 0.001)
    check("overlap, copies between kernels", capture(in_turns).overlap_fraction, 0, 0.01)
    seen = capture(under_a_kernel)
    check("overlap, copies under a kernel", seen.overlap_fraction, 1, 0.01)

    began, ended = cupy.cuda.Event(), cupy.cuda.Event()
    began.record(copier)
    for _ in range(32):
        upload(pinned)
    ended.record(copier)
    finish()
    rate = 32 * pinned.nbytes / (cupy.cuda.get_elapsed_time(began, ended) / 1000)
    check("pinned bytes/s, against CUDA events", seen.h2d_bytes_per_s, round(rate), 0.15 * rate)

    first.begin_capture()
    runtime = cupy.cuda.runtime
    runtime.memcpyAsync(device.data.ptr, pinned.ctypes.data, MIB, runtime.memcpyHostToDevice, first.ptr)
    for _ in range(3):
        spin(0.002, first)
    graph = first.end_capture()
    seen = capture(lambda: [graph.launch(first) for _ in range(5)], keep and keep / "graph.xplane.pb")
    check("CUDA graph, busy s", seen.kernel_busy_s, 0.03, 0.002)
    check("CUDA graph, H2D bytes", seen.h2d_bytes, 5 * MIB)
    print(f"     CUDA graph: 15 kernels show as {seen.kernel_count} events")


def check_xla(keep: Path | None) -> None:
    def layers(batch: Any) -> Any:
        for _ in range(8):
            batch = jax.numpy.tanh(batch @ batch)
        return batch.sum()

    step, batch = jax.jit(layers), np.ones((512, 512), np.float32)

    def train() -> None:
        for _ in range(10):
            float(step(jax.device_put(batch)))

    train()
    seen = capture(train, keep and keep / "xla.xplane.pb")
    check("XLA steps, H2D bytes", seen.h2d_bytes, 10 * batch.nbytes)
    check("XLA steps, D2H bytes", seen.d2h_bytes, 10 * 4)


def sample(gpu: Gpu, share: float, seconds: float = WINDOW_S) -> GpuWindow:
    with GpuSampler([gpu]) as sampler:
        duty_cycle(share, seconds)
    return sampler.windows()[0]


def check_sampler(gpu: Gpu) -> None:
    # Each period directly follows a different one, so a lead-in that is too short shows.
    for share in (1.0, 0.0, 0.5, 1.0, 0.25):
        window = sample(gpu, share)
        check(f"utilisation at {share:.0%} duty", window.util_percent, 100 * share, 3)
        print(f"     {window.energy_j} J in {window.duration_s:.2f} s, throttled: {window.throttled}")
    check("a 0.5 s window has no utilisation", isinstance(sample(gpu, 1, 0.5).util_percent, Unavailable), True)

    windows: list[GpuWindow] = []
    seen = capture(lambda: windows.append(sample(gpu, 0.6)))
    check("NVML against the capture", windows[0].util_percent, round(100 * seen.kernel_busy_s / seen.span_s, 1), 3)

    matrix = cupy.random.rand(4096, 4096, dtype=np.float32)
    watts: list[float] = []
    for _ in range(2):  # The first round lets the power, which NVML averages over a second, settle.
        watts.clear()
        with GpuSampler([gpu]) as sampler:
            deadline = time.monotonic() + WINDOW_S
            while time.monotonic() < deadline:
                for _ in range(10):
                    matrix @ matrix
                watts.append(pynvml.nvmlDeviceGetPowerUsage(gpu.handle) / 1000)
                finish()
    (window,) = sampler.windows()
    joules = statistics.fmean(watts) * window.duration_s
    check("energy under load, against power x time", window.energy_j, round(joules), 0.1 * joules)
    print(f"     throttled under load: {window.throttled}")

    before = gpu.memory_used_bytes()
    assert isinstance(before, int)
    with GpuSampler([gpu]) as sampler:
        pointer = cupy.cuda.runtime.malloc(1024 * MIB)
        time.sleep(0.3)
        cupy.cuda.runtime.free(pointer)
    check("peak memory with 1 GiB more", sampler.windows()[0].peak_memory_bytes, before + 1024 * MIB, 8 * MIB)
    check("other processes", gpu.other_processes(own_count=1), 0)

    cpu_s = time.process_time()
    with GpuSampler([gpu]):
        time.sleep(WINDOW_S)
    print(f"     the sampler takes {(time.process_time() - cpu_s) / WINDOW_S:.2%} of a core")


def changes(query: Callable[[], object], seconds: float) -> list[tuple[float, object]]:
    began, seen = time.monotonic(), [(0.0, query())]
    while (now_s := time.monotonic() - began) < seconds:
        if (value := query()) != seen[-1][1]:
            seen.append((now_s, value))
        time.sleep(0.002)
    return seen[1:]


def measure_lag(gpu: Gpu) -> None:
    lags_s, periods_s = [], []
    for trial in range(8):
        time.sleep(1 + 0.03 * trial)
        spin(1.2)
        steps = changes(gpu.util_percent, 1.2)
        finish()
        lags_s.append(steps[-1][0])
        periods_s += [later[0] - earlier[0] for earlier, later in itertools.pairwise(steps)]
    print(f"     utilisation changes every {statistics.median(periods_s):.3f} s")
    print(f"     it settles {min(lags_s):.3f} to {max(lags_s):.3f} s after the load starts")
    ticks = [at_s for at_s, _ in changes(gpu.energy_mj, 2)]
    print(f"     energy advances every {statistics.median(b - a for a, b in itertools.pairwise(ticks)):.3f} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="an existing folder for the captures, anonymised")
    keep = parser.parse_args().keep
    jax.devices("gpu")
    gpus = open_gpus([cupy.cuda.Device().pci_bus_id.lower()])
    if isinstance(gpus, Unavailable):
        sys.exit(gpus.reason)
    (gpu,) = gpus
    print(f"{gpu.name} at {gpu.bus_id}, driver {driver_version()}, JAX {jax.__version__}, CuPy {cupy.__version__}")
    check_copies(keep)
    check_xla(keep)
    check_sampler(gpu)
    measure_lag(gpu)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
