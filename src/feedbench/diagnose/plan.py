"""A fix that is to be measured, or the reason why it is not."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from feedbench.diagnose.rewrites.lines import model_lines
from feedbench.diagnose.rewrites.rewrite import Rewrite
from feedbench.model.pipeline import Pipeline


@dataclass(frozen=True)
class Plan:
    name: str
    lines: str = ""
    own_loop: bool = False
    reason: str | None = None
    """Why the fix is not tried."""
    applies: bool = True
    """False if the reason is only that the pipeline has no use for the fix."""
    stores: bool = False
    rewrite: Rewrite | None = None
    xla: bool = False
    on_device: bool = False
    """Whether `lines` make variables that belong on the device."""
    is_new_order: bool = False
    """Whether `lines` only show the order of the stages, and cannot be pasted."""
    replayed: bool = False
    """Whether the dataset is built again by the recipe. Otherwise `lines` are run."""
    assumptions: tuple[str, ...] = ()
    patched: Mapping[str, str] = field(default_factory=dict, compare=False)
    """If given, these texts of the user's files are run instead."""

    @property
    def is_timed_as_patch(self) -> bool:
        """Resident data is timed through its lines, which use the same class: its `fit` gets no input to count."""
        return bool(self.patched) and not (self.rewrite and self.rewrite.recipe.resident)

    def applied_to(self, pipeline: Pipeline) -> Pipeline:
        if self.is_timed_as_patch:
            return replace(pipeline, patched=self.patched)
        if self.replayed and self.rewrite:
            return replace(pipeline, recipe=self.rewrite.recipe, pasted=model_lines(self.rewrite.recipe))
        return replace(pipeline, pasted=self.lines, pasted_loop=self.own_loop, pasted_on_device=self.on_device)
