"""Real uv against a folder of tiny wheels that stand in for TensorFlow. Nothing here uses the network."""

import json
import os
import platform
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from feedbench.cli import main
from feedbench.environments import cache, newest
from feedbench.environments.build import build_side, validate
from feedbench.environments.index import index_variables
from feedbench.environments.rebuild import side_from_record
from feedbench.environments.releases import releases_between
from feedbench.model.errors import FeedbenchError, InstallError
from feedbench.model.runs import Software
from support.wheels import wheel

OTHER_MINOR = 12 if sys.version_info.minor != 12 else 11
WAITS = """
import os, pathlib, time
if flag := os.environ.get("STALL_FLAG"):
    pathlib.Path(flag).touch()
    time.sleep(30)
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for name in ("tensorflow", "tensorflow-cpu"):
        for version in ("2.15.0", "2.15.1", "2.16.0rc0", "2.16.1", "2.16.2"):
            wheel(folder, name, version, requires=["keras>=3", "nvidia-cudnn; extra == 'and-cuda'"], code=WAITS)
        wheel(folder, name, "2.17.0", code="raise ImportError('libfoo.so is missing')")
        wheel(folder, name, "2.18.0", tag=f"cp3{OTHER_MINOR}-none-any", python=f">=3.{OTHER_MINOR}")
        wheel(folder, name, "2.19.0")
    for minor in ("2.15", "2.16"):
        wheel(folder, "tf-keras", f"{minor}.0", requires=[f"tensorflow=={minor}.*"])
    for name, version in [("keras", "3.3.3"), ("keras", "3.9.0"), ("pillow", "10.0"), ("nvidia-cudnn", "9.0")]:
        wheel(folder, name, version)
    wheel(folder, "pytest", "9.0")
    wheel(folder, "text-nightly", "1.0", requires=["tf-nightly"])
    for name in ("tf-nightly", "tensorflow-cpu-aws"):
        wheel(folder, name, "2.15.1", module="tensorflow/__init__.py")
    (folder / "dali_plugin-1.0.tar.gz").write_bytes(b"a source archive, which must never be opened")
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = [{json.dumps(str(folder))}]\n")
    return folder


@pytest.fixture(autouse=True)
def offline(index, folder, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "TF_USE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FEEDBENCH_CACHE", str(folder / "caché dir"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(index / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(index.parent / "uv-cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")


def build(text, say=print, **options):
    return build_side(text, python=sys.executable, cwd=Path.cwd(), say=say, **options)


def rebuild(packages, python_version=None, commit=None, local=(), say=print):
    before = Software({"python": python_version or platform.python_version()}, packages, commit, local=local)
    now = Software(packages={"tensorflow-cpu": "2.19.0"})
    return side_from_record(before, now, python=sys.executable, cwd=Path.cwd(), gpu=False, say=say)


def installed(side):
    folders = Path(side.python).parents[1].glob("lib/*/site-packages/*.dist-info")
    return sorted(
        folder.stem.replace("tensorflow_cpu", "tensorflow") for folder in folders if "pytest" not in folder.name
    )


def cached_folders():
    return [path.name for path in cache.folder().glob("*") if path.is_dir()]


def test_a_minor_version_is_its_newest_patch_compiled_and_then_cached(monkeypatch):
    side = build("2.15")

    assert installed(side) == ["keras-3.9.0", "tensorflow-2.15.1"]
    assert list(Path(side.python).parents[1].glob("lib/*/site-packages/keras/__pycache__/*.pyc"))
    assert build(side.python).python == side.python
    monkeypatch.setenv("UV_CONFIG_FILE", "no-such-file")
    assert build("2.15", say=pytest.fail) == side


def test_a_new_patch_is_noticed_and_an_index_that_is_down_changes_nothing(folder, index, monkeypatch):
    monkeypatch.setattr(newest, "TRUSTED_S", 0)
    build("2.19")
    wheel(folder, "tensorflow-cpu", "2.19.1")
    (folder / "later.toml").write_text(f"no-index = true\nfind-links = {json.dumps([str(index), str(folder)])}\n")
    monkeypatch.setenv("UV_CONFIG_FILE", "later.toml")
    said = []

    assert installed(build("2.19")) == ["tensorflow-2.19.1"]
    monkeypatch.setenv("UV_CONFIG_FILE", "no-such-file")
    assert installed(build("2.19", say=said.append)) == ["tensorflow-2.19.1"]
    assert "it stays 2.19.1" in said[0]


def test_a_wheel_that_was_built_again_is_installed_again(folder):
    def answer(code):
        wheel(folder, "mine", "1.0", code=code)
        side = build("2.19.0", extra=["mine-1.0-py3-none-any.whl"])
        return subprocess.check_output([side.python, "-I", "-c", "import mine"], text=True)

    assert (answer("print('old')"), answer("print('newer')")) == ("old\n", "newer\n")


def test_a_test_module_can_be_imported_on_a_side():
    assert subprocess.run([build("2.15").python, "-I", "-c", "import pytest"]).returncode == 0


def test_a_requirements_file_from_windows_is_read():
    Path("needs.txt").write_text("pillow \\\n  ==10.0\n", "utf-16", newline="\r\n")

    assert "pillow-10.0" in installed(build("2.19", extra=["needs.txt"]))


def test_a_gpu_gets_the_cuda_libraries():
    assert "nvidia_cudnn-9.0" in installed(build("2.15", gpu=True))


def test_tf_keras_matches_tensorflow_and_brings_no_second_one():
    side = build("2.15 tf_keras")

    assert installed(side) == ["keras-3.9.0", "tensorflow-2.15.1", "tf_keras-2.15.0"]
    assert side.env == (("TF_USE_LEGACY_KERAS", "1"),)


@pytest.mark.parametrize(("line", "others"), [("text-nightly", ["text_nightly-1.0"]), ("tensorflow-cpu-aws", [])])
def test_a_projects_requirements_bring_no_second_tensorflow(line, others):
    assert installed(build("2.19", extra=[line])) == ["tensorflow-2.19.0", *others]


def test_the_side_beats_the_pins_of_a_requirements_file_and_an_edit_is_noticed():
    Path("base.txt").write_text("pillow  # images\n")
    Path("pins.txt").write_text("pillow==10.0\n")
    Path("my needs.txt").write_text("tensorflow==2.19.0\nkeras==3.9.0\n-r base.txt\n-c pins.txt\n")

    side = build("2.16 keras==3.3.3", extra=["my needs.txt"])
    Path("base.txt").write_text("")

    assert installed(side) == ["keras-3.3.3", "pillow-10.0", "tensorflow-2.16.2"]
    assert "pillow-10.0" not in installed(build("2.16 keras==3.3.3", extra=["my needs.txt"]))


@pytest.mark.parametrize("extra", ["absent.txt", "--no-index", "pillow\n--no-index", "loop.txt"])
def test_a_bad_extra_requirement_is_refused(extra):
    Path("loop.txt").write_text("-r loop.txt")

    with pytest.raises(FeedbenchError, match="requirements file"):
        build("2.15", extra=[extra])


def test_a_release_gets_a_python_that_it_has_wheels_for():
    said = []
    try:
        build("2.18", say=said.append)
    except InstallError as error:
        assert f"needs Python 3.{OTHER_MINOR}" in str(error)

    assert f"2.18.0 on Python 3.{OTHER_MINOR}" in said[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2.99", r"no tensorflow.*==2\.99\.\*.*newest release is 2\.19\.0"),
        ("2.15 keras==1.0", "cannot all be met"),
        ("2.17", "does not import .*libfoo.so is missing"),
    ],
)
def test_a_failed_install_names_its_cause_and_leaves_nothing(text, message):
    with pytest.raises(InstallError, match=message):
        build(text)

    assert cached_folders() == []


def test_two_jobs_at_once_build_once():
    said = []
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda text: build(text, say=said.append), ["2.15", "2.15"])

    assert first == second
    assert sum(line.startswith("built") for line in said) == 1


@pytest.mark.parametrize(("ending", "left"), [(signal.SIGINT, 0), (signal.SIGKILL, 1)])
def test_an_interrupted_build_is_never_used(ending, left, tmp_path):
    flag = tmp_path / "importing"
    script = (
        "import pathlib, signal; from feedbench.environments.build import build_side;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "build_side('2.15', python='', cwd=pathlib.Path.cwd(), say=print)"
    )
    variables = {**os.environ, "STALL_FLAG": str(flag)}
    with subprocess.Popen([sys.executable, "-c", script], env=variables, start_new_session=True) as job:
        while not flag.exists():
            assert job.poll() is None
            time.sleep(0.02)
        assert main(["envs", "clear"]) == 2
        os.killpg(job.pid, ending)

    assert (cache.entries(), len(cached_folders())) == ([], left)
    assert "tensorflow-2.15.1" in installed(build("2.15"))
    assert len(cached_folders()) == 1


def test_an_environment_whose_python_is_gone_is_rebuilt():
    python = Path(build("2.19").python)
    python.unlink()
    python.symlink_to("uninstalled")

    assert Path(build("2.19").python).exists()


def test_a_cache_that_cannot_be_written_is_an_error(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("FEEDBENCH_CACHE", "file")

    with pytest.raises(FeedbenchError, match="set FEEDBENCH_CACHE"):
        build("2.15")


def test_a_python_must_run_and_have_tensorflow():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "empty"], check=True)
    Path("shim").write_text("#!/bin/sh\nexit 127\n")
    Path("shim").chmod(0o755)

    with pytest.raises(FeedbenchError, match="has no TensorFlow"):
        validate("empty")
    with pytest.raises(FeedbenchError, match="does not run as a Python"):
        validate("./shim")


def test_a_variable_runs_on_the_default_python():
    side = build("env:A=b")

    assert (side.python, side.env) == (sys.executable, (("A", "b"),))


def test_a_stored_run_is_rebuilt_from_wheels_and_says_each_time_what_it_lacks():
    packages = {"tensorflow-cpu": "2.15.0", "tensorflow": "2.15.0", "Keras": "3.3.3", "dali-plugin": "1.0", "uv": "9"}
    said = []

    side = rebuild(packages)

    assert installed(side) == ["keras-3.3.3", "tensorflow-2.15.0"]
    assert rebuild(packages, say=said.append) == side
    assert "lacks dali-plugin==1.0 " in said[0]


def test_the_index_is_never_asked_for_a_package_that_did_not_come_from_it():
    packages = {"tensorflow-cpu": "2.15.0", "keras": "3.3.3", "pillow": "10.0"}

    assert installed(rebuild(packages, local=("pillow",))) == ["keras-3.3.3", "tensorflow-2.15.0"]
    with pytest.raises(InstallError, match="keras did not come from a package index"):
        rebuild(packages, local=("keras",))


@pytest.mark.parametrize(
    ("packages", "message"),
    [
        ({"tensorflow-cpu": "2.15.0", "keras": "3.0.0"}, "no wheel of keras==3.0.0"),
        ({"keras": "3.3.3"}, "did not come from a package index"),
        ({"tensorflow-cpu": "2.15.0", "tensorflow": "2.19.0"}, "different versions"),
    ],
)
def test_a_stored_run_is_not_rebuilt_as_something_else(packages, message):
    with pytest.raises(InstallError, match=message):
        rebuild(packages)


@pytest.mark.parametrize(
    "record",
    [
        {"packages": {"--no-index": "1"}},
        {"packages": {"./local": "1"}},
        {"packages": {"keras": "3.3.3\n--no-index"}},
        {"packages": {"keras": "3.3.3; os_name == 'posix'"}},
        {"packages": {"keras": "3.*"}},
        {"packages": {"keras": "3+x.tar.gz"}},
        {"packages": {"keras": 3}},
        {"python_version": "/bin/sh"},
        {"commit": "main"},
    ],
)
def test_only_names_versions_and_a_hash_are_taken_from_a_stored_run(record):
    with pytest.raises(FeedbenchError, match="the saved run gives"):
        rebuild(**{**record, "packages": {"tensorflow": "2.15.0", **record.get("packages", {})}})

    assert cached_folders() == []


def test_releases_are_the_finals_between_the_ends_whatever_python_they_need():
    assert releases_between("2.15", "2.19") == ["2.15", "2.16.1", "2.16.2", "2.17.0", "2.18.0", "2.19"]
    assert releases_between("2.15.0", "2.16") == ["2.15.0", "2.15.1", "2.16.1", "2.16"]


def test_without_an_index_the_minor_versions_stand_in(monkeypatch):
    monkeypatch.setenv("UV_CONFIG_FILE", "no-such-file")

    assert releases_between("2.15.1", "2.18") == ["2.15.1", "2.16", "2.17", "2.18"]


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("2.19", "2.15", "not older"),
        ("2.15.1", "2.15", "same release"),
        ("2.15", "2.99", "no TensorFlow 2.99"),
        ("main", "2.15", "not a TensorFlow version"),
    ],
)
def test_releases_that_span_nothing_are_refused(good, bad, message):
    with pytest.raises(FeedbenchError, match=message):
        releases_between(good, bad)


def test_the_index_of_pip_is_used_unless_uv_has_one(monkeypatch, tmp_path):
    Path("pip.conf").write_text("[install]\nindex-url = file:///mirror\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("UV_CONFIG_FILE")

    assert index_variables(tmp_path) == {"UV_DEFAULT_INDEX": "file:///mirror"}
    Path("uv.toml").write_text('[[index]]\nurl = "file:///other"\n')
    assert index_variables(tmp_path) == {}


def test_envs_lists_and_clears_only_what_feedbench_made(capsys):
    build("2.15")
    build("2.19")
    (cache.folder() / "mine-0123456789").mkdir()

    assert main(["envs", "--json", "envs.json"]) == 0
    assert "2.15: TensorFlow 2.15.1, Python 3." in capsys.readouterr().out
    old, new = (entry["name"] for entry in json.loads(Path("envs.json").read_text())["entries"])
    assert main(["envs", "clear", old, "mine-0123456789"]) == 2
    assert main(["envs", "clear", ".."]) == 2
    assert main(["envs", "clear", old]) == 0
    assert sorted(cached_folders()) == ["mine-0123456789", new]
    assert main(["envs", "clear"]) == 0
    assert cached_folders() == ["mine-0123456789"]
