"""install.py with real pip and real uv, against a folder of tiny wheels. Nothing here uses the network."""

import shutil
import subprocess
import sys
import venv
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from support.project import ROOT, Project
from support.wheels import unpack, wheel

tomllib = pytest.importorskip("tomllib")
REQUIRES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
NAMES = {Requirement(line).name for line in REQUIRES}
BACKEND = """
import os, shutil
def build_wheel(folder, *settings, **more):
    return os.path.basename(shutil.copy({!r}, folder))
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """The newest SciPy needs NumPy 2, and the newest jinja2 needs a newer package that Keras depends on."""
    folder = tmp_path_factory.mktemp("index")
    for requirement in map(Requirement, REQUIRES):
        oldest = next(bound.version for bound in requirement.specifier if bound.operator == ">=")
        wheel(folder, requirement.name, oldest)
    wheel(folder, "numpy", "2.3")
    wheel(folder, "rich", "14")
    wheel(folder, "scipy", "90", requires=["numpy>=2"])
    wheel(folder, "jinja2", "90", requires=["rich>=14"])
    wheel(folder, "tensorflow", "2.22.0")
    built = wheel(tmp_path_factory.mktemp("built"), "feedbench", "0.1.0", requires=REQUIRES)
    wheel(folder, "hatchling", "90", module="hatchling/build.py", code=BACKEND.format(str(built)))
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{folder}']\n")
    return folder


@pytest.fixture(scope="module")
def folder_of_pip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pip")
    venv.create(folder, with_pip=True, symlinks=True)
    return next(folder.glob("lib/*/site-packages"))


class Environment(Project):
    def __init__(self, root, index):
        super().__init__(root)
        venv.create(root / "venv", symlinks=True)
        self.packages = next(root.glob("venv/lib/*/site-packages"))
        self.env = {name: value for name, value in self.env.items() if not name.startswith(("PIP_", "UV_", "PYTHON"))}
        self.env |= {"PIP_CONFIG_FILE": "/dev/null", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}
        self.env |= {"UV_CONFIG_FILE": str(index / "uv.toml"), "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
        self.env |= {"PIP_NO_CACHE_DIR": "1", "PATH": str(Path(find_uv_bin()).parent)}

    def add(self, name, version, **options):
        unpack(self.packages, name, version, module=options.pop("module", None), **options)

    def add_tensorflow(self, name, version):
        unpack(self.packages, name, version, requires=["numpy (<2)", "Keras>=2"], code=f"# {name}")
        self.add("numpy", "1.26")
        self.add("keras", "2.15", requires=["rich"])
        self.add("rich", "13")

    def versions(self):
        return {package.name: package.version for package in distributions(path=[str(self.packages)])}

    def install(self):
        return self.run(self.root / "venv/bin/python", ROOT / "install.py")

    def refusal(self):
        """What install.py says when it fails. It must have changed nothing."""
        before, done = self.versions(), self.install()
        assert (done.returncode, self.versions()) == (2, before), done.output
        assert "Traceback" not in done.output
        return done.stderr.splitlines()[-1]


@pytest.fixture
def environment(tmp_path, index):
    return Environment(tmp_path / "mon projet é", index)


@pytest.fixture(params=["pip", "uv"])
def installer(request, environment):
    if request.param == "pip":
        (environment.packages / "pip.pth").write_text(str(request.getfixturevalue("folder_of_pip")))
        environment.env["PATH"] = ""


@pytest.mark.usefixtures("installer")
@pytest.mark.parametrize(("name", "version"), [("tensorflow-cpu", "2.15.1"), ("tf_nightly", "2.23.0.dev20260101")])
def test_a_projects_tensorflow_and_what_it_depends_on_stay_as_they_are(environment, name, version):
    environment.add_tensorflow(name, version)
    before = environment.versions()

    done = environment.install()

    assert done.stdout == f"Installed feedbench beside {name} {version}.\n", done.output
    after = environment.versions()
    assert before.items() <= after.items()
    assert after.keys() == before.keys() | {"feedbench"} | NAMES - {"tensorflow"}
    assert (environment.packages / "tensorflow/__init__.py").read_text().endswith(f"# {name}")


@pytest.mark.usefixtures("installer")
def test_a_python_without_tensorflow_gets_the_newest(environment):
    (environment.packages / "tensorflow/left by an uninstallation").mkdir(parents=True)

    done = environment.install()

    assert done.returncode == 0, done.output
    assert {"feedbench": "0.1.0", "tensorflow": "2.22.0", "scipy": "90"}.items() <= environment.versions().items()


def test_a_tensorflow_without_metadata_stays_and_so_does_its_numpy(environment):
    environment.add_tensorflow("tensorflow", "2.15.1")
    shutil.rmtree(environment.packages / "tensorflow-2.15.1.dist-info")

    done = environment.install()

    assert "Installed feedbench beside the TensorFlow in " in done.stdout, done.output
    assert (environment.versions().get("tensorflow"), environment.versions()["numpy"]) == (None, "1.26")


@pytest.mark.usefixtures("installer")
def test_a_requirement_of_tensorflow_that_is_too_old_for_feedbench_is_not_upgraded(environment):
    environment.add_tensorflow("tensorflow-cpu", "2.15.1")
    environment.add("protobuf", "3.20.3")

    assert "could not be installed beside tensorflow-cpu 2.15.1" in environment.refusal()


def test_a_tensorflow_that_is_too_old_is_not_upgraded(environment):
    environment.add_tensorflow("tensorflow", "2.9.3")

    assert "needs TensorFlow 2.15 or later, and this Python has tensorflow 2.9.3" in environment.refusal()


def test_two_builds_are_refused(environment):
    environment.add_tensorflow("tensorflow-cpu", "2.19.0")
    environment.add_tensorflow("tensorflow", "2.22.0")

    assert "tensorflow 2.22.0 and tensorflow-cpu 2.19.0 are installed in the same folder" in environment.refusal()


def test_a_build_that_lost_its_files_with_another_one_is_not_covered_up(environment):
    environment.add_tensorflow("tensorflow-cpu", "2.19.0")
    (environment.packages / "tensorflow/__init__.py").unlink()

    assert "tensorflow-cpu 2.19.0 is installed, but its files are missing" in environment.refusal()


def test_a_python_without_an_installer_is_told_so(environment):
    environment.env["PATH"] = ""

    assert "has no pip, and there is no uv" in environment.refusal()


def test_an_old_python_is_told_so():
    code = f"import runpy, sys; sys.version_info = (3, 9); runpy.run_path({str(ROOT / 'install.py')!r})"

    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (1, "error: feedbench needs Python 3.10 or later.\n")
