"""Counts calls of Python functions, which unlike times do not depend on the machine."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

from feedbench.worker import tf_compat
from feedbench.worker.training.pacer import Pacer


def count_calls(pacer: Pacer, train: Callable[[], object]) -> int:
    """The calls during `train`: in the loop's thread, in new threads, and in the Python functions of tf.data."""
    calls = itertools.count()

    def profile(frame: Any, event: str, argument: Any) -> None:
        if event in ("call", "c_call"):
            next(calls)

    def profiled(call: Callable[..., Any], *arguments: Any) -> Any:
        before = sys.getprofile()
        sys.setprofile(profile)
        try:
            return call(*arguments)
        finally:
            sys.setprofile(before)

    with contextlib.ExitStack() as stack:
        stack.enter_context(tf_compat.around_python_callbacks(profiled))
        stack.callback(threading.setprofile, None)
        stack.callback(setattr, pacer, "profile", None)
        threading.setprofile(profile)
        pacer.profile = profile
        train()
    return next(calls)
