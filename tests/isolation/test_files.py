"""A job sees its own changes to files, and nobody else does."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from feedbench.measure.prepared import prepare
from feedbench.measure.request import pipeline_from
from feedbench.process.pool import WorkerPool
from feedbench.process.server_handle import IsolationRefused, Server
from feedbench.process.worker_handle import WorkerError
from support.systems import CONTAINER_ROOT, LANDLOCK, NAMESPACES, NEITHER, System, state_of

pytestmark = pytest.mark.tensorflow

CHANGES = """
import os, shutil, sqlite3
from pathlib import Path

results = Path({results!r})
assert len(list(results.rglob("*.index"))) == 1
with open(results / "train.log", "a") as file:
    file.write(", and more")
assert (results / "train.log").read_text() == "the earlier train.log, and more"
os.rename(results / "history.csv", results / "old.csv")
assert not (results / "history.csv").exists() and (results / "old.csv").read_text() == "the earlier history.csv"
shutil.rmtree(results / "backup")
tf.io.gfile.rmtree(str(results / "logs"))
assert not {{"backup", "logs"}} & set(os.listdir(results))
sqlite3.connect(results / "runs.db").execute("create table runs (loss)")
np.save(results / "predictions.npy", np.ones(3))
assert np.load(results / "predictions.npy").sum() == 3

saved = tf.Variable(7.0)
prefix = tf.train.Checkpoint(value=saved).save(str(results / "checkpoints/ckpt"))
saved.assign(0)
tf.train.Checkpoint(value=saved).restore(str(results / "checkpoints/ckpt-1"))
assert float(saved) == 7

with tf.io.TFRecordWriter(str(results / "made.tfrecord")) as writer:
    writer.write(b"record")
