"""What `feedbench watch` adds to a step: a watched and a plain process train in turns, while the other is stopped.

Each loop trains two models whose step takes 5 ms. One computes on the CPU, where its speed differs from process to
process. The other waits for a fixed time, as the host does for an accelerator, and is steady enough to show 1%.

python proof/watch/step_cost.py [PAIRS [LOOP...]]
"""

import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scipy.special import stdtrit

LOOPS = ("fit", "tf.function", "graph")
TURNS, TURN_S, STEP_S = 6, 0.4, 0.005


def loop_of(kind: str, width: int, busy_s: float) -> Callable[[int], float]:
    """A function that trains that many steps, and gives the seconds of one."""
    import tensorflow as tf

    layers = tf.keras.layers

    def wait() -> float:
        time.sleep(busy_s)
        return 0.0

    def busy(x: Any) -> Any:
        return x + tf.cast(tf.reshape(tf.numpy_function(wait, [], tf.float64), []), x.dtype)

    first = [layers.Lambda(busy, output_shape=(width,))] if busy_s else []
    model = tf.keras.Sequential([tf.keras.Input((width,)), *first, layers.Dense(width, "relu"), layers.Dense(1)])
    model.compile("sgd", "mse")
    data = tf.data.Dataset.from_tensors((tf.ones((256, width)), tf.ones((256, 1)))).repeat().prefetch(2)
    step, batches = tf.function(model.train_step), iter(data)

    @tf.function
    def in_graph(count: Any) -> None:
        for _ in tf.range(count):
            step(next(batches))

    def train(steps: int) -> float:
        marks = [time.perf_counter()]

        def mark(*_: Any) -> None:
            marks.append(time.perf_counter())

        if kind == "fit":  # Its end is left out, since that may wait for tf.data's autotuner to wake up.
            marking = tf.keras.callbacks.LambdaCallback(on_epoch_begin=mark, on_epoch_end=mark)
            model.fit(data, steps_per_epoch=steps, verbose=0, shuffle=False, callbacks=[marking])
        elif kind == "graph":
            mark(in_graph(tf.constant(steps)))
        else:
            for _ in range(steps):
                step(next(batches))
            mark()
        return (marks[-1] - marks[-2]) / steps

    train(1) if kind == "fit" else step(next(batches))
    return train


def serve() -> None:
    loops: dict[tuple[str, str, str], Callable[[int], float]] = {}
    for kind, width, busy_s, steps in map(str.split, sys.stdin):
        if (kind, width, busy_s) not in loops:
            loops[kind, width, busy_s] = loop_of(kind, int(width), float(busy_s))
        print(loops[kind, width, busy_s](int(steps)), flush=True)


class Job:
    def __init__(self, folder: str, *before: str) -> None:
        command, pipe = [*before, sys.executable, str(Path(__file__).resolve()), "serve"], subprocess.PIPE
        self._process = subprocess.Popen(
            command, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, start_new_session=True
        )

    def step_s(self, kind: str, width: int, busy_s: float, steps: int) -> float:
        assert self._process.stdin and self._process.stdout
        os.killpg(self._process.pid, signal.SIGCONT)
        print(kind, width, busy_s, steps, file=self._process.stdin, flush=True)
        seconds = float(self._process.stdout.readline())
        os.killpg(self._process.pid, signal.SIGSTOP)
        return seconds

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def models_for(job: Job, kind: str) -> list[tuple[str, int, float]]:
    """The width, and then the busy time, at which a step takes `STEP_S`."""
    width, busy_s = 400, STEP_S / 2
    for _ in range(3):
        computing_s, steady_s = (
            min(job.step_s(kind, *model, 30) for _ in range(3)) for model in ((width, 0.0), (1, busy_s))
        )
        width, busy_s = round(width * (STEP_S / computing_s) ** 0.6), busy_s + STEP_S - steady_s
    return [(kind, width, 0.0), (kind, 1, busy_s)]


def interval(values: list[float]) -> tuple[float, float, float]:
    mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
    margin = float(stdtrit(len(values) - 1, 0.975)) * error
    return mean, mean - margin, mean + margin


def main(pairs: int, loops: Sequence[str]) -> None:
    times: dict[tuple[str, int, float], list[tuple[float, float]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        sizing = Job(folder)
        cases = [case for kind in loops for case in models_for(sizing, kind)]
        sizing.close()
        for _ in range(pairs):
            plain, watched = Job(folder), Job(folder, sys.executable, "-m", "feedbench", "watch", "--")
            for case in cases:
                warm_s = [job.step_s(*case, 30) for job in (plain, watched, watched, plain)][-1]
                steps, turns = round(TURN_S / warm_s), []
                for turn in range(TURNS):
                    seconds = {job: job.step_s(*case, steps) for job in (plain, watched)[:: 1 if turn % 2 else -1]}
                    turns.append((seconds[plain], seconds[watched] / seconds[plain]))
                plain_s, ratios = zip(*turns, strict=True)
                times.setdefault(case, []).append((statistics.median(plain_s), statistics.median(ratios)))
            plain.close()
            watched.close()
    for (kind, _, busy_s), found in times.items():
        name = f"{kind}, {'steady' if busy_s else 'computing'}"
        step_s, (ratio, low, high) = statistics.median(each for each, _ in found), interval([r for _, r in found])
        added = "{:.0f} us ({:.0f} to {:.0f})".format(*((each - 1) * step_s * 1e6 for each in (ratio, low, high)))
        print(f"{name:22} step {step_s * 1e3:5.2f} ms  ratio {ratio:.3f} ({low:.3f} to {high:.3f})  added {added}")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main(int(sys.argv[1]) if sys.argv[1:] else 8, sys.argv[2:] or LOOPS)
