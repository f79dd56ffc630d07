"""A cache may gain a job's downloads, and nothing else."""

import os

import pytest

from feedbench.isolation.caches import keep_downloads, kernel_caches
from feedbench.process.pool import WorkerPool
from support.mock_services import web_server
from support.systems import state_of

MODULE = "0123456789" * 4


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def files_in(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


@pytest.fixture
def caches(tmp_path):
    """The real folder, the job's view of it, and a function that keeps the downloads."""
    real = tmp_path / "real"
    variables = {"KERAS_HOME": "keras", "TFDS_DATA_DIR": "tfds", "XDG_CACHE_HOME": "xdg"}
    variables |= {"TFHUB_CACHE_DIR": "hub", "KAGGLEHUB_CACHE": "kaggle"}
    view = tmp_path / "view"
    return real, view / real.relative_to("/"), lambda *used: keep_downloads(str(view), variables, str(real), used)


def test_downloads_are_kept_and_the_jobs_own_files_are_not(caches):
    real, view, keep = caches
    downloads = {
        *("keras/datasets/pets.tgz", "keras/models/weights.h5", f"hub/{MODULE}/saved_model.pb"),
        *("tfds/mnist/3.0.1/dataset_info.json", "tfds/mnist/3.0.1/train.tfrecord"),
        *("xdg/huggingface/hub/models--a--b/blobs/12ab", "xdg/huggingface/hub/models--a--b/refs/main"),
        "xdg/huggingface/datasets/imdb/plain/0.0.0/12ab/dataset_info.json",
    }
    others = {
        *("keras/datasets/pets/val/moved.txt", "tfds/history.csv", "tfds/model/1.0.0/saved_model.pb"),
        *("tfds/cifar/incomplete.A_3.0.2/dataset_info.json", f"hub/{MODULE}.lock", "keras/datasets/half.tgz"),
        *("xdg/huggingface/hub/models--a--b/blobs/34cd.incomplete", "xdg/huggingface/token"),
    }
    write(view, *downloads, *others)
    snapshot = "xdg/huggingface/hub/models--a--b/snapshots/56ef/config.json"
    (view / snapshot).parent.mkdir(parents=True)
    (view / snapshot).symlink_to("../../blobs/12ab")
    keep(str(real / "keras/datasets/half.tgz"))
    assert files_in(real) == {*downloads, snapshot}
    assert os.readlink(real / snapshot) == "../../blobs/12ab"


def test_what_a_cache_holds_is_never_replaced(caches):
    real, view, keep = caches
    write(real, "keras/datasets/pets.tgz", "tfds/mnist/3.0.1/dataset_info.json")
    write(view, "keras/datasets/pets.tgz", "tfds/mnist/3.0.1/dataset_info.json", "tfds/mnist/3.0.1/extra")
    (view / "keras/datasets/pets.tgz").write_text("changed")
    before = state_of(real)
    keep()
    assert state_of(real) == before


def test_a_kaggle_dataset_is_kept_only_as_it_was_downloaded(caches):
    real, view, keep = caches
    write(view, *(f"kaggle/datasets/a/{name}/{part}" for name in ("b", "c") for part in ("versions/1/x", "1.complete")))
    os.utime(view / "kaggle/datasets/a/c/1.complete", (1e9, 1e9))  # Its files have changed since.
    keep()
    assert files_in(real) == {"kaggle/datasets/a/b/versions/1/x", "kaggle/datasets/a/b/1.complete"}


def test_a_kernel_cache_is_writable_only_if_it_holds_nothing_else(tmp_path):
    write(tmp_path, "cuda/index", "cuda/a/b/12ab", "disk/index", "disk/model.keras")
    folders = kernel_caches({"CUDA_CACHE_PATH": f"{tmp_path}/cuda", "TF_JIT_CACHE_DIR": f"{tmp_path}/disk"}, tmp_path)
    assert folders == {"CUDA_CACHE_PATH": f"{tmp_path}/cuda", "TF_JIT_CACHE_DIR": f"{tmp_path}/tf_jit_cache_dir"}


@pytest.mark.tensorflow
def test_a_download_serves_later_workers_even_without_the_network(run_job, system, tmp_path, monkeypatch):
    write(tmp_path, "keras/datasets/old.txt", "xdg/huggingface/token", "tmp/other")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    env = {"KERAS_HOME": str(tmp_path / "keras"), "XDG_CACHE_HOME": str(tmp_path / "xdg")}
    before = state_of(tmp_path / "keras/datasets/old.txt", tmp_path / "xdg/huggingface")
    with web_server() as server, WorkerPool() as pool:
        job = f"""
            import urllib.request
            assert "HF_HOME" not in os.environ and Path(os.environ["XDG_CACHE_HOME"], "huggingface/token").exists()
            file = Path(tf.keras.utils.get_file("new.txt", {server.url + "/new.txt"!r}))
            assert file.read_text() == "data"
            (file.parent / "old.txt").unlink()
            if not (module := Path(tempfile.gettempdir(), "tfhub_modules", {MODULE!r})).exists():
                module.mkdir(parents=True)
                urllib.request.urlretrieve({server.url + "/module"!r}, module / "saved_model.pb")
        """
        run_job(system, job, pool, env, network=True)
        run_job(system, job, pool, env)
    assert server.received == ["/new.txt", "/module"]
    assert files_in(tmp_path / "keras/datasets") == {"old.txt", "new.txt"}
    assert state_of(tmp_path / "keras/datasets/old.txt", tmp_path / "xdg/huggingface") == before
