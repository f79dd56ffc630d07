"""A recipe with the names of the changes that led to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
class Rewrite:
    recipe: Recipe
    names: tuple[str, ...] = ()
    stores: bool = False
    saved_bytes: float = 0.0
    """By how much the shuffle buffers shrink."""
    cautions: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    """With any, the rewrite is unsafe. Each completes the sentence "It assumes that"."""

    @property
    def name(self) -> str:
        return " + ".join(self.names)

    def then(
        self,
        name: str,
        steps: Sequence[Step] | None = None,
        helper: str = "",
        caution: str = "",
        compile: Arguments = (),
    ) -> "Rewrite":
        recipe = replace(
            self.recipe,
            steps=self.recipe.steps if steps is None else tuple(steps),
            helpers=_with(self.recipe.helpers, helper),
            compile=(*self.recipe.compile, *compile),
        )
        return replace(self, recipe=recipe, names=_with(self.names, name), cautions=_with(self.cautions, caution))

    def assuming(self, assumption: str, place: Place = "input") -> "Rewrite":
        return replace(
            self.remarking(f"This assumes that {assumption}.", place), assumptions=_with(self.assumptions, assumption)
        )

    def remarking(self, remark: str, place: Place = "input") -> "Rewrite":
        """The remark becomes a comment in the patch."""
        remarks = tuple(dict.fromkeys((*self.recipe.remarks, (place, remark))))
        return replace(self, recipe=replace(self.recipe, remarks=remarks))

    def appending(self, name: str, step: Step, helper: str = "") -> "Rewrite":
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
