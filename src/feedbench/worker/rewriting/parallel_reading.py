"""Reads a `PyDataset` as Keras's workers would, and compares the batches with those of one reader."""

import contextlib
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedbench.model.rewrites import Proof
from feedbench.worker.inputs.kinds import as_tensors
from feedbench.worker.inputs.sequences import inherit, read_inherited
from feedbench.worker.rewriting.comparison import proof_of

_THREADS, _PROCESSES = 8, 2


def proof_of_workers(sequence: Any, processes: bool, seconds: float) -> Proof:
    until = time.monotonic() + seconds
    indices = itertools.takewhile(lambda index: index < 2 or time.monotonic() < until, range(len(sequence)))
    first = [as_tensors(sequence[index]) for index in indices]
    old, again = (first, [as_tensors(sequence[index]) for index in range(len(first))]), range(len(first))
    offsets = _file_offsets()
    if processes:
        with ProcessPoolExecutor(_PROCESSES, multiprocessing.get_context("fork"), inherit, (sequence,)) as forks:
            forks.submit(read_inherited, 0).result()
            moved = [file for file, offset in _file_offsets().items() if offsets.get(file, offset) != offset]
            new = [list(map(as_tensors, forks.map(read_inherited, again))) for _ in old]
    else:
        read: Callable[[int], Any] = sequence.__getitem__
        with ThreadPoolExecutor(_THREADS) as threads:
            moved, new = [], [list(map(as_tensors, threads.map(read, again))) for _ in old]
    proof = proof_of(old, new, whole=len(first) == len(sequence))
    shared = f"the processes would share their place in the open file {Path(moved[0]).name}" if moved else None
    return replace(proof, problem=shared or proof.problem)


def _file_offsets() -> dict[str, str]:
    """Of each file that is open for reading. A forked process moves them for its parent and its siblings too."""
    offsets = {}
    for info in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            _, offset, _, flags, *_ = info.read_text().split()
            if int(flags, 8) & os.O_ACCMODE != os.O_WRONLY:
                offsets[f"{info.name}/{Path('/proc/self/fd', info.name).readlink()}"] = offset
    return offsets
