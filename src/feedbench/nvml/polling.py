"""Polls GPUs from a thread while a worker trains."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Generic, TypeVar

from feedbench.model.reading import Unavailable
from feedbench.nvml.device import Gpu

T = TypeVar("T")

WINDOW_S = 3.0
"""How long the work should run. NVML averages over up to a second, depending on the GPU.

The first third of the window (the lead-in) is excluded because it describes earlier work. A result needs at least one
more third.
"""

_POLLS_PER_WINDOW = 60
_SERIES_POINTS = 60


@dataclass(frozen=True)
class GpuWindow:
    """What one GPU did while it was sampled, for all processes together."""

    util_percent: float | Unavailable
    util_series: tuple[tuple[float, float], ...] | Unavailable
    """(seconds since sampling began, percent), from the end of the lead-in."""
    peak_memory_bytes: int | Unavailable
    energy_j: float | Unavailable
    """Over the whole of `duration_s`."""
    throttled: tuple[str, ...] | Unavailable
    duration_s: float


class _Series(Generic[T]):
    """One query's values over time. One failure invalidates the series, since the rest would not cover the window."""

    def __init__(self, query: Callable[[], T | Unavailable]) -> None:
        self._query = query
        self.points: list[tuple[float, T]] = []
        self.failure: Unavailable | None = None

    def poll(self, at_s: float) -> None:
        if self.failure:
            return
        value = self._query()
        if isinstance(value, Unavailable):
            self.failure = value
        else:
            self.points.append((at_s, value))


class _GpuSeries:
    def __init__(self, gpu: Gpu) -> None:
        self.util: _Series[int] = _Series(gpu.util_percent)
        self.memory: _Series[int] = _Series(gpu.memory_used_bytes)
        self.throttled: _Series[tuple[str, ...]] = _Series(gpu.throttled)
        self.energy: _Series[int] = _Series(gpu.energy_mj)

    def window(self, duration_s: float, window_s: float) -> GpuWindow:
        util = self._util_after_lead_in(duration_s, window_s)
        reasons = {reason for _, active in self.throttled.points for reason in active}
        return GpuWindow(
            util_percent=util if isinstance(util, Unavailable) else fmean(percent for _, percent in util),
            util_series=util if isinstance(util, Unavailable) else _downsample(util),
            peak_memory_bytes=self.memory.failure or max(used for _, used in self.memory.points),
            energy_j=self.energy.failure or self._energy_j(),
            throttled=self.throttled.failure or tuple(sorted(reasons)),
            duration_s=duration_s,
        )

    def _util_after_lead_in(self, duration_s: float, window_s: float) -> list[tuple[float, int]] | Unavailable:
        if self.util.failure:
            return self.util.failure
        lead_in_s = window_s / 3
        if duration_s < 2 * lead_in_s:
            return Unavailable.because(
                f"{duration_s:.2g} s of work is too short for NVML", f"keep it going for {window_s:g} s"
            )
        return [(at_s, percent) for at_s, percent in self.util.points if at_s >= lead_in_s]

    def _energy_j(self) -> float | Unavailable:
        (_, first_mj), (_, last_mj) = self.energy.points
        if last_mj <= first_mj:
            return Unavailable.because("the GPU's energy counter did not advance", "keep the work going for longer")
        return (last_mj - first_mj) / 1000


class GpuSampler:
    """Samples for the length of a `with` block; `windows()` then gives one result per GPU."""

    def __init__(self, gpus: Sequence[Gpu], window_s: float = WINDOW_S) -> None:
        if not window_s > 0:
            raise ValueError(f"window_s must be positive, not {window_s}")
        self._gpus = [_GpuSeries(gpu) for gpu in gpus]
        self._window_s = window_s
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_stopped, name="feedbench-nvml", daemon=True)
        self._began = 0.0
        self._duration_s: float | None = None

    def __enter__(self) -> "GpuSampler":
        self._began = time.monotonic()
        self._read_energy(0.0)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()
        self._duration_s = time.monotonic() - self._began
        self._read_energy(self._duration_s)
        self._poll(self._duration_s)

    def windows(self) -> list[GpuWindow]:
        if self._duration_s is None:
            raise RuntimeError("windows() is known only after the sampler's `with` block")
        return [gpu.window(self._duration_s, self._window_s) for gpu in self._gpus]

    def _poll_until_stopped(self) -> None:
        while True:
            self._poll(time.monotonic() - self._began)
            if self._stop.wait(self._window_s / _POLLS_PER_WINDOW):
                return

    def _poll(self, at_s: float) -> None:
        for gpu in self._gpus:
            gpu.util.poll(at_s)
            gpu.memory.poll(at_s)
            gpu.throttled.poll(at_s)

    def _read_energy(self, at_s: float) -> None:
        for gpu in self._gpus:
            gpu.energy.poll(at_s)


def _downsample(points: Sequence[tuple[float, int]]) -> tuple[tuple[float, float], ...]:
    """Averages neighbours, so that a short stall still shows as a dip."""
    step = math.ceil(len(points) / _SERIES_POINTS)
    groups = (points[index : index + step] for index in range(0, len(points), step))
    return tuple(
        (round(fmean(at_s for at_s, _ in group), 3), round(fmean(percent for _, percent in group), 1))
        for group in groups
    )
