import contextlib
import os
import signal
import sys

import pytest

from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from support import warm_servers
from support.project import Project
from support.training_scripts import ScriptFolder

WORKER_PYTHON = os.environ.get("FEEDBENCH_TEST_PYTHON", sys.executable)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        stack = contextlib.ExitStack()
        stack.enter_context(warm_servers.for_this_run([sys.executable, WORKER_PYTHON]))
        config.add_cleanup(stack.close)
    warm_servers.use()


def pytest_itemcollected(item):
    """Tests that share a module's fixture go to one xdist worker, so that the fixture is built once."""
    if any(definitions[-1].scope == "module" for definitions in item._fixtureinfo.name2fixturedefs.values()):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def side():
    return Side("test", WORKER_PYTHON)


@pytest.fixture(scope="session")
def pool():
    with WorkerPool() as pool:
        yield pool


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "mon projet é")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, for calling `feedbench.cli.main`, which takes over SIGTERM."""
    monkeypatch.chdir(tmp_path)
    before = signal.getsignal(signal.SIGTERM)
    yield tmp_path
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def seeded(project):
    return project.use_seeded_workers()


@pytest.fixture
def scripts(tmp_path):
    return ScriptFolder(tmp_path / "mes scripts é")
