"""Real TensorFlow, Keras and JAX under `feedbench watch`."""

import json
import socket
import subprocess

import pytest

from support.launched import LAUNCH, LAUNCHES, WORKER_PYTHON, skip_without
from support.watching import WATCH

pytestmark = pytest.mark.tensorflow

ON_TENSORFLOW = "fit,fit_in_groups,eager,generator,comprehension,two_iterators,reading_thread,slices,eager_slices"
GROUPS = [
    pytest.param(f"{ON_TENSORFLOW},steps_in_graph,epoch_in_graph", marks=pytest.mark.versions, id="TensorFlow"),
    pytest.param("fit_mirrored,mirrored_loop", marks=pytest.mark.versions, id="strategies"),
    pytest.param("fit_on_jax,sequence_on_jax,jax_reading_ahead", id="JAX"),
]


def watched(project, *words, **keywords):
    options = ("--json", project.root / "run.json", "--storage", project.root / "reports")
    done = project.feedbench("watch", *options, "--", *words, **keywords)
    return done, project.document("run.json")["cases"]


@pytest.mark.parametrize("kinds", GROUPS)
def test_each_kind_of_loop_has_its_steps_and_the_same_weights_as_alone(project, kinds):
    skip_without("jax" if "jax" in kinds else "numpy")
    command = (WORKER_PYTHON, LAUNCH / "loops.py", kinds, "0.005")
    plain, (done, cases) = project.run(*command), watched(project, *command)

    assert done.stdout == plain.stdout and len(plain.stdout.splitlines()) == len(kinds.split(",")), done.output
    assert "observer is off" not in done.stderr
    steps = [sum(interval["steps"] for interval in case["timeline"]) for case in cases]
    assert dict(zip(kinds.split(","), steps, strict=True)) == dict.fromkeys(kinds.split(","), 30)
    for kind, case in zip(kinds.split(","), cases, strict=True):
        assert (case["readings"]["wait_fraction"]["value"] is None) == kind.endswith("slices"), kind
        assert ("validation" in case["phase"]["step_s"]) == (kind.startswith(("fit", "seq")) and "mirr" not in kind)


@pytest.mark.parametrize("launch", LAUNCHES, ids=str)
def test_a_job_is_watched_as_people_start_it(project, launch):
    skip_without(launch.needs)
    done, (case,) = watched(project, *launch.words, cwd=LAUNCH / launch.folder, env=launch.variables)
    assert done.returncode == ("jax_loop.py" in launch.words), done.output
    assert (case["phase"]["source"], case["readings"]["steps"]["value"]) == (launch.watched_at, launch.all_steps)
    assert [line.split()[0] for line in done.stderr.splitlines() if line.startswith(("Bound", "Why:", "Next:"))] == [
        "Bound",
        "Why:",
        "Next:",
    ]


def test_jax_loops_that_call_a_step_which_is_compiled_already_are_phases(project):
    skip_without("jax")
    project.write(
        "train.py",
        """
        import jax, numpy as np, tensorflow as tf

        rows = tf.data.Dataset.from_tensors(np.ones((4, 4), "float32"))
        step = jax.jit(lambda w, x: w - 0.01 * jax.grad(lambda w: ((x @ w) ** 2).mean())(w))
        weights = np.ones((4, 1), "float32")
        for x in rows.repeat(12).as_numpy_iterator():
            weights = step(weights, x)
        for epoch in range(3):
            for x in rows.repeat(20).as_numpy_iterator():
                weights = step(weights, x)
            for x in rows.repeat(11).as_numpy_iterator():
                pass
        """,
    )
    _, cases = watched(project, WORKER_PYTHON, "train.py")
    found = [(case["readings"]["steps"]["value"], "validation" in case["phase"]["step_s"]) for case in cases]
    assert found == [(12, False), (60, True)]


def test_predict_between_steps_is_named_and_a_fit_in_another_thread_makes_the_run_incomplete(project):
    project.write(
        "train.py",
        """
        import threading
        import tensorflow as tf

        x = tf.ones((8, 4))
        first, second = (tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(4)]) for _ in range(2))
        for model in (first, second):
            model.compile("sgd", "mse")
        for _ in range(5):
            first.train_on_batch(x, first.predict(x, verbose=0))
        beside = threading.Thread(target=lambda: second.fit(x, x, verbose=0))
        waits = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: beside.start() or beside.join())
        first.fit(x, x, callbacks=[waits], verbose=0)
        """,
    )
    done, (loop, _) = watched(project, WORKER_PYTHON, "train.py")
    assert loop["phase"]["predicts_at"].startswith("train.py:")
    assert "lacks 1 call of fit" in done.stderr and not project.document("run.json")["complete"]