assert len(list(tf.data.TFRecordDataset(str(results / "made.tfrecord")))) == 1
compiled().fit(dataset())
"""


@pytest.fixture
def logs(home):
    (home / "logs/run").mkdir(parents=True)
    (home / "logs/train.log").write_text("earlier")
    (home / "logs/run/events").write_text("earlier")
    return home / "logs"


@pytest.mark.versions
@pytest.mark.parametrize("absolute", [False, True], ids=["relative paths", "absolute paths"])
def test_each_kind_of_change_by_a_script_stays_private(pool, side_on, system, scripts, absolute):
    name = scripts.write(CHANGES.format(results=str(scripts.path / "results") if absolute else "results"))
    before = state_of(scripts.path / "results")
    prepare(pool, side_on(system), scripts.pipeline(name), seeded=True)
    assert state_of(scripts.path / "results") == before


def test_a_child_program_has_the_private_view_too(run_job, system, home, logs):
    before = state_of(home)
    job = f"""
        command = "echo more >> logs/train.log; rm logs/run/events; chmod 700 logs; touch logs/run; cd logs; mkdir new"
        subprocess.run(["sh", "-ec", command], check=True)
        for logs in (Path("logs"), Path({str(logs)!r})):
            assert (logs / "train.log").read_text() == "earliermore\\n" and logs.stat().st_mode & 0o777 == 0o700
            assert sorted(os.listdir(logs)) == ["new", "run", "train.log"] and not os.listdir(logs / "run")
    """
    run_job(system, job)
    assert state_of(home) == before


@pytest.mark.parametrize(
    "command",
    ["echo more >> FILE", "rm -f FILE", "chmod 600 FILE", "chown $(id -u) FILE", "touch FILE", "mv FILE moved"],
)
def test_without_namespaces_a_change_that_cannot_be_private_fails_the_job_even_if_it_is_ignored(
    run_job, home, logs, command
):
    before, file = state_of(home), str(logs / "train.log")
    job = f"""subprocess.run(["sh", "-c", {command.replace("FILE", '"$0"')!r}, {file!r}])"""
    with pytest.raises(WorkerError, match="--writable") as error:
        run_job(LANDLOCK, job)
    assert f"the job tried to change {file}, and feedbench refused" in str(error.value)
    run_job(NAMESPACES, job)
    assert state_of(home) == before


def test_a_call_that_would_also_fail_alone_does_not_fail_the_job(run_job, system, logs):
    command = 'mkdir -p "$0/run" && rm -f "$0/absent" && echo > /dev/null && echo > /dev/stdout'
    run_job(system, f"subprocess.run(['sh', '-c', {command!r}, {str(logs)!r}], check=True)")


def test_shared_memory_keeps_what_it_had_and_gains_nothing(run_job, system):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as staged:
        Path(staged, "data").write_text("staged")
        before = state_of(Path(staged))
        job = f"""
            import multiprocessing
            from multiprocessing import shared_memory
            assert Path({staged!r}, "data").read_text() == "staged"
            shutil.rmtree({staged!r})
            assert not os.path.exists({staged!r})
            subprocess.run(["mkdir", {staged + "-new"!r}], check=True)
            Path({staged + "-new"!r}, "data").write_text("new")
            lock, block = multiprocessing.Lock(), shared_memory.SharedMemory(create=True, size=10)
        """
        run_job(system, job)
        assert state_of(Path(staged)) == before and not os.path.exists(staged + "-new")


def test_the_job_finds_the_users_temporary_files_and_leaves_none(run_job, system):
    with tempfile.NamedTemporaryFile() as prepared:
        job = f"""
            assert Path(tempfile.gettempdir(), {Path(prepared.name).name!r}).exists()
            Path(tempfile.gettempdir(), {Path(prepared.name).name + "-new"!r}).write_text("new")
        """
        run_job(system, job)
        assert not os.path.exists(prepared.name + "-new")


def test_a_link_leads_to_the_same_private_copy_as_its_target(run_job, system, home, logs):
    (home / "absolute").symlink_to(logs)
    (home / "relative").symlink_to("logs")
    before = state_of(home)
    job = f"""
        os.symlink({str(logs)!r}, "own")
        for link in ("absolute", "relative", "own"):
            Path(link, link).write_text(link)
            assert Path(link).is_symlink() and Path("logs", link).read_text() == link
        assert not Path("logs/train.log").is_symlink()
    """
    run_job(system, job)
    assert state_of(home) == before


def test_a_write_to_a_url_is_read_back_from_a_private_copy(run_job, system):
    job = """
        tf.io.gfile.makedirs("unknown://bucket/run")
        with tf.io.gfile.GFile("unknown://bucket/run/notes", "w") as file:
            file.write("private")
        assert tf.io.gfile.GFile("unknown://bucket/run/notes").read() == "private"
    """
    run_job(system, job, network=True)


def test_only_a_writable_folder_really_changes(run_job, system, home, logs):
    job = 'subprocess.run("echo new > cache/made; echo new > logs/train.log", shell=True, check=True)'
    run_job(system, job, writable=[home / "cache"])
    assert (home / "cache/made").read_text() == "new\n" and (logs / "train.log").read_text() == "earlier"


def test_a_writable_folder_that_cannot_be_made_is_an_error(run_job, logs):
    with pytest.raises(WorkerError, match=r"cannot make the writable folder .*train\.log: File exists"):
        run_job(NAMESPACES, "", writable=[logs / "train.log"])


@pytest.mark.parametrize("options", [{"writable": ["."]}, {"isolation": False}], ids=["writable", "no isolation"])
def test_a_patched_script_never_replaces_the_real_one(pool, side, scripts, monkeypatch, options):
    monkeypatch.chdir(scripts.path)
    file = scripts.path / scripts.write("raise ValueError('the original ran')")
    original = file.read_text()
    patched = original.replace("raise ValueError('the original ran')", "compiled().fit(dataset())")
    pipeline = replace(pipeline_from(file, base=scripts.path, **options), patched={str(file): patched})
    prepare(pool, side, pipeline, seeded=True)
    assert file.read_text() == original


def test_the_job_keeps_its_user_its_rights_and_its_devices(run_job, side_on, home):
    job = f"""
        assert (os.getuid(), os.getgid(), os.getcwd()) == {(os.getuid(), os.getgid(), str(home))!r}
        assert sorted(os.listdir("/dev")) == {sorted(os.listdir("/dev"))!r}
        os.write(os.open("/dev/null", os.O_RDWR), b"usable")
        os.openpty()
        assert not int(Path("/proc/self/status").read_text().split("CapEff:")[1].split()[0], 16) >> 21 & 1
    """
    run_job(CONTAINER_ROOT, job)


def test_an_unprivileged_overlay_explains_that_it_cannot_rename_a_folder(run_job, logs):
    with pytest.raises(WorkerError, match=r"cross-device link.* Use shutil\.move"):
        run_job(CONTAINER_ROOT, 'os.rename("logs", "old")')


def test_a_mount_within_the_project_is_covered_and_so_is_the_folder_around_it(run_job, home, logs):
    (home / "data").mkdir()
    (home / "data/a").write_text("earlier")
    (home / "history.csv").write_text("earlier")
    (home / "many").mkdir()
    for number in range(300):
        (home / f"many/{number}").touch()
    for large in (home / "logs/large", *(home.parent / f"unrelated {number}" for number in range(40))):
        large.touch()
        os.truncate(large, 25 * 2**20)  # Only two such files are copied, and the job's own must be one.
    before = state_of(home)
    job = """
        shutil.rmtree("logs")
        for name in ("data/a", "history.csv", "many/0", "new"):
            Path(name).write_text("private")
        assert sorted(os.listdir()) == ["data", "history.csv", "many", "new"] and len(os.listdir("many")) == 300
    """
    (alias := home.parent / "alias").symlink_to(home / "data")  # A restriction's name cannot hold a comma.
    run_job(System("a mount", f"mount={alias},no-admin", "namespaces"), job)
    assert state_of(home) == before


def test_a_spawned_worker_is_isolated_before_tensorflow_starts_threads(run_job, home, logs, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_START", "spawn")
    before = state_of(home)
    with WorkerPool() as pool:
        run_job(CONTAINER_ROOT, f'subprocess.run(["rm", "-r", {str(logs)!r}], check=True)', pool)
    assert state_of(home) == before


def test_with_neither_namespaces_nor_landlock_a_job_runs_only_on_request(run_job, logs):
    with pytest.raises(WorkerError, match=r"the job was not run.*unshare: .*Landlock: .*--no-isolation"):
        run_job(NEITHER, 'shutil.rmtree("logs")')
    assert logs.exists()
    run_job(NEITHER, 'shutil.rmtree("logs")', isolation=False)
    assert not logs.exists()


def test_landlock_is_not_enough_without_seccomp_and_neither_is_no_isolation_without_the_network(run_job):
    system = System("no seccomp", "namespaces,seccomp", None)
    with pytest.raises(WorkerError, match=r"seccomp: .*--no-isolation"):
        run_job(system, "")
    with pytest.raises(WorkerError, match=r"cannot keep it off the network .*--network"):
        run_job(system, "", isolation=False)
    run_job(system, "", isolation=False, network=True)


@pytest.mark.parametrize("absolute", [False, True], ids=["a relative path", "an absolute path"])
def test_a_writable_folder_can_be_removed_and_made_again(run_job, system, logs, absolute):
    job = f"""
        shutil.rmtree(out := {str(logs) if absolute else "logs"!r})
        os.makedirs(out)
        Path(out, "new").write_text("new")
    """
    run_job(system, job, writable=[logs])
    assert os.listdir(logs) == ["new"]


def test_what_a_job_keeps_in_a_writable_folder_holds_after_the_run(run_job, system, home, logs):
    (home / "history.csv").write_text("earlier")
    before = state_of(logs, home / "history.csv")
    job = """
        shutil.move("history.csv", "kept/history.csv")
        shutil.move("logs/run", "kept/run")
        os.symlink(os.path.abspath("logs/train.log"), "kept/link")
        Path("kept/files.txt").write_text(os.path.abspath("logs/train.log"))
    """
    run_job(system, job, writable=[kept := home / "kept"])
    assert [path.name for path in kept.rglob("*") if path.is_symlink()] == ["link"]
    assert os.readlink(kept / "link") == (kept / "files.txt").read_text() == str(logs / "train.log")
    assert (kept / "history.csv").read_text() == (kept / "run/events").read_text() == "earlier"
    assert state_of(logs, home / "history.csv") == before


def test_a_program_cannot_copy_the_links_of_a_mirror_into_a_writable_folder(run_job, home, logs):
    with pytest.raises(WorkerError, match=r"tried to change .*kept/logs, and feedbench refused"):
        run_job(LANDLOCK, 'os.system("cp -r logs kept/logs")', writable=[home / "kept"])
    assert os.listdir(home / "kept") == []


def test_a_rename_into_a_writable_folder_says_what_works(run_job, system, home, logs):
    with pytest.raises(WorkerError, match=r"into or out of a writable folder.* Use shutil\.move"):
        run_job(system, 'os.rename("logs/train.log", "kept/train.log")', writable=[home / "kept"])


def test_a_tilde_in_a_writable_folder_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert pipeline_from("json:loads", base=tmp_path, writable=["~/kept"]).access.writable == (f"{tmp_path}/kept",)


@pytest.mark.versions
def test_imports_numpy_and_loaders_read_what_the_job_has_written(run_job, system, home):
    (home / "settings.py").write_text("RATE = 1")
    (home / "table.txt").write_text("1")
    before = state_of(home)
    job = f"""
        import importlib, numpy as np
        here = {str(home)!r}
        Path("settings.py").write_text("RATE = 20")
        Path("generated.py").write_text("RATE = 3")
        importlib.invalidate_caches()
        import generated, settings
        assert (settings.RATE, generated.RATE) == (20, 3)
        np.savetxt(f"{{here}}/table.txt", [5])
        assert np.loadtxt(f"{{here}}/table.txt") == 5 and len(tf.io.matching_files(f"{{here}}/*.py")) == 2
        model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
        model.save(saved := f"{{here}}/model" + ".keras" * hasattr(tf.keras, "ops"))
        tf.keras.models.load_model(saved)
        tf.train.Checkpoint(value=tf.Variable(1)).write(f"{{here}}/checkpoint")
        assert tf.train.list_variables(f"{{here}}/checkpoint")
    """
    run_job(system, job)
    assert state_of(home) == before


def test_an_error_that_the_mirror_may_have_caused_says_so(run_job, home):
    job = f'Path("new").touch(); subprocess.run(["test", "-e", {str(home / "new")!r}], check=True)'
    with pytest.raises(WorkerError, match="works in a mirror of links"):
        run_job(LANDLOCK, job)


def test_a_variable_that_the_job_has_set_is_in_its_output_and_not_in_its_error(run_job):
    with pytest.raises(WorkerError) as error:
        run_job(NAMESPACES, 'os.environ["DB"] = "quokka"[::-1]\nraise ValueError(os.environ["DB"] + " is refused")')
    assert error.value.summary == "ValueError: <hidden> is refused" and "akkouq is refused" in error.value.log


def test_a_run_never_changes_its_method_midway(run_job, monkeypatch):
    def refuse(*_):
        raise IsolationRefused("no room for a mount")

    with WorkerPool() as pool:
        run_job(NAMESPACES, "", pool)
        monkeypatch.setattr(Server, "_supervise", refuse)
        with pytest.raises(WorkerError, match="could not be isolated as before: no room for a mount"):
            run_job(NAMESPACES, "", pool)


def test_landlock_is_not_enough_if_the_guard_cannot_read_the_paths_of_calls(run_job, logs, monkeypatch):
    monkeypatch.setattr("feedbench.process.server_handle._can_read_memory", lambda pid: False)
    with WorkerPool() as pool, pytest.raises(WorkerError, match=r"may not read the memory.*--no-isolation"):
        run_job(LANDLOCK, 'shutil.rmtree("logs")', pool)
    assert logs.exists()
