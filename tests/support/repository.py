"""A user's project in git, for comparisons between commits."""

import json
import os
import sys
from pathlib import Path

from support.project import Project

TEST = "tests/test_feed.py::test_input"


class Repository(Project):
    def __init__(self, root):
        super().__init__(root)
        self._log = root.with_name(root.name + "-interleaved.log")
        self.env = {name: value for name, value in self.env.items() if not name.startswith("CI_MERGE_REQUEST_")}
        self.env |= {"FEEDBENCH_CACHE": f"{root}-cache", "SEEDED_LOG": str(self._log)}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"
        self.write(".gitignore", "reports\n__pycache__\n.benchmarks\n*.json\n*.md\n")
        self.git("init", "--initial-branch=main")

    def use_seeded_sides(self):
        """One test, whose pipeline is steered by tests/seeded.py: see support/simulated_jobs.py."""
        self.use_seeded_workers()
        self.write("tests/test_feed.py", 'def test_input(feed): feed("seeded.py:input")')
        self.commit("start")
        return self

    def git(self, *arguments, cwd=None):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        done = self.run("git", *identity, *arguments, cwd=cwd)
        assert done.returncode == 0, done.output
        return done.stdout.strip()

    def commit(self, message, pipeline=None):
        if pipeline is not None:
            self.write("tests/seeded.py", pipeline)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def merge_as_github(self, branch):
        """Merges `branch` into main under refs/pull/7/merge, and leaves main as it is."""
        self.git("checkout", "--detach", "main")
        self.git("merge", "--no-ff", "--no-edit", branch)
        self.git("update-ref", "refs/pull/7/merge", "HEAD")
        return self.git("rev-parse", "HEAD")

    def shallow_checkout(self, ref, depth=1):
        """A new folder that has only `ref`, as a CI job gets it."""
        folder = self.root.with_name(f"checkout {len(list(self.root.parent.iterdir()))}")
        self.git("init", folder)
        self.git("remote", "add", "origin", self.root.as_uri(), cwd=folder)
        self.git("fetch", f"--depth={depth}", "origin", f"{ref}:refs/remotes/pull/7", cwd=folder)
        self.git("checkout", "--detach", "refs/remotes/pull/7", cwd=folder)
        return folder

    def interleaved(self):
        """The simulated seconds at which each round ended, in runs that had a side besides the working tree."""
        workers = map(json.loads, self._log.read_text().splitlines() if self._log.exists() else ())
        return [worker["ended_s"] for worker in workers if worker["side"] not in ("today", "working tree")]
