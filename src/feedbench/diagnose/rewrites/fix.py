"""A fix: a recipe with the names of the changes that led to it, and the way in which it is run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from feedbench.model.pipeline import Pipeline
from feedbench.model.rewrites import Arguments, Place, Recipe, Step

AUTOTUNE = "tf.data.AUTOTUNE"
FIRST_PARAMETERS = {
    "apply": "transformation_func",
    "cache": "filename",
    "map": "map_func",
    "prefetch": "buffer_size",
    "repeat": "count",
    "shuffle": "buffer_size",
    "take": "count",
    "with_options": "options",
}


@dataclass(frozen=True)
class Fix:
    recipe: Recipe
    names: tuple[str, ...] = ()
    stores: bool = False
    saved_bytes: float = 0.0
    """By how much the shuffle buffers shrink."""
    cautions: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    """With any, the fix is unsafe. Each completes the sentence "It assumes that"."""
    lines: str = ""
    """What the user is shown. `Planner.plan` sets it, and the fields that follow."""
    is_new_order: bool = False
    """Whether `lines` only show the order of the stages, and cannot be pasted."""
    replayed: bool = False
    """Whether the dataset is built again by the recipe. Otherwise `lines` are run."""
    only_lines: bool = False
    """Whether `lines` do more than the recipe says, so that the fix can be no patch."""
    own_loop: bool = False
    is_namesake: bool = False
    """Whether a fix with another recipe has the same names."""
    patched: Mapping[str, str] = field(default_factory=dict, compare=False)
    """If given, these texts of the user's files are run."""

    @property
    def name(self) -> str:
        return " + ".join(self.names) + " (other stages)" * self.is_namesake

    @property
    def is_timed_as_patch(self) -> bool:
        """Resident data is timed through its lines, which use the same class: its `fit` gets no input to count."""
        return bool(self.patched) and not self.recipe.resident

    def applied_to(self, pipeline: Pipeline) -> Pipeline:
        if self.is_timed_as_patch:
            return replace(pipeline, patched=self.patched)
        if self.replayed:
            return replace(pipeline, recipe=self.recipe, pasted=self.recipe.model_lines)
        on_device = bool(self.recipe.resident)
        return replace(pipeline, pasted=self.lines, pasted_loop=self.own_loop, pasted_on_device=on_device)

    def then(
        self,
        name: str,
        steps: Sequence[Step] | None = None,
        helper: str = "",
        caution: str = "",
        compile: Arguments = (),
    ) -> "Fix":
        recipe = replace(
            self.recipe,
            steps=self.recipe.steps if steps is None else tuple(steps),
            helpers=_with(self.recipe.helpers, helper),
            compile=(*self.recipe.compile, *compile),
        )
        return replace(
            self,
            recipe=recipe,
            names=_with(self.names, name),
            cautions=_with(self.cautions, caution),
            is_namesake=False,
        )

    def assuming(self, assumption: str, place: Place = "input") -> "Fix":
        return replace(
            self.remarking(f"This assumes that {assumption}.", place), assumptions=_with(self.assumptions, assumption)
        )

    def remarking(self, remark: str, place: Place = "input") -> "Fix":
        """The remark becomes a comment in the patch."""
        remarks = tuple(dict.fromkeys((*self.recipe.remarks, (place, remark))))
        return replace(self, recipe=replace(self.recipe, remarks=remarks))

    def appending(self, name: str, step: Step, helper: str = "") -> "Fix":
        """The new stage goes before a last prefetch, which must stay last."""
        steps = self.recipe.steps
        end = len(steps) - bool(steps and steps[-1].method == "prefetch" and step.method not in ("prefetch", "apply"))
        return self.then(name, (*steps[:end], step, *steps[end:]), helper)


def new_step(method: str, argument: str = "") -> Step:
    return Step(method, None, ((FIRST_PARAMETERS[method], argument),) if argument else ())


def with_argument(step: Step, name: str, code: str) -> Step:
    return replace(step, arguments=tuple({**dict(step.arguments), name: code}.items()))


def _with(items: tuple[str, ...], item: str) -> tuple[str, ...]:
    return items if not item or item in items else (*items, item)


CACHE_OF_EXAMPLES = new_step("apply", "cache_examples")
FULL_SHUFFLE = with_argument(new_step("shuffle", "tf.data.UNKNOWN_CARDINALITY"), "seed", "1")
"""Behind a cache, which keeps the order of the first pass. So two runs are alike exactly if the original's were."""
