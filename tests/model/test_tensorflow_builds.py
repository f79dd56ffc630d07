"""Which distributions count as two TensorFlows. The layouts are those of the published wheels."""

import os
import sys

import pytest

from feedbench.model.tensorflow_builds import installed_builds
from support.wheels import unpack

CONFLICT = (
    "tensorflow 2.22.0 and tensorflow-cpu 2.19.0 are installed in the same folder, where they overwrite each other's "
    "files. Run `pip uninstall tensorflow tensorflow-cpu`, then install only one of them."
)


@pytest.fixture
def builds_in(monkeypatch):
    def names(*folders):
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "tensorflow", raising=False)
            patch.setattr(sys, "path", [*map(str, folders), *sys.path])
            return [build.name for build in installed_builds()]

    return names


@pytest.mark.parametrize(
    ("empty", "real", "version"),
    [
        ("tensorflow", "tensorflow-cpu-aws", "2.15.1"),
        ("tensorflow", "tensorflow-intel", "2.15.1"),
        ("tensorflow", "tensorflow-macos", "2.15.0"),
        ("tensorflow-macos", "tensorflow", "2.16.2"),
    ],
)
def test_a_wheel_that_only_requires_another_build_is_no_build(builds_in, tmp_path, empty, real, version):
    unpack(tmp_path, empty, version, module="", requires=[real])
    unpack(tmp_path, real, version)

    assert builds_in(tmp_path) == [real]


def test_builds_that_are_shadowed_from_another_folder_do_not_count(builds_in, tmp_path):
    unpack(tmp_path / "venv", "tensorflow-cpu", "2.19.0")
    unpack(tmp_path / "system", "tensorflow", "2.22.0")
    unpack(tmp_path / "system", "a-vendors-build", "2.22.0")

    assert builds_in(tmp_path / "venv", tmp_path / "system") == ["tensorflow-cpu"]
    assert builds_in(tmp_path / "system", tmp_path / "venv") == ["a-vendors-build", "tensorflow"]


def test_plugins_and_damaged_packages_are_no_builds(builds_in, tmp_path):
    unpack(tmp_path, "tensorflow", "2.22.0")
    unpack(tmp_path, "plugin", "1.0", module="plugin/tensorflow/__init__.py")
    unpack(tmp_path, "damaged", "1.0", module="")
    (tmp_path / "damaged-1.0.dist-info/RECORD").write_bytes(b"\xff")

    assert builds_in(tmp_path) == ["tensorflow"]


@pytest.mark.parametrize(
    ("command", "status"), [(("pytest", "test_input.py"), 4), (("feedbench", "diagnose", "train.py"), 2)]
)
def test_two_builds_are_named_before_either_is_imported(project, tmp_path, command, status):
    unpack(tmp_path / "packages", "tensorflow-cpu", "2.19.0")
    unpack(tmp_path / "packages", "tensorflow", "2.22.0", code="raise ImportError('undefined symbol')")
    project.write("train.py", "def train_input(): ...")
    project.write("test_input.py", "def test_input(feed): feed('train.py:train_input')")
    path = os.pathsep.join(filter(None, [str(tmp_path / "packages"), project.env.get("PYTHONPATH")]))

    done = project.run(sys.executable, "-m", *command, env={"PYTHONPATH": path})

    assert done.returncode == status, done.output
    assert CONFLICT in " ".join(done.output.split())
    assert "Traceback" not in done.output
