"""A batch for `jax.pmap` has the shape (devices, examples for each, ...)."""

import sys
from typing import Any

import tensorflow as tf

from feedbench.observer import patching
from feedbench.observer.imports import after_import

_has_pmap: list[bool] = []


def watch_for_pmap() -> None:
    def pmap(make: Any, /, *arguments: Any, **keywords: Any) -> Any:
        _has_pmap[:] = [True]
        return make(*arguments, **keywords)

    after_import({"jax": lambda jax: patching.wrap(jax, "pmap", pmap)})


def leads(batch: Any) -> bool:
    """False also for a job that adds this axis itself, after it has drawn the batch."""
    if not _has_pmap:
        return False
    first, *others = (tuple(leaf.shape[:2]) for leaf in tf.nest.flatten(batch))
    return len(first) == 2 and first[0] == sys.modules["jax"].local_device_count() and set(others) <= {first}
