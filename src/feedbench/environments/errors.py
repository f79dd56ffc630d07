"""The failure that a bisection may step over."""

from feedbench.model.errors import FeedbenchError


class InstallError(FeedbenchError):
    """The side is well formed, but its environment cannot be built."""
