"""Where an epoch's time goes."""

from dataclasses import dataclass
from typing import Literal, get_args

from feedbench.model.inspection import Inspection, Stage
from feedbench.model.runs import Case

Part = Literal["input", "copies", "overhead", "compute", "step", "validation", "callbacks"]


@dataclass(frozen=True)
class Breakdown:
    """The shares of an epoch's time, which add up to 1.

    `copies` is absent without a GPU. `step` replaces `overhead` and `compute` if compute could not be timed alone.
    """

    shares: dict[Part, float]
    epoch_s: float
    floor_s: float
    input_alone_s: float | None
    stall: float

    @property
    def bound(self) -> Part:
        return max(self.shares, key=self.shares.__getitem__)

    @property
    def most_gain(self) -> float:
        """The speed-up if feeding cost nothing."""
        return 1 / max(1 - self.stall, 1e-9)


def break_down(case: Case, inspection: Inspection) -> Breakdown | None:
    epoch_s, stall, steps = case.value("epoch_s"), case.value("stall_fraction"), case.value("steps")
    if epoch_s is None or stall is None or not steps:
        return None
    # Derived from the stall, which pairs each epoch with the model-only time measured next to it.
    extras: dict[Part, float | None] = {
        "validation": case.value("validation_s"),
        "callbacks": case.value("callbacks_s"),
    }
    shares = {part: min(1.0, seconds / epoch_s) for part, seconds in extras.items() if seconds}
    model_share = max(1 - stall - sum(shares.values()), 1e-9)
    floor_s = epoch_s * model_share
    if (exposed_s := exposed_copy_s(case)) is not None:
        shares["copies"] = min(stall, exposed_s / epoch_s)
    waiting = stall - shares.get("copies", 0.0)
    alone_s = None if inspection.batch_s is None else inspection.batch_s * steps
    # Input that is slower than the model gets all of the wait: it slows down further beside training, with which it
    # shares the cores and the interpreter lock.
    shares["input"] = waiting if alone_s is None or alone_s >= floor_s else min(waiting, alone_s / epoch_s)
    if inspection.step_compute_s is not None:
        shares["compute"] = min(model_share, inspection.step_compute_s * steps / epoch_s)
    # The wait that the input does not account for is spent handing each batch to its step.
    shares["overhead" if "compute" in shares else "step"] = max(0.0, 1 - sum(shares.values()))
    return Breakdown(
        {part: shares[part] for part in get_args(Part) if part in shares}, epoch_s, floor_s, alone_s, stall
    )


def is_major(part: Part, share: float, breakdown: Breakdown | None) -> bool:
    """A part that takes a third of an epoch is reported, even if another part takes more."""
    return share >= 1 / 3 or (breakdown is not None and breakdown.bound == part)


def exposed_copy_s(case: Case) -> float | None:
    """The copy time during which no kernel ran. It needs a GPU profile."""
    copied, rate, overlap = (case.value(name) for name in ("h2d_bytes", "h2d_bytes_per_s", "overlap_fraction"))
    return None if copied is None or not rate or overlap is None else copied / rate * (1 - overlap)


def slowest(stages: tuple[Stage, ...]) -> Stage | None:
    return max(stages, key=lambda stage: stage.own_s, default=None)


def share_of_input(stages: tuple[Stage, ...], *names: str) -> float:
    total_s = sum(stage.own_s for stage in stages)
    return sum(stage.own_s for stage in stages if stage.name in names) / total_s if total_s else 0.0
