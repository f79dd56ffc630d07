"""Each kind of loop is measured where it runs, and nothing after it runs."""

import shutil
from dataclasses import replace

import pytest

from feedbench.diagnose.output.summary import summary
from feedbench.measure.prepared import prepare
from feedbench.measure.request import pipeline_from
from feedbench.model.reading import Unavailable
from feedbench.process.worker_handle import WorkerError
from support.diagnosed import examine
from support.fixing import Fixing
from support.launched import LAUNCH, LAUNCHES, WORKER_PYTHON, skip_without
from support.watching import DOUBLES

pytestmark = pytest.mark.tensorflow

LOAD_S = 0.02
OLDEST = pytest.mark.versions
STEP = """
weights = tf.Variable(tf.ones((WIDTH, 1)))
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((x @ weights - y) ** 2)
    weights.assign_sub(0.01 * tape.gradient(loss, weights))
"""


@pytest.fixture
def diagnosed(pool, side, tmp_path, monkeypatch):
    def run(*words, folder="", copies=False, **options):
        monkeypatch.chdir(shutil.copytree(LAUNCH, tmp_path / "launch") / folder)
        (tmp_path / "launch" / "traces").mkdir()
        pipeline = pipeline_from(None, base=tmp_path, command=words, writable=[tmp_path / "launch/traces"], **options)
        with pool.sharing_a_worker():
            found = examine(pool, side, pipeline, floor=True, copies=copies)
        assert not (tmp_path / "launch/traces/after").exists()
        return found

    return run


@pytest.mark.parametrize(
    ("kind", "steps"),
    [
        pytest.param("generator", 30, marks=OLDEST),
        ("comprehension", 30),
        ("two_iterators", 10),
        ("reading_thread", 30),
        pytest.param("steps_in_graph", 30, marks=OLDEST),
        pytest.param("epoch_in_graph", 10, marks=OLDEST),
        pytest.param("mirrored_loop", 10, marks=OLDEST),
        ("eager_slices", 30),
        ("sequence_on_jax", 10),
        ("jax_reading_ahead", 10),
    ],
)
def test_slow_input_is_told_from_the_step(diagnosed, kind, steps):
    skip_without("jax" if "jax" in kind else "numpy")
    found = diagnosed(WORKER_PYTHON, "loops.py", kind, str(LOAD_S))
    assert (found.case.value("steps"), found.case.value("examples")) == (steps, 32 * steps)
    assert found.case.value("epoch_s") >= 0.9 * steps * LOAD_S
    assert 0 < found.case.value("floor_s") < found.case.value("epoch_s") and not found.faults
    assert bool(found.case.value("validation_s")) == (kind == "sequence_on_jax")


@pytest.mark.parametrize("launch", LAUNCHES[:-1], ids=str)
def test_a_job_is_diagnosed_as_people_start_it(diagnosed, launch):
    skip_without(launch.needs)
    found = diagnosed(*launch.words, folder=launch.folder)
    assert (found.case.script.measured.source, found.case.value("steps")) == (launch.source, launch.epoch_steps)
    assert found.case.value("floor_s") > 0 and "model" not in {gap.check for gap in found.found.gaps}
    assert found.measurement.prepared.scan.found.framework == ("jax" if launch.needs == "jax" else "tensorflow")


def test_a_validation_at_every_so_many_steps_is_a_part_of_the_epoch(diagnosed):
    case = diagnosed(WORKER_PYTHON, "periodic_eval.py", "20000", "600").case
    assert case.value("steps") == 20000 and case.value("validation_s") == pytest.approx(600, rel=0.25)
    assert case.value("epoch_s") > case.value("validation_s")


