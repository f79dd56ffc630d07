"""The data files of the built-in workloads."""

import runpy
import time
from concurrent.futures import ThreadPoolExecutor

from support.project import ROOT


def test_workers_that_ask_at_the_same_time_share_one_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_SCRATCH", str(tmp_path))
    written_once, writes = runpy.run_path(str(ROOT / "fixtures" / "files.py"))["written_once"], []

    def write(folder):
        writes.append(folder)
        time.sleep(0.2)
        (folder / "data").write_text("whole")

    with ThreadPoolExecutor(3) as threads:
        folders = list(threads.map(lambda _: written_once("set", 5, write), range(3)))

    assert len(writes) == 1
    assert [(folder / "data").read_text() for folder in folders] == ["whole"] * 3
