"""Times the parts of a set-up."""

import contextlib
import time
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from feedbench.worker.resources import ActiveTime


class Stopwatch:
    """After its `with` block: how long that took, and for how much of it no thread was ready to run."""

    seconds: float
    idle_s: float

    def __enter__(self) -> "Stopwatch":
        self._active = ActiveTime()
        self._left_out_s = 0.0
        self._began = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        elapsed_s = time.perf_counter() - self._began
        self.seconds = elapsed_s - self._left_out_s
        self.idle_s = max(0.0, min(self.seconds, elapsed_s - self._active.seconds()))

    @contextlib.contextmanager
    def without_compiling(self) -> Iterator[None]:
        """Whether a module's bytecode is cached depends on the checkout, and not on its code."""
        compile_source = SourceFileLoader.source_to_code

        def timed(*arguments: Any, **keywords: Any) -> Any:
            began = time.thread_time()
            try:
                return compile_source(*arguments, **keywords)
            finally:
                self._left_out_s += time.thread_time() - began

        SourceFileLoader.source_to_code = timed  # type: ignore[method-assign]
        try:
            yield
        finally:
            SourceFileLoader.source_to_code = compile_source  # type: ignore[method-assign]
