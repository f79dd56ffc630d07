"""Follows a dataset through the source, to tell whether anything but the next stage uses it."""

from collections.abc import Collection, Iterator

import libcst as cst
from libcst import metadata

from feedbench.diagnose.source.source_file import SourceFile
from feedbench.diagnose.source.values import Code, Values

_OF_KERAS_DATASETS = ("class_names", "file_paths")


class Flow:
    def __init__(self, file: SourceFile, stages: Collection[cst.Call], values: Values) -> None:
        self._file, self._stages, self._values = file, stages, values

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
            function = self._file.function_of(parent)
            caller = self.only_call_of(function) if len(self._file.returns_of(function)) == 1 else None
            return caller is not None and self.is_private(caller)
        if isinstance(parent, cst.Arg) and isinstance(call := self._file.parent(parent), cst.Call):
            return self._is_argument_private(parent, call)
        return False

    def is_shared(self, node: cst.CSTNode) -> bool:
        """Whether the node may also run for other data."""
        return not self._values.runs_at_most_once(Code(self._file, node))

    def only_call_of(self, function: cst.FunctionDef | None) -> cst.Call | None:
        if not function or function.decorators or self.is_shared(function.body):
            return None
        if len(uses := self._file.reads_of(function.name, function.name.value)) != 1:
            return None
        call = self._file.call_of(uses[0])
        return call if call and not self._file.conditions(call) else None

    def has_attributes_read(self, value: cst.Call) -> bool:
        """Whether the code reads something such as `class_names` from the variable that gets the value."""
        parent = self._file.parent(value)
        names = [each.target for each in parent.targets] if isinstance(parent, cst.Assign) else []
        return any(map(self._values.is_read, _OF_KERAS_DATASETS)) or any(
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
            elif any(
                each.scope is file.scope(host) and first < self._file.written_at(each.node) < last for each in written
            ):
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
        file, conditions = self._file, self._file.conditions(assigned)
        if any(isinstance(each, cst.For | cst.While) for each in conditions):
            return False
        scope, begins = file.scope(name), file.end(assigned)
        assignments = [each for each in scope[name.value] if isinstance(each, metadata.Assignment)]
        later = (each.node for each in assignments if {*self._file.conditions(each.node)} <= {*conditions})
        ends = min((place for place in map(self._file.written_at, later) if place > begins), default=(10**9, 0))
        for access in {access for each in assignments for access in each.references}:
            if file.end(access.node) > ends:
                continue
            if self._file.function_of(access.node) is not self._file.function_of(name) or access.scope is not scope:
                return False  # Another function may read it at any time.
            if file.end(access.node) > begins and not self.is_private(access.node):
                return False
        return True
