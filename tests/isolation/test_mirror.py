"""The parent's side of a mirror, and the clock that leaves its work out."""

import os
import time

import pytest

from feedbench.isolation.mirror import Mirror
from feedbench.isolation.mirror_state import real_entry
from feedbench.isolation.plan import Plan
from feedbench.isolation.removal import REAL_ENTRIES, remove, remove_scratch
from feedbench.isolation.shared_clock import SharedClock
from support.systems import state_of


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "worker").mkdir()
    return Mirror(Plan("landlock", str(tmp_path / "worker"), (str(tmp_path / "worker"),), False, str(tmp_path)))


def test_the_workers_clock_stands_still_while_the_parent_makes_links(mirror, tmp_path, home, monkeypatch):
    for number in range(20):
        (home / str(number)).touch()
    seconds, link = [100.0], os.symlink
    monkeypatch.setattr(time, "perf_counter", lambda: seconds[0])
    clock, seen = SharedClock(str(tmp_path / "worker")), set()

    def slow_link(*arguments):
        seconds[0] += 1
        seen.add(clock.now())
        link(*arguments)

    monkeypatch.setattr(os, "symlink", slow_link)
    mirror.resolve(f"{mirror.root}{home}/checkpoint", os.getpid(), follow=True)
    assert seconds[0] > 120 and seen == {100.0}
    seconds[0] += 3
    assert clock.now() == 103


def test_a_loop_of_links_is_an_error(mirror, home):
    (home / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="Too many levels"):
        mirror.resolve(f"{mirror.root}{home}/loop/file", os.getpid(), follow=True)


def test_removing_a_mirror_opens_its_locked_folders_and_follows_no_link(mirror, tmp_path, home):
    (home / "data").mkdir(mode=0o500)
    before = state_of(home)
    assert real_entry(mirror.resolve(f"{mirror.root}{home}/data", os.getpid(), follow=True)) == str(home / "data")
    os.chmod(f"{mirror.root}{home}", 0)
    remove(tmp_path / "worker")
    assert not (tmp_path / "worker").exists() and state_of(home) == before


def test_what_a_job_has_really_made_goes_with_the_scratch_folder(tmp_path, home):
    """The fork server does this if its parent is killed."""
    (worker := tmp_path / "scratch/worker-1").mkdir(parents=True)
    (worker / REAL_ENTRIES).write_bytes(os.fsencode(home) + b"\0")
    remove_scratch(tmp_path / "scratch")
    assert list(tmp_path.iterdir()) == []
