"""Unmodified scripts: feedbench's step time beside a plain run's, and the time until the first findings.

python proof/scripts/fidelity.py
"""

import math
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from feedbench.compare.stats.paired import trimmed_mean
from feedbench.measure.prepared import PreparedPipeline, prepare
from feedbench.measure.request import pipeline_from
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool

SCRIPT = Path(__file__).resolve().with_name("train.py")
STYLES = ("fit", "tape", "train_on_batch")
PAIRS, TURNS = 12, 8
LONG_EPOCH = "--passes=100000"


def plain_epoch_s(script: "subprocess.Popen[str]") -> float:
    assert script.stdin and script.stdout
    script.send_signal(signal.SIGCONT)
    print(file=script.stdin, flush=True)
    seconds = float(script.stdout.readline())
    script.send_signal(signal.SIGSTOP)
    return seconds


def one_pair(prepared: PreparedPipeline, style: str) -> float:
    """The median ratio of epochs that alternate between two fresh processes. Both have the same steps."""
    command = [sys.executable, str(SCRIPT), style, "--on-request"]
    pipe, ratios = subprocess.PIPE, []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as script:
        try:
            plain_epoch_s(script)
            with prepared.fresh_timer() as timer:
                timer.first_epoch()
                for turn in range(TURNS):
                    if turn % 2:
                        timer.turn()
                    plain_s = plain_epoch_s(script)
                    if not turn % 2:
                        timer.turn()
                    ratios.append(timer.latest.seconds / plain_s)
        finally:
            script.kill()
    return statistics.median(ratios)


def first_findings_s(style: str) -> float:
    command = [sys.executable, "-m", "feedbench", "diagnose", str(SCRIPT), "--no-remedies", "--", style, LONG_EPOCH]
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as diagnosis:
        assert diagnosis.stderr
        (seconds,) = (time.monotonic() - began for line in diagnosis.stderr if line.startswith("First findings"))
    return seconds


def main() -> None:
    print("| Style | Step time / plain run | 95% interval | First findings |\n|---|---|---|---|")
    for style in STYLES:
        with WorkerPool() as pool:
            pipeline = pipeline_from(SCRIPT, base=SCRIPT.parent, args=[style])
            prepared = prepare(pool, Side("ours", sys.executable), pipeline, seeded=True)
            ratio = trimmed_mean([math.log(one_pair(prepared, style)) for _ in range(PAIRS)])
        low, high = ratio.interval(0.05)
        print(
            f"| {style} | {ratio.ratio:.3f} | {low:.3f} to {high:.3f} | {first_findings_s(style):.0f} s |", flush=True
        )


if __name__ == "__main__":
    main()
