"""`feedbench diagnose --patch` on an unmodified script."""

import pytest

pytestmark = pytest.mark.tensorflow

SCRIPT = """\
import time

import numpy as np
import tensorflow as tf


def load(index):
    time.sleep(0.01)
    return np.full(4, index, "float32")


def example(index):
    x = tf.ensure_shape(tf.numpy_function(load, [index], tf.float32), [4])
    return x, x[:1]


class Waiting(tf.keras.Model):
    \"\"\"Its step takes the same time whatever its options are, so that only the input can be improved.\"\"\"

    def train_step(self, batch):
        return {"loss": tf.numpy_function(lambda: np.float32(time.sleep(0.03) or 0), [], tf.float32)}


model = Waiting()
model.compile("sgd")
model.fit(tf.data.Dataset.range(64).shuffle(64).map(example).batch(16).prefetch(1), epochs=2)
"""


COMMAND = ("diagnose", "train.py", "--patch", "fix.patch", "--json", "out.json", "--unsafe-fixes")
OF_THE_INPUT = ("--fixes", "cache,threads")
"""Resident data gains about as much here, and is not measured on a patched copy."""


def test_the_patch_is_measured_on_a_copy_and_applies(project):
    script = project.write("train.py", SCRIPT)
    done = project.feedbench(*COMMAND, *OF_THE_INPUT)
    assert done.returncode == 0, done.output
    assert script.read_text() == SCRIPT
    (case,) = project.document("out.json")["cases"]
    (patch,) = (remedy for remedy in case["remedies"] if remedy.get("ran_as_patch"))
    assert patch["diff"] == (project.root / "fix.patch").read_text() and patch["diff"] in done.stdout
    assert "measured on the patched copy" in done.stdout and "examples were compared" in patch["proof"]
    assert case["script"]["set_ups"] == 5
    assert "Unsafe: it assumes that" in done.stdout and "# This assumes that" in patch["diff"]

    assert project.run("git", "apply", "fix.patch").returncode == 0


@pytest.mark.idle
def test_a_fix_that_stores_nothing_is_given_too_and_the_patched_script_gets_no_further_patch(project):
    project.write("train.py", SCRIPT)
    done = project.feedbench(*COMMAND, *OF_THE_INPUT)
    (case,) = project.document("out.json")["cases"]
    assert {bool(remedy.get("stores")) for remedy in case["remedies"] if remedy["helps"]} == {True, False}, done.output
    assert project.run("git", "apply", "fix.patch").returncode == 0
    (project.root / "fix.patch").unlink()

    again = project.feedbench(*COMMAND, *OF_THE_INPUT)
    assert (again.returncode, "No patch was written" in again.stdout) == (0, True), again.output
    assert not (project.root / "fix.patch").exists()
