"""How the modules in `benchmarks/` declare their cases. Private: users' pipelines go through `feed`."""

import math
import runpy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pytest

from feedbench.measure.request import Request
from feedbench.model import runs
from feedbench.model.layout import suite_root
from feedbench.model.pipeline import Pipeline, Target

Sizes = Mapping[str, int]


class _Feed(Protocol):
    """The part of the `feed` fixture that a built-in case uses."""

    _suite: runs.Suite

    def _submit(self, request: Request) -> object: ...


@dataclass(frozen=True)
class CaseSpec:
    name: str
    """`strategy/loop`."""
    question: str
    input: str | None = None
    """The input function, if not named after the strategy. `module:function` names one in another module."""
    model: str = "model"
    endless: bool = False
    arrays: bool = False
    replicas: bool = False
    xla: bool = False
    steps_per_execution: int | None = None
    needs: tuple[str, ...] = ()
    shows_images: bool = False
    """Whether the report shows a grid of its samples."""


@dataclass(frozen=True)
class Workload:
    name: str
    smoke: Sizes = field(repr=False)
    quick: Sizes = field(repr=False)
    full: Sizes = field(repr=False)
    whole_batches: bool = False
    """Rounds the examples up to whole batches per device, because DALI never gives a short batch."""

    def cases(self, *cases: CaseSpec) -> pytest.MarkDecorator:
        bound = [BuiltInCase(self, case) for case in cases]
        return pytest.mark.parametrize("case", bound, ids=[case.id for case in bound])

    def figures(self, suite: runs.Suite) -> dict[str, int]:
        figures = dict(getattr(self, suite.size))
        # Every device needs a batch of its own.
        figures["examples"] = max(round(figures["examples"] * suite.scale), figures["batch"] * max(2, suite.devices))
        if self.whole_batches:
            figures["examples"] += -figures["examples"] % (figures["batch"] * suite.devices)
        return figures


@dataclass(frozen=True)
class BuiltInCase:
    workload: Workload
    case: CaseSpec

    @property
    def id(self) -> str:
        return f"{self.workload.name}/{self.case.name}"

    def measure(self, feed: _Feed) -> None:
        feed._submit(self.request(feed._suite))

    def request(self, suite: runs.Suite) -> Request:
        case, size = self.case, self.workload.figures(suite)
        strategy, loop = case.name.split("/")
        options: dict[str, Any] = {"xla": case.xla, "steps_per_execution": case.steps_per_execution}
        pipeline = Pipeline(
            input=self._target(case.input or strategy),
            model=self._target(case.model),
            loop=loop,
            steps=math.ceil(size["examples"] / size["batch"]) if case.endless else None,
            batch_size=size["batch"] if case.arrays else None,
            params={"size": size},
            model_params={"size": size} | {name: value for name, value in options.items() if value},
            cwd=str(Path.cwd()),
            import_paths=(str(suite_root()),),
            replicas=case.replicas,
            read_budget_s=None,
            access=None,
        )
        return Request(
            runs.Case(self.id, group=self.workload.name, question=case.question),
            pipeline,
            built_in=True,
            examples=size["examples"],
            needs=case.needs,
            shows_images=case.shows_images,
        )

    def _target(self, name: str) -> Target:
        module, _, function = name.rpartition(":")
        return Target(f"fixtures.{module or self.workload.name}", function)


def built_in_cases() -> list[BuiltInCase]:
    """The built-in cases, in the order in which pytest runs them."""
    modules = [runpy.run_path(str(path)) for path in sorted((suite_root() / "benchmarks").glob("test_*.py"))]
    tests = [value for module in modules for name, value in module.items() if name.startswith("test_")]
    return [case for test in tests for mark in test.pytestmark if mark.name == "parametrize" for case in mark.args[1]]
