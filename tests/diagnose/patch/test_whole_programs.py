"""Scripts whose training a careless patch would change, and the fixes that they still get."""

import importlib.util
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from feedbench.diagnose.output.render_fixes import fixes_text
from feedbench.model.findings import Remedy
from support.diagnosed import DATA, why_not
from support.fixing import Fixing, added_lines

pytestmark = pytest.mark.tensorflow

STORING = ("cache", "cache of the batches", "resident data")


@pytest.fixture(scope="module")
def data(tmp_path_factory, side):
    if not importlib.util.find_spec("cv2"):
        pytest.skip("these scripts need the extra test-habits")
    folder = tmp_path_factory.mktemp("patches")
    subprocess.run([side.python, DATA / "patches/make_data.py"], cwd=folder, check=True, capture_output=True)
    return folder / "data"


@pytest.fixture
def fixing(pool, side, data, tmp_path):
    def examine(name, **options):
        shutil.copy(DATA / f"patches/{name}.py", tmp_path)
        (tmp_path / "data").symlink_to(data)
        return Fixing(pool, side, tmp_path, f"{name}.py", **options)

    with pool.sharing_a_worker():
        yield examine


@pytest.fixture
def written(pool, side, scripts):
    with pool.sharing_a_worker():
        yield lambda source, **options: Fixing(pool, side, scripts.path, scripts.write(source), **options)


def test_a_helper_for_all_splits_is_left_alone_and_the_cache_goes_to_the_training_call(fixing):
    job = fixing("splits")
    assert not job.is_for_the_patch("cache") and "also runs for other data" in job.remedy("cache").cautions[-1]
    added = "\n".join(added_lines(job.checked_diff("cache of the batches")))
    assert 'data["train"].apply(cache_examples)' in added and not re.search(r"\b32\b", added)


def test_a_cache_goes_before_a_branch_that_did_not_run(fixing):
    job = fixing("flag_aug")
    assert (
        added_lines(job.checked_diff("cache"))[-1] == "ds = ds.map(load, num_parallel_calls=tf.data.AUTOTUNE).cache()"
    )
    assert not job.is_for_the_patch("cache of the batches")


@pytest.mark.parametrize("name", ["minority_aug", "cache_frozen", "epoch_begin"])
def test_data_that_varies_or_is_meant_to_is_not_stored_with_any_option(fixing, name):
    job = fixing(name, unsafe=True)
    assert all(why_not(job.plan(fix)) for fix in STORING)


def test_only_the_training_set_is_elementwise_and_the_patch_says_its_size(fixing):
    job = fixing("cache_size")
    *comment, line = added_lines(job.checked_diff("cache"))
    assert line == "ds = ds.cache().shuffle(32)"
    assert "about 64.0 kB in memory for each example" in " ".join(comment)


def test_images_that_may_have_any_size_are_not_decoded_by_the_batch(fixing):
    assert fixing("odd_size").plan("batch first").reason


def test_steps_are_not_grouped_under_a_callback_that_acts_on_each(fixing):
    job = fixing("onecycle", unsafe=True)
    assert all(
        "WarmUpCosine acts on single batches" in why_not(job.plan(fix)) for fix in ("steps_per_execution", STORING[2])
    )
    assert "steps_per_execution" not in job.plan("XLA").name


def test_grouped_steps_are_unsafe_where_steps_are_computed_and_the_whole_run_shows_them_wrong(fixing):
    job = fixing("later_steps", unsafe=True)
    plan = job.plan("steps_per_execution")
    assert "is a multiple of" in plan.assumptions[0]
    assert job.offers.verified(plan) is None
    assert "the rows that are returned would go from 960 to 3,200" in job.remedy("steps_per_execution").reason
    assert job.remedy("XLA").reason


def test_an_eager_step_that_draws_in_python_stays_eager(fixing):
    job = fixing("eager_mixup", unsafe=True)
    assert all("in Python" in why_not(job.plan(fix)) for fix in ("leave eager mode", "steps_per_execution", "XLA"))


def test_the_users_own_jit_compile_stays_and_grouped_steps_are_safe(fixing):
    job = fixing("xla_seed")
    assert "sets jit_compile itself" in why_not(job.plan("XLA"))
    assert "steps_per_execution=" in job.checked_diff("steps_per_execution")


def test_a_py_dataset_that_sets_a_global_seed_gets_no_workers(fixing):
    job = fixing("seq_pair", unsafe=True)
    assert all("global seed" in why_not(job.plan(fix)) for fix in ("8 workers", "worker processes"))


def test_a_py_dataset_with_an_open_file_gets_no_processes_and_its_threads_are_unsafe(fixing):
    job = fixing("fork_handle")
    assert "share their place in the open file rows.bin" in why_not(job.plan("worker processes"))
    assert job.remedy("8 workers").assumptions and not job.is_for_the_patch("8 workers")


def test_a_cache_that_the_validation_fills_is_no_fault(fixing):
    assert "cache-never-filled" not in fixing("split_cache").examined.faults


