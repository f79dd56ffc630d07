"""Follows a dataset through the source, to tell whether anything but the next stage uses it."""

import functools
import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import libcst as cst
from libcst import metadata

from feedbench.diagnose.patch.source_file import SourceFile
from feedbench.model.pipeline import CODE_SUFFIXES

_BRANCHES = (cst.If, cst.Else, cst.For, cst.While, cst.Try, cst.ExceptHandler, cst.IfExp, cst.MatchCase)
_MOST_FILES = 2000


class Flow:
    def __init__(self, file: SourceFile, stages: Collection[cst.Call]) -> None:
        self._file, self._stages = file, stages

    def is_private(self, value: cst.CSTNode) -> bool:
        """Whether only stages of the chain get the value."""
        parent = self._file.parent(value)
        if isinstance(parent, cst.Attribute):
            call = self._file.parent(parent)
            return call in self._stages or parent.attr.value == "cardinality"
        if isinstance(parent, cst.Assign | cst.AnnAssign):
            names = [each.target for each in parent.targets] if isinstance(parent, cst.Assign) else [parent.target]
            return len(names) == 1 and isinstance(names[0], cst.Name) and self._is_variable_private(names[0], parent)
        if isinstance(parent, cst.Return):
            caller = self.only_call_of(self.function_of(parent))
            return caller is not None and self.is_private(caller)
        if isinstance(parent, cst.Arg) and isinstance(call := self._file.parent(parent), cst.Call):
            return self._is_argument_private(parent, call)
        return False

    def function_of(self, node: cst.CSTNode) -> cst.FunctionDef | None:
        return next((each for each in self._file.ancestors(node) if isinstance(each, cst.FunctionDef)), None)

    def conditions(self, node: cst.CSTNode) -> tuple[cst.CSTNode, ...]:
        """The branches and loops that the node is in, within its function."""
        around = itertools.takewhile(lambda each: not isinstance(each, cst.FunctionDef), self._file.ancestors(node))
        return tuple(each for each in around if isinstance(each, _BRANCHES))

    def has_other_callers(self, function: cst.FunctionDef | None) -> bool:
        """A method counts as having them. A function with no caller at all is one that feedbench calls."""
        if function is None:
            return False
        if not isinstance(self._file.scope(function.name), metadata.GlobalScope | metadata.FunctionScope):
            return True
        uses = self._uses_of(function)
        in_loop = any(
            isinstance(each, cst.For | cst.While | cst.CompFor) for use in uses for each in self._file.ancestors(use)
        )
        return (
            len(uses) > 1
            or in_loop
            or _is_called_elsewhere(self._file.project, self._file.path, function.name.value)
            or any(
                self.has_other_callers(self.function_of(use)) for use in uses if self.function_of(use) is not function
            )
        )

    def only_call_of(self, function: cst.FunctionDef | None) -> cst.Call | None:
        if not function or function.decorators or self.has_other_callers(function) or not self._uses_of(function):
            return None
        (use,) = self._uses_of(function)
        call = self._file.parent(use)
        is_plain = isinstance(call, cst.Call) and call.func is use and not self.conditions(call)
        return call if isinstance(call, cst.Call) and is_plain else None

    def is_assigned_once_before(self, name: cst.Name) -> bool:
        """Whether the variable has the same origin whichever way its function has run so far."""
        nodes = (getattr(each, "node", name) for each in self._file.scope(name)[name.value])
        earlier = [node for node in nodes if self._written_at(node) < self._file.start(name)]
        return len(earlier) == 1 and not isinstance(earlier[0], cst.Param) and not self.conditions(earlier[0])

    def has_attributes_read(self, value: cst.Call) -> bool:
        """Whether the code reads something such as `class_names` from the variable that gets the value."""
        parent = self._file.parent(value)
        names = [each.target for each in parent.targets] if isinstance(parent, cst.Assign) else []
        return any(
            any(attribute.value.deep_equals(name) for name in names)
            and getattr(self._file.parent(attribute), "func", None) is not attribute
            for attribute in self._file.nodes(cst.Attribute)
        )

    def means_the_same(self, arguments: cst.Call, host: cst.Call) -> bool:
        """Whether the names in a call's arguments have the same values at another call."""
        file = self._file
        first, last = sorted((file.end(arguments), file.end(host)))
        for name, assignments in self.outer_names(arguments):
            if assignments != file.scope(host)[name]:
                return False
            written = [each for each in assignments if isinstance(each, metadata.Assignment)]
            if file.scope(arguments) is not file.scope(host):
                if len(written) > 1:
                    return False
            elif any(each.scope is file.scope(host) and first < self._written_at(each.node) < last for each in written):
                return False
        return True

    def outer_names(self, call: cst.Call) -> Iterator[tuple[str, set[metadata.BaseAssignment]]]:
        file, scope = self._file, self._file.scope(call)
        inside = (node for node in file.nodes(cst.Name) if any(each in call.args for each in file.ancestors(node)))
        for node in inside:
            parent = file.parent(node)
            is_label = getattr(parent, "attr", None) is node or getattr(parent, "keyword", None) is node
            if not is_label and file.scope(node)[node.value] == scope[node.value] and not isinstance(parent, cst.Param):
                yield node.value, scope[node.value]

    def _written_at(self, node: cst.CSTNode) -> tuple[int, int]:
        """An assignment takes effect at the end of its statement."""
        statement = self._file.statement(node) if isinstance(node, cst.Name) else node
        return self._file.end(statement if isinstance(statement, cst.BaseSmallStatement) else node)

    def _uses_of(self, function: cst.FunctionDef) -> list[cst.CSTNode]:
        assignments = self._file.scope(function.name)[function.name.value]
        return list({access.node: None for each in assignments for access in each.references})

    def _is_argument_private(self, argument: cst.Arg, call: cst.Call) -> bool:
        if not isinstance(call.func, cst.Name) or any(each.star for each in call.args):
            return False
        if call.func.value == "len":
            return True
        nodes = [getattr(each, "node", None) for each in self._file.scope(call)[call.func.value]]
        if (
            len(nodes) != 1
            or not isinstance(function := nodes[0], cst.FunctionDef)
            or self.only_call_of(function) is not call
        ):
            return False
        parameters = [*function.params.posonly_params, *function.params.params]
        if argument.keyword:
            parameters = [each for each in parameters if each.name.value == argument.keyword.value]
        else:
            parameters = parameters[call.args.index(argument) :]
        return bool(parameters) and self._is_variable_private(parameters[0].name, parameters[0])

    def _is_variable_private(self, name: cst.Name, assigned: cst.CSTNode) -> bool:
        """The value lasts until the next assignment that runs whenever this one has."""
        file, conditions = self._file, self.conditions(assigned)
        if any(isinstance(each, cst.For | cst.While) for each in conditions):
            return False
        scope, begins = file.scope(name), file.end(assigned)
        assignments = [each for each in scope[name.value] if isinstance(each, metadata.Assignment)]
        later = (each.node for each in assignments if {*self.conditions(each.node)} <= {*conditions})
        ends = min((place for place in map(self._written_at, later) if place > begins), default=(10**9, 0))
        for access in {access for each in assignments for access in each.references}:
            if file.end(access.node) > ends:
                continue
            if self.function_of(access.node) is not self.function_of(name) or access.scope is not scope:
                return False  # Another function may read it at any time.
            if file.end(access.node) > begins and not self.is_private(access.node):
                return False
        return True


@functools.cache
def _is_called_elsewhere(project: Path, path: Path, name: str) -> bool:
    """Whether another file of the project may call the function. In a very large project, that is assumed."""
    call, module = re.compile(rb"(?<!def )\b%s\(" % re.escape(name.encode())), path.stem.encode()
    others = [each for each in itertools.islice(_code_files(project), _MOST_FILES + 1) if each != path]
    contents = (each.read_bytes() for each in others if os.access(each, os.R_OK))
    return len(others) >= _MOST_FILES or any(module in content and call.search(content) for content in contents)


def _code_files(project: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(project):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [] if is_environment else [name for name in folders if not name.startswith(".")]
        yield from (Path(folder, name) for name in files if name.endswith(CODE_SUFFIXES))
