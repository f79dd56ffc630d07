"""The pytest plugin. It loads in every run of its environment, so it imports little until a test asks for `feed`."""

from typing import TYPE_CHECKING

import pytest

from feedbench.plugin import options
from feedbench.plugin.lazy_plugin import LazyPlugin
from feedbench.plugin.pytest_benchmark_compat import CompareFail, PytestBenchmarkAdapter
from feedbench.plugin.slots import Slots

if TYPE_CHECKING:
    from feedbench.plugin.feed import Feed

_PLUGIN = pytest.StashKey[LazyPlugin]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_to(parser)
    pluginmanager.register(CompareFail(parser), CompareFail.NAME)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.stash[_PLUGIN] = LazyPlugin(config, PytestBenchmarkAdapter(config))
    config.pluginmanager.register(config.stash[_PLUGIN], "feedbench.lazy")
    config.pluginmanager.register(Slots(), "feedbench.slots")


@pytest.fixture
def feed(request: pytest.FixtureRequest) -> "Feed":
    """Measures an input pipeline in fresh processes, and judges it against its baseline.

    result = feed("pipelines.py:train_input", model="pipelines.py:build_model")
    """
    return request.config.stash[_PLUGIN].runner().feed_for(request.node)