def test_the_validation_is_cached_at_the_call_and_an_interleave_keeps_its_cycle_length(written):
    job = written("""
def rows(count, training):
    ds = tf.data.Dataset.range(8).interleave(lambda n: tf.data.Dataset.range(count * n, count * (n + 1)))
    ds = ds.map(lambda n: (tf.fill([16], tf.cast(n, tf.float32) / 1000), [1.0]))
    if training:
        ds = ds.shuffle(64).map(lambda x, y: (x + tf.random.uniform([]), y))
    return ds.batch(8)
compiled().fit(rows(16, True), validation_data=rows(16, False), epochs=2)
""")
    assert "validation_data=rows(16, False).cache()" in job.checked_diff("validation cache")
    assert "cycle_length=" in job.checked_diff("parallel calls")


def test_the_whole_run_refuses_a_graph_that_would_keep_a_value_which_a_callback_changes(written):
    job = written(
        """
class Annealed(tf.keras.Sequential):
    beta = 0.0
    def train_step(self, batch):
        return {**super().train_step(batch), "beta": tf.constant(self.beta)}
model = Annealed([tf.keras.Input((16,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=True)
anneal = tf.keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: setattr(model, "beta", epoch / 4))
model.fit(dataset(), epochs=5, callbacks=[anneal])
""",
        unsafe=True,
    )
    assert job.offers.verified(job.plan("leave eager mode")) is None
    assert "beta in epoch 2 would go from 0.25 to 0" in job.remedy("leave eager mode").reason


def test_a_patch_is_unsafe_if_the_original_ends_before_its_later_calls_and_nothing_really_changes(written, scripts):
    job = written(
        """
import socket
model = tf.keras.Sequential([tf.keras.Input((16,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(dataset())
open("traces/saved", "w").close()
socket.create_connection(("tracker.invalid", 443))
model.evaluate(dataset())
""",
        writable=[scripts.path / "traces"],
        network=True,
    )
    assert job.offers.verified(job.plan("steps_per_execution")) is None
    assert "does not notice the change" in job.remedy("steps_per_execution").assumptions[-1]
    assert not (scripts.path / "traces/saved").exists()


def test_examples_of_different_sizes_are_all_measured(written):
    job = written("""
rows = tf.data.Dataset.range(200).map(lambda n: (tf.zeros([16 + 1000 * (n // 100)]), [1.0]))
compiled().fit(rows.map(lambda x, y: (tf.reshape(x[:16], [16]) + tf.random.uniform([]), y)).batch(8))
""")
    assert "about 2.07 kB in memory for each example" in job.plan("cache").cautions[0]


@pytest.mark.smoke
def test_the_whole_run_refuses_a_cache_of_a_file_that_a_callback_writes_again(written):
    job = written(
        """
def write(value):
    open("rows.txt", "w").write(f"{value}\\n" * 64)
write(0)
rows = tf.data.TextLineDataset("rows.txt").map(lambda line: (tf.fill([16], tf.strings.to_number(line)), [1.0]))
relabel = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: write(epoch + 1))
compiled().fit(rows.batch(8), epochs=9, callbacks=[relabel])
""",
        unsafe=True,
    )
    assert job.offers.verified(job.plan("cache")) is None
    assert "would get other examples" in job.remedy("cache").reason


def test_a_slice_that_leaves_this_batch_as_it_is_is_still_taken_of_each_example(written):
    job = written("compiled().fit(dataset().unbatch().map(lambda x, y: (x[:128], y)).batch(32))")
    assert "map(vectorised(" in job.remedy("batch first").diff


RESIDENT = """
model = tf.keras.Sequential([tf.keras.Input((16,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
x = np.random.default_rng(0).random((83, 16))
model.fit({}, epochs=2, validation_data=(x, x[:, :1]), callbacks=[tf.keras.callbacks.EarlyStopping(patience=9)])
model.fit(x[:16], x[:16, :1], batch_size=8)
rows = model.predict(tf.data.Dataset.from_tensors(x[:2]).repeat(), steps=2)
print("TRUTH", int(model.optimizer.iterations), len(rows))
"""


