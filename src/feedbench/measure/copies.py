"""The transfers to and from the device, counted in a separate worker that is never timed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from feedbench.model.reading import Measured, Reading


@dataclass(frozen=True)
class Copies:
    readings: Mapping[str, Reading]
    distributed: bool
    """Whether the model runs under a distribution strategy."""
    timeline: Mapping[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def total(by_device: Mapping[str, float], method: str) -> Measured:
    return Measured(sum(by_device.values()), method, per_device=tuple(by_device.items()) if len(by_device) > 1 else ())
