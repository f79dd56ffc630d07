"""Runs `python -m MODULE` in a fork of one interpreter that has already imported the slow libraries."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
# pytest must import its plugins itself, so feedbench is not among these.
_CONTEXT.set_forkserver_preload(
    ["pytest", "scipy.special", "google.protobuf.descriptor_pb2", "psutil", "pynvml", "filelock", "jinja2", "libcst"]
)


def run_module(module, arguments, cwd, env, timeout):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdout", "stderr")]
        child = _CONTEXT.Process(target=_as_main, args=(module, arguments, str(cwd), env, streams))
        child.start()
        child.join(timeout)
        if child.is_alive():
            child.kill()
            raise subprocess.TimeoutExpired(module, timeout)
        return subprocess.CompletedProcess(arguments, child.exitcode, *(stream.read_text() for stream in streams))


def _as_main(module, arguments, cwd, env, streams):
    for descriptor, stream in enumerate(streams, start=1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir, sys.argv[1:] = None, arguments
    sys.path.insert(0, cwd)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
