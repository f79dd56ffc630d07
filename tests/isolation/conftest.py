import functools
import textwrap
from dataclasses import replace

import pytest

from feedbench.measure.prepared import prepare
from feedbench.measure.request import pipeline_from
from support.systems import LANDLOCK, NAMESPACES


@pytest.fixture(scope="session")
def side_on(tmp_path_factory, side):
    return functools.cache(lambda system: system.side(tmp_path_factory.mktemp("system"), side.python))


@pytest.fixture(params=[NAMESPACES, LANDLOCK], ids=str)
def system(request):
    return request.param


@pytest.fixture
def home(tmp_path):
    """The job's working folder."""
    (folder := tmp_path / "mon projet, é: 1").mkdir()
    return folder


@pytest.fixture
def run_job(pool, side_on, home, tmp_path):
    """Runs source as the top level of a function target's module, and returns the job's warnings."""

    def run(system, source, pool=pool, env=None, **options):
        (file := tmp_path / "job.py").write_text(
            "import os, shutil, socket, subprocess, sys, tempfile\nfrom pathlib import Path\nimport tensorflow as tf\n"
            f"{textwrap.dedent(source)}\ndef data():\n    return tf.data.Dataset.range(4).batch(2)\n"
        )
        pipeline = replace(pipeline_from(f"{file}:data", base=home, **options), cwd=str(home))
        side = replace(side_on(system), env=tuple((env or {}).items()))
        return prepare(pool, side, pipeline, seeded=True).scan.notes

    return run
