"""What a worker is asked to train. It travels as JSON: names and values, never pickled code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

LOOPS = ("fit", "step", "graph")
READ_BUDGET_S = 20.0
NOMINAL_STEPS = 1000
"""The steps of an epoch where the input has no known end, and the case gives none."""
ARRAY_NAMES = ("x", "y", "sample_weight")


@dataclass(frozen=True)
class Pipeline:
    input: str
    """`/absolute/file.py:function` or `package.module:function`."""
    model: str | None = None
    loop: str = "fit"
    steps: int | None = None
    nominal: bool = False
    """Whether `steps` is `NOMINAL_STEPS` only because the input's end was not found."""
    batch_size: int | None = None
    step_time_s: float | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    model_params: Mapping[str, Any] = field(default_factory=dict)
    cwd: str = "."
    import_paths: tuple[str, ...] = ()
    relocated: tuple[str, str] | None = None
    """The user's repository, and the copy of a commit that replaces it."""
    devices: int = 1
    replicas: bool = False
    """One model per device, each trained on the batches that arrive there."""
    read_budget_s: float | None = READ_BUDGET_S
    """How long input of unknown length is read before it counts as endless. None where it is known to end."""
    pasted: str = ""
    """A fix's code, run once `dataset` and `model` exist. It may rebind `dataset` and modify `model`."""
    pasted_loop: bool = False
    """Whether that code defines `train_epoch()`, which then replaces the loop."""

    @property
    def emulates_fit(self) -> bool:
        """Whether the `step` loop replaces `fit`, because there is no model."""
        return bool(self.step_time_s) or (not self.model and self.loop == "fit")

    @property
    def running_loop(self) -> str:
        return "step" if self.emulates_fit else self.loop
