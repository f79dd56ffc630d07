"""What the planning of a fix knows about the job, and how it turns a fix down."""

from dataclasses import dataclass, field

from feedbench.diagnose.program_facts import KerasUse
from feedbench.diagnose.selection import Selection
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


class NotOffered(Exception):
    """The fix could help, but is not safe or not possible."""


class NotNeeded(NotOffered):
    pass


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise NotOffered(reason)


def skip_if(condition: object, reason: str) -> None:
    if condition:
        raise NotNeeded(reason)


def batches_of(inspection: Inspection) -> Batches:
    if not inspection.batches:
        raise NotOffered("the batches' types and shapes could not be checked")
    return inspection.batches