@pytest.mark.parametrize(("kind", "is_counted"), [("steps_in_graph", True), ("epoch_in_graph", False)])
def test_the_bytes_of_a_loop_in_a_graph_are_right_or_have_a_reason(diagnosed, kind, is_counted):
    case = diagnosed(WORKER_PYTHON, "loops.py", kind, copies=True).case
    assert isinstance(case.readings["h2d_bytes"], Unavailable) != is_counted
    assert not is_counted or case.value("h2d_bytes") == pytest.approx(case.value("payload_bytes"), rel=0.1)


@pytest.mark.parametrize("kind", ["fit", "generator", "slices"])
def test_a_step_time_stands_in_for_the_model_of_any_loop(diagnosed, kind):
    case = diagnosed(WORKER_PYTHON, "loops.py", kind, step_time="20ms").case
    assert "emulated" in case.readings["epoch_s"].method
    assert case.value("floor_s") >= 0.02 * case.value("steps")


def test_one_long_call_of_a_graph_is_measured_in_parts(pool, side, scripts):
    source = """
@tf.function
def train(batches):
    for _ in tf.range(10**9):
        step(*next(batches))
train(iter(dataset().repeat()))
leave_a_trace("after")
"""
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert case.value("epoch_s") > 0 and case.value("floor_s") > 0 and scripts.traces("after") == 0


def test_a_loop_that_ends_by_a_counter_is_started_again_in_the_main_thread(pool, side, scripts):
    source = """
import signal, threading
def main():
    signal.signal(signal.SIGTERM, print)
    done = 0
    while True:
        for x, y in dataset().repeat():
            assert threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is print
            step(x, y)
            done += 1
            if done >= 7:
                return
main()
leave_a_trace("after")
"""
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert case.value("steps") == 7 and scripts.traces("after") == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("done = tf.Variable(0)\nwhile done.assign_add(1) < 4:\n    step(*table())", "give the job more steps"),
        ("for n, (x, y) in enumerate(dataset()):\n    step(x, y)\n    assert n < 3, 'quokka'", "quokka"),
        (
            "saved = tf.train.Checkpoint(weights=weights)\n"
            "for n, (x, y) in enumerate(dataset()):\n    step(x, y)\n    saved.write('a' if n < 3 else 'train.py/a')",
            "not a directory",
        ),
    ],
    ids=["a counter that cannot be set back", "an error in a later step", "a checkpoint that fails"],
)
def test_a_loop_that_cannot_go_on_says_why_and_nothing_after_it_runs(pool, side, scripts, source, message):
    with pytest.raises(WorkerError, match=f"(?i){message}"):
        scripts.examine(pool, side, scripts.write(f"{STEP}{source}\nleave_a_trace('after')"))
    assert scripts.traces("after") == 0


def test_code_that_runs_too_rarely_to_reach_is_named(pool, side, scripts):
    source = (
        "for n, (x, y) in enumerate(dataset().repeat(), 1):\n    step(x, y)\n    if n % 10**8 == 0:\n        save()"
    )
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert "the times leave out the code at train.py:12, which runs only every 100,000,000 steps" in case.warnings


def test_a_loop_that_tries_again_around_endless_training_is_no_loop_over_epochs(pool, side, scripts):
    source = """
step, is_done = tf.function(step), False
while not is_done:
    for n, (x, y) in enumerate(dataset().repeat()):
        step(x, y)
        if n > 10**8:
            break
    is_done = True
"""
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert not case.callbacks and any("leave out the code between epochs" in each for each in case.warnings)


def test_a_checkpoint_that_came_only_once_and_early_is_not_counted_again_and_again(pool, side, scripts):
    source = """
import tempfile
manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=weights), tempfile.mkdtemp(), 1)
for n, (x, y) in enumerate(dataset().repeat()):
    step(x, y)
    if n == 3 and not manager.latest_checkpoint:
        manager.save()
"""
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert not case.callbacks and any("it ran only once" in each for each in case.warnings)


