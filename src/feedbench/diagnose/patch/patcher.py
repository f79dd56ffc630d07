"""Turns a recipe into the new text of the user's files, and that into a diff."""

import difflib
import functools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import libcst as cst

from feedbench.diagnose.patch import resident_call
from feedbench.diagnose.patch.edits import Edit, chained, edited, new_call, with_arguments
from feedbench.diagnose.patch.placement import Placement, Slot, shuffles, stores
from feedbench.diagnose.rewrites.lines import only_appends
from feedbench.diagnose.source.flow import Flow
from feedbench.diagnose.source.origins import Observed, require_same_in_every_run
from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import SourceFile, Unpatchable
from feedbench.diagnose.source.stage_calls import Located, calls_of, stages_of
from feedbench.diagnose.source.values import Code, Values, last_name
from feedbench.model.rewrites import Chain, Recipe, Step
from feedbench.model.stages import Site

_PLAIN = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)
"""A method can follow these without brackets."""


class Patcher:
    def __init__(
        self, chain: Chain, program: Program, compile_site: Site | None = None, fit_site: Site | None = None
    ) -> None:
        """Only files within the program's folder are changed."""
        self._chain, self._program, self._compile_site, self._fit_site = chain, program, compile_site, fit_site
        self._values = Values(program)

    def texts(self, recipe: Recipe) -> dict[str, str]:
        """The new content of each file that changes, as `SourceFile.as_saved` gives it. Raises Unpatchable."""
        of_input, of_others = self._input_edits(recipe), list[tuple[Located, Edit]]()
        anchors = {"input": of_input[0][0]} if of_input else {}
        if recipe.validation:
            of_others.append(self._validation_edit(recipe))
            anchors["validation"] = of_others[-1][0]
        new_files, helpers = dict[str, str](), recipe.helpers
        if recipe.resident:
            anchors["fit"] = fit = self._fit_on_fixed_data(recipe)
            of_others.append((fit, functools.partial(resident_call.on_device, recipe.resident)))
            new_files, helpers = resident_call.new_file(fit, self._program.script), (*helpers, resident_call.IMPORT)
        if recipe.compile:
            if not self._compile_site:
                raise Unpatchable("the model is compiled by a library")
            (anchors["compile"],) = calls_of(self._program, "compile", [self._compile_site])
            of_others.append((anchors["compile"], lambda node: with_arguments(node, recipe.compile)))
        edits: defaultdict[SourceFile, dict[cst.Call, Edit]] = defaultdict(dict)
        for call, edit in (*of_input, *of_others):
            if not call.file.path.is_relative_to(self._program.folder):
                raise Unpatchable(f"{call.file.path.name} is outside the working folder")
            earlier = edits[call.file].get(call.node)
            edits[call.file][call.node] = functools.partial(_one_after_the_other, earlier, edit) if earlier else edit
        remarks = [(anchors[place].node, text) for place, text in recipe.remarks if place in anchors]
        return new_files | {
            str(file.path): file.as_saved(edited(file, each, helpers, remarks)) for file, each in edits.items()
        }

    def diff(self, texts: Mapping[str, str]) -> str:
        """As `git apply -p1` takes it in the folder. New files come last."""
        lines: list[str] = []
        for path, text in sorted(texts.items(), key=lambda item: (not Path(item[0]).exists(), item[0])):
            name = Path(path).relative_to(self._program.folder).as_posix()
            file = self._program.file(Path(path)) if Path(path).exists() else None
            old, new = (
                re.findall(r"[^\n]*\n|[^\n]+", each) for each in (file.as_saved(file.text) if file else "", text)
            )
            end = "\t" if " " in name else ""
            lines += difflib.unified_diff(old, new, f"a/{name}{end}" if file else "/dev/null", f"b/{name}{end}")
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def _input_edits(self, recipe: Recipe) -> list[tuple[Located, Edit]]:
        """The edit that holds a new cache comes first."""
        chain, edits = self._chain, list[tuple[Located, Edit]]()
        try:
            if chain.calls and recipe.steps != chain.unchanged.steps:
                edits += self._stage_edits(recipe.steps)
            if recipe.reader or recipe.wrapper or (recipe.steps and not chain.calls):
                edits.append((self._source(recipe), functools.partial(_source_edit, recipe, bool(chain.calls))))
        except Unpatchable:
            if not (self._fit_site and only_appends(chain, recipe)) or recipe.wrapper:
                raise
            return [self._at_the_training_call(recipe)]
        return edits

    def _at_the_training_call(self, recipe: Recipe) -> tuple[Located, Edit]:
        steps = recipe.steps[len(self._chain.calls) :]
        return self._argument_edit("x", steps, replace(self._observed, shuffled=any(map(shuffles, steps))))

    def _validation_edit(self, recipe: Recipe) -> tuple[Located, Edit]:
        observed = Observed(python=recipe.validation == "python", order_matters=False)
        return self._argument_edit("validation_data", [Step("cache")], observed)

    def _argument_edit(self, name: str, steps: Sequence[Step], observed: Observed) -> tuple[Located, Edit]:
        """Adds the steps to an argument of `fit`, where no other code can notice them."""
        fit, place = self._argument_of_fit(name)
        require_same_in_every_run(self._values, Code(fit.file, fit.node.args[place].value), observed)

        def edit(node: cst.Call) -> cst.Call:
            arguments = list(node.args)
            extended = chained(arguments[place].value, list(map(new_call, steps)), cst.Call(cst.Name("_")))
            arguments[place] = arguments[place].with_changes(value=extended)
            return node.with_changes(args=arguments)

        return fit, edit

    def _fit_on_fixed_data(self, recipe: Recipe) -> Located:
        fit, place = self._argument_of_fit("x")
        if self._chain.site or self._chain.calls:  # It is a dataset.
            observed = replace(self._observed, shuffled=recipe.resident != "as given", any_buffer=True)
            require_same_in_every_run(self._values, Code(fit.file, fit.node.args[place].value), observed)
        return fit

    def _argument_of_fit(self, name: str) -> tuple[Located, int]:
        """The call, which runs only once, and the argument's place in it."""
        if not self._fit_site:
            raise Unpatchable("the call of fit is not in the measured code")
        (fit,) = calls_of(self._program, "fit", [self._fit_site])
        names = [each.keyword.value if each.keyword else "" for each in fit.node.args]
        names[:1] = ["x"] if names[:1] == [""] and not fit.node.args[0].star else names[:1]
        if name not in names or not isinstance(fit.node.args[names.index(name)].value, _PLAIN):
            raise Unpatchable(f"the argument {name} of fit at {fit.file.place_of(fit.node)} cannot be extended")
        if not self._values.runs_at_most_once(Code(fit.file, fit.node)):
            raise Unpatchable(f"the code at {fit.file.place_of(fit.node)} also runs for other data")
        return fit, names.index(name)

    def _stage_edits(self, steps: Sequence[Step]) -> list[tuple[Located, Edit]]:
        calls = self._stages
        observed = replace(self._observed, shuffled=any(step.origin is None and shuffles(step) for step in steps))
        slots = Placement(calls, self._values, observed).slots(steps)

        def written(step: Step) -> cst.Call:
            if step.origin is None:
                return new_call(step)
            return with_arguments(calls[step.origin].node, step.arguments, self._chain.calls[step.origin].parameters)

        def edit(index: int, own: Sequence[Step], node: cst.Call) -> cst.BaseExpression:
            return chained(cst.ensure_type(node.func, cst.Attribute).value, list(map(written, own)), node)

        edits: list[tuple[Located, Edit]] = []
        for index, call in enumerate(calls):
            here = [
                step
                for place, step in enumerate(steps)
                if slots.get(place, Slot(step.origin or 0, False)).call == index
            ]
            if here != [Step(self._chain.calls[index].kind, index)]:
                has_cache = any(step.origin is None and stores(step) for step in here)
                edits.insert(0 if has_cache else len(edits), (call, functools.partial(edit, index, here)))
        return edits

    @functools.cached_property
    def _stages(self) -> list[Located]:
        return stages_of(self._program, self._chain)

    @property
    def _observed(self) -> Observed:
        return Observed(
            {each.node for each in self._stages},
            python=self._chain.head_runs_python,
            any_buffer=self._chain.head_order == "groups",
        )

    def _source(self, recipe: Recipe) -> Located:
        if not (site := self._chain.site):
            raise Unpatchable("the input is built in library code")
        file = self._program.file(self._program.path(site.file))
        calls = file.calls_around(site.file, site.line)
        if recipe.reader or recipe.wrapper:
            calls = [
                call for call in calls if last_name(call.func) == (self._chain.reader or self._chain.sequence_class)
            ]
        else:
            calls = [call for call in calls if _is_whole_value(file, call)]
        if len(calls) != 1:
            raise Unpatchable(f"the call that makes the input at {file.path.name}:{site.line} is ambiguous")
        flow = Flow(file, [each.node for each in self._stages], self._values)
        if not recipe.wrapper and flow.is_shared(calls[0]):
            raise Unpatchable("the function that makes the input has several callers")
        if not self._chain.calls and any(map(stores, recipe.steps)):
            require_same_in_every_run(self._values, Code(file, calls[0]), self._observed)
        if (
            not flow.is_private(calls[0])
            if recipe.reader
            else not recipe.wrapper and flow.has_attributes_read(calls[0])
        ):
            raise Unpatchable("other code uses the dataset as it is now")
        return Located(file, calls[0])


def _one_after_the_other(first: Edit, second: Edit, call: cst.Call) -> cst.BaseExpression:
    return second(cst.ensure_type(first(call), cst.Call))


def _source_edit(recipe: Recipe, has_stages: bool, call: cst.Call) -> cst.BaseExpression:
    value: cst.BaseExpression = with_arguments(call, recipe.reader).with_changes(lpar=(), rpar=())
    if recipe.wrapper:
        value = cst.Call(cst.Name(recipe.wrapper), [cst.Arg(value)])
    like = call.with_changes(func=cst.Name("_"))
    return chained(value, [] if has_stages else list(map(new_call, recipe.steps)), like)


def _is_whole_value(file: SourceFile, call: cst.Call) -> bool:
    parent = file.parent(call)
    if isinstance(parent, cst.Assign):
        return not any(isinstance(each.target, cst.Tuple | cst.List) for each in parent.targets)
    return isinstance(parent, cst.Return | cst.AnnAssign)
