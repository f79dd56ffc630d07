"""Parses the finding codes given to `--fail-on`."""

import difflib
from collections.abc import Iterable

from feedbench.model.errors import FeedbenchError
from feedbench.model.findings import ADVICE, FAULTS

_GROUPS = {"fault": FAULTS, "faults": FAULTS, "advice": ADVICE}


def parse_codes(texts: Iterable[str], where: str) -> frozenset[str]:
    """Parses lists separated by commas or spaces. `faults` and `advice` expand to all codes of that kind."""
    codes: set[str] = set()
    for word in (word for text in texts for word in text.replace(",", " ").split()):
        code = word.lower().replace("_", "-")
        if code not in (*FAULTS, *ADVICE, *_GROUPS):
            close = difflib.get_close_matches(code, (*FAULTS, *ADVICE, "faults"), n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Use faults, advice, or {', '.join(FAULTS + ADVICE)}."
            raise FeedbenchError(f"{where}: there is no finding {word!r}. {hint}")
        codes.update(_GROUPS.get(code, (code,)))
    return frozenset(codes)
