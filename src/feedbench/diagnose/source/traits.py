"""What the function of a stage could do in a branch that did not run, or for an example that was not sampled."""

import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import libcst as cst
import numpy as np
from libcst import metadata

from feedbench.diagnose.source.settings import is_chosen, is_setting
from feedbench.diagnose.source.source_file import SourceFile, code_of
from feedbench.diagnose.source.values import TAKE_A_FUNCTION, Code, Unknown, Values, last_name

_RANDOM = re.compile(
    r"random|^rand|shuffle|dropout|noise|^sample(d?_|$)|sampler|^fractional_"
    r"|^(uniform|normal|choice|permutation|integers|initializers|nce_loss|skipgrams|timestamp)$",
    re.IGNORECASE,
)
"""For the names of a library's functions. The user's own functions are read."""
_PYTHON = ("py_function", "numpy_function", "py_func")
_KNOWN_LIBRARIES = {"tensorflow", "keras", "tf_keras", "numpy", "math", "os", "functools", "logging", "cv2", "PIL"}
"""Their random functions have names that say so, which their layers need not."""
_FIXED_LAYERS = re.compile(
    r"Rescaling|Resizing|CenterCrop|Normalization|\w+Lookup|TextVectorization|Hash\w+|Discretization|CategoryEncoding"
    r"|\w+Spectrogram|Flatten|Reshape|[Cc]oncatenate"
)
_BY_NAME = ("getattr", "eval", "exec", "globals", "locals", "vars", "import_module")
_MUTABLE = ("Variable", "MutableHashTable", "DenseHashTable")
_OF_VALUES = {
    *(name for kind in (bytes, dict, list, str, np.ndarray) for name in dir(kind)),
    *("set_shape", "get_shape", "as_list", "numpy", "lookup", "to_tensor", "merge_dims", "row_lengths", "convert"),
}
"""The methods of tensors and of plain values."""
_CHOICES = (cst.Match, cst.For, cst.CompFor, cst.CompIf, cst.While, cst.ExceptHandler, cst.BooleanOperation)
_SWITCHES = ("training", "is_training", "augment")


@dataclass
class Traits:
    branches: bool = False
    """Whether other arguments of the program may make it run other code."""
    random: bool = False
    seeded: bool = False
    python: bool = False
    variable: bool = False
    rebound: bool = False
    """Whether it reads a name that is assigned more than once, so that it matters where it is traced."""
    has_settings: bool = field(default=False, compare=False)
    """Whether it uses a value that another run may set."""
    unknown: bool = False
    """Whether some of the code that it may run could not be read."""


def traits_of(values: Values, stage: Code) -> Traits:
    """`stage` is the call of a method such as `map`."""
    assert isinstance(stage.node, cst.Call)
    reader = _Reader(values)
    functions = (
        each for each in stage.node.args if not each.keyword or re.search("func|predicate", each.keyword.value)
    )
    try:
        if last_name(stage.node.func) in TAKE_A_FUNCTION:
            for function in list(functions)[:1]:
                reader.read_callable(replace(stage, node=function.value, picks=()), in_branch=False)
    except RecursionError:
        reader.traits.unknown = True
    return reader.traits


