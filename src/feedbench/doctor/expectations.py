"""The checks of `feedbench doctor`: what each measured value must be, and the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from feedbench.model.reading import Unavailable

Value = float | Unavailable

BUSY_AT_LEAST_PERCENT = 70
IDLE_AT_MOST_PERCENT = 15
"""A desktop on the same GPU keeps it a little busy."""
SCALARS_SHARE = 0.01

_FIX_OTHER_USERS = (
    "something else is using this GPU: find it with nvidia-smi, or choose another with CUDA_VISIBLE_DEVICES"
)
_REPORT = "do not rely on this metric here, and report it with the output of `feedbench doctor`"


@dataclass(frozen=True)
class SelfCheck:
    name: str
    outcome: Literal["right", "wrong", "not-checked"]
    detail: str
    """The observed and expected values, or why nothing was measured."""
    fix: str | None = None


@dataclass(frozen=True)
class Checkup:
    found: Mapping[str, str | Unavailable]
    """By component: tensorflow, device, driver, cupti, nvml, dali, workers."""
    checks: tuple[SelfCheck, ...]

    @property
    def red(self) -> bool:
        return any(check.outcome == "wrong" for check in self.checks)


def absent(name: str, missing: Unavailable) -> SelfCheck:
    return SelfCheck(name, "wrong", missing.reason.removesuffix(f"; {missing.next_step}"), missing.next_step or _REPORT)


def check_bytes(name: str, observed: Value, sent: int) -> SelfCheck:
    if isinstance(observed, Unavailable):
        return absent(name, observed)
    right = sent <= observed <= sent * (1 + SCALARS_SHARE)
    return _check(name, right, f"{observed:,.0f} bytes seen of {sent:,} sent", _REPORT)


def check_busy(name: str, percent: Value) -> SelfCheck:
    if isinstance(percent, Unavailable):
        return absent(name, percent)
    fix = "close other users of the GPU and the CPU, and try again; if it stays low, " + _REPORT
    detail = f"{percent:.0f}% busy; expected at least {BUSY_AT_LEAST_PERCENT}%"
    return _check(name, BUSY_AT_LEAST_PERCENT <= percent <= 100, detail, fix)


def check_idle(name: str, percent: Value) -> SelfCheck:
    if isinstance(percent, Unavailable):
        return absent(name, percent)
    detail = f"{percent:.0f}% busy; expected at most {IDLE_AT_MOST_PERCENT}%"
    return _check(name, percent <= IDLE_AT_MOST_PERCENT, detail, _FIX_OTHER_USERS)


def check_memory(name: str, used_bytes: Value, held_bytes: int) -> SelfCheck:
    """Checks NVML's memory. No verdict depends on its memory or energy, so missing values are not an error."""
    if isinstance(used_bytes, Unavailable):
        return SelfCheck(name, "not-checked", used_bytes.reason)
    detail = f"{used_bytes / 1e6:,.0f} MB in use, while TensorFlow holds {held_bytes / 1e6:,.0f} MB"
    return _check(name, used_bytes >= held_bytes, detail, "NVML may be watching another GPU; " + _REPORT)


def check_power(name: str, busy_w: Value, idle_w: Value) -> SelfCheck:
    if isinstance(busy_w, Unavailable):
        return SelfCheck(name, "not-checked", busy_w.reason)
    if isinstance(idle_w, Unavailable):
        return SelfCheck(name, "not-checked", idle_w.reason)
    return _check(name, busy_w > idle_w, f"{busy_w:.0f} W when busy, {idle_w:.0f} W when idle", _FIX_OTHER_USERS)


def _check(name: str, right: bool, detail: str, fix: str) -> SelfCheck:
    return SelfCheck(name, "right", detail) if right else SelfCheck(name, "wrong", detail, fix)