def test_stages_buffers_and_callbacks_are_recorded_and_a_model_that_loops_over_data_can_be_exported(project):
    project.write(
        "train.py",
        """
        import time
        import tensorflow as tf

        def decode(x):
            return tf.ensure_shape(tf.numpy_function(lambda x: time.sleep(0.01) or x, [x], tf.float32), x.shape)

        class Slow(tf.keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                time.sleep(0.2)

        rows = tf.data.Dataset.from_tensors(tf.ones((64, 4096))).repeat(300).map(decode)
        model = tf.keras.Sequential([tf.keras.Input((4096,)), tf.keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        saving = tf.keras.callbacks.ModelCheckpoint("model.keras")
        model.fit(rows.map(lambda x: (0 * x, x[:, :1])).cache().prefetch(-1), callbacks=[Slow(), saving], verbose=0)

        class EachBatch(tf.keras.callbacks.Callback):
            def on_test_batch_begin(self, batch, logs=None):
                time.sleep(0.1)

        model.evaluate(tf.ones((96, 4096)), tf.ones((96, 1)), callbacks=[EachBatch()], verbose=0)

        class Sum(tf.Module):
            @tf.function(input_signature=[tf.TensorSpec([None])])
            def __call__(self, values):
                total = 0.0
                for value in tf.data.Dataset.from_tensor_slices(values):
                    total += value
                return total

        module = Sum()
        module([1.0])
        tf.saved_model.save(module, "saved")
        print(float(tf.saved_model.load("saved")([1.0, 2.0])))
        """,
    )
    done, (case, evaluation) = watched(project, WORKER_PYTHON, "train.py")
    assert done.stdout == "3.0\n" and evaluation["callbacks"]["EachBatch"] >= 0.3, done.output
    stages = {stage["label"].partition(" at ")[0]: stage for stage in case["phase"]["stages"]}
    assert stages["Map(decode)"]["own_s"] >= 0.009 and stages["Map(decode)"]["label"].endswith("train.py:12")
    assert stages["Prefetch"]["autotuned"] >= 1
    assert max(stage["buffered_bytes"] for name, stage in stages.items() if "Cache" in name) > 100e6
    assert "memory-leak" not in [finding["code"] for finding in case["findings"]]
    assert case["callbacks"]["Slow"] >= 0.2 and case["phase"]["step_s"]["checkpoints"] > 0


@pytest.mark.versions
def test_op_determinism_may_be_turned_on_before_or_after_a_graph_is_traced(project):
    project.write(
        "train.py",
        """
        import time
        import tensorflow as tf

        tf.keras.utils.set_random_seed(1)
        slow = lambda x: tf.ensure_shape(tf.numpy_function(lambda x: time.sleep(0.01) or x, [x], tf.float32), x.shape)
        rows = tf.data.Dataset.from_tensors(tf.ones((4, 4))).repeat(20).map(lambda x: (slow(x), x))
        models = [tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(4)]) for _ in range(2)]
        for model in models:
            model.compile("sgd", "mse", run_eagerly=False, steps_per_execution=2)
        models[0].fit(rows, verbose=0)
        tf.config.experimental.enable_op_determinism()
        models[0].fit(rows, verbose=0)
        models[1].fit(rows, verbose=0)
        """,
    )
    done, cases = watched(project, WORKER_PYTHON, "train.py")
    assert done.returncode == 0 and "observer is off" not in done.stderr, done.output
    assert [case["readings"]["steps"]["value"] for case in cases] == [20] * 3
    assert all(sum(each["wait_s"] for each in case["timeline"]) > 0.05 for case in cases)


def test_the_opening_of_an_iterator_is_waiting_for_input(project):
    project.write(
        "train.py",
        """
        import time
        import tensorflow as tf
        from tensorflow.python.data.ops.iterator_ops import OwnedIterator

        create = OwnedIterator._create_iterator
        OwnedIterator._create_iterator = lambda *given: time.sleep(0.3) or create(*given)
        rows = tf.data.Dataset.from_tensors((tf.ones((4, 4)), tf.ones((4, 4)))).repeat(5)
        model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(4)])
        model.compile("sgd", "mse")
        model.fit(rows, epochs=4, verbose=0)
        for _ in range(4):
            for x, y in rows:
                model.train_on_batch(x, y)
        """,
    )
    _, cases = watched(project, WORKER_PYTHON, "train.py")
    assert [sum(each["wait_s"] for each in case["timeline"]) >= 0.89 for case in cases] == [True, True]


def test_two_real_workers_are_joined_and_the_slow_one_is_named(project):
    with socket.socket() as first, socket.socket() as second:
        addresses = [each.bind(("127.0.0.1", 0)) or "{}:{}".format(*each.getsockname()) for each in (first, second)]
    command = [*WATCH, "--", WORKER_PYTHON, LAUNCH.parent / "watch" / "two_workers.py"]
    variables = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    configs = ({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}} for index in range(2))
    workers = [
        subprocess.Popen(command, cwd=project.root, env=variables | {"TF_CONFIG": json.dumps(each)}) for each in configs
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    assert project.feedbench("report", "--json", "run.json").returncode == 0
    found = {
        case["phase"]["rank"]: (case["readings"]["steps"]["value"], [each["code"] for each in case["findings"]])
        for case in project.document("run.json")["cases"]
    }
    assert (found["worker 0"][0], found["worker 1"][0]) == (40, 40)
    assert "slow-rank" in found["worker 1"][1] and "slow-rank" not in found["worker 0"][1]
