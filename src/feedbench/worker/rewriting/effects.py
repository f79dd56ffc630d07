"""What the function of a stage does: the columns that it uses, and any effect besides its result."""

import contextlib
import gc
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model.stages import Effect, strongest
from feedbench.observer import patching
from feedbench.worker import tf_compat
from feedbench.worker.inputs.fingerprints import hash_of, leaves_of

_HARMLESS = re.compile(
    r"ReadFile|MatchingFiles|LookupTable(Find|Size).*|Assert|Print.*|StatefulPartitionedCall|If|While|Case|.*Dataset(V\d)?"
    r"|Anonymous.*SeedGenerator|Dummy.*|CheckNumerics.*|TensorList.*"
)
_READING = re.compile("ReadVariableOp|ResourceGather(Nd)?|VariableShape")
_RANDOM = re.compile("Random.*|.*TruncatedNormal|Multinomial|SampleDistortedBoundingBox.*|RngReadAndSkip|Shuffle.*")


def op_types(graph: Any) -> set[str]:
    """Also those in the functions that the graph calls."""
    return {node.op for node in nodes_in(graph)}


def nodes_in(graph: Any) -> Iterator[Any]:
    definition = graph.as_graph_def()
    yield from definition.node
    for function in definition.library.function:
        yield from function.node_def


def runs_python(graph: Any) -> bool:
    return not op_types(graph).isdisjoint(tf_compat.PYTHON_OPS)


def draws(graph: Any) -> bool:
    return any(map(_RANDOM.fullmatch, op_types(graph)))


def has_seeds(graph: Any) -> bool:
    return any(name in node.attr and node.attr[name].i for node in nodes_in(graph) for name in ("seed", "seed2"))


def effect_of(graph: Any, results: Callable[[Sequence[int]], list[Any]], count: int) -> Effect:
    """`results` calls the function on those of `count` elements. Only that can show what Python code does."""
    effect = effect_of_ops(graph)
    if runs_python(graph) and effect != "state":
        return strongest((effect, python_effect(results, count) if count > 1 else "state"))
    return effect


def effect_of_ops(graph: Any) -> Effect:
    effects: list[Effect] = ["pure"]
    for name in op_types(graph) - tf_compat.PYTHON_OPS:
        if _RANDOM.fullmatch(name):
            effects.append("random")
        elif tf_compat.is_stateful_op(name) and not _HARMLESS.fullmatch(name):
            effects.append("reads" if _READING.fullmatch(name) else "state")
    return strongest(effects)


def python_effect(results: Callable[[Sequence[int]], list[Any]], count: int) -> Effect:
    """Results that differ are random if setting the random generators back repeats them. Otherwise there is state."""

    def hashes(order: Sequence[int]) -> dict[int, list[int]]:
        return {index: [*map(hash_of, leaves_of(each))] for index, each in zip(order, results(order), strict=True)}

    hashes([0])  # The first call may make temporary files, whose names are random.
    generators = RandomGenerators()
    with _seeds_set() as seeded:
        first = hashes(range(count))
    if seeded:  # Calls that run at once would disturb each other's numbers.
        return "state"
    if not generators.have_moved():
        return "pure" if first == hashes(range(count)[::-1]) == hashes([*range(1, count), 0]) else "state"
    hashes([0])  # A counter may have a period of `count`.
    generators.set_back()
    return "random" if first == hashes(range(count)) else "state"


@contextlib.contextmanager
def _seeds_set() -> Iterator[list[str]]:
    """Gives the calls within the block that set the state of a global generator."""
    calls: list[str] = []

    def noting(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        calls.append(function.__name__)
        return function(*arguments, **keywords)

    with contextlib.ExitStack() as restoring:
        for module, name in ((random, "seed"), (random, "setstate"), (np.random, "seed"), (np.random, "set_state")):
            restoring.enter_context(patching.wrapped(module, name, noting))
        yield calls


class RandomGenerators:
    """The states of Python's and NumPy's random generators."""

    def __init__(self) -> None:
        kinds = (random.Random, np.random.RandomState, np.random.Generator)
        found = [each for each in gc.get_objects() if type(each) in kinds]
        # The fork server has frozen the two global ones, so the search misses them.
        self._generators: list[Any] = [random, np.random, *found]
        self._states = list(map(_state_of, self._generators))

    def have_moved(self) -> bool:
        return any(
            not _same(_state_of(each), state) for each, state in zip(self._generators, self._states, strict=True)
        )

    def set_back(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (getattr(generator, "setstate", None) or generator.set_state)(state)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (getattr(generator, "getstate", None) or generator.get_state)()


def _same(first: Any, second: Any) -> bool:
    return all(map(np.array_equal, tf.nest.flatten(first), tf.nest.flatten(second)))


def columns_read(graph: Any, spec: Any) -> tuple[str, ...]:
    names, arguments = _names(spec), tf_compat.graph_arguments(graph)
    if len(names) != len(arguments):  # A ragged or sparse column.
        return ("?",)
    return tuple(name for name, argument in zip(names, arguments, strict=True) if argument.consumers())


def columns_passed_on(graph: Any, before: Any, after: Any) -> tuple[str, ...]:
    inputs, outputs = tf_compat.graph_arguments(graph), graph.outputs
    if (len(_names(before)), len(_names(after))) != (len(inputs), len(outputs)):
        return ()
    given = dict(zip(_names(before), inputs, strict=True))
    return tuple(
        name for name, output in zip(_names(after), outputs, strict=True) if _origin(output) is given.get(name)
    )


def _origin(tensor: Any) -> Any:
    return _origin(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor


def _names(spec: Any) -> list[str]:
    """A name holds the length of each tuple on its way, since a function unpacks those."""
    if not tf.nest.is_nested(spec):
        return [""]
    if isinstance(spec, dict):
        return [f"[{key!r}]{rest}" for key in sorted(spec) for rest in _names(spec[key])]
    return [f"[{index} of {len(spec)}]{rest}" for index, part in enumerate(spec) for rest in _names(part)]
