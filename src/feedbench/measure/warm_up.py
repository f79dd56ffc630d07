"""Decides whether later processes need a whole first epoch, which can take as long as all their timed steps."""

import logging
from collections.abc import Sequence

from feedbench.measure.measurement import Measurement
from feedbench.measure.timing.samples import is_scaled
from feedbench.measure.timing.timed_process import WINDOW_S, TimedProcess

_log = logging.getLogger(__name__)

_SHORTEST_EPOCH_S = 2 * WINDOW_S
"""A shorter epoch always gets a whole warm-up."""
_ONE_OFF_SHARE = 0.03
"""Of an epoch. A longer step that only the first epoch has, as when XLA compiles again, needs a whole warm-up."""
_MAY_STORE = ("cache", "snapshot", "interleave", "flat_map")
"""The last two build datasets of their own, whose stages cannot be seen."""


def shorten_warm_ups(measurements: Sequence[Measurement]) -> None:
    """Applies to all sides or to none, so that their processes stay alike."""
    if all(map(_first_steps_suffice, measurements)):
        _log.debug("this round warms up on the first steps only, since no side keeps anything from its first epoch")
        for measurement in measurements:
            measurement.pace.known_epoch = measurement.timers[-1].turns[-1][-1]


def _first_steps_suffice(measurement: Measurement) -> bool:
    """Python code may keep what it loaded in the first epoch, and any stateful function may hold Python code."""
    scan = measurement.prepared.scan
    keeps_nothing = scan.kind == "arrays" or (
        bool(scan.nodes) and not any(node.python or node.stateful or node.kind in _MAY_STORE for node in scan.nodes)
    )
    return keeps_nothing and not scan.works_between_epochs and any(map(_is_warm_early, measurement.timers))


def _is_warm_early(timer: TimedProcess) -> bool:
    first, later = timer.first, timer.turns[-1][-1]
    if is_scaled(timer) or not (first.ended and first.steady_steps) or later.seconds < _SHORTEST_EPOCH_S:
        return False
    return first.slowest_s - later.slowest_s < _ONE_OFF_SHARE * later.seconds
