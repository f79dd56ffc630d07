import os
import signal
import sys

import pytest

from feedbench.core.side import Side
from feedbench.measure.lab import Lab
from support.project import Project


@pytest.fixture(scope="session")
def side():
    return Side("test", os.environ.get("FEEDBENCH_TEST_PYTHON", sys.executable))


@pytest.fixture(scope="session")
def lab():
    with Lab() as lab:
        yield lab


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
