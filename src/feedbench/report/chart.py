"""A run for github-action-benchmark's `customSmallerIsBetter`, in which every series is worse when it rises."""

import math
from typing import Any

from feedbench.model.reading import Measured
from feedbench.model.runs import Case, Run
from feedbench.report.ranking import method, spread
from feedbench.report.text import plain
from feedbench.report.verdicts import title, verdict_text, word

# The action matches points by name and ignores their unit, so a series keeps its unit whatever its size.
_SERIES = {
    "epoch_s": ("epoch", "s"),
    "first_epoch_s": ("first epoch", "s"),
    "h2d_bytes": ("H2D", "bytes"),
    "gpu_util_percent": ("GPU idle", "%"),
    "peak_rss_bytes": ("peak memory", "bytes"),
    "peak_device_bytes": ("peak device memory", "bytes"),
}
# The action pastes each name into a Markdown table, between backticks.
_INERT = str.maketrans("`|", "'\N{BROKEN BAR}")


def chart_entries(run: Run) -> list[dict[str, Any]]:
    """One entry per case and metric. An absent metric leaves a gap in its series."""
    return [
        _entry(case, name, reading)
        for case in run.cases
        for name in _SERIES
        if isinstance(reading := case.readings.get(name), Measured) and math.isfinite(reading.value)
    ]


def _entry(case: Case, name: str, reading: Measured) -> dict[str, Any]:
    series, unit = _SERIES[name]
    value, extra = reading.value, method(case, name)
    if name == "gpu_util_percent":
        value, extra = max(0.0, 100 - value), f"100% less GPU busy; {extra}"
    if name == "h2d_bytes" and reading.method:
        # Bytes of different methods are never compared.
        series += f" ({reading.method})"
    if verdict := case.verdicts.get(name):
        extra += f"\n{word(verdict.outcome)}: {verdict_text(name, verdict)}"
    entry = {"name": plain(f"{title(case)}: {series}").translate(_INERT), "unit": unit, "value": value, "extra": extra}
    if unit == "s" and (ends := spread(case, name)):
        entry["range"] = f"{ends[0]:.3g} to {ends[1]:.3g}"
    return entry
