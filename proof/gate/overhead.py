"""The overhead of feedbench: its epoch and start-up times divided by those of a plain script, measured interleaved.

python proof/gate/overhead.py
"""

import math
import os
import signal
import statistics
import subprocess
import sys
import time

from commands import HERE
from tools import PIPELINES

from feedbench.compare.stats.paired import trimmed_mean
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.measure.request import pipeline_from
from feedbench.measure.timing.samples import sample_of
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool

PAIRS, TURNS = 8, 16


def bare_epoch(script: "subprocess.Popen[str]") -> float:
    assert script.stdin and script.stdout
    script.send_signal(signal.SIGCONT)
    print(file=script.stdin, flush=True)
    seconds = float(script.stdout.readline())
    script.send_signal(signal.SIGSTOP)
    return seconds


def one_pair(measurement: Measurement, name: str) -> tuple[float, float]:
    """feedbench's time divided by the script's: until the first epoch ends, and for the median epoch after warm-up."""
    began = time.perf_counter()
    quiet = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, HERE / "bare.py", name], env=quiet, text=True, **pipes) as script:  # type: ignore[call-overload]
        try:
            bare_epoch(script)
            between = time.perf_counter()
            with measurement.prepared.fresh_timer() as timer:
                timer.first_epoch()
                start = (time.perf_counter() - between) / (between - began)
                theirs = []
                for turn in range(TURNS):
                    if turn % 2:
                        timer.turn()
                    theirs.append(bare_epoch(script))
                    if not turn % 2:
                        timer.turn()
        finally:
            script.kill()
    return start, statistics.median(ours / bare for ours, bare in zip(sample_of(timer).epochs_s, theirs, strict=True))


def main() -> None:
    print(f"{PAIRS} pairs of {TURNS} turns\n\n| Pipeline | Start-up | Epoch | 95% interval |\n|---|---|---|---|")
    with WorkerPool() as pool:
        for name in PIPELINES:
            pipeline = pipeline_from(f"pipelines.py:{name}_input", base=HERE, model=f"pipelines.py:{name}_model")
            measurement = Measurement(prepare(pool, Side("ours", sys.executable), pipeline))
            starts, epochs = zip(*(one_pair(measurement, name) for _ in range(PAIRS)), strict=True)
            epoch = trimmed_mean([math.log(ratio) for ratio in epochs])
            low, high = epoch.interval(0.05)
            print(
                f"| {name} | {statistics.median(starts):.2f} | {epoch.ratio:.3f} | {low:.3f} to {high:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
