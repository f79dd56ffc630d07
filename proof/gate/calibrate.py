"""Finds how many steps give each pipeline an epoch of a given time, and how much more work slows it by a given share.

A plain script measures this, with no help from feedbench. Both variants train interleaved in one process.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from commands import HERE, call

EPOCHS_S = (0.1, 1.0, 120.0)
PROBED_SLOWDOWN = 0.15
ROUGH_S, FINE_S, BUILDS = 3.0, 12.0, 3
LEAST_SLOPE = 0.1


def variables_for(folder: Path, epoch_s: float, slowdown: float | None = None) -> dict[str, str]:
    """The environment variables that set the pipelines' knobs. The calibration is kept in `folder`."""
    if not (file := folder / "calibration.json").exists():
        said = call(sys.executable, HERE / "calibrate.py", cwd=folder)
        file.write_text(next(line for line in said.splitlines() if line.startswith("{")))
    found = json.loads(file.read_text())
    steps = {name: round(epoch_s / each["step_s"]) for name, each in found.items()}
    variables = {"PROOF_STEPS": json.dumps(steps)}
    if slowdown:
        # Long epochs give few ratios, so their slope is noisy. With the steeper of the two slopes, an error tends to
        # make the slowdown too small, and not too easy to catch.
        lengths = ["short"] if epoch_s == EPOCHS_S[0] else ["short", "long"]
        work = {name: round(1 + (slowdown - 1) / max(map(each.get, lengths)), 3) for name, each in found.items()}
        variables["PROOF_WORK"] = json.dumps(work)
    return variables


def _timed(data: Any, model: Any, whole: bool) -> float:
    """The time from the start of an epoch to its end, or else the time of a steady step.

    Each epoch has its own `fit`. Between two epochs, tf.data's autotuner would round the time up to its next tick.
    """
    import tensorflow as tf

    times: list[float] = []

    def note(*_: object, **__: object) -> None:
        times.append(time.perf_counter())

    clock = tf.keras.callbacks.LambdaCallback(on_epoch_begin=note, on_train_batch_end=note, on_epoch_end=note)
    model.fit(data, verbose=0, callbacks=[clock])
    steady = times[3:-3]
    return times[-1] - times[0] if whole else (steady[-1] - steady[0]) / (len(steady) - 1)


def _slowdown(name: str, steps: int, work: float, seconds: float, whole: bool) -> tuple[float, float]:
    """The ratio of the slowed variant to the plain one, and the plain one's time."""
    import pipelines

    variants = []
    for factor in (1.0, work):
        os.environ.update(PROOF_WORK=json.dumps({name: factor}), PROOF_STEPS=json.dumps({name: steps}))
        variants.append(pipelines.build(name))
        _timed(*variants[-1], whole)
    ratios, times, until = [], [], time.monotonic() + seconds
    while time.monotonic() < until:
        a, b, c, d = (_timed(*variants[index], whole) for index in (0, 1, 1, 0))
        ratios += [b / a, c / d]
        times += [a, d]
    return statistics.median(ratios), statistics.median(times)


def _slope(name: str, steps: int) -> float:
    """Slowdown of a whole epoch per unit of extra work. It varies from build to build, so several are averaged."""

    def found(extra: float, seconds: float) -> float:
        slope = (_slowdown(name, steps, 1 + extra, seconds, whole=True)[0] - 1) / extra
        if slope < LEAST_SLOPE:
            raise SystemExit(f"More work hardly slows the {name} pipeline here. Run nothing else, and try again.")
        return slope

    slopes = [found(1.0, ROUGH_S)]
    for _ in range(BUILDS):
        slopes.append(found(PROBED_SLOWDOWN / statistics.fmean(slopes), FINE_S))
    return statistics.fmean(slopes[1:])


def _calibrate(name: str) -> dict[str, float]:
    """An epoch of 1 s stands for longer ones too, because its start is a negligible part of it."""
    step_s = _slowdown(name, 30, 1.0, 1.0, whole=False)[1]
    short, long = (_slope(name, round(epoch_s / step_s)) for epoch_s in EPOCHS_S[:2])
    return {"step_s": step_s, "short": short, "long": long}


if __name__ == "__main__":
    from pipelines import NAMES

    print(json.dumps({name: _calibrate(name) for name in NAMES}))
