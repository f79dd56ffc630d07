"""Status 1 means a regression, so no error may end with it or with a traceback."""

import sys

import pytest

from feedbench.cli import main
from feedbench.store.store import Store
from support.machine import Machine, run_of

PEAK_MEMORY = """
import re, sys
from feedbench.cli import main
status = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


@pytest.mark.parametrize("command", [("compare", "1", "2"), ("accept", "2", "--prune"), ("merge", "new.json")])
def test_a_name_that_the_locale_cannot_show_is_escaped(project, command):
    store, machine = Store(project.root / "reports"), Machine(0, run_mood=0, process_mood=0)
    cases = machine.case("数据管道"), machine.case("图像")
    store.accept(store.save(run_of(0, *cases), "old"))
    store.save(run_of(1, cases[0]), "new")
    project.feedbench("report", "2", "--json=new.json")

    done = project.feedbench(*command, env={"PYTHONIOENCODING": "latin-1"}, encoding="latin-1")

    assert (done.returncode, done.stderr) == (0, "")
    assert "\\u56fe\\u50cf" in done.stdout


@pytest.mark.parametrize("table", ["tool.pytest.ini_options", "tool.pytest"])
@pytest.mark.parametrize("value", ["[15]", "15", '{time = "15%"}', '[["time=15%"]]'])
def test_limits_of_the_wrong_type_are_a_usage_error(seeded, table, value):
    (seeded.root / "pytest.ini").unlink()
    seeded.write("pyproject.toml", f"[{table}]\nfeedbench_limits = {value}")
    seeded.write("tests/test_feed.py", 'def test_one(feed): feed("seeded.py:input")')
    done = seeded.pytest("--benchmark-compare")
    if table == "tool.pytest" and pytest.version_tuple < (9,):
        pytest.skip("pytest reads this table from version 9 on")
    assert (done.returncode, "Traceback" in done.output) == (4, False), done.output
    assert "feedbench_limits" in done.output


@pytest.mark.parametrize(("start", "end"), [("[", "[]]"), ('{"rows": [', "[]]}")])
def test_a_large_file_that_is_no_run_is_refused_without_parsing_it(project, start, end):
    with (project.root / "big.json").open("w") as file:
        file.writelines([start, *["[]," * 1_000_000] * 40, end])

    done = project.run(sys.executable, "-c", PEAK_MEMORY, "accept", "big.json")

    assert done.returncode == 2
    assert "big.json is not a run of feedbench" in done.stderr
    assert int(done.stdout) < 120_000


def test_a_fault_in_a_command_has_a_status_of_its_own(folder, monkeypatch, capsys):
    monkeypatch.setattr(Store, "load", lambda self, name: {}[name])
    assert main(["accept"]) == 3
    (line,) = capsys.readouterr().err.splitlines()
    assert "failed unexpectedly" in line
    assert "KeyError: 'latest'" in line


@pytest.mark.parametrize("workers", [(), ("-n", "1")])
def test_a_fault_while_measuring_has_a_status_of_its_own(seeded, workers):
    seeded.write("tests/test_feed.py", 'def test_one(feed): feed("seeded.py:input", params={"bug": True})')
    done = seeded.pytest("--benchmark-compare", *workers)
    assert (done.returncode, "Traceback" in done.output) == (3, False), done.output
    assert "ZeroDivisionError: a fault in feedbench" in done.output
    assert seeded.feedbench("nightly", "tests").returncode == 2


def test_a_fault_while_printing_has_a_status_of_its_own(seeded):
    seeded.write("conftest.py", "from feedbench.report import terminal\nterminal.summary = None")
    seeded.write("tests/test_feed.py", 'def test_one(feed): feed("seeded.py:input")')
    done = seeded.pytest("--benchmark-compare")
    assert (done.returncode, "Traceback" in done.output) == (3, False), done.output
