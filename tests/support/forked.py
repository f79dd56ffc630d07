"""Runs `python -m MODULE` in a fork of one interpreter that has already imported the slow libraries."""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from support import warm_servers

_CONTEXT = multiprocessing.get_context("forkserver")
_LIBRARIES = ("pytest", "scipy.special", "google.protobuf.descriptor_pb2", "pynvml", "jinja2", "libcst", "cpuinfo")
# pytest must import the plugins themselves.
_OURS = ("compare.against_baseline", "compare.interleaved", "diagnose.workflow", "report.verdicts", "suite")
_CONTEXT.set_forkserver_preload([*_LIBRARIES, *(f"feedbench.{name}" for name in _OURS)])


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
    warm_servers.use()
    gc.freeze()
    sys.modules["feedbench"].__doc__ = "PYTEST_DONT_REWRITE"  # Or pytest warns that it is already imported.
    runpy.run_module(module, run_name="__main__", alter_sys=True)
