"""Commands that start a job, and jobs that are too large or have too many processes."""

import shutil
from dataclasses import replace

import pytest

from feedbench.measure.prepared import prepare
from feedbench.measure.request import pipeline_from
from feedbench.process.worker_handle import WorkerError
from support.launched import WORKER_PYTHON

pytestmark = pytest.mark.tensorflow


def test_a_job_does_not_find_tensorflow_imported_before_it_imports_it(pool, side, tmp_path):
    (tmp_path / "train.py").write_text(
        "import importlib, sys\nassert 'tensorflow' not in sys.modules\ntf = importlib.import_module('tensorflow')\n"
        "model = tf.keras.Sequential([tf.keras.layers.Dense(1)])\nmodel.compile('sgd', 'mse')\n"
        "model.fit(tf.ones((64, 2)), tf.ones((64, 1)))"
    )
    with pool.sharing_a_worker():
        assert prepare(pool, side, pipeline_from(str(tmp_path / "train.py"), base=tmp_path)).scan.examples == 64


def test_a_shell_script_is_run_until_one_of_its_processes_trains(pool, side, scripts):
    scripts.write("import os\ncompiled().fit(dataset(int(os.environ['ROWS'])))")
    (scripts.path / "run.sh").write_text(
        'export ROWS=64\n"$1" -c pass\n"$1" -u train.py\ntouch traces/after\nrm -r results'
    )
    before = scripts.hashes()
    pipeline = pipeline_from(
        None, base=scripts.path, command=["sh", "run.sh", WORKER_PYTHON], writable=[scripts.path / "traces"]
    )
    with pool.sharing_a_worker():
        scan = prepare(pool, side, replace(pipeline, cwd=str(scripts.path)), seeded=True).scan
    assert (scan.examples, scan.found.calls.measured.source) == (64, "train.py:5")
    assert scripts.hashes() == before and scripts.traces("after") == 0


def test_a_command_that_trains_nothing_is_refused(pool, side, tmp_path):
    with pytest.raises(WorkerError, match="exited with status 3 before any Python process trained"):
        prepare(pool, side, pipeline_from(None, base=tmp_path, command=["sh", "-c", "exit 3"]))


def test_a_pipeline_of_500_stages_is_measured(pool, side, scripts):
    source = "rows = dataset().cache()\nfor _ in range(500):\n    rows = rows.take(99)\ncompiled().fit(rows)"
    found = scripts.examine(pool, side, scripts.write(source))
    assert found.case.value("examples") == 320 and "more than 300 stages" in found.case.unchecked["frozen-shuffle"]


def test_a_pipeline_of_more_than_1000_stages_is_refused(pool, side, scripts):
    source = "rows = dataset()\nfor _ in range(1001):\n    rows = rows.take(99)\ncompiled().fit(rows)"
    with pytest.raises(WorkerError, match="more than 1,000 stages"):
        scripts.examine(pool, side, scripts.write(source))


def test_a_launcher_of_several_ranks_is_refused(pool, side, scripts):
    scripts.write("compiled().fit(dataset())")
    command = ["sh", "-c", 'RANK=0 WORLD_SIZE=2 "$0" train.py', WORKER_PYTHON]
    with pytest.raises(WorkerError, match="starts 2 ranks"):
        prepare(pool, side, replace(pipeline_from(None, base=scripts.path, command=command), cwd=str(scripts.path)))


def test_a_job_that_would_wait_for_other_workers_is_refused(pool, side, scripts):
    source = """
import json, os
cluster = {"worker": ["localhost:0", "localhost:0"]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
tf.distribute.MultiWorkerMirroredStrategy()
"""
    with pytest.raises(WorkerError, match="feedbench watch"):
        scripts.examine(pool, side, scripts.write(source))


def test_feed_measures_a_command(project, scripts):
    scripts.write("compiled().fit(dataset())")
    test = f"def test_job(feed):\n    feed(command=[{WORKER_PYTHON!r}, 'scripts/train.py'], name='job')"
    shutil.copytree(scripts.path, project.root / "scripts", dirs_exist_ok=True)
    project.write("test_job.py", test)
    done = project.pytest("test_job.py", "--feedbench-processes=1", "--feedbench-budget=1ms", "--benchmark-autosave")
    assert done.returncode == 0, done.output
    assert project.cases()["job"]["readings"]["examples"]["value"] == 320