def test_a_checkpoint_that_cannot_be_written_twice_does_not_end_the_measurement(pool, side, scripts):
    source = """
class Once(tf.train.experimental.PythonState):
    has_saved = False
    def serialize(self):
        if self.has_saved:
            raise ValueError("the destination already exists")
        self.has_saved = True
        return ""
    def deserialize(self, text):
        pass
saved = tf.train.Checkpoint(once=Once())
for n, (x, y) in zip(range(8), dataset()):
    step(x, y)
    if n == 7:
        saved.write("last")
"""
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert case.value("steps") == 8 and any("a second time" in each for each in case.warnings)


def test_a_validation_that_takes_gradients_is_not_the_input_of_a_loop_over_a_list(pool, side, scripts):
    source = """
import time
step = tf.function(step)
def epoch(batches):
    for _ in range(10):
        step(*next(batches))
for _ in range(3):
    epoch(iter([table()] * 10))
    step(*table())
    time.sleep(0.5)
"""
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert case.value("steps") == 10 and sum(case.callbacks.values()) >= 0.5
    assert not [reason for reason in case.unchecked.values() if "ran no step" in reason]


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


@pytest.mark.parametrize("second_trains", [False, True], ids=["a validation", "a shard"])
def test_a_second_dataset_of_unknown_length_at_the_same_line_is_told_by_its_steps(pool, side, scripts, second_trains):
    source = f"""
step, parts = tf.function(step), [dataset().filter(lambda x, y: True) for _ in range(2)]
for _ in range(3):
    for number, part in enumerate(parts):
        for x, y in part:
            if number == 0 or {second_trains}:
                step(x, y)
"""
    case = scripts.examine(pool, side, scripts.write(STEP + source), floor=True).case
    assert case.value("steps") == 10 and bool(case.value("validation_s")) != second_trains


def test_a_data_loader_that_makes_batches_of_the_examples_of_tf_data_is_refused(pool, side, scripts):
    source = f"""
import itertools, sys
sys.path.insert(0, {str(DOUBLES)!r})
import torch
examples = iter(dataset().unbatch())
for batch in torch.loader((list(itertools.islice(examples, 8)) for _ in range(9)), sampler=object()):
    torch.autograd.backward()
"""
    with pytest.raises(WorkerError, match=r"a DataLoader, and not tf\.data, makes the batches"):
        scripts.examine(pool, side, scripts.write(source))


def test_a_launcher_of_several_ranks_is_refused(pool, side, scripts):
    scripts.write("compiled().fit(dataset())")
    command = ["sh", "-c", 'RANK=0 WORLD_SIZE=2 "$0" train.py', WORKER_PYTHON]
    with pytest.raises(WorkerError, match="starts 2 ranks"):
        prepare(pool, side, replace(pipeline_from(None, base=scripts.path, command=command), cwd=str(scripts.path)))


READING_THREAD = """
import queue, threading, time
step, batches = tf.function(step), queue.Queue(8)
step(*table())
threading.Thread(target=lambda: [batches.put(each) for each in rows], daemon=True).start()
while batches.qsize() < 6:
    time.sleep(0.01)
for _ in range(10):
    step(*batches.get())
"""


def test_a_thread_that_is_in_a_slow_draw_during_the_first_steps_is_the_input(pool, side, scripts):
    rows = """
def load(number):
    time.sleep(1 if number == 6 and not slept else 0)
    slept.extend([number] * int(number == 6))
    return number
slept = []
numbers = tf.data.Dataset.range(10).map(lambda number: tf.numpy_function(load, [number], tf.int64))
rows = tf.data.Dataset.zip(numbers, dataset()).map(lambda _, batch: batch)
"""
    with pool.sharing_a_worker():
        pipeline = pipeline_from(str(scripts.write(STEP + rows + READING_THREAD)), base=scripts.path)
        assert prepare(pool, side, pipeline, seeded=True).scan.kind == "dataset"


