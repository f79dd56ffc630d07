"""Tells a setting, which is fixed for a whole run, from an object that may change during training."""

import builtins
import re

import libcst as cst

from feedbench.diagnose.source.source_file import code_of
from feedbench.diagnose.source.values import Code, Unknown, Values, last_name

_OF_PLAIN_VALUES = {"numpy", "math", "os", "json", "yaml", "tomllib", "pathlib", "argparse", "absl", "sys", "pandas"}
_MAKE_A_SETTING = re.compile(r"constant|convert_to_tensor|parse_(known_)?args|\w*Len(Sequence)?Feature|StaticHashTable")
_DEEPEST = 40
"""How many steps a value is followed back through the source."""


def is_setting(values: Values, code: Code, depth: int = 0) -> bool:
    """False unless the source shows it. What a stage's function computes from its element counts as one."""
    node = code.node
    if depth > _DEEPEST:
        return False
    if isinstance(node, cst.Call):
        return _makes_a_setting(values, code, node, depth)
    if not isinstance(node, cst.Name | cst.Attribute):
        return isinstance(node, cst.FunctionDef | cst.ClassDef | cst.Lambda) or all(
            is_setting(values, code.at(child), depth + 1) for child in node.children
        )
    if values.library_of(code):
        return True
    try:
        definitions = values.definitions(code)
    except Unknown:
        return last_name(node) not in ("self", "cls")
    if not definitions and isinstance(node, cst.Attribute):
        return is_setting(values, code.at(node.value), depth + 1)
    return all(is_setting(values, each, depth + 1) for each in definitions)


def is_chosen(values: Values, code: Code, depth: int = 0) -> bool:
    """Whether another run may take the value from another expression."""
    node = code.node
    if isinstance(node, cst.IfExp | cst.BooleanOperation | cst.Subscript) or depth > _DEEPEST:
        return True
    if isinstance(node, cst.Call):
        callees = values.known_definitions(code.at(node.func))
        functions = (each for each in callees if isinstance(each.node, cst.FunctionDef))
        parts = [
            each.at(end.value) for each in functions for end in each.file.within(each.node, cst.Return) if end.value
        ]
    else:
        parts = values.known_definitions(code)
    return len(parts) > 1 or any(is_chosen(values, part, depth + 1) for part in parts)


def _makes_a_setting(values: Values, code: Code, call: cst.Call, depth: int) -> bool:
    callee, name = code.at(call.func), last_name(call.func)
    if _MAKE_A_SETTING.fullmatch(name):
        return True
    if library := values.library_of(callee):
        return library in _OF_PLAIN_VALUES
    arguments = (is_setting(values, code.at(argument.value), depth + 1) for argument in call.args)
    if isinstance(call.func, cst.Name) and hasattr(builtins, name):
        return all(arguments)
    try:
        definitions = [each.node for each in values.definitions(callee)]
    except Unknown:
        return False
    if not definitions:  # A method, such as `config.get`.
        return isinstance(call.func, cst.Attribute) and is_setting(values, code.at(call.func.value), depth + 1)
    is_record = (isinstance(each, cst.ClassDef) and not re.search(r"\bdef\b", code_of(each)) for each in definitions)
    return all(is_record) and all(arguments)
