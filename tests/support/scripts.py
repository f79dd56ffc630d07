"""Runs a script from tests/data that imports the workloads, and gives the JSON that it prints last."""

import json
import os
import subprocess

from support.project import ROOT


def run_script(name, side, scratch, *arguments):
    paths = os.pathsep.join([str(ROOT), str(ROOT / "src")])
    variables = {"PYTHONPATH": paths, "FEEDBENCH_SCRATCH": str(scratch), "TMPDIR": str(scratch)}
    done = subprocess.run(
        [side.python, ROOT / "tests" / "data" / name, *arguments],
        cwd=scratch,
        env=os.environ | variables | {"CUDA_VISIBLE_DEVICES": "-1"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
