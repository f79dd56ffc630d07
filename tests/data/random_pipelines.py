"""Builds seeded random pipelines, applies every rewrite that would be offered, and checks the data on its own.

Each example carries its row number. It prints how often each rewrite was checked.
"""

import json
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import tensorflow as tf
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from feedbench.diagnose.rewrites import moves
from feedbench.diagnose.rewrites.caching import Room, cached
from feedbench.diagnose.rewrites.fix import Fix
from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.model.pipeline import Pipeline, Target
from feedbench.worker.jobs.rewriting import Rewriting
from feedbench.worker.rewriting.facts import describe_dataset
from feedbench.worker.stages.replay import RecordedChain

PRELUDE = """
import numpy as np
import tensorflow as tf

# The first examples all have the maximum 1, so a sample cannot show that a maximum is taken over the batch.
X = np.random.default_rng(0).random(({rows}, 4)).astype("float32")
X[:, 0], X[40:] = 1, X[40:] * 3
counter, calls = tf.Variable(0.0), [0]

def counted(x):
    calls[0] += 1
    return x + np.float32(calls[0])

def in_python(function, x):
    return tf.ensure_shape(tf.numpy_function(function, [x], tf.float32), [4])

def reset():
    counter.assign(0.0)
    calls[0] = 0

def build():
    ds = tf.data.Dataset.from_tensor_slices((np.arange(len(X)), X, np.zeros(len(X), "float32")))
"""
MAPS = {
    "scale": "x * 2 + 1, r",
    "over the maximum": "x / tf.reduce_max(x), r",
    "minus the mean": "x - tf.reduce_mean(x), r",
    "along the last axis": "x - tf.reduce_min(x, axis=-1, keepdims=True), r",
    "running sum": "tf.cumsum(x), r",
    "reversed": "x[::-1], r",
    "branch": "tf.cond(x[1] > 0.5, lambda: x, lambda: -x), r",
    "random": "x, r + tf.random.uniform([])",
    "python": "in_python(np.sin, x), r",
    "state": "x + counter.assign_add(1.0), r",
    "state in python": "in_python(counted, x), r",
}
STAGES = {name: f"map(lambda n, x, r: (n, {result}))" for name, result in MAPS.items()} | {
    "filter by number": "filter(lambda n, x, r: n % 3 != 1)",
    "filter by value": "filter(lambda n, x, r: x[2] > 0.1)",
    "shard": "shard(2, 1)",
    "skip": "skip(3)",
    "take": "take(47)",
    "shuffle": "shuffle(1000)",
    "small shuffle": "shuffle(16)",
    "cache": "cache()",
    "repeat": "repeat(2)",
}
ORDERED = ("shard", "skip", "take", "state", "state in python")
"""After a shuffle, these make the data itself differ from pass to pass."""
MOVES = (moves.select_first, moves.shuffle_first, moves.batch_first, moves.parallel_calls, moves.more_threads)
checked = Counter()


def random_stages(seed):
    chance = random.Random(seed)
    stages = [*chance.choices(list(MAPS), k=2), *chance.choices([name for name in STAGES if name not in MAPS], k=2)]
    return chance.sample(stages, len(stages))


def passes(names, build):
    """Three passes, each from the same state, as lists of batches of (row number, values, random value)."""
    names["reset"]()
    dataset = build()
    return [list(dataset.as_numpy_iterator()) for _ in range(3)]


def rows(batches):
    numbers, values, _ = (np.concatenate(column) for column in zip(*batches, strict=True))
    order = np.lexsort((*values.round(3).T, numbers))
    return numbers[order], values[order]


def traits(epochs):
    """Whether the order varies by epoch, and whether the random column varies by epoch and within a batch."""
    orders = [[number for batch in epoch for number in batch[0]] for epoch in epochs]
    drawn = [sorted(value for batch in epoch for value in batch[2]) for epoch in epochs]
    return orders[1] != orders[2], drawn[1] != drawn[2], len(set(epochs[1][0][2])) > 1


def candidates(chain):
    """Each rewrite alone, all of them together, and each after a cache."""
    original = Fix(chain.unchanged)
    bases, together = [original], original
    for room in (Room(10**9, 100, None), Room(6 * 10**4, 100, None)):
        try:
            bases += cached(chain, original, room)
        except Refusal:
            continue
    for move in MOVES:
        together = next(move(chain, together), together)
    found = [*bases[1:], together, *(next(move(chain, base), original) for base in bases for move in MOVES)]
    return [each for each in dict.fromkeys(found) if each.names]


@settings(
    derandomize=True,
    max_examples=int(sys.argv[1]),
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(0, 2**32).map(random_stages), st.sampled_from([(61, 4), (83, 7)]))
@example(["over the maximum", "filter by number", "shard", "shuffle", "random"], (61, 4))
def check(stages, size):
    shuffled = next((place for place, name in enumerate(stages) if "shuffle" in name), len(stages))
    stages = [name for place, name in enumerate(stages) if place < shuffled or name not in ORDERED]
    lines = [f"    ds = ds.{STAGES[name]}\n" for name in stages]
    file = Path(f"pipeline{checked.total()}.py").resolve()
    file.write_text(PRELUDE.format(rows=size[0]) + "".join(lines) + f"    return ds.batch({size[1]})\n")
    checked["pipelines"] += 1
    job = Rewriting(Pipeline(Target(f"{file}", "build")))
    names = vars(sys.modules[file.stem])
    chain = describe_dataset(names["build"](), 1.0)
    expected = passes(names, names["build"])
    for rewrite in candidates(chain) if expected[0] else ():
        if job.prove(rewrite.recipe).problem:
            checked["refused"] += 1
            continue
        found = passes(names, lambda: RecordedChain(names["build"]()).build(rewrite.recipe))  # noqa: B023
        context = f"{stages} with {rewrite.name}"
        for old, new in zip(expected, found, strict=True):
            assert [len(batch[0]) for batch in new] == [len(batch[0]) for batch in old], context
            np.testing.assert_array_equal(rows(new)[0], rows(old)[0], context)
            np.testing.assert_allclose(rows(new)[1], rows(old)[1], rtol=1e-4, atol=1e-4, err_msg=context)
        assert traits(found) == traits(expected), context
        checked.update(("accepted", *rewrite.names))


tf.config.threading.set_inter_op_parallelism_threads(2)
check()
print(json.dumps(checked))
