"""What the planning of a fix knows about the job."""

from dataclasses import dataclass, field

from feedbench.diagnose.planning.selection import Selection
from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.diagnose.source.keras_use import KerasUse
from feedbench.model.inspection import Batches, Inspection
from feedbench.model.pipeline import Pipeline

MIN_WAIT = 0.05
"""A part of the epoch that is smaller than this share is not worth a fix."""


@dataclass(frozen=True)
class FixContext:
    """What is known about a pipeline besides its metrics and its inspection."""

    pipeline: Pipeline
    loop: str
    endless: bool = False
    sampled: bool = False
    gpu: str | None = None
    keras: KerasUse = field(default_factory=KerasUse)
    selection: Selection = field(default_factory=Selection)


def batches_of(inspection: Inspection) -> Batches:
    if not inspection.batches:
        raise Refusal("the batches' types and shapes could not be checked")
    return inspection.batches
