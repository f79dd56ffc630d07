"""Validation, checkpoints and other code beside the steps of a job's own loop."""

import pytest

from support.launched import STEP

pytestmark = pytest.mark.tensorflow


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
