"""The error after which a bisection can skip a candidate."""

from feedbench.model.errors import FeedbenchError


class InstallError(FeedbenchError):
    """The side is well formed, but its environment cannot be built."""
