"""A recipe as text: lines to paste where it only adds to the input, and otherwise the new order of the stages."""

from feedbench.diagnose.rewrites.fix import FIRST_PARAMETERS
from feedbench.model.rewrites import ORIGINAL, Chain, Recipe, Step


def only_appends(chain: Chain, recipe: Recipe) -> bool:
    return not recipe.reader and recipe.steps[: len(chain.calls)] == chain.unchanged.steps


def lines_to_paste(chain: Chain, recipe: Recipe) -> str:
    """For a recipe that only appends."""
    lines = [*recipe.helpers, *([f"dataset = {recipe.wrapper}(dataset)"] if recipe.wrapper else [])]
    lines += [f"dataset = dataset.{call_text(step)}" for step in recipe.steps[len(chain.calls) :]]
    return "".join(f"{line}\n" for line in lines) + recipe.model_lines


def new_order(chain: Chain, recipe: Recipe) -> str:
    lines = [*recipe.helpers, "# Build the dataset in this order. `...` stands for the arguments that a call has now."]
    lines += [f"# Give {chain.reader} the argument {name}={code}." for name, code in recipe.reader]
    for step in recipe.steps:
        if step.origin is None:
            lines.append(f"dataset = dataset.{call_text(step)}")
            continue
        call, changed = chain.calls[step.origin], dict(step.arguments)
        first = changed.pop("map_func", ORIGINAL).replace(ORIGINAL, "...")
        arguments = ", ".join((first, *(f"{name}={code}" for name, code in changed.items())))
        function = f"{call.function} at " if call.function else ""
        lines.append(f"dataset = dataset.{step.method}({arguments})  # {function}{call.source}")
    return "".join(f"{line}\n" for line in lines) + recipe.model_lines


def call_text(step: Step) -> str:
    """For a new stage."""
    arguments = (code if name == FIRST_PARAMETERS[step.method] else f"{name}={code}" for name, code in step.arguments)
    return f"{step.method}({', '.join(arguments)})"
