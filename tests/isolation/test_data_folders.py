"""A folder of many files is read without an overlay, and still behaves as any other."""

import pytest

from feedbench.isolation.data_folders import data_folders
from support.systems import CONTAINER_ROOT, NAMESPACES, System, state_of

CHANGES = {
    "write": 'Path("write/0").write_text("new"); assert Path("write/0").read_text() == "new"',
    "rmtree": 'shutil.rmtree("rmtree"); assert not os.path.exists("rmtree")',
    "rm": 'subprocess.run(["rm", "-r", "rm"], check=True); assert not os.path.exists("rm")',
    "find": 'subprocess.run("find find -type f -delete", shell=True, check=True); assert os.listdir("find") == ["sub"]',
    "move": 'shutil.move("move", "moved"); assert len(os.listdir("moved")) == 501',
    "split": 'os.mkdir("held_out"); os.rename("split/0", "held_out/0"); assert not os.path.exists("split/0")',
    "cd": 'subprocess.run("cd cd && touch new", shell=True, check=True); assert os.path.exists("cd/new")',
    "link": 'os.symlink(os.path.abspath("link"), "alias"); Path("alias/new").touch(); os.stat("link/new")',
    "chmod": 'os.fchmod(os.open("chmod/0", os.O_RDONLY), 0o600); assert os.stat("chmod/0").st_mode & 0o777 == 0o600',
}


def fill(folder, files=500):
    (folder / "sub").mkdir(parents=True)
    for name in (*range(files), "sub/deep"):
        (folder / str(name)).touch()


def test_the_smallest_large_folders_are_chosen_and_never_one_that_holds_the_working_folder(home):
    for name, files in {"data/train": 500, "data/test": 500, "classes/a": 300, "classes/b": 300, "logs": 9}.items():
        fill(home / name, files)
    expected = tuple(str(home / name) for name in ("classes", "data/test", "data/train"))
    assert data_folders([str(home)], [str(home)]) == expected


@pytest.mark.tensorflow
@pytest.mark.parametrize("system", [NAMESPACES, CONTAINER_ROOT], ids=str)
def test_each_is_read_directly_until_the_job_changes_it(run_job, system, home):
    for name in (*CHANGES, "read"):
        fill(home / name)
    before, device = state_of(home), home.stat().st_dev
    lines = (f"assert is_direct({name!r})\n{change}" for name, change in CHANGES.items())
    is_direct = f"is_direct = lambda name: os.stat(name).st_dev == {device}\n"
    run_job(system, is_direct + "\n".join(lines) + '\nos.makedirs("read/sub", exist_ok=True)\nassert is_direct("read")')
    assert state_of(home) == before


@pytest.mark.tensorflow
def test_without_seccomp_it_has_an_overlay_from_the_start(run_job, home):
    fill(home / "write")
    run_job(System("namespaces without seccomp", "seccomp", "namespaces"), CHANGES["write"])
    assert (home / "write/0").read_text() == ""
