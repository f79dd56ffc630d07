"""The calls that built a dataset, and the building of another dataset from them."""

import contextlib
import inspect
import os
import tempfile
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from feedbench.model.errors import FeedbenchError
from feedbench.model.rewrites import ORIGINAL, REGROUPING, SELECTING, Recipe, Step
from feedbench.worker import tf_compat
from feedbench.worker.stages import dataset_record, file_cache
from feedbench.worker.stages.dataset_record import Call

ONLY_IN_TRAINING = ("assert_cardinality", "copy_to_device")
_IN_A_TAIL = {
    *("map", "shuffle", "batch", "cache", "prefetch", "repeat", "with_options"),
    *(*REGROUPING, *SELECTING, *ONLY_IN_TRAINING),
}


class RecordedChain:
    def __init__(self, dataset: Any) -> None:
        self.calls: list[Call] = []
        self.datasets: list[Any] = []
        """What each call returned."""
        while (call := dataset_record.call_of(dataset)) and _can_be_made_again(call):
            self.calls.insert(0, call)
            self.datasets.insert(0, dataset)
            dataset = call.arguments[0]
        self.source = dataset
        self.methods = list(map(_method_of, self.calls, self.datasets))
        self.head = max((index + 1 for index, name in enumerate(self.methods) if name not in _IN_A_TAIL), default=0)

    def arguments(self, index: int) -> dict[str, Any]:
        """By name, without the input."""
        call = self.calls[index]
        bound = inspect.signature(getattr(tf.data.Dataset, call.method)).bind(*call.arguments, **call.keywords)
        return dict(list(bound.arguments.items())[1:])

    def build(self, recipe: Recipe) -> Any:
        if sorted(step.origin for step in recipe.steps if step.origin is not None) != list(range(len(self.calls))):
            raise FeedbenchError("the pipeline is built in another way each time, so it cannot be rewritten.")
        return self.extend(self.source_for(recipe), recipe.steps, names_in(recipe.helpers))

    def source_for(self, recipe: Recipe) -> Any:
        if not recipe.reader:
            return self.source
        call = dataset_record.reader_call_of(self.source)
        assert call
        keywords = {name: eval(code, {"tf": tf}) for name, code in recipe.reader}
        with tf.device(call.device or None):
            return type(self.source)(*call.arguments, **{**call.keywords, **keywords})

    def extend(self, dataset: Any, steps: Iterable[Step], names: dict[str, Any]) -> Any:
        for step in steps:
            with contextlib.ExitStack() as stack:
                method, arguments = step.method, {}
                if step.origin is not None:
                    call, arguments = self.calls[step.origin], self.arguments(step.origin)
                    method = call.method
                    stack.enter_context(dataset_record.replaying(call, self.datasets[step.origin]))
                for name, code in step.arguments:
                    arguments[name] = eval(code, {**names, ORIGINAL: arguments.get(name)})
                dataset = getattr(dataset, method)(**arguments)
        return dataset


def run_code(code: str, names: dict[str, Any]) -> dict[str, Any]:
    """Returns `names` with what the code defines."""
    # AutoGraph reads a function's source from its file. The file is removed with the worker's folder.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="remedy", suffix=".py", delete=False) as file:
        file.write(code)
    names = {"__name__": "pasted", "os": os, "tf": tf, **names}
    exec(compile(code, file.name, "exec"), names)
    return names


def names_in(helpers: Iterable[str]) -> dict[str, Any]:
    return run_code("\n".join(helpers), {})


def _can_be_made_again(call: Call) -> bool:
    if not call.site or isinstance(inspect.getattr_static(tf.data.Dataset, call.method), staticmethod):
        return False
    filename = next(iter((*call.arguments[1:], *call.keywords.values())), "") if call.method == "cache" else ""
    return not file_cache.is_complete(filename)  # The stages before such a cache never run.


def _method_of(call: Call, dataset: Any) -> str:
    """An `apply` is known by the stage that it adds."""
    if call.method != "apply":
        return call.method
    for stage in (dataset, *tf_compat.inputs_of(dataset)):
        kind = tf_compat.describe_stage(stage, None).kind
        if kind in ONLY_IN_TRAINING and any(each is call.arguments[0] for each in tf_compat.inputs_of(stage)):
            return kind
    return call.method