@pytest.mark.parametrize(
    ("data", "call"),
    [
        ("x, x[:, :1], batch_size=8", "fit_on_device(model, x, x[:, :1], batch_size=8, epochs=2"),
        ("tf.data.Dataset.from_tensor_slices((x, x[:, :1])).shuffle(83).batch(8)", 'reshuffle="examples"'),
    ],
    ids=["arrays", "a dataset"],
)
def test_a_patch_with_resident_data_leaves_later_calls_alone_and_is_measurable(
    written, scripts, pool, side, data, call
):
    job = written(RESIDENT.format(data), unsafe=True)
    diff = job.checked_diff("resident data")
    assert call in "".join(added_lines(diff)).replace(",", ", ").replace(",  ", ", ")
    shown = "\n".join(fixes_text([replace(job.remedy("resident data"), helps=True, speedup=2.0)], emulated=False))
    assert "The patch also adds resident_data.py" in shown and "class ResidentData" not in shown

    subprocess.run(["git", "apply", "-p1", "-"], input=diff, text=True, cwd=scripts.path, check=True)
    assert "feedbench" not in (scripts.path / "resident_data.py").read_text()
    done = subprocess.run([side.python, job.script], cwd=scripts.path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "TRUTH 24 4"

    pool.end_shared_worker()
    patched = Fixing(pool, side, scripts.path, job.script).examined.case
    assert (patched.value("steps"), patched.value("examples"), patched.value("epoch_s") > 0) == (11, 83, True)


def test_the_proof_says_where_both_scripts_stopped(written):
    job = written(
        """
model = tf.keras.Sequential([tf.keras.Input((16,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(dataset())
open("missing/file")
""",
        unsafe=True,
    )
    patched = job.offers.verified(job.plan("steps_per_execution"))
    assert patched, job.remedy("steps_per_execution")
    proof = job.offers.described(patched, Remedy("")).proof
    assert "where the original stops with FileNotFoundError" in proof and "to their end" not in proof


def test_a_map_with_python_and_random_ops_gets_threads_as_an_unsafe_fix(written):
    job = written(
        """
def example(index):
    x = tf.ensure_shape(tf.numpy_function(lambda n: np.full(16, n, "float32"), [index], tf.float32), [16])
    return x + tf.random.uniform([16]), [1.0]
compiled().fit(tf.data.Dataset.range(64).map(example).batch(8))
""",
        unsafe=True,
    )
    assert "safe to call from several threads" in job.remedy("threads").assumptions[0]
    assert "num_parallel_calls=8" in job.checked_diff("threads")


def test_random_ops_do_not_hide_the_state_of_the_python_code_beside_them(written):
    job = written("""
import itertools
calls = itertools.count()
def example(index):
    x = tf.ensure_shape(tf.numpy_function(lambda: np.full(16, next(calls), "float32"), [], tf.float32), [16])
    return x + tf.random.uniform([16]), [1.0]
compiled().fit(tf.data.Dataset.range(64).map(example).batch(8))
""")
    assert job.planner.chain.calls[0].effect == "state" and why_not(job.plan("threads"))


def test_the_trial_of_workers_leaves_the_py_dataset_of_the_original_without_any(written, scripts):
    job = written(
        """
class Batches(tf.keras.utils.Sequence):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        open("traces/readers", "a").write(f"{self.workers}\\n")
        return np.zeros((4, 16), "float32"), np.zeros((4, 1), "float32")
compiled().fit(Batches())
""",
        writable=[scripts.path / "traces"],
    )
    prepared, readers = job.examined.measurement.prepared, scripts.path / "traces/readers"
    for plan, workers in ((job.plan("8 workers"), "8"), (job.planner.original, "1")):
        with replace(prepared, pipeline=plan.applied_to(prepared.pipeline)).fresh_timer() as timer:
            readers.write_text("")
            timer.first_epoch()
        assert set(readers.read_text().split()) == {workers}


@pytest.mark.parametrize(
    ("function", "is_elementwise"), [("x / 255 - 1", True), ("x - tf.reduce_mean(x)", False), ("x * y[:, None]", False)]
)
def test_a_map_is_elementwise_only_if_no_example_can_meet_another(written, function, is_elementwise):
    job = written(f"""
ds = dataset().map(lambda x, y: (x, y[:, 0]))
compiled().fit(ds.map(lambda x, y: ({function}, y)))
""")
    assert job.planner.chain.calls[-1].elementwise == is_elementwise


@pytest.mark.parametrize(
    ("setting", "switch"),
    [
        ("parser.add_argument('--noise', action='store_true')\nNOISE = parser.parse_args().noise", "--noise"),
        ("NOISE = False", "the other value of NOISE"),
    ],
    ids=["an option", "a constant"],
)
def test_the_whole_run_tries_each_switch_and_so_refuses_what_the_source_does_not_show(written, setting, switch):
    job = written(f"""
import argparse, operator
parser = argparse.ArgumentParser()
{setting}
shift = operator.itemgetter(NOISE)
ds = dataset().unbatch().map(lambda x, y: (x + 1, y))
exec(shift(["", "ds = ds.map(lambda x, y: (x + tf.random.uniform([]), y))"]))
compiled().fit(ds.map(lambda x, y: (x * 2, y)).shuffle(320).batch(8))
""")
    assert job.offers.verified(job.plan("cache")) is None
    assert f"with {switch}, a new cache would freeze" in job.remedy("cache").reason


@pytest.mark.parametrize(("drop_remainder", "is_safe"), [(False, True), (True, False)])
def test_shuffled_batches_are_not_cached_if_another_batch_size_would_drop_examples(written, drop_remainder, is_safe):
    job = written(f"""
def slow(row):
    return tf.reduce_sum(tf.sin(row + tf.zeros([5000, 1])), 0), row[:1]
def make(x):
    return tf.data.Dataset.from_tensor_slices(x).shuffle(len(x)).map(slow)
x = np.arange(64 * 16, dtype="float32").reshape(64, 16)
train = make(x).batch(32, drop_remainder={drop_remainder})
test = make(x[:8]).batch(4)
compiled().fit(train)
""")
    assert job.is_for_the_patch("cache of the batches") == is_safe
