"""What isolation costs a loader of 20,000 small files: its step time in a worker beside that of a plain run.

python proof/scripts/small_files.py [PAIRS]
"""

import io
import math
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from fidelity import plain_epoch_s
from PIL import Image

from feedbench.compare.stats.paired import trimmed_mean
from feedbench.measure.prepared import PreparedPipeline, prepare
from feedbench.measure.request import pipeline_from
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool

SCRIPT = Path(__file__).resolve().with_name("file_loader.py")
RESTRICTED = SCRIPT.parents[2] / "tests/data/isolation/restricted.py"
FILES, PAIRS = 20_000, 12
FIRST_PASS_EPOCHS, LATER_EPOCHS = 8, 10
"""Ten epochs read every file once. The first warms up, and the tenth may read ahead into the second pass."""
METHODS = {"no isolation": "", "namespaces": "", "Landlock": "namespaces"}
"""With the features that are taken from the kernel."""


def write_files(folder: Path) -> None:
    pixels, png = np.random.default_rng(0).integers(0, 256, (32, 32, 3), "uint8"), io.BytesIO()
    Image.fromarray(pixels).convert("RGBA").save(png, "png")
    for number in range(FILES):
        (folder / f"{number}.png").write_bytes(png.getvalue())
        np.save(folder / f"{number}.npy", pixels)


def side_for(method: str, folder: Path) -> Side:
    python = folder / f"python-{method}"
    python.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, str(RESTRICTED), METHODS[method], sys.executable])} "$@"'
    )
    python.chmod(0o755)
    return Side(method, str(python))


def one_pair(prepared: PreparedPipeline, args: list[str]) -> tuple[float, float]:
    """The median ratio of alternating epochs in two fresh processes: in the first pass over the files, and later."""
    command = [sys.executable, str(SCRIPT), *args, "--on-request"]
    pipe, ratios = subprocess.PIPE, []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as script:
        try:
            plain_epoch_s(script)
            with prepared.fresh_timer() as timer:
                timer.first_epoch()
                for turn in range(FIRST_PASS_EPOCHS + 1 + LATER_EPOCHS):
                    plain_s = plain_epoch_s(script) if turn % 2 else 0.0
                    (epoch,) = timer.worker.job.epochs()
                    ratios.append(epoch.seconds / (plain_s or plain_epoch_s(script)))
        finally:
            script.kill()
    return statistics.median(ratios[:FIRST_PASS_EPOCHS]), statistics.median(ratios[-LATER_EPOCHS:])


def with_interval(ratios: tuple[float, ...]) -> str:
    estimate = trimmed_mean(list(map(math.log, ratios)))
    low, high = estimate.interval(0.05)
    return f"{estimate.ratio:.3f} ({low:.3f} to {high:.3f})"


def main() -> None:
    pairs = int(sys.argv[1]) if sys.argv[1:] else PAIRS
    print("| Loader | Isolation | First pass | Later passes |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        write_files(folder := Path(name))
        for style in ("tf.data", "python"):
            for method in METHODS:
                args = [style, name]
                pipeline = pipeline_from(SCRIPT, base=SCRIPT.parent, args=args, isolation=method != "no isolation")
                with WorkerPool() as pool:
                    prepared = prepare(pool, side_for(method, folder), pipeline, seeded=True)
                    first, later = zip(*(one_pair(prepared, args) for _ in range(pairs)), strict=True)
                print(f"| {style} | {method} | {with_interval(first)} | {with_interval(later)} |", flush=True)


if __name__ == "__main__":
    main()
