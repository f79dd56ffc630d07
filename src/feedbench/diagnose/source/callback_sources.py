"""Follows each argument `callbacks` back through the source, to a callback that may act on single batches."""

import libcst as cst

from feedbench.diagnose.source.source_file import SourceFile
from feedbench.diagnose.source.values import Code, Unknown, Values, last_name

_BY_EPOCH = {
    *("Callback", "LambdaCallback", "EarlyStopping", "ReduceLROnPlateau", "LearningRateScheduler", "CSVLogger"),
    *("ModelCheckpoint", "BackupAndRestore", "TensorBoard", "History", "ProgbarLogger", "RemoteMonitor"),
}
"""Those of Keras. The keywords and the methods that make them act on batches are looked for in the whole source."""
_KERAS = ("keras", "tensorflow", "tf_keras")
_MOST_BY_PLACE = 2
"""Later places may hold such an argument."""


def unread_callback(values: Values, file: SourceFile) -> str:
    """Describes the first one whose hooks the source does not show, if there is one."""
    for argument in file.nodes(cst.Arg):
        if argument.keyword and argument.keyword.value == "callbacks":
            try:
                _Follower(values).follow(Code(file, argument.value))
            except (Unknown, RecursionError):
                return f"a callback that cannot be read for the call at {file.place_of(file.parent(argument))}"
    return ""


class _Follower:
    """Each method raises Unknown."""

    def __init__(self, values: Values) -> None:
        self._values, self._seen = values, set[cst.CSTNode]()

    def follow(self, code: Code) -> None:
        """`code` is a callback, or holds some."""
        node = code.node
        if node in self._seen:
            return
        self._seen.add(node)
        for part in self._parts(code):
            self.follow(part)

    def _parts(self, code: Code) -> list[Code]:
        node = code.node
        if isinstance(node, cst.List | cst.Tuple | cst.Dict):
            return [code.at(element.value) for element in node.elements]
        if isinstance(node, cst.BinaryOperation | cst.BooleanOperation):
            return [code.at(node.left), code.at(node.right)]
        if isinstance(node, cst.IfExp):
            return [code.at(node.body), code.at(node.orelse)]
        if isinstance(node, cst.Call):
            return self._results(code, node)
        if last_name(node) == "None":
            return []
        if isinstance(node, cst.Name | cst.Attribute) and (definitions := self._values.definitions(code)):
            added = [each for each in self._values.additions(code) if not isinstance(each.node, cst.Integer)]
            # A name stands only for its last assignment, and `+=` keeps what it had before.
            earlier = (
                each for each in code.file.nodes(cst.Assign) if added and each.targets[0].target.deep_equals(node)
            )
            return [*definitions, *added, *(code.at(each.value) for each in earlier)]
        raise Unknown

    def _results(self, code: Code, call: cst.Call) -> list[Code]:
        callee = code.at(call.func)
        if self._is_of_keras(callee):
            by_place = [argument for argument in call.args if not argument.keyword]
            if len(by_place) > _MOST_BY_PLACE or any(argument.star for argument in by_place):
                raise Unknown
            return []
        if last_name(call.func) in ("list", "tuple"):
            return [code.at(argument.value) for argument in call.args]
        results: list[Code] = []
        for definition in self._definitions(callee):
            if isinstance(definition.node, cst.FunctionDef):
                own = definition.file.returns_of(definition.node)
                results += (definition.at(each.value) for each in own if each.value)
            else:
                self._require_known_bases(definition, has_stars=any(argument.star for argument in call.args))
        return results

    def _require_known_bases(self, code: Code, has_stars: bool) -> None:
        if not isinstance(code.node, cst.ClassDef):
            raise Unknown
        for base in (code.at(each.value) for each in code.node.bases):
            if not self._is_of_keras(base):
                for definition in self._definitions(base):
                    self._require_known_bases(definition, has_stars)
            elif has_stars and last_name(base.node) != "Callback":
                raise Unknown

    def _is_of_keras(self, code: Code) -> bool:
        return self._values.library_of(code) in _KERAS and last_name(code.node) in _BY_EPOCH

    def _definitions(self, code: Code) -> list[Code]:
        if not (definitions := self._values.definitions(code)):
            raise Unknown
        return definitions
