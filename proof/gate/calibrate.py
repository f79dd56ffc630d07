"""Finds how much more work makes each pipeline's epoch 10% and 30% slower, with no help from feedbench.

Both variants train interleaved in this process. The script prints the work factors.
"""

import itertools
import json
import os
import statistics
import time
from typing import Any

import pipelines
import tensorflow as tf

TARGETS = (1.1, 1.3)
ROUGH_S, FINE_S = 8.0, 40.0
LEAST_SLOPE = 0.1


def epoch_s(data: Any, model: Any) -> float:
    """The time between the ends of two epochs, because the first epoch of `fit` includes its set-up.

    The minimum is used, because tf.data's autotuner rounds many epochs up to its next tick.
    """
    ends: list[float] = []
    callback = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: ends.append(time.perf_counter()))
    model.fit(data, epochs=5, verbose=0, callbacks=[callback])
    return min(later - sooner for sooner, later in itertools.pairwise(ends))


def slowdown(name: str, work: float, seconds: float) -> float:
    variants = []
    for factor in (1.0, work):
        os.environ["PROOF_WORK"] = json.dumps({name: factor})
        variants.append(pipelines.build(name))
        epoch_s(*variants[-1])
    ratios, until = [], time.monotonic() + seconds
    while time.monotonic() < until:
        a, b, c, d = (epoch_s(*variants[index]) for index in (0, 1, 1, 0))
        ratios += [b / a, c / d]
    return statistics.median(ratios)


def slope(name: str) -> float:
    """Slowdown per unit of extra work. It is measured near the larger target, where noise is the smaller share."""
    extra = 1.0
    for seconds in (ROUGH_S, FINE_S):
        found = (slowdown(name, 1 + extra, seconds) - 1) / extra
        if found < LEAST_SLOPE:
            raise SystemExit(f"More work hardly slows the {name} pipeline here. Run nothing else, and try again.")
        extra = (max(TARGETS) - 1) / found
    return found


if __name__ == "__main__":
    slopes = {name: slope(name) for name in pipelines.NAMES}
    print(json.dumps({t: {name: round(1 + (t - 1) / found, 3) for name, found in slopes.items()} for t in TARGETS}))
