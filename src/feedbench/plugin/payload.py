"""What the runner plugin sends to the reporter plugin, as JSON on a test's report."""

from dataclasses import dataclass
from typing import Any

from feedbench.model.codec import Decoders
from feedbench.store.secret_values import Secrets


@dataclass(frozen=True)
class RunOpening:
    """Sent once by each process. It has neither a header nor an error where benchmarks are skipped."""

    tests: int
    header: Any = None
    """A result document without cases."""
    error: str | None = None


@dataclass(frozen=True)
class MeasuredTest:
    test: str
    cases: tuple[Any, ...]
    """As in a result document."""
    feeds: bool
    failed_only_by_verdicts: bool
    unexpected_error: bool
    secrets: Secrets
    """Only those that `cases` show already, since other plugins write reports to files."""


@dataclass(frozen=True)
class ReportPayload:
    opening: RunOpening | None = None
    measured: MeasuredTest | None = None


def payload_of(report: object) -> ReportPayload:
    return _DECODE(getattr(report, "feedbench", {}))


_DECODE = Decoders({}, {}, {}).of(ReportPayload)
