"""The transfers to and from the device, counted in a separate worker that is never timed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from feedbench.model.reading import Measured, Reading

BYTE_COUNTS = ("h2d_bytes", "first_epoch_h2d_bytes", "d2h_bytes")


@dataclass(frozen=True)
class Copies:
    readings: Mapping[str, Reading]
    distributed: bool
    """Whether the model runs under a distribution strategy."""
    timeline: Mapping[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def total(by_device: Mapping[str, float], method: str) -> Measured:
    return Measured(sum(by_device.values()), method, per_device=tuple(by_device.items()) if len(by_device) > 1 else ())


def weighted_total(
    counts: Mapping[str, Mapping[str, float]],
    weights: Mapping[str, float],
    devices: Sequence[str],
    method: str,
    margin: float | None,
) -> Measured:
    """Adds up the `counts` of an epoch's parts, which are by part and then by device. `margin` is a share."""
    by_device = {each: max(0, sum(weights[part] * counts[part][each] for part in weights)) for each in devices}
    whole = all(isinstance(counts[part][each], int) for part in weights for each in devices)
    reading = total({each: round(value) if whole else value for each, value in by_device.items()}, method)
    return reading if margin is None else replace(reading, margin=margin * reading.value)
