"""The calls with which a script trains, evaluates or predicts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingCall:
    kind: str
    """`fit`, `evaluate`, `predict`, or `loop` for a loop of the script's own."""
    source: str
    number: int | None = None
    """What `--call` takes. None for a call that was only seen in the source, after the measured one."""

    def __str__(self) -> str:
        what = f"{'the loop' if self.kind == 'loop' else self.kind} at {self.source}"
        return f"{what} (call {self.number})" if self.number else f"{what} (not reached)"


@dataclass(frozen=True)
class ScriptCalls:
    measured: TrainingCall | None = None
    """None where a variable of the script was measured, and no call."""
    others: tuple[TrainingCall, ...] = ()
    set_ups: int = 1
    """How often the script ran up to that point."""
