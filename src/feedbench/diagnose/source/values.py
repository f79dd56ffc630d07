"""What a name in the source may stand for, and whether a line runs, for any arguments of the program.

A global constant counts as an argument, since its owner may edit it. Only literals that a caller passes are known.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import libcst as cst
from libcst import metadata

from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import SourceFile, code_of

TAKE_A_FUNCTION = ("map", "filter", "interleave", "flat_map", "apply")
GROWING = ("add", "append", "extend", "insert", "update", "setdefault")
_LOOPS = (cst.For, cst.While, cst.BaseComp)
_OF_A_TEST = (ast.Expression, ast.Compare, ast.BoolOp, ast.UnaryOp, ast.Name, ast.Constant, ast.Tuple, ast.List)
_CALL_ONCE = ("run", "Fire")
"""These call the function that they get once, as `app.run(main)` does."""
_RECORDS = re.compile(r"(?i)namespace|namedtuple|dict$|setattr")
_DEEPEST_CALLS = 12


class Unknown(Exception):
    """The source does not show it."""


@dataclass(frozen=True)
class Code:
    """A node, as one chain of calls reaches it."""

    file: SourceFile
    node: cst.CSTNode
    bound: Mapping[cst.CSTNode, "Code"] = field(default_factory=dict, compare=False)
    """What those calls have passed for each parameter."""
    picks: tuple[object, ...] = ()
    """The subscripts that are then taken of its value, the first one last."""

    def at(self, node: cst.CSTNode) -> "Code":
        return replace(self, node=node)

    @property
    def key(self) -> tuple[object, ...]:
        return self.node, self.picks, frozenset(each.node for each in self.bound.values())

    @property
    def place(self) -> str:
        return self.file.place_of(self.node)


class Values:
    def __init__(self, program: Program) -> None:
        self._program = program

    def definitions(self, code: Code) -> list[Code]:
        """The expressions, functions and classes that a name or an attribute may stand for. None for a library's."""
        node = code.node
        if isinstance(node, cst.Attribute):
            return [] if self.library_of(code) else self._by_name(code, node.attr.value)
        if not isinstance(node, cst.Name) or node.value in ("True", "False", "None"):
            return []
        assignments = code.file.scope(node)[node.value]
        found = [] if assignments else self._by_name(code, node.value)  # It comes from `import *`.
        for target in self._reaching(code, [each for each in assignments if isinstance(each, metadata.Assignment)]):
            found += self._assigned(code, target, node.value)
        if any(isinstance(each.scope, metadata.GlobalScope) for each in assignments):
            found += self._set_from_outside(code, node.value)
        return found

    def known_definitions(self, code: Code) -> list[Code]:
        """As `definitions`, but also empty where the source does not show them."""
        try:
            return self.definitions(code)
        except Unknown:
            return []

    def library_of(self, code: Code) -> str | None:
        """The package, if the expression is a dotted name that starts with an import from outside the project."""
        root = code.node
        while isinstance(root, cst.Attribute):
            root = root.value
        if not isinstance(root, cst.Name):
            return None
        for assignment in (assignments := code.file.scope(root)[root.value]):
            if isinstance(statement := getattr(assignment, "node", None), cst.Import | cst.ImportFrom):
                module = _module_of(statement, root.value)
                if module and not self._program.has_module(module[-1]) and not self._program.has_module(module[0]):
                    return module[0]
            elif isinstance(statement, cst.Name) and len(assignments) == 1:  # As in `layers = tf.keras.layers`.
                value = getattr(code.file.statement(statement), "value", None)
                if isinstance(value, cst.Attribute) and code_of(value).split(".")[0] != root.value:
                    return self.library_of(code.at(value))
        return None

    def is_passed_as(self, name: str, first: SourceFile) -> bool:
        """Whether an attribute of that name may be a field, which a constructor or a dict sets."""
        for file in self._program.files_with(name, first):
            fields = (
                each.target for each in file.nodes(cst.AnnAssign) if isinstance(file.scope(each), metadata.ClassScope)
            )
            keys = (each.key for each in file.nodes(cst.DictElement))
            if any(
                last_name(each) == name or getattr(each, "evaluated_value", None) == name for each in (*fields, *keys)
            ):
                return True
            calls = (each for each in file.nodes(cst.Call) if _RECORDS.search(last_name(each.func)))
            if any(re.search(rf"\b{name}\b", code_of(each)) for each in calls):
                return True
        return False

    def is_read(self, attribute: str) -> bool:
        """Of any object, in any file."""
        return any(re.search(rf"[.\"']{attribute}\b", text) for text in self._program.texts().values())

    def full_name(self, code: Code) -> list[str]:
        """The parts of a library's dotted name, with those that its import leaves out."""
        parts = code_of(code.node).split(".")
        statements = [getattr(each, "node", None) for each in code.file.scope(code.node)[parts[0]]]
        imports = (each for each in statements if isinstance(each, cst.Import | cst.ImportFrom))
        aliases = (each for each in statements if isinstance(each, cst.Name))
        return [
            *(part for each in aliases for part in re.findall(r"\w+", code_of(code.file.statement(each)))),
            *(part for each in imports for part in (*_module_of(each, parts[0]), _imported_name(each, parts[0]))),
            *parts,
        ]

    def entered(self, function: Code, call: Code, skipped: int = 0) -> Code:
        """The function with the arguments of that call. `skipped` of its first arguments are not the function's."""
        assert isinstance(function.node, cst.FunctionDef | cst.Lambda) and isinstance(call.node, cst.Call)
        parameters, arguments = function.node.params, call.node.args[skipped:]
        positional = [*parameters.posonly_params, *parameters.params]
        positional = positional[bool(positional) and positional[0].name.value in ("self", "cls") :]
        named = {each.name.value: each for each in (*positional, *parameters.kwonly_params)}
        given = {} if any(each.star for each in arguments) else {each: each.default for each in named.values()}
        bound: dict[cst.CSTNode, Code] = {
            each: replace(function, node=default, picks=()) for each, default in given.items() if default
        }
        for place, argument in enumerate(arguments):
            if argument.star == "*":
                positional = []
            by_place = None if argument.star else next(iter(positional[place:]), None)
            if parameter := named.get(argument.keyword.value) if argument.keyword else by_place:
                bound[parameter] = replace(call, node=argument.value, picks=())
        return replace(function, bound={**function.bound, **bound}, picks=call.picks)

    def results(self, function: Code) -> list[Code]:
        """What it may return."""
        own = function.file.returns_of(function.node)
        return [function.at(each.value) for each in own if each.value and self.runs(function.at(each)) is not False]

    def constant(self, code: Code, depth: int = 0) -> Any:
        """Raises Unknown."""
        tree = ast.parse(f"({code_of(code.node)})", mode="eval")
        operators = ast.cmpop | ast.boolop | ast.unaryop | ast.expr_context
        if depth > _DEEPEST_CALLS or not all(isinstance(each, (*_OF_A_TEST, operators)) for each in ast.walk(tree)):
            raise Unknown
        names = {"__name__": "__main__"}
        for name in code.file.within(code.node, cst.Name):
            if name.value not in ("True", "False", "None", "__name__"):
                targets = [getattr(each, "node", None) for each in code.file.scope(name)[name.value]]
                if len(targets) != 1 or not (isinstance(targets[0], cst.Param) or targets[0] in code.bound):
                    raise Unknown
                values = [self.constant(each, depth + 1) for each in self.definitions(code.at(name))]
                if not values or any(each != values[0] for each in values):
                    raise Unknown
                names[name.value] = values[0]
        try:
            return eval(compile(tree, "<test>", "eval"), {"__builtins__": {}}, names)
        except TypeError:
            raise Unknown from None

    def test(self, code: Code) -> bool | None:
        try:
            return bool(self.constant(code))
        except Unknown:
            return None

    def runs(self, code: Code) -> bool | None:
        """Whether the node runs when its function does. None if that depends on the arguments."""
        left = [self._is_in_a_taken_branch(code.at(each)) for each in code.file.earlier_returns(code.node)]
        outcome = self._is_in_a_taken_branch(code)
        return False if any(left) or outcome is False else None if None in left else outcome

    def _is_in_a_taken_branch(self, code: Code) -> bool | None:
        outcome: bool | None = True
        inner = code.node
        for outer in code.file.ancestors(code.node):
            if isinstance(outer, cst.FunctionDef):
                break
            if isinstance(outer, cst.If | cst.IfExp) and inner is not outer.test:
                if (test := self.test(code.at(outer.test))) is (inner is not outer.body):
                    return False
                outcome = None if test is None else outcome
            elif isinstance(outer, cst.For | cst.While | cst.ExceptHandler | cst.MatchCase | cst.BooleanOperation):
                outcome = None
            inner = outer
        return outcome

    def runs_at_most_once(self, code: Code, depth: int = 0) -> bool:
        """Whether one run of the program can reach the node only once, and so only for the data that was measured."""
        function = None
        for outer in code.file.ancestors(code.node):
            if isinstance(outer, (*_LOOPS, cst.Lambda)) or depth > _DEEPEST_CALLS:
                return False
            if isinstance(function := outer, cst.FunctionDef):
                break
        if not isinstance(function, cst.FunctionDef):
            return True
        if function.name.value.startswith("__") and function.name.value != "__init__":
            return False
        reaching = []
        for file, use in self._program.uses_of(code.file, function):
            call = file.call_of(use)
            if not call and not _is_called_once(file, use) and not function.decorators:
                return False
            if not call or self.runs(self.entered(code.at(function), Code(file, call)).at(code.node)) is not False:
                reaching.append(Code(file, use))
        return len(reaching) <= 1 and all(self.runs_at_most_once(each, depth + 1) for each in reaching)

    def _reaching(self, code: Code, assignments: Sequence[metadata.Assignment]) -> list[cst.CSTNode]:
        """Leaves out those that come later, that never run, or that a later one always replaces."""
        file = code.file
        targets = sorted((each.node for each in assignments), key=file.written_at)
        is_local = all(each.scope is file.scope(code.node) for each in assignments)
        if not is_local or any(isinstance(each, _LOOPS) for each in file.ancestors(code.node)):
            return [each for each in targets if self.runs(code.at(each)) is not False]
        reaching: list[cst.CSTNode] = []
        for target in (each for each in targets if file.written_at(each) <= file.start(code.node)):
            runs = self.runs(code.at(target))
            if runs or {*file.conditions(target)} <= {*file.conditions(code.node)}:
                reaching.clear()
            reaching += [] if runs is False else [target]
        return reaching

    def _assigned(self, code: Code, target: cst.CSTNode, name: str) -> list[Code]:
        if target in code.bound:
            return [replace(code.bound[target], picks=code.picks)]
        if isinstance(target, cst.FunctionDef | cst.ClassDef):
            return [code.at(target)]
        if isinstance(target, cst.Import | cst.ImportFrom):
            return [] if self.library_of(code) else self._by_name(code, _imported_name(target, name), others_only=True)
        if isinstance(target, cst.Param):
            return [replace(each, picks=code.picks) for each in self._passed(code, target)]
        picks, inner = code.picks, target
        if len(picks) > _DEEPEST_CALLS:  # A variable is unpacked from itself in a loop.
            raise Unknown
        for outer in code.file.ancestors(target):
            if isinstance(outer, cst.Tuple | cst.List):
                picks += (outer.elements.index(inner),)
            elif isinstance(outer, cst.Assign | cst.AnnAssign | cst.AugAssign | cst.NamedExpr) and outer.value:
                return [replace(code, node=outer.value, picks=picks)]
            elif isinstance(outer, cst.For | cst.CompFor):
                return [replace(code, node=outer.iter, picks=(*picks, Unknown))]
            elif not isinstance(outer, cst.Element | cst.AssignTarget):
                break
            inner = outer
        raise Unknown

    def _passed(self, code: Code, parameter: cst.Param) -> Iterator[Code]:
        """By any caller. A function with no caller is one that feedbench calls, with arguments that may change."""
        function = code.file.parent(code.file.parent(parameter))
        if getattr(function, "decorators", ()) and not _is_plainly_decorated(function):
            raise Unknown  # Click, gin and Hydra pass arguments of their own.
        if not isinstance(function, cst.FunctionDef) or not (uses := self._program.uses_of(code.file, function)):
            raise Unknown
        for file, use in uses:
            if call := file.call_of(use):
                value = self.entered(Code(code.file, function), Code(file, call)).bound.get(parameter)
            else:
                # Any other receiver, such as Fire or a thread, may pass its own arguments.
                is_a_stage = last_name(getattr(file.parent(file.parent(use)), "func", use)) in TAKE_A_FUNCTION
                value = Code(code.file, parameter.default) if parameter.default and is_a_stage else None
            if value is None:
                raise Unknown
            yield value

    def _set_from_outside(self, code: Code, name: str) -> Iterator[Code]:
        """As by `transforms.prepare = other` in another file."""
        for file in self._program.files_with(name, code.file):
            for statement in file.nodes(cst.Assign):
                if any(code_of(each.target).endswith(f"{code.file.path.stem}.{name}") for each in statement.targets):
                    yield Code(file, statement.value, picks=code.picks)

    def additions(self, code: Code) -> Iterator[Code]:
        """What any file puts into a list or a dict of that name after making it."""
        name = last_name(code.node)
        for file in self._program.files_with(name, code.file):
            here = code if file is code.file else Code(file, file.module)
            for call in file.nodes(cst.Call):
                if last_name(call.func) in GROWING and last_name(getattr(call.func, "value", call)) == name:
                    yield from (here.at(argument.value) for argument in call.args)
            statements: list[cst.Assign | cst.AugAssign] = [*file.nodes(cst.Assign), *file.nodes(cst.AugAssign)]
            for statement in statements:
                target = statement.targets[0].target if isinstance(statement, cst.Assign) else statement.target
                if (isinstance(target, cst.Subscript) and last_name(target.value) == name) or (
                    isinstance(statement, cst.AugAssign) and last_name(target) == name
                ):
                    yield here.at(statement.value)

    def surely_runs(self, code: Code, depth: int = 0) -> bool:
        """Whether every run of the job's own files reaches the node."""
        if depth > _DEEPEST_CALLS or not self._program.is_loaded(code.file) or not self.runs(code):
            return False
        if any(isinstance(each, cst.Lambda) for each in code.file.ancestors(code.node)):
            return False
        function = code.file.function_of(code.node)
        uses = self._program.uses_of(code.file, function) if function else []
        return not function or (
            bool(uses)
            and all(file.call_of(use) or _is_called_once(file, use) for file, use in uses)
            and all(self.surely_runs(Code(file, use), depth + 1) for file, use in uses)
        )

    def _by_name(self, code: Code, name: str, others_only: bool = False) -> list[Code]:
        """The functions and classes of that name in any file, and what is assigned to it."""
        found: list[Code] = []
        for file in self._program.files_with(name, code.file):
            if file is code.file and others_only:
                continue
            named: list[cst.FunctionDef | cst.ClassDef] = [*file.nodes(cst.FunctionDef), *file.nodes(cst.ClassDef)]
            found += (Code(file, each, picks=code.picks) for each in named if each.name.value == name)
            statements: list[cst.Assign | cst.AnnAssign] = [*file.nodes(cst.Assign), *file.nodes(cst.AnnAssign)]
            for statement in statements:
                is_shared = not isinstance(file.scope(statement), metadata.FunctionScope)
                targets = (each.target for each in getattr(statement, "targets", [statement]))
                names = map(code_of, targets)
                if statement.value and any(each.endswith(f".{name}") or (is_shared and each == name) for each in names):
                    found.append(Code(file, statement.value, picks=code.picks))
        return found


