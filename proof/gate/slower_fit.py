"""Makes every epoch of `fit` take 20% longer in the worker that imports this, by computing at the epoch's end.

The model-only time gets slower too, as after an upgrade, so no stall and no count reveals the slowdown.
"""

import time
from typing import Any

from feedbench.worker.training import keras_loops
from feedbench.worker.training.iterator_teardown import teardown_timer
from feedbench.worker.training.pacer import Loop, Pacer

SLOWDOWN = 0.2

_fit_loop = keras_loops._fit_loop


def _slow_down(pacer: Pacer) -> None:
    def epoch_done() -> None:
        now = time.perf_counter()
        seconds = pacer.parts.first_s + pacer.parts.steady_s + now - pacer._since
        seconds -= teardown_timer()._delay_s  # Verdicts leave this delay out.
        while time.perf_counter() < now + SLOWDOWN * seconds:
            pass
        Pacer.epoch_done(pacer)

    pacer.epoch_done = epoch_done  # type: ignore[method-assign]


def _slower_fit_loop(*arguments: Any) -> Loop:
    loop = _fit_loop(*arguments)

    def slower(pacer: Pacer) -> None:
        _slow_down(pacer)
        loop(pacer)

    return slower


keras_loops._fit_loop = _slower_fit_loop  # type: ignore[assignment]
