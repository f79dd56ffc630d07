import pytest

from support.training_scripts import ScriptFolder


@pytest.fixture
def scripts(tmp_path):
    return ScriptFolder(tmp_path / "mes scripts é")
