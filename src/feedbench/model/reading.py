"""A metric's value, or the reason why there is none."""

from dataclasses import dataclass, field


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


Reading = Measured | Unavailable
