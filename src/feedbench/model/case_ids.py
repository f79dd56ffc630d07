"""The masked form of a case's or test's id, which is stored where the id itself may hold a secret.

Ids are matched by their masked forms, so it does not matter which form a saved run has.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping

from feedbench.model.runs import Case

BUILT_IN = "feedbench:"
"""The prefix of the built-in suite's test ids, wherever it is installed."""
MASK = re.compile(r"hidden-[0-9a-f]{12}")
_PARAMETRISED = re.compile(r"([^\[]*\[)(.*)(\](?:::benchmark)?)", re.DOTALL)


def free_part(case_id: str) -> str:
    """The part that may be made from values: the parameters of a test, or the whole of a `name=`."""
    return _parts(case_id)[1]


def masked(case_id: str) -> str:
    """Replaces the free part with a digest of it. A masked id stays as it is."""
    before, free, after = _parts(case_id)
    if not free or MASK.fullmatch(free):
        return case_id
    return f"{before}hidden-{hashlib.sha256(free.encode(errors='surrogatepass')).hexdigest()[:12]}{after}"


def _parts(case_id: str) -> tuple[str, str, str]:
    if ".py::" not in case_id.partition("[")[0]:
        return "", case_id, ""
    match = _PARAMETRISED.fullmatch(case_id)
    return (match[1], match[2], match[3]) if match else (case_id, "", "")


class CasesById(Mapping[str, Case]):
    """Finds a case by either form of its id. Of two cases with one id, the later is kept."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases = {masked(case.id): case for case in cases}

    def __getitem__(self, case_id: str) -> Case:
        return self._cases[masked(case_id)]

    def __iter__(self) -> Iterator[str]:
        return (case.id for case in self._cases.values())

    def __len__(self) -> int:
        return len(self._cases)
