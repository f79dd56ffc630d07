"""Which call of a script is measured, and what is said when there is none."""

import pytest

from feedbench.measure.prepared import prepare
from feedbench.process.worker_handle import WorkerError
from support.training_scripts import ROWS, STEPS

pytestmark = pytest.mark.tensorflow

THREE_CALLS = """
model = compiled()
model.evaluate(dataset(64))
model.fit(dataset(), epochs=1000)
leave_a_trace("between")
model.fit(dataset(128))
"""
STEP = """
model, optimiser = network(), tf.keras.optimizers.SGD()
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    optimiser.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
"""


@pytest.fixture
def scan(pool, side, scripts):
    def scan(source, variable="", **options):
        with pool.sharing_a_worker():
            return prepare(pool, side, scripts.pipeline(scripts.write(source) + variable, **options), seeded=True).scan

    return scan


def test_the_first_call_that_trains_is_measured_and_the_others_are_named(scan, scripts):
    found = scan(THREE_CALLS)
    calls = found.found.calls
    assert (str(calls.measured), found.examples) == ("fit at train.py:7 (call 2)", ROWS)
    assert list(map(str, calls.others)) == ["evaluate at train.py:6 (call 1)", "fit at train.py:9 (not reached)"]
    assert scripts.traces("between") == 0


@pytest.mark.parametrize(("call", "examples"), [(1, 64), (3, 128)])
def test_another_call_is_chosen_by_its_number(scan, call, examples):
    assert scan(THREE_CALLS, call=call).examples == examples


def test_only_the_scripts_caches_are_numbered(scan):
    found = scan("compiled().fit(dataset().apply(tf.data.experimental.assert_cardinality(10)).cache())")
    assert found.caches.filling == (0,)


def test_a_variable_stands_for_the_call_that_it_feeds(scan):
    found = scan("def main():\n    train = dataset()\n    compiled().fit(train)\nmain()", ":train")
    assert (found.found.calls.measured.kind, found.steps) == ("fit", STEPS)


def test_a_variable_that_feeds_no_call_is_measured_alone(scan):
    found = scan("held_out = dataset(64)\ncompiled().fit(dataset())", ":held_out", step_time="1ms")
    assert (found.found.calls.measured, found.examples) == (None, 64)


def test_the_message_of_an_exit_is_output_and_so_no_part_of_the_error(scan):
    with pytest.raises(WorkerError, match="exited with status 1") as error:
        scan("raise SystemExit('quokka was refused')")
    assert "quokka" not in str(error.value) and "quokka was refused" in error.value.log


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("for x, y in dataset().take(1): print(x)", {}, "ended without training. feedbench looks for fit, evaluate"),
        (THREE_CALLS, {"call": 4}, "ended before its call 4. Its calls: evaluate at"),
        ("import argparse\nargparse.ArgumentParser().parse_args()", {"args": ["--odd"]}, "exited with status 2"),
        ("def load():\n    open('absent.csv')\nload()", {}, r'(?s)absent.csv.*train.py", line 5, in load'),
        (
            STEP + "@tf.function\ndef epoch():\n    for x in tf.data.Dataset.from_tensors(table()[0]):\n"
            "        step(x, x[:, :1])\nstep(*table())\nepoch()",
            {},
            "builds its own dataset",
        ),
        (STEP + "[step(*table()) for _ in range(30)]", {}, "not in a `for` or `while` statement"),
    ],
    ids=["no training", "no such call", "bad argument", "own error", "dataset in a graph", "comprehension"],
)
def test_a_script_that_cannot_be_measured_says_why(scan, source, options, expected):
    with pytest.raises(WorkerError, match=expected):
        scan(source, **options)
