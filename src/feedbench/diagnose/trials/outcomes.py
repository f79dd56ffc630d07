"""What has become of each fix so far. A later outcome replaces an earlier one."""

import contextlib
import logging
from collections.abc import Iterator

from feedbench.diagnose.rewrites.fix import Fix
from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.model.findings import Remedy

_log = logging.getLogger(__name__)


class Outcomes:
    def __init__(self) -> None:
        self.by_name: dict[str, Refusal | tuple[Fix, Remedy]] = {}

    def measured(self, fix: Fix, remedy: Remedy) -> None:
        self.by_name[fix.name] = fix, remedy
        _log.debug("%s: %.2fx as fast in training", fix.name, remedy.speedup)

    def refuse(self, name: str, refusal: Refusal, replaces: bool = True) -> None:
        """Without `replaces`, the refusal counts only for a fix that has no outcome yet."""
        if replaces or name not in self.by_name:
            self.by_name[name] = refusal
            _log.debug("%s: %s, because %s", name, "refused" if refusal.applies else "skipped", refusal.reason)

    @contextlib.contextmanager
    def refusing(self, name: str, replaces: bool = True) -> Iterator[None]:
        """A Refusal ends the block, and becomes the outcome."""
        try:
            yield
        except Refusal as refusal:
            self.refuse(name, refusal, replaces)
