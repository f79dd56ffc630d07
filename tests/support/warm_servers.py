"""Starts feedbench's fork servers as forks of a process that has imported TensorFlow, which saves 4 s for each.

The server's code is the real one. A server whose Python or variables could change the import starts in the usual way,
and so does each server of a program that a test starts with `subprocess`. Run as a script, this file is that process.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import py_compile
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = "FEEDBENCH_TEST_WARM_SERVERS"
_READ_AT_IMPORT = ("TF_", "KERAS", "PYTHON", "LD_", "XLA", "OMP_", "LC_", "LANG", "HOME", "FEEDBENCH_IMPORT")
_SET_BY_THE_POOL = ("PYTHONHASHSEED", "KERAS_BACKEND", "TF_CPP_MIN_LOG_LEVEL", "TF_CPP_VMODULE")
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


@contextlib.contextmanager
def for_this_run(pythons):
    """The processes end when the folder is gone."""
    with tempfile.TemporaryDirectory(prefix="warm-") as folder:
        os.environ.pop(FOLDER, None)
        may_read_any_worker = not _YAMA.exists() or _YAMA.read_text().strip() == "0"
        # A socket's path has at most 107 bytes. With a real GPU, the start of a server is itself under test.
        if may_read_any_worker and len(os.fsencode(folder)) < 90 and not shutil.which("nvidia-smi"):
            Path(folder, "usual.json").write_text(json.dumps([pythons, _import_variables(os.environ)]))
            os.environ[FOLDER] = folder
        yield


def use():
    if FOLDER in os.environ:
        subprocess.Popen = _Popen


def _import_variables(variables):
    names = (name for name in variables if name.startswith(_READ_AT_IMPORT) and name not in _SET_BY_THE_POOL)
    return {name: variables[name] for name in names if variables[name]}


class _Popen(subprocess.Popen):
    def __new__(cls, args, *more, **options):
        if isinstance(args, list) and len(args) == 3 and str(args[1]).endswith("/server/boot.py"):
            pythons, usual = json.loads(Path(os.environ[FOLDER], "usual.json").read_text())
            if args[0] in pythons and _import_variables(options["env"]) == usual:
                return _ForkedServer(args, options["env"], options["stdout"])
        return super().__new__(cls)


class _ForkedServer:
    """The part of `Popen` that a server's handle uses."""

    returncode = None

    def __init__(self, args, variables, log):
        python, boot, descriptor = args
        key = json.dumps([python, boot, [variables.get(name) for name in _SET_BY_THE_POOL]])
        address = Path(os.environ[FOLDER], hashlib.sha256(key.encode()).hexdigest()[:12])
        with address.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not address.exists():
                quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
                command = [python, __file__, boot, str(address)]
                subprocess.run(command, env=variables, cwd="/", start_new_session=True, check=True, **quiet)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.connect(str(address))
        request = json.dumps([variables, str(Path.cwd()), sorted(os.sched_getaffinity(0))])
        socket.send_fds(self._socket, [request.encode()], [int(descriptor), log.fileno()])
        self.pid = int(self._socket.recv(16))

    def poll(self):
        has_ended = self.returncode is not None or select.select([self._socket], [], [], 0)[0]
        return self.wait() if has_ended else None

    def wait(self):
        if self.returncode is None:
            with self._socket:
                self.returncode = int(self._socket.recv(16))
        return self.returncode


def _serve(boot, address):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    if os.fork():
        os._exit(0)
    del sys.path[0]
    runpy.run_path(boot)["_load_package"]()
    from feedbench.worker.server import fork_server

    before = dict(os.environ)
    fork_server._preload()
    set_by_the_import = {name: value for name, value in os.environ.items() if before.get(name) != value}
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while Path(address).exists():
        if select.select([listener], [], [], 1)[0]:
            with listener.accept()[0] as connection:
                if os.fork() == 0:
                    listener.close()
                    _start_and_report(connection, boot, set_by_the_import)


def _start_and_report(connection, boot, set_by_the_import):
    from feedbench.worker.server import fork_server

    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request, (channel, log), _, _ = socket.recv_fds(connection, 1 << 20, 2)
        if pid := os.fork():
            os.close(channel)
            connection.send(b"%d" % pid)
            connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            return
        connection.close()
        variables, cwd, cores = json.loads(request)
        os.setsid()
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        os.chdir(cwd)
        os.sched_setaffinity(0, cores)
        os.environ.clear()
        os.environ.update(variables | set_by_the_import)
        tempfile.tempdir, sys.argv[:] = None, [boot]
        fork_server.main(channel)
    finally:
        os._exit(0)


if __name__ == "__main__":
    if __file__.endswith(".py"):
        # Compiled under boot.py's name, or a worker would take this file's frames for the user's code.
        compiled = py_compile.compile(__file__, f"{sys.argv[2]}.pyc", dfile=sys.argv[1])
        os.execv(sys.executable, [sys.executable, compiled, *sys.argv[1:]])
    _serve(*sys.argv[1:])
