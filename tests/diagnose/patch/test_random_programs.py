"""Whole programs get their default patch, and both versions then run with arguments that the diagnosis did not see."""

import json
import subprocess
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.model.findings import Remedy
from support.diagnosed import why_not
from support.fixing import Fixing

PROGRAM = """\
import argparse
import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--on", action="store_true")
parser.add_argument("--batch", type=int, default=8)
args = parser.parse_args()
calls = dict(batch=0, epoch=0)


def count(name):
    calls[name] += 1


def shake(n, x):
    return n, x + tf.random.uniform([])


def load(n):
    x = tf.fill([4], tf.cast(n, tf.float32))
    {in_function}
    return n, x


def make(rows, training):
    ds = tf.data.Dataset.range(rows)
    {stages}
    return ds.batch(args.batch).map(lambda n, x: (x, n))


{splits}
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
model.compile(tf.keras.optimizers.SGD(0.0), "mse")
callbacks = [tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: count("epoch"))]
{callbacks}
model.fit(train, epochs=2, verbose=0, callbacks=callbacks)
rows = len({later})
"""
SHUFFLE, SHAKE = "if training:\n        ds = ds.shuffle(rows)", "if args.on:\n        ds = ds.map(shake)"
BY_BATCH = 'callbacks.append(tf.keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: count("batch")))'
PARTS = {
    "in_function": (
        "pass",
        "x = x + tf.random.uniform([]) if args.on else x",
        "x = tf.cond(n == 37, lambda: x + tf.random.uniform([]), lambda: x)",
        "x = x / (1 + tf.reduce_max(x)) if args.on else x",
    ),
    "stages": (
        f"ds = ds.map(load)\n    {SHUFFLE}",
        f"{SHUFFLE}\n    ds = ds.map(load)",
        f"ds = ds.map(load)\n    {SHAKE}\n    {SHUFFLE}",
        "ds = ds.map(load)\n    if training and args.on:\n        ds = ds.shuffle(rows)",
    ),
    "splits": (
        "train, test = make(48, True), make(20, False)",
        "sets = {name: make(48, name == 'a') for name in 'ab'}\ntrain, test = sets['a'], sets['b']",
        "train = make(48, True)\ntest = tf.data.Dataset.range(20).map(load).batch(4).map(lambda n, x: (x, n))",
    ),
    "callbacks": ("", "", BY_BATCH, f"if args.on:\n    {BY_BATCH}"),
    "later": ("model.predict(test, verbose=0)",) * 2 + ("model.predict(test.repeat(), steps=args.batch, verbose=0)",),
}
OBSERVE = """
import json, runpy, sys
import numpy as np

def traits(dataset):
    passes = [list(dataset.as_numpy_iterator()) for _ in range(3)]
    numbers = [np.concatenate([n for _, n in each]) for each in passes]
    values = np.array([np.concatenate([x for x, _ in each])[np.argsort(n), 0] for each, n in zip(passes, numbers)])
    varied = values.std(axis=0) > 1e-4
    order = "shuffled" if any(list(each) != list(numbers[0]) for each in numbers) else numbers[0].tolist()
    return [len(n) for _, n in passes[0]], order, np.where(varied, -1, values[0].round(3)).tolist()

def observe(file):
    import tensorflow as tf
    fit, given = tf.keras.Model.fit, []
    tf.keras.Model.fit = lambda model, x, **more: given.append(x) or fit(model, x, **more)
    sys.argv = [file, "--on", "--batch", "5"]
    names = runpy.run_path(file)
    tf.keras.Model.fit = fit
    steps = int(names["model"].optimizer.iterations)
    return traits(given[0]), traits(names["test"]), names["calls"], names["rows"], steps

print(json.dumps([observe(file) for file in sys.argv[1:]]))
"""


def default_patch(job):
    """The most that may be combined, as the search would if everything gained. The whole run is left out."""
    planner, is_safe = job.planner, job.offers.is_for_the_patch
    inputs = (job.plan(name) for name in ("cache", "cache of the batches", "batch first"))
    rewrite = next((plan for plan in inputs if not why_not(plan) and is_safe(plan)), planner.original)
    for addition in (planner.last_stages()["prefetch"], *planner.options().values()):
        try:
            rewrite = added if is_safe(added := addition(rewrite)) else rewrite
        except Refusal:
            continue
    return rewrite


@pytest.mark.tensorflow
def test_a_default_patch_changes_nothing_with_other_arguments(pool, side, tmp_path_factory):
    files, fixes = [], Counter()

    @settings(
        derandomize=True,
        max_examples=12,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def patch(chance):
        folder = tmp_path_factory.mktemp("program")
        source = PROGRAM.format(**{name: chance.choice(parts) for name, parts in PARTS.items()})
        (folder / "train.py").write_text(source)
        with pool.sharing_a_worker():
            job = Fixing(pool, side, folder, "train.py")
            rewrite = default_patch(job)
            diff = rewrite.names and job.offers.described(job.planner.plan(rewrite), Remedy("")).diff
        if diff:
            subprocess.run(["git", "apply", "-p1", "-"], input=diff, text=True, cwd=folder, check=True)
            (folder / "original.py").write_text(source)
            files.extend((folder / "original.py", folder / "train.py"))
            fixes.update(rewrite.names)

    patch()
    done = subprocess.run([side.python, "-c", OBSERVE, *files], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    seen = json.loads(done.stdout.splitlines()[-1])
    for file, original, patched in zip(files[1::2], seen[::2], seen[1::2], strict=True):
        assert patched == original, file.read_text()
    assert len(files) // 2 >= 5 and fixes["cache"] >= 2 and fixes["steps_per_execution"] >= 2, fixes