def test_a_loop_whose_thread_has_no_more_batches_is_refused_and_does_not_hang(pool, side, scripts):
    with pytest.raises(WorkerError, match="a queue that no thread fills"):
        scripts.examine(pool, side, scripts.write(STEP + "rows = [table()] * 10" + READING_THREAD))


def test_the_input_of_a_loop_without_draws_has_neither_the_time_nor_the_stages_of_its_validation(pool, side, scripts):
    source = """
import time
model = compiled()
for n in range(1, 5):
    time.sleep(0.01)
    model.train_on_batch(*table())
    if n % 2 == 0:
        model.evaluate(dataset(), verbose=0)
        time.sleep(0.3)
"""
    found = scripts.examine(pool, side, scripts.write(source)).found
    assert 0.01 <= found.batch_s < 0.15 and not found.stages


def test_a_batch_for_pmap_has_the_examples_of_all_devices(pool, side, scripts):
    skip_without("jax")
    source = """
import jax
update = jax.pmap(lambda w, x, y: w - 0.01 * jax.grad(lambda w: ((x @ w - y) ** 2).mean())(w))
weights = np.ones((1, WIDTH, 1), "float32")
for x, y in dataset().batch(1).as_numpy_iterator():
    weights = update(weights, x, y)
"""
    with pool.sharing_a_worker():
        scan = prepare(pool, side, pipeline_from(str(scripts.write(source)), base=scripts.path), seeded=True).scan
    assert (scan.steps, scan.examples) == (10, 320)


def test_a_job_that_would_wait_for_other_workers_is_refused(pool, side, scripts):
    source = """
import json, os
cluster = {"worker": ["localhost:0", "localhost:0"]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
tf.distribute.MultiWorkerMirroredStrategy()
"""
    with pytest.raises(WorkerError, match="feedbench watch"):
        scripts.examine(pool, side, scripts.write(source))


@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
def test_a_commands_own_loop_gets_a_checked_patch(pool, side, scripts, framework, monkeypatch):
    skip_without(framework)
    on_jax = """
import jax
weights = np.ones((WIDTH, 1), "float32")
update = jax.jit(lambda w, x, y: w - 0.01 * jax.grad(lambda w: ((x @ w - y) ** 2).mean())(w))
def step(x, y):
    global weights
    weights = update(weights, x.numpy(), y.numpy())
"""
    loop = """
rows = dataset().map(lambda x, y: (tf.sin(x), y))
for _ in range(2):
    for x, y in rows:
        step(x, y)
"""
    scripts.write((on_jax if framework == "jax" else STEP) + loop)
    monkeypatch.chdir(scripts.path)
    with pool.sharing_a_worker():
        job = Fixing(pool, side, scripts.path, None, unsafe=True, command=[WORKER_PYTHON, "-m", "train"])
        assert ".cache()" in job.checked_diff("cache")


def test_a_fast_input_names_the_step_that_it_would_starve(pool, side, scripts):
    source = "import time\nfor x, y in dataset():\n    step(x, y)\n    time.sleep(0.02)"
    case = scripts.examine(
        pool, side, scripts.write(STEP.replace("def step", "@tf.function\ndef step") + source), True
    ).case
    case = replace(case, findings=(), diagnosis=replace(case.diagnosis, has_model=True))
    assert "would starve an accelerator whose step takes less than" in summary(case)[2]


def test_feed_measures_a_command(project, scripts):
    scripts.write("compiled().fit(dataset())")
    test = f"def test_job(feed):\n    feed(command=[{WORKER_PYTHON!r}, 'scripts/train.py'], name='job')"
    shutil.copytree(scripts.path, project.root / "scripts", dirs_exist_ok=True)
    project.write("test_job.py", test)
    done = project.pytest("test_job.py", "--feedbench-processes=1", "--feedbench-budget=1ms", "--benchmark-autosave")
    assert done.returncode == 0, done.output
    assert project.cases()["job"]["readings"]["examples"]["value"] == 320
