"""Builds a recipe over the first elements of the data, so that trying it takes the same time for any epoch."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from feedbench.model.rewrites import Recipe, Step
from feedbench.observer import patching
from feedbench.worker import tf_compat
from feedbench.worker.stages import file_cache
from feedbench.worker.stages.dataset_graph import DatasetGraph
from feedbench.worker.stages.replay import ONLY_IN_TRAINING, RecordedChain, names_in


def sample_of(chain: RecordedChain, recipe: Recipe, source: Any, elements: int, shuffled: bool) -> Any:
    """One pass. Without its shuffles and random filters, two recipes must give the same batches in the same order."""

    def takes_part(step: Step) -> bool:
        if step.origin is None:
            return not any(name in code for _, code in step.arguments for name in ("_to_device", "assert_cardinality"))
        if step.method == "filter" and not shuffled:
            return not tf_compat.describe_stage(chain.datasets[step.origin], None).stateful
        return chain.methods[step.origin] not in ONLY_IN_TRAINING

    names = names_in(recipe.helpers)
    file_cache.reset()
    # The methods are replaced, since the function of an `apply` may call them too.
    with (
        patching.wrapped(tf.data.Dataset, "repeat", _finite_repeat),
        contextlib.nullcontext() if shuffled else patching.wrapped(tf.data.Dataset, "shuffle", _no_shuffle),
    ):
        head = chain.extend(source, filter(takes_part, recipe.steps[: chain.head]), names)
        return chain.extend(head.take(elements), filter(takes_part, recipe.steps[chain.head :]), names)


def without_cut_caches(chain: RecordedChain, recipe: Recipe) -> Recipe:
    """A `take` may keep the user's cache from filling, while a sample that is shorter than the `take` would fill it."""

    def is_cut(place: int, step: Step) -> bool:
        later = (each.method for each in recipe.steps[place:] if each.method in ("take", "repeat"))
        if place < chain.head or step.method != "cache" or step.origin is None or next(later, "") != "take":
            return False
        graph = DatasetGraph(chain.datasets[-1])
        return not any(graph.datasets[index] is chain.datasets[step.origin] for index in graph.filling_caches())

    return replace(recipe, steps=tuple(step for place, step in enumerate(recipe.steps) if not is_cut(place, step)))


def _finite_repeat(repeat: Callable[..., Any], dataset: Any, count: Any = None, name: str | None = None) -> Any:
    return dataset if count is None or tf.get_static_value(count) not in (0, 1, 2) else repeat(dataset, count)


def _no_shuffle(shuffle: Callable[..., Any], dataset: Any, *_: Any, **__: Any) -> Any:
    return dataset
