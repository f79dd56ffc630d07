"""Watched jobs: quick ones on a double of PyTorch, and records that are made up from seeded numbers."""

import random
import subprocess
import sys
import textwrap
import time

from feedbench.model.runs import Case
from feedbench.model.watched import Interval
from feedbench.watch.changes import with_changes
from support.project import ROOT

DOUBLES = ROOT / "tests" / "data" / "watch" / "doubles"
WATCH = (sys.executable, "-m", "feedbench", "watch")
_HEAD = """\
import os, signal, sys, time
import torch

def batches(count, seconds=0.0):
    for number in range(count):
        time.sleep(seconds)
        yield number

def train(count, seconds=0.0):
    for _ in torch.loader(batches(count, seconds)):
        torch.autograd.backward()
"""


class Job:
    def __init__(self, project):
        self.project = project
        (project.root / "torch").symlink_to(DOUBLES / "torch")
        self._started = []

    def write(self, source):
        self.project.write("train.py", _HEAD + textwrap.dedent(source))

    def watch(self, source, *options, **keywords):
        self.write(source)
        return self.project.feedbench("watch", *options, "--", sys.executable, "train.py", **keywords)

    def cases(self, source, **keywords):
        done = self.watch(source, "--json", "run.json", **keywords)
        assert done.returncode == 0, done.output
        return self.project.document("run.json")["cases"]

    def start(self, source, *options, env=None):
        self.write(source)
        command, pipe = [*WATCH, *options, "--", sys.executable, "train.py"], subprocess.PIPE
        variables = self.project.env | (env or {})
        process = subprocess.Popen(
            command, cwd=self.project.root, env=variables, stdout=pipe, stderr=pipe, text=True, start_new_session=True
        )
        self._started.append(process)
        return process

    def await_record(self, count=1):
        until = time.monotonic() + 60
        while len(list(self.project.root.glob("reports/watched/*/*-*.json"))) < count:
            assert time.monotonic() < until
            time.sleep(0.05)

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()


def timeline(step_s, held=lambda step: 1e9, buffered=lambda step: 0, intervals=200, seed=0, **parts):
    """`step_s` gives the time of each step, all of which over 2 ms is waiting. Each interval lasts a second."""
    noise, step, made = random.Random(seed), 0, []
    for second in range(1, intervals + 1):
        first, spent_s = step, 0.0
        speed = noise.lognormvariate(0, 0.05)
        while spent_s < 1:
            spent_s, step = spent_s + step_s(step) * speed, step + 1
        made.append(
            Interval(
                second,
                step - first,
                max(0.0, spent_s - 0.002 * (step - first)),
                round(held(step) + noise.gauss(0, 2e6)),
                spent_s,
                stage_s={"Map(decode) at train.py:3": step_s(first), "Batch at train.py:4": 0.001},
                buffered_bytes={"MemoryCache at train.py:5": round(buffered(step))},
                **parts,
            )
        )
    return tuple(made)


def findings(intervals, may_hide_a_cache=False):
    case = with_changes(Case("job", timeline=intervals), may_hide_a_cache)
    return {finding.code: finding.message for finding in case.findings}, case.unchecked
