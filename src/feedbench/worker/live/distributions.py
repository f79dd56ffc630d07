"""Remembers how the job has distributed each dataset, so that another dataset can be distributed in the same way."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from feedbench.observer import patching


@dataclass(frozen=True)
class Distribution:
    dataset: Any
    distribute: Callable[[Any], Any] = lambda dataset: dataset
    strategy: Any = None
    batches_in_a_draw: int = 1
    """A dataset from a function has one batch for each replica."""


known: "weakref.WeakKeyDictionary[Any, Distribution]" = weakref.WeakKeyDictionary()


def distribution_of(source: Any) -> Distribution:
    """`source` is a dataset, distributed or not."""
    return known.get(source) or Distribution(source)


def start() -> None:
    def of_dataset(original: Any, strategy: Any, dataset: Any, options: Any = None) -> Any:
        distribution = Distribution(dataset, lambda other: original(strategy, other, options), strategy)
        return _remembered(original(strategy, dataset, options), distribution)

    def of_function(original: Any, strategy: Any, dataset_fn: Any, options: Any = None) -> Any:
        made: list[Any] = []

        def make(context: Any) -> Any:
            made.append(dataset_fn(context))
            return made[-1]

        def distribute(other: Any) -> Any:
            return original(strategy, lambda _: other, options)

        distributed = original(strategy, make, options)
        batches = strategy.num_replicas_in_sync if len(made) == 1 else 1
        return _remembered(distributed, Distribution(made[0], distribute, strategy, batches)) if made else distributed

    patching.wrap(tf.distribute.Strategy, "experimental_distribute_dataset", of_dataset)
    patching.wrap(tf.distribute.Strategy, "distribute_datasets_from_function", of_function)


def _remembered(distributed: Any, distribution: Distribution) -> Any:
    if not isinstance(distributed, tf.data.Dataset):
        known[distributed] = distribution
    return distributed
