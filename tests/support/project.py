"""A user's project in a temporary folder, in which pytest and feedbench run in processes of their own."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from support.forked import run_module

ROOT = Path(__file__).resolve().parents[2]


class Project:
    def __init__(self, root):
        self.root = root
        self.scratch = root.with_name(root.name + "-tmp")
        root.mkdir(parents=True)
        self.scratch.mkdir()
        self.write("pytest.ini", "[pytest]\n")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "GITHUB_"))}
        self.env |= {"TMPDIR": str(self.scratch), "COLUMNS": "100"}
        self._of_a_fork = self.env | {"PYTHONPATH": str(ROOT / "tests")}

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def add_known_pipelines(self):
        shutil.copy(ROOT / "tests" / "data" / "pipelines.py", self.root)

    def use_seeded_workers(self):
        """Tests then call `feed("seeded.py:input")`: see support/simulation.py."""
        self.env |= {"PYTEST_PLUGINS": "support.simulation", "PYTHONPATH": str(ROOT / "tests")}
        self.write("tests/seeded.py", "")
        return self

    def pytest(self, *args, **options):
        return self._module("pytest", "-p", "no:cacheprovider", *args, **options)

    def feedbench(self, *args, **options):
        return self._module("feedbench", *args, **options)

    def _module(self, module, *args, env=None, cwd=None, timeout=600, **options):
        """The imports would take most of the time, so a fork saves them."""
        changed = (name for name, value in (self.env | (env or {})).items() if self._of_a_fork.get(name) != value)
        sets_up_python = any(name.startswith(("PYTHON", "LC_", "LANG", "LD_")) for name in changed)
        if sets_up_python or options:
            return self.run(sys.executable, "-m", module, *args, env=env, cwd=cwd, timeout=timeout, **options)
        done = run_module(module, list(map(str, args)), cwd or self.root, self.env | (env or {}), timeout)
        done.output = done.stdout + done.stderr
        return done

    def run(self, *command, env=None, cwd=None, timeout=600, encoding="utf-8"):
        """The result's `output` holds both streams."""
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.root,
            env=self.env | (env or {}),
            capture_output=True,
            encoding=encoding,
            timeout=timeout,
            check=False,
        )
        done.output = done.stdout + done.stderr
        return done

    def document(self, name="reports/latest.json"):
        return json.loads((self.root / name).read_text())

    def cases(self, name="reports/latest.json"):
        return {case["id"]: case for case in self.document(name)["cases"]}

    def baseline_ids(self, store="reports"):
        baselines = [json.loads(path.read_text()) for path in (self.root / store).glob("baselines/*--*.json")]
        return [case["id"] for each in baselines for case in (*each["cases"], *each.get("benchmark_cases", ()))]


def closing_line(done):
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("Compared "))
    return line
