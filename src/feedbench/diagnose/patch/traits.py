"""What the function of a stage could do in a branch that did not run, or for an example that was not sampled."""

import re
from dataclasses import dataclass, replace

import libcst as cst

from feedbench.diagnose.patch.source_file import code_of
from feedbench.diagnose.patch.values import Code, Unknown, Values, last_name

_RANDOM = re.compile(
    r"random|^rand|shuffle|dropout|noise|^(uniform|normal|choice|permutation|integers|sample)$", re.IGNORECASE
)
_PYTHON = ("py_function", "numpy_function", "py_func")
_KNOWN_LIBRARIES = {"tensorflow", "keras", "tf_keras", "numpy", "math", "os", "functools", "logging", "cv2", "PIL"}
"""Their random functions have names that say so."""
_MUTABLE = ("Variable", "MutableHashTable", "DenseHashTable")
_GROWING = ("add", "append", "extend", "insert")


@dataclass
class Traits:
    branches: bool = False
    """Whether other arguments of the program may make it run other code."""
    random: bool = False
    seeded: bool = False
    python: bool = False
    variable: bool = False
    unknown: bool = False
    """Whether some of the code that it may run could not be read."""


def traits_of(values: Values, stage: Code) -> Traits:
    """`stage` is the call of a method such as `map`."""
    assert isinstance(stage.node, cst.Call)
    reader = _Reader(values)
    functions = (
        each for each in stage.node.args if not each.keyword or re.search("func|predicate", each.keyword.value)
    )
    if function := next(functions, None):
        reader.read_callable(replace(stage, node=function.value, picks=()), in_branch=False)
    return reader.traits


class _Reader:
    def __init__(self, values: Values) -> None:
        self.traits = Traits()
        self._values = values
        self._seen: set[tuple[object, ...]] = set()

    def read_callable(self, code: Code, in_branch: bool, call: Code | None = None, skipped: int = 0) -> None:
        """Reads all that the expression may stand for. `call` gives the arguments, if they are known."""
        node = code.node
        if (key := (code.key, call and call.key, in_branch)) in self._seen:
            return
        self._seen.add(key)
        if isinstance(node, cst.FunctionDef | cst.Lambda):
            self._read((self._values.entered(code, call, skipped) if call else code).at(node.body), in_branch)
        elif isinstance(node, cst.Name | cst.Attribute):
            self._read_name(code, in_branch, call, skipped)
        elif isinstance(node, cst.Call) and last_name(node.func) == "partial" and node.args:
            self.read_callable(code.at(node.args[0].value), in_branch, code, skipped=1)
        elif isinstance(node, cst.ClassDef):
            self._read(code.at(node.body), in_branch)
        else:
            self._read(code, in_branch, follows=True)

    def _read_name(self, code: Code, in_branch: bool, call: Code | None, skipped: int) -> None:
        self.traits.random |= any(map(_RANDOM.search, (_dotted(code.node) or last_name(code.node)).split(".")))
        self.traits.python |= last_name(code.node) in _PYTHON
        if library := self._values.library_of(code):
            self.traits.unknown |= in_branch and library not in _KNOWN_LIBRARIES
            return
        try:
            definitions = self._values.definitions(code)
        except Unknown:
            self.traits.unknown = True
            return
        several = len(definitions) > 1 and not all(isinstance(each.node, cst.FunctionDef) for each in definitions)
        several |= len(definitions) > 1 and isinstance(code.node, cst.Name)
        self.traits.branches |= several
        for each in definitions:
            self.read_callable(each, in_branch or several, call, skipped)
        for growing in code.file.nodes(cst.Call):  # A list of layers may be filled under conditions.
            if last_name(growing.func) in _GROWING and growing.func.value.deep_equals(code.node):  # type: ignore[attr-defined]
                runs = self._values.runs(code.at(growing))
                self.traits.branches |= runs is None
                for argument in growing.args if runs is not False else ():
                    self.read_callable(code.at(argument.value), in_branch or runs is None)

    def _read(self, code: Code, in_branch: bool, follows: bool = False) -> None:
        """With `follows`, the value is built from callables, so each name in it may be one."""
        node = code.node
        if isinstance(node, cst.If | cst.IfExp):
            test = self._values.test(code.at(node.test))
            self.traits.branches |= test is None
            self._read(code.at(node.test), in_branch)
            for branch, taken in ((node.body, True), (node.orelse, False)):
                if branch and test in (None, taken):
                    self._read(code.at(branch), in_branch or test is None, follows)
        elif isinstance(node, cst.Call):
            self.traits.seeded |= any(each.keyword and each.keyword.value == "seed" for each in node.args)
            self.read_callable(code.at(node.func), in_branch, code)
            if isinstance(node.func, cst.Attribute):
                self._read(code.at(node.func.value), in_branch)
            for argument in node.args:
                self._read(code.at(argument.value), in_branch, follows)
        elif isinstance(node, cst.Name | cst.Attribute):
            self._read_value(code, in_branch, follows)
        elif isinstance(node, cst.FunctionDef | cst.Lambda):
            self._read(code.at(node.body), in_branch)
        else:
            self.traits.branches |= isinstance(node, cst.Match)
            for child in node.children:
                if not isinstance(child, cst.AssignTarget):
                    self._read(code.at(child), in_branch, follows)

    def _read_value(self, code: Code, in_branch: bool, follows: bool) -> None:
        """A function that is passed on may be called, and a variable may be assigned between epochs."""
        if isinstance(code.node, cst.Attribute) and not _dotted(code.node):
            self._read(code.at(code.node.value), in_branch)
            return
        try:
            definitions = self._values.definitions(code)
        except Unknown:  # An element of the dataset.
            return
        nodes = [each.node for each in definitions]
        self.traits.variable |= any(isinstance(each, cst.Call) and last_name(each.func) in _MUTABLE for each in nodes)
        if follows or any(isinstance(each, cst.FunctionDef | cst.Lambda) for each in nodes):
            self.read_callable(code, in_branch)


def _dotted(expression: cst.CSTNode) -> str:
    """A name with its attributes, as text. Empty for any other expression."""
    text = code_of(expression)
    return text if re.fullmatch(r"[\w.]+", text) else ""