class _Reader:
    def __init__(self, values: Values) -> None:
        self.traits = Traits()
        self._values = values
        self._seen: set[tuple[object, ...]] = set()
        self._passed: set[tuple[object, ...]] = set()
        self._functions: set[cst.CSTNode] = set()
        """Those that have been entered."""

    def read_callable(self, code: Code, in_branch: bool, call: Code | None = None, skipped: int = 0) -> None:
        """Reads all that the expression may stand for. `call` gives the arguments, if they are known."""
        node = code.node
        if (key := (code.key, call and call.key, in_branch)) in self._seen:
            return
        self._seen.add(key)
        for decorator in getattr(node, "decorators", ()):
            self.read_callable(code.at(decorator.decorator), in_branch=True)
        if isinstance(node, cst.FunctionDef | cst.Lambda):
            self._functions.add(node)
            self._read((self._values.entered(code, call, skipped) if call else code).at(node.body), in_branch)
        elif isinstance(node, cst.Name | cst.Attribute):
            self._read_name(code, in_branch, call, skipped)
        elif isinstance(node, cst.Call) and last_name(node.func) == "partial" and node.args:
            self.read_callable(code.at(node.args[0].value), in_branch, code, skipped=1)
            if self._values.library_of(code.at(node.args[0].value)):
                self._read_arguments(code, node.args[1:], in_branch)
        elif isinstance(node, cst.ClassDef):
            self._read(code.at(node.body), in_branch)
            for base in (each for each in node.bases if not self._values.library_of(code.at(each.value))):
                self.read_callable(code.at(base.value), in_branch)
        elif isinstance(node, cst.Subscript):  # A table of functions may be filled anywhere.
            self.traits.branches = self.traits.unknown = True
        else:
            self._read(code, in_branch, follows=True)

    def _read_name(self, code: Code, in_branch: bool, call: Code | None, skipped: int) -> None:
        name, traits = last_name(code.node), self.traits
        traits.python |= name in _PYTHON
        traits.unknown |= name in _BY_NAME
        if library := self._values.library_of(code):
            parts = self._values.full_name(code)
            traits.random |= any(map(_RANDOM.search, parts))
            is_layer = "layers" in parts and not _FIXED_LAYERS.fullmatch(name) and not _RANDOM.search(name)
            traits.unknown |= in_branch and (is_layer or library not in _KNOWN_LIBRARIES)
            traits.random |= is_layer and not in_branch and name != "Lambda"  # An argument may have turned it off.
            return
        try:
            definitions = self._values.definitions(code)
        except Unknown:
            traits.unknown = True
            return
        if not definitions:  # A built-in function, or a method of a library's object.
            traits.random |= bool(_RANDOM.search(name))
            is_own = isinstance(code.node, cst.Name) or _dotted(code.node) == f"self.{name}"
            traits.unknown |= is_own and not hasattr(builtins, name) and call is not None
        if isinstance(code.node, cst.Attribute) and not self._has_a_known_owner(code, bool(definitions)):
            traits.unknown = True
        traits.branches |= len(definitions) > 1
        for each in definitions:
            self.read_callable(each, in_branch or len(definitions) > 1, call, skipped)
        self._read_additions(code, in_branch)

    def _has_a_known_owner(self, code: Code, is_defined: bool) -> bool:
        """An attribute may hold any function, such as a field of a dataclass, or of a module that a flag names."""
        assert isinstance(code.node, cst.Attribute)
        name, file = code.node.attr.value, code.file
        owners = self._values.known_definitions(code.at(code.node.value))
        makers = [each.at(each.node.func) for each in owners if isinstance(each.node, cst.Call)]
        if any(last_name(each.node) in _BY_NAME for each in makers):
            return False
        if name in _OF_VALUES and not is_defined:
            return True
        if self._values.is_passed_as(name, file):
            return False
        is_of_a_library = len(makers) == len(owners) == 1 and self._values.library_of(makers[0])
        return is_defined or bool(is_of_a_library)

    def _read_additions(self, code: Code, in_branch: bool) -> None:
        """A list of layers may be filled under conditions."""
        for added in self._values.additions(code):
            runs = self._values.runs(added) if added.file is code.file else None
            self.traits.branches |= runs is None
            if runs is not False:
                self.read_callable(added, in_branch or runs is None)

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
            self._read_call(code, node, in_branch, follows)
        elif isinstance(node, cst.Name | cst.Attribute):
            self._read_value(code, in_branch, follows)
        elif isinstance(node, cst.FunctionDef | cst.Lambda):
            self._functions.add(node)
            self._read(code.at(node.body), in_branch)
        elif isinstance(node, cst.Subscript) and follows and self._holds_code(code.at(node.value)):
            self.read_callable(code, in_branch)
        else:
            is_counted = isinstance(node, cst.For | cst.CompFor) and _is_fixed(self._values, code.at(node.iter))
            is_choice = isinstance(node, _CHOICES) and not is_counted
            self.traits.branches |= is_choice
            for child in node.children:
                if not isinstance(child, cst.AssignTarget | cst.Annotation):
                    self._read(code.at(child), in_branch or is_choice, follows)

    def _read_call(self, code: Code, call: cst.Call, in_branch: bool, follows: bool) -> None:
        self.traits.seeded |= any(each.star == "**" or "seed" in code_of(each).lower() for each in call.args)
        in_branch |= self._values.runs(code) is None and code.file.function_of(call) is not None
        self.read_callable(code.at(call.func), in_branch, code)
        if isinstance(call.func, cst.Attribute):
            self._read(code.at(call.func.value), in_branch)
        is_of_a_library = self._values.library_of(code.at(call.func)) is not None
        if follows and not is_of_a_library:
            self._read_result(code, call, in_branch)
        for switch in (each.value for each in call.args if each.keyword and each.keyword.value in _SWITCHES):
            self.traits.random |= self._values.test(code.at(switch)) is None and not self._own_functions(code, call)
        # The user's own function is read with its arguments, and so shows which of them it calls.
        self._read_arguments(code, call.args, in_branch, follows and is_of_a_library)

    def _read_arguments(self, call: Code, arguments: Sequence[cst.Arg], in_branch: bool, follows: bool = False) -> None:
        for argument in arguments:
            self._read(call.at(argument.value), in_branch, follows)

    def _read_result(self, code: Code, call: cst.Call, in_branch: bool) -> None:
        """The call returns a function. Only the user's own code shows which, and not `table.get(name)`."""
        if not (makers := self._own_functions(code, call)):
            self.traits.branches = self.traits.unknown = True
        for maker in (each for each in makers if isinstance(each.node, cst.FunctionDef)):
            for value in (taken := self._values.results(self._values.entered(maker, code))):
                self.read_callable(value, in_branch or len(taken) > 1)

    def _own_functions(self, code: Code, call: cst.Call) -> list[Code]:
        definitions = self._values.known_definitions(code.at(call.func))
        return [each for each in definitions if isinstance(each.node, cst.FunctionDef | cst.ClassDef)]

    def _holds_code(self, table: Code) -> bool:
        """Unlike a table of settings, whose values are all literal."""
        nodes = [each.node for each in self._values.known_definitions(table)]
        return not nodes or any(
            not isinstance(node, cst.Dict) or not node.elements or table.file.within(node, cst.Name) for node in nodes
        )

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
        own = code.file.function_of(code.node)
        outside = [
            each for each in definitions if each.file is code.file and code.file.function_of(each.node) is not own
        ]
        if not (follows or self._values.library_of(code)):
            self._read_outer_value(code, definitions, in_branch)
        self.traits.rebound |= len(outside) > 1 or (own is None and len(definitions) > 1)
        if follows and not definitions and isinstance(code.node, cst.Attribute) and not self._values.library_of(code):
            # An option of the command line, as in `Resizing(args.size)`, is no function.
            follows = self._values.is_passed_as(code.node.attr.value, code.file) or not is_setting(self._values, code)
        if follows or any(isinstance(each, cst.FunctionDef | cst.Lambda) for each in nodes):
            self.read_callable(code, in_branch)

    def _read_outer_value(self, code: Code, definitions: Sequence[Code], in_branch: bool) -> None:
        """Local variables are read where they are assigned, and parameters where they are passed."""
        file, node = code.file, code.node
        root = node
        while isinstance(root, cst.Attribute):
            root = root.value
        assignments = [each for each in file.scope(root)[last_name(root)] if isinstance(each, metadata.Assignment)]
        if not assignments or getattr(file.parent(node), "func", None) is node:
            return
        if all(self._is_inside(file, each.node) for each in assignments) and last_name(root) != "self":
            is_passed = any(isinstance(each.node, cst.Param) for each in assignments)
            for each in (each for each in definitions if is_passed and each.key not in self._passed):
                self._passed.add(each.key)
                self._read(each, in_branch)
            if root is not node and is_passed:
                self._read_value(code.at(root), in_branch, follows=False)
            return
        if any(not isinstance(each.node, cst.FunctionDef | cst.ClassDef) for each in definitions) or not definitions:
            self.traits.has_settings = True
            self.traits.branches |= isinstance(file.parent(node), cst.Index | cst.DictElement)  # It names a column.
        self.traits.variable |= (in_branch or is_chosen(self._values, code)) and not is_setting(self._values, code)

    def _is_inside(self, file: SourceFile, node: cst.CSTNode) -> bool:
        return not self._functions.isdisjoint(file.ancestors(node))


def _is_fixed(values: Values, items: Code) -> bool:
    """Whether a loop runs over literal numbers, or over the columns of the element."""
    if re.fullmatch(r"range\([\d, ]+\)", text := code_of(items.node)):
        return True
    if not re.fullmatch(r"\w+\.(values|items|keys)\(\)", text):
        return False
    try:
        values.definitions(items.at(items.file.within(items.node, cst.Name)[0]))
    except Unknown:
        return True
    return False


def _dotted(expression: cst.CSTNode) -> str:
    """A name with its attributes, as text. Empty for any other expression."""
    text = code_of(expression)
    return text if re.fullmatch(r"[\w.]+", text) else ""
