"""Turns a recipe into the new text of the user's files, and that into a diff."""

import difflib
import functools
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import libcst as cst

from feedbench.diagnose.patch.edits import Edit, chained, edited, new_call, with_arguments
from feedbench.diagnose.patch.flow import Flow
from feedbench.diagnose.patch.placement import Located, Placement, Slot
from feedbench.diagnose.patch.source_file import SourceFile, Unpatchable, path_of
from feedbench.model.rewrites import Chain, Recipe, Site, Step

_APPLIED = ("assert_cardinality", "copy_to_device")


class Patcher:
    def __init__(self, chain: Chain, compile_site: Site | None, folder: Path) -> None:
        """Only files within `folder` are changed."""
        self._chain, self._compile_site, self._folder = chain, compile_site, folder
        self._files: dict[Path, SourceFile] = {}

    def texts(self, recipe: Recipe) -> dict[str, str]:
        """The new text of each file that changes, by its path. Raises Unpatchable."""
        edits: defaultdict[SourceFile, dict[cst.Call, Edit]] = defaultdict(dict)
        if self._chain.calls and recipe.steps != self._chain.unchanged.steps:
            for call, edit in self._stage_edits(recipe.steps):
                edits[call.file][call.node] = edit
        if recipe.reader or recipe.wrapper or (recipe.steps and not self._chain.calls):
            source = self._source(recipe)
            edits[source.file][source.node] = functools.partial(_source_edit, recipe, bool(self._chain.calls))
        if recipe.compile:
            (call,) = self._named("compile", [self._compile_site], "the model is compiled by a library")
            edits[call.file][call.node] = lambda node: with_arguments(node, recipe.compile)
        return {str(file.path): edited(file, each, recipe.helpers) for file, each in edits.items()}

    def diff(self, texts: Mapping[str, str]) -> str:
        """As `git apply` takes it in the folder."""
        lines: list[str] = []
        for path, text in sorted(texts.items()):
            name = Path(path).relative_to(self._folder).as_posix()
            old, new = (re.findall(r"[^\n]*\n|[^\n]+", each) for each in (self._files[Path(path)].text, text))
            end = "\t" if " " in name else ""
            lines += difflib.unified_diff(old, new, f"a/{name}{end}", f"b/{name}{end}")
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def _stage_edits(self, steps: Sequence[Step]) -> list[tuple[Located, Edit]]:
        calls, slots = self._stages, self._placement.slots(steps)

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
            if here != [Step(self._chain.calls[index].method, index)]:
                edits.append((call, functools.partial(edit, index, here)))
        return edits

    @functools.cached_property
    def _placement(self) -> Placement:
        return Placement(self._stages)

    @functools.cached_property
    def _stages(self) -> list[Located]:
        """Several calls of one method in one statement are told apart by their order."""
        groups: defaultdict[tuple[str, cst.Call | None], list[int]] = defaultdict(list)
        for index, call in enumerate(self._chain.calls):
            around = self._file(call.site).calls_around(call.site.file, call.site.line)
            groups["apply" if call.method in _APPLIED else call.method, next(iter(around), None)].append(index)
        found: dict[int, Located] = {}
        for (method, _), indices in groups.items():
            sites = [self._chain.calls[index].site for index in indices]
            found |= dict(zip(indices, self._named(method, sites, ""), strict=True))
        return [found[index] for index in sorted(found)]

    def _named(self, name: str, sites: Sequence[Site | None], without_a_site: str) -> list[Located]:
        if not (site := sites[0]):
            raise Unpatchable(without_a_site)
        file = self._file(site)
        calls = [
            call
            for call in file.calls_around(site.file, site.line)
            if isinstance(call.func, cst.Attribute) and call.func.attr.value == name
        ]
        if len(calls) != len(sites):
            raise Unpatchable(f"the call of {name} at {file.path.name}:{site.line} is ambiguous, or is made in a loop")
        return [Located(file, call) for call in calls]

    def _source(self, recipe: Recipe) -> Located:
        if not (site := self._chain.site):
            raise Unpatchable("the input is built in library code")
        file = self._file(site)
        calls = file.calls_around(site.file, site.line)
        if recipe.reader or recipe.wrapper:
            calls = [call for call in calls if _last_name(call) == (self._chain.reader or self._chain.sequence_class)]
        else:
            calls = [call for call in calls if _is_whole_value(file, call)]
        if len(calls) != 1:
            raise Unpatchable(f"the call that makes the input at {file.path.name}:{site.line} is ambiguous")
        flow = Flow(file, [each.node for each in self._stages])
        if not recipe.wrapper and flow.has_other_callers(flow.function_of(calls[0])):
            raise Unpatchable("the function that makes the input has several callers")
        if (
            not flow.is_private(calls[0])
            if recipe.reader
            else not recipe.wrapper and flow.has_attributes_read(calls[0])
        ):
            raise Unpatchable("other code uses the dataset as it is now")
        return Located(file, calls[0])

    def _file(self, site: Site) -> SourceFile:
        path = Path(os.path.normpath(self._folder / path_of(site.file)))
        if not path.is_relative_to(self._folder):
            raise Unpatchable(f"{path.name} is outside the working folder")
        if path not in self._files:
            self._files[path] = SourceFile(path, self._folder)
        return self._files[path]


def _source_edit(recipe: Recipe, has_stages: bool, call: cst.Call) -> cst.BaseExpression:
    value: cst.BaseExpression = with_arguments(call, recipe.reader).with_changes(lpar=(), rpar=())
    if recipe.wrapper:
        value = cst.Call(cst.Name(recipe.wrapper), [cst.Arg(value)])
    like = call.with_changes(func=cst.Name("_"))
    return chained(value, [] if has_stages else list(map(new_call, recipe.steps)), like)


def _last_name(call: cst.Call) -> str:
    name = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    return name.value if isinstance(name, cst.Name) else ""


def _is_whole_value(file: SourceFile, call: cst.Call) -> bool:
    parent = file.parent(call)
    if isinstance(parent, cst.Assign):
        return not any(isinstance(each.target, cst.Tuple | cst.List) for each in parent.targets)
    return isinstance(parent, cst.Return | cst.AnnAssign)
