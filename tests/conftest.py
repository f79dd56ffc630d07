import os
import signal
import sys

import pytest

from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from support.project import Project
from support.training_scripts import ScriptFolder


@pytest.fixture(scope="session")
def side():
    return Side("test", os.environ.get("FEEDBENCH_TEST_PYTHON", sys.executable))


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
