"""What the source shows about the runs that were not measured: those with other arguments, and their later calls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KerasUse:
    calls: int = 0
    """Of `fit`, `evaluate` and `predict`, and each validation. With none, the program that trains was not seen."""
    step_limits: tuple[int, ...] = ()
    """The literal values of `steps`, `steps_per_epoch` and `validation_steps`."""
    has_other_limits: bool = False
    by_batch: str = ""
    """A word of the source that suggests a callback which acts on single batches."""
    options: tuple[str, ...] = ()
    """The options of `compile` that the user has written."""
    seeded: bool = False
    writes: str = ""
    """A call that may write a data file between two epochs."""
    unseen_call: str = ""
    """A call of Keras, besides the measured one, that only some runs reach."""
    predicts: bool = False
