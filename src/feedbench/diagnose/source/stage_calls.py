"""Finds the calls of a chain in the source."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst

from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import SourceFile, Unpatchable
from feedbench.model.rewrites import Chain
from feedbench.model.stages import Site

_APPLIED = ("assert_cardinality", "copy_to_device")


@dataclass(frozen=True)
class Located:
    file: SourceFile
    node: cst.Call


def stages_of(program: Program, chain: Chain) -> list[Located]:
    """Several calls of one method in one statement are told apart by their order. Raises Unpatchable."""
    groups: defaultdict[tuple[str, cst.Call | None], list[int]] = defaultdict(list)
    for index, call in enumerate(chain.calls):
        around = program.file(program.path(call.site.file)).calls_around(call.site.file, call.site.line)
        groups["apply" if call.kind in _APPLIED else call.kind, next(iter(around), None)].append(index)
    found: dict[int, Located] = {}
    for (method, _), indices in groups.items():
        found |= dict(
            zip(indices, calls_of(program, method, [chain.calls[each].site for each in indices]), strict=True)
        )
    return [found[index] for index in sorted(found)]


def calls_of(program: Program, method: str, sites: Sequence[Site]) -> list[Located]:
    """The sites are in one statement. Raises Unpatchable."""
    site = sites[0]
    file = program.file(program.path(site.file))
    calls = [
        call
        for call in file.calls_around(site.file, site.line)
        if isinstance(call.func, cst.Attribute) and call.func.attr.value == method
    ]
    if len(calls) != len(sites):
        raise Unpatchable(f"the call of {method} at {file.path.name}:{site.line} is ambiguous, or is made in a loop")
    return [Located(file, call) for call in calls]
