"""Validation, callbacks, empty epochs and eager mode, from scripts and from functions."""

import pytest

from support.diagnosed import examine, pipeline_in

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]


def reported(pool, side, input, model="table_model", **options):
    return examine(pool, side, pipeline_in("reported.py", input, model, **options), floor=True)


def test_validation_steps_that_count_examples(pool, side):
    found = reported(pool, side, "validation_training", fit_kwargs="reported.py:validation_overrun")
    assert "the validation set is read 64 times over" in found.message("validation-bound")
    assert found.time.shares["validation"] > 0 and not found.faults


def test_validation_steps_that_count_batches(pool, side):
    found = reported(pool, side, "validation_training", fit_kwargs="reported.py:validation_overrun_fixed")
    assert found.case.value("validation_s") > 0
    assert not found.faults and not [each for each in found.case.findings if "times over" in each.message]


def test_a_model_that_was_left_eager(pool, side):
    found = reported(pool, side, "eager_input", "left_eager")
    assert "run_eagerly=True" in found.message("eager-mode") and "in a graph" in found.message("eager-mode")
    assert found.time.shares["overhead"] > 0


@pytest.mark.parametrize("loop", ["evaluate", "predict"])
def test_functions_take_the_other_loops_of_keras(pool, side, loop):
    case = reported(pool, side, "eager_input", loop=loop).case
    assert (case.loop, case.value("examples")) == (loop, 1280) and case.value("floor_s") > 0


def test_a_plain_step_stands_for_a_model(pool, side, scripts):
    name = scripts.write(
        "total = tf.Variable(0.0)\n@tf.function\ndef step(x, y):\n    total.assign_add(tf.reduce_sum(x))"
    )
    case = scripts.examine(pool, side, "common.py:dataset", model=f"{name}:step", floor=True).case
    assert (case.loop, case.value("examples")) == ("step", 320) and case.value("floor_s") > 0


def test_a_slow_callback_is_named(pool, side, scripts):
    name = scripts.write("""
import time
class Slow(tf.keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        time.sleep(0.5)
compiled().fit(dataset(), callbacks=[Slow()])
""")
    found = scripts.examine(pool, side, name, floor=True)
    assert "the callback Slow takes" in found.message("callback-bound")
    assert found.case.callbacks["Slow"] >= 0.5


@pytest.mark.parametrize(
    ("training", "faults"),
    [
        ("compiled().fit(dataset().take_while(lambda *_: True), steps_per_epoch=10, epochs=4)", {"empty-epochs"}),
        ("compiled().fit(dataset().repeat(), steps_per_epoch=10, epochs=4)", set()),
        (
            "model, batches = compiled(), iter(dataset())\nfor epoch in range(3):\n"
            "    for x, y in batches:\n        model.train_on_batch(x, y)",
            {"empty-epochs"},
        ),
    ],
    ids=["steps without repeat", "steps with repeat", "one iterator for all epochs"],
)
@pytest.mark.smoke
def test_epochs_that_train_on_nothing(pool, side, scripts, training, faults):
    assert scripts.examine(pool, side, scripts.write(training)).faults == faults
