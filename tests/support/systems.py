"""The kinds of system on which a job may run, made by restricting this one."""

import functools
import hashlib
import os
import shlex
import stat
import subprocess
import sys
from dataclasses import dataclass

import pytest

from feedbench.model.side import Side
from support.project import ROOT

JOBS = ROOT / "tests" / "data" / "isolation"
USER, OTHER_GROUP = 12345, 12346


@dataclass(frozen=True)
class System:
    name: str
    restrictions: str
    method: str | None
    """How feedbench is to isolate a job there."""

    def __str__(self):
        return self.name

    @property
    def prefix(self):
        """What a command starts with to run on this system. Skips the test if this machine cannot be that system."""
        if self.method == "namespaces" and not _succeeds("unshare", "--user", "--map-root-user", "--mount", "true"):
            pytest.skip("this machine allows no namespaces")
        restrictions = self.restrictions.split(",")
        if os.geteuid() != 0:  # The tests run as an ordinary user anyway.
            restrictions = [each for each in restrictions if each not in ("user", "no-admin")]
        needs_mounts = any(each == "user" or each.startswith("mount=") for each in restrictions)
        if needs_mounts and not _succeeds("unshare", "--mount", "true"):
            pytest.skip("this process may not mount")
        return [sys.executable, str(JOBS / "restricted.py"), ",".join(restrictions)]

    def side(self, folder, python):
        """A side whose workers run on this system."""
        wrapper = folder / f"python on {self.name}"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([*self.prefix, python])} "$@"\n')
        wrapper.chmod(0o755)
        return Side(self.name, str(wrapper))

    def hand_over(self, folder, group=USER):
        """Gives a folder to the user who runs the job."""
        if "user" in self.restrictions.split(",") and os.geteuid() == 0:
            subprocess.run(["chown", "-Rh", f"{USER}:{group}", folder], check=True)


NAMESPACES = System("namespaces", "", "namespaces")
CONTAINER_ROOT = System("root without CAP_SYS_ADMIN", "no-admin", "namespaces")
ORDINARY_USER = System("an ordinary user", "user", "namespaces")
LANDLOCK = System("only Landlock", "namespaces", "landlock")
LANDLOCK_USER = System("an ordinary user with only Landlock", "user,namespaces", "landlock")
NEITHER = System("neither", "namespaces,landlock", None)


def state_of(*folders, but=()):
    """All that can change about each entry, except the time at which it was last read."""
    paths = (path for folder in folders for path in (folder, *folder.rglob("*")))
    return {str(path): _state(path) for path in paths if not any(map(path.is_relative_to, but))}


def _state(path):
    status = path.lstat()
    content = hashlib.sha256(path.read_bytes()).hexdigest() if stat.S_ISREG(status.st_mode) else None
    return content, oct(status.st_mode), status.st_uid, status.st_gid, status.st_mtime_ns, status.st_ctime_ns


@functools.cache
def _succeeds(*command):
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
