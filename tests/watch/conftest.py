import pytest

from support.watching import Job


@pytest.fixture
def job(project):
    job = Job(project)
    yield job
    job.close()
