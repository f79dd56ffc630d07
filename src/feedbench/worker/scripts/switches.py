"""The switches of a script: options of argparse with few values, and global constants that are True or False."""

import argparse
import ast
from collections.abc import Iterator, Sequence
from typing import Any

from feedbench.model.whole_run import Switch
from feedbench.observer import patching


def record_options(switches: list[Switch]) -> None:
    """From now on, each parser adds the switches that its arguments have not set."""

    def parsing(parse: Any, parser: argparse.ArgumentParser, *arguments: Any, **keywords: Any) -> Any:
        values, rest = parse(parser, *arguments, **keywords)
        actions = parser._actions  # argparse has no public way to list them.
        switches.extend(Switch(words) for action in actions for words in _other_values(action, vars(values)))
        return values, rest

    patching.wrap(argparse.ArgumentParser, "parse_known_args", parsing)


def _other_values(action: argparse.Action, values: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    if not action.option_strings or action.dest not in values:
        return
    option, value = action.option_strings[0], values[action.dest]
    if isinstance(action, argparse.BooleanOptionalAction):
        yield (action.option_strings[-1] if value else option,)
    elif action.nargs == 0 and value != action.const:
        yield (option,)
    elif action.choices:
        yield from ((option, str(choice)) for choice in action.choices if choice != value)
    elif action.nargs is None and isinstance(value, int | float) and not value:  # Zero often means "off".
        yield option, "0.5" if action.type is float else "1"


def with_constant_flipped(statements: Sequence[ast.stmt], flipped: str, switches: list[Switch]) -> None:
    """Changes the statements, and adds each of their constants to the switches."""
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=bool()) as constant):
                switches.append(Switch(constant=name))
                constant.value = constant.value != (name == flipped)
