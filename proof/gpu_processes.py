"""Checks what feedbench assumes about processes that share a GPU. Needs a GPU and CuPy.

    python proof/gpu_processes.py

Covers forking around cuInit, pausing a worker with SIGSTOP, counting other processes, and CUDA_VISIBLE_DEVICES.
Exit status 1 if a check fails. docs/gpu.md holds the results.
"""

import ctypes
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time
from multiprocessing.connection import Connection

import cupy  # type: ignore[import-not-found]

from feedbench.model.reading import Unavailable
from feedbench.nvml import open_gpus, visible_gpus

CUDA = ctypes.CDLL("libcuda.so.1")
COUNT_DEVICES = (
    "import ctypes; cuda, n = ctypes.CDLL('libcuda.so.1'), ctypes.c_int();"
    "cuda.cuInit(0); cuda.cuDeviceGetCount(ctypes.byref(n)); print(n.value)"
)
failures: list[str] = []


def check(what: str, passed: bool) -> None:
    print(f"{'ok  ' if passed else 'FAIL'} {what}")
    if not passed:
        failures.append(what)


def serve(pipe: Connection) -> None:
    """Answers each number with (seconds, whether the result is right) for that many matrix products."""
    try:
        ones = cupy.ones((4096, 4096), "float32")
    except cupy.cuda.runtime.CUDARuntimeError as error:
        pipe.send(str(error))
        return
    pipe.send(cupy.cuda.Device().pci_bus_id)
    while products := pipe.recv():
        began = time.perf_counter()
        for _ in range(products):
            product = ones @ ones
        right = bool((product == 4096).all())
        pipe.send((time.perf_counter() - began, right))


class Worker:
    def __init__(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.greeting: str = self.pipe.recv()

    def compute(self, products: int = 100) -> tuple[float, bool]:
        self.pipe.send(products)
        return self.pipe.recv()

    def median_s(self) -> float:
        return statistics.median(self.compute()[0] for _ in range(5))

    def signal(self, number: int) -> None:
        assert self.process.pid
        os.kill(self.process.pid, number)


def check_masks() -> None:
    uuid = visible_gpus()[0]
    masks = ["0", "", "-1", "99", "0,99", "99,0", "0,0", " 0", "0,", uuid, uuid[:10], "GPU-", "GPU-x", f"0,{uuid}"]
    masks += [f"{uuid},0", f"{uuid},{uuid}", uuid.upper(), "0x", "none"]
    for mask in masks:
        os.environ["CUDA_VISIBLE_DEVICES"] = mask
        count = int(subprocess.check_output([sys.executable, "-c", COUNT_DEVICES]))
        check(f"CUDA_VISIBLE_DEVICES={mask!r} leaves {count}", len(visible_gpus()) == count)
    del os.environ["CUDA_VISIBLE_DEVICES"]


def check_sharing() -> None:
    first = Worker()
    check("a child forked with libcuda loaded and NVML started computes", first.compute()[1])
    alone_s = first.median_s()
    gpus = open_gpus([first.greeting])
    assert not isinstance(gpus, Unavailable)
    check("no other process with one worker", gpus[0].other_processes(own_count=1) == 0)
    second = Worker()
    second.compute()
    check("one other process with two workers", gpus[0].other_processes(own_count=1) == 1)

    second.signal(signal.SIGSTOP)
    try:
        beside_s = first.median_s()
        check("a stopped process still counts", gpus[0].other_processes(own_count=1) == 1)
    finally:
        second.signal(signal.SIGCONT)
    check(f"{alone_s:.4f} s alone, {beside_s:.4f} s beside a stopped process", beside_s < 1.03 * alone_s)
    check("the stopped process computes again", second.compute()[1])

    rounds = []
    for _ in range(10):
        second.pipe.send(100)
        time.sleep(0.05)
        second.signal(signal.SIGSTOP)
        try:
            beside = [first.compute(), first.compute()]
        finally:
            second.signal(signal.SIGCONT)
        rounds.append([*beside, second.pipe.recv()])
    check("all results are right after 10 stops in mid-computation", all(ok for turn in rounds for _, ok in turn))
    at_once_s, later_s = (statistics.median(turn[index][0] for turn in rounds) for index in (0, 1))
    print(f"     beside one stopped with kernels queued: {at_once_s:.4f} s, then {later_s:.4f} s")
    for worker in (first, second):
        worker.pipe.send(0)
        worker.process.join()


def check_fork_after_init() -> None:
    CUDA.cuInit(0)
    worker = Worker()
    worker.process.join(10)
    check(f"a child forked after cuInit fails cleanly: {worker.greeting}", worker.process.exitcode == 0)


if __name__ == "__main__":
    check_masks()
    check_sharing()
    check_fork_after_init()
    sys.exit(1 if failures else 0)
