"""Isolates this process, and all that it starts, for good."""

import contextlib
import os
import tempfile

from feedbench.isolation import copy_on_write, file_changes, landlock, namespaces, network, seccomp
from feedbench.isolation.plan import Plan


def enter(plan: Plan, channel: int) -> int | None:
    """Returns the listener that the parent must get, over the descriptor `channel`, before this process goes on.

    Call it while the process has one thread. Raises OSError if the kernel refuses; the process is then of no use.
    """
    rules = [] if plan.network else network.rules(plan, channel)
    os.environ.update(plan.variables)
    # The job's `finally` blocks never run, so it gets the real folder only where it can leave nothing there.
    if plan.is_private(plan.temporary):
        os.environ["TMPDIR"] = tempfile.tempdir = plan.temporary
    else:
        os.environ.setdefault("TFHUB_CACHE_DIR", os.path.join(plan.temporary, "tfhub_modules"))
    if plan.method == "namespaces":
        here, sockets = os.getcwd(), network.reachable_sockets(plan)
        with namespaces.entered(plan.network) as unprivileged:
            copy_on_write.enter_view(plan, unprivileged, sockets)
        os.chdir(here)
        with contextlib.suppress(OSError):  # The listener only names the addresses here, so the job can do without.
            return seccomp.hold(rules) if rules else None
        return None
    if plan.method == "landlock":
        landlock.restrict_to((*plan.writable, file_changes.SHARED_MEMORY))
        rules += file_changes.rules()
    return seccomp.hold(rules) if rules else None