def last_name(expression: cst.CSTNode) -> str:
    name = expression.attr if isinstance(expression, cst.Attribute) else expression
    return name.value if isinstance(name, cst.Name) else ""


def _is_plainly_decorated(function: Any) -> bool:
    return all(re.match(r"tf\.|\w*(static|class)method", code_of(each.decorator)) for each in function.decorators)


def _is_called_once(file: SourceFile, use: cst.CSTNode) -> bool:
    return isinstance(argument := file.parent(use), cst.Arg) and (
        last_name(getattr(file.parent(argument), "func", argument)) in _CALL_ONCE
    )


def _module_of(statement: cst.Import | cst.ImportFrom, name: str) -> list[str]:
    """The parts of the module's name. Empty for a relative import."""
    if isinstance(statement, cst.ImportFrom):
        return [] if statement.relative or not statement.module else code_of(statement.module).split(".")
    aliases = (each for each in statement.names if name in (each.evaluated_alias, each.evaluated_name.split(".")[0]))
    return next(aliases).evaluated_name.split(".")


def _imported_name(statement: cst.Import | cst.ImportFrom, name: str) -> str:
    aliases = () if isinstance(statement.names, cst.ImportStar) else statement.names
    return next((each.evaluated_name for each in aliases if each.evaluated_alias == name), name)
