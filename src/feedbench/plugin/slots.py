"""Numbers xdist's workers from 0, so that a crashed worker's replacement gets its share of the machine."""

import itertools
from typing import Any

import pytest

SLOT = "feedbench_slot"


class Slots:
    def __init__(self) -> None:
        self._taken: dict[Any, int] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        free = next(slot for slot in itertools.count() if slot not in self._taken.values())
        node.workerinput[SLOT] = self._taken[node] = free

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._taken.pop(node, None)
