"""Hooks on the gradients, loaders and checkpoints of JAX and PyTorch."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from ..listener import Observer, thread

LOADER_DRAW = "loader"


def makes_batches(loader_iterator: Any) -> bool:
    return bool(getattr(loader_iterator, "_auto_collation", False))


def _jax(observer: Observer, jax: Any) -> None:
    def compiled(event: str, *_: Any, **__: Any) -> None:
        if event.endswith("/backend_compile_duration"):
            observer.run(observer.listener.traced)

    observer.wrap(sys.modules["jax._src.interpreters.ad"], "linearize", functools.partial(_gradient, observer, "jax"))
    jax.monitoring.register_event_duration_secs_listener(compiled)


def _torch(observer: Observer, torch: Any) -> None:
    def draw(fetch: Callable[[Any], Any], batches: Any) -> Any:
        return observer.draw(functools.partial(fetch, batches), batches, LOADER_DRAW)

    observer.wrap(torch.autograd, "backward", functools.partial(_gradient, observer, "torch"))
    observer.wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", draw)
    observer.wrap(torch, "save", functools.partial(_checkpoint, observer))


def _orbax(observer: Observer, orbax: Any) -> None:
    for owner in (orbax.CheckpointManager, orbax.Checkpointer, orbax.AsyncCheckpointer):
        observer.wrap(owner, "save", functools.partial(_checkpoint, observer))


def _gradient(observer: Observer, framework: str, take: Any, /, *arguments: Any, **keywords: Any) -> Any:
    gradients = take(*arguments, **keywords)
    if not thread.muted:
        observer.listener.gradient(framework)
    return gradients


def _checkpoint(observer: Observer, save: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return observer.listener.checkpoint(functools.partial(save, *arguments, **keywords))


INSTALLERS = {"jax": _jax, "torch": _torch, "orbax.checkpoint": _orbax}
