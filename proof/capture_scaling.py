"""Shows that the time and memory for reading a profile grow linearly with its size.

    python proof/capture_scaling.py [MEGABYTES ...]

The profiles are synthetic and hold GPU events only, which cost the most to read. Each is read in a fresh process.
Exit status 1 if a sum is wrong, or if a megabyte costs over 1.5 times as much in the largest as in the smallest.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from feedbench.profiler.activity import read_capture
from feedbench.profiler.timeline import write_chrome_trace
from feedbench.profiler.xplane_schema import XSpace

PLANE = "/device:GPU:0"
BATCH_BYTES = 200_704
KERNELS_PER_STEP = 9
STEP_PS = 10**9
MOST_GROWTH = 1.5


def write(file: Path, steps: int) -> None:
    """Events carry the four stats that a real kernel has at least."""
    space = XSpace()
    plane = space.planes.add(name=PLANE)
    plane.event_metadata[1].name, plane.event_metadata[2].name = "MemcpyH2D", "matmul"
    details = [f"kind_src:pinned kind_dst:device size:{BATCH_BYTES} dest:0 async:1", "regs:32 grid:1,1,1"]
    for key, name in enumerate(["memcpy_details", "kernel_details", *details, "correlation_id", "context_id", "tf_op"]):
        plane.stat_metadata[key + 1].name = name
    for kind, per_step in ((1, 1), (2, KERNELS_PER_STEP)):
        line = plane.lines.add(name=f"Stream #{kind}")
        for index in range(steps * per_step):
            event = line.events.add(metadata_id=kind, offset_ps=index * STEP_PS // per_step, duration_ps=STEP_PS // 20)
            event.stats.add(metadata_id=5, uint64_value=index)
            event.stats.add(metadata_id=6, str_value="$$1")
            event.stats.add(metadata_id=7, ref_value=7)
            event.stats.add(metadata_id=kind, ref_value=kind + 2)
    file.write_bytes(space.SerializeToString())


def peak_mb() -> float:
    """The peak memory. getrusage is not used, because a process inherits its parent's peak there."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure(file: Path, steps: int) -> tuple[float, float, float]:
    """CPU seconds and added peak megabytes for the figures, then CPU seconds for the Chrome trace."""
    before_mb, began = peak_mb(), time.process_time()
    gpu = read_capture(file).devices[PLANE]
    read_s, added_mb = time.process_time() - began, peak_mb() - before_mb
    if (gpu.h2d_bytes, gpu.kernel_count) != (steps * BATCH_BYTES, steps * KERNELS_PER_STEP):
        sys.exit(f"wrong sums for {steps} steps: {gpu}")
    began = time.process_time()
    write_chrome_trace(file, file.with_suffix(".json"))
    return read_s, added_mb, time.process_time() - began


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megabytes", nargs="*", type=float, default=[3, 8, 16, 32])
    costs_per_mb = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "synthetic.xplane.pb"
        write(file, 5000)
        steps_per_mb = 5000 * 1e6 / file.stat().st_size
        for megabytes in sorted(parser.parse_args().megabytes):
            steps = round(megabytes * steps_per_mb)
            in_fresh_process(write, file, steps)
            read_s, added_mb, chrome_s = costs = in_fresh_process(measure, file, steps)
            size_mb = file.stat().st_size / 1e6
            costs_per_mb.append([cost / size_mb for cost in costs])
            print(
                f"{size_mb:6.1f} MB {steps * (1 + KERNELS_PER_STEP):>10,} events: figures {read_s:5.2f} s, "
                f"{added_mb:5.0f} MB of memory; Chrome trace {chrome_s:5.2f} s"
            )
    growth = [last / first for first, last in zip(costs_per_mb[0], costs_per_mb[-1], strict=True)]
    print("cost per MB, largest over smallest:", ", ".join(f"{ratio:.2f}" for ratio in growth))
    return int(max(growth) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
