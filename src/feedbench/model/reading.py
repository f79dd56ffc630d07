"""A metric's value, or the reason why there is none."""

from dataclasses import dataclass, field

ESTIMATED = "estimated"
"""In the method of a time: it is computed from the parts of an epoch, and no whole epoch was timed."""
NOMINAL = "nominal"
"""The method of `steps` where the input has no known end."""
CORRECTED_IN = 4
"""The `Measured.since` of a value that revision 1 measured incorrectly."""


@dataclass(frozen=True)
class Unavailable:
    """Replaces a value that could not be measured. Arithmetic on it fails."""

    reason: str
    next_step: str = field(default="", compare=False)
    """The end of `reason`, where that says what to do."""

    @staticmethod
    def because(cause: str, next_step: str) -> "Unavailable":
        return Unavailable(f"{cause}; {next_step}", next_step)


@dataclass(frozen=True)
class Measured:
    value: float
    method: str | None = None
    samples: tuple[float, ...] = ()
    """One value per process, for a noisy metric."""
    per_device: tuple[tuple[str, float], ...] = ()
    since: int | None = None
    """The first `Case.revision` that measured this correctly for this pipeline. Earlier values are not compared."""
    margin: float | None = None
    """For a count that is estimated from part of an epoch: by how much it may be wrong."""
    at_least: int | None = None
    """For nominal `steps`: the steps that a whole pass is known to have."""

    @property
    def estimated(self) -> bool:
        return self.margin is not None or ESTIMATED in (self.method or "")


Reading = Measured | Unavailable
