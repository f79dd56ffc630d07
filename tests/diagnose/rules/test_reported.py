"""Faults that TensorFlow's users have reported get their finding, and their twins get none."""

import pytest

from support.diagnosed import examine, pipeline_in

pytestmark = pytest.mark.tensorflow

FINDINGS = {
    "parse_each_record": "per-element-map",
    "shard_last": "discarded-work",
    "serial_py_function": "serial-map",
    "shuffle_decoded": "buffer-memory",
    "leaky_split": "leaky-split",
    "numpy_random_in_map": "frozen-augmentation",
    "batch_then_shuffle": "frozen-batches",
}


@pytest.mark.parametrize(("name", "code"), FINDINGS.items())
def test_the_report_gets_its_finding_and_the_twin_does_not(pool, side, name, code):
    faulty, fixed = (examine(pool, side, pipeline_in("reported.py", each, None)) for each in (name, f"{name}_fixed"))
    assert code in faulty.faults | faulty.advice and faulty.faults <= {code}
    assert code not in fixed.advice and not fixed.faults


@pytest.mark.parametrize(
    ("training", "faults"),
    [
        ("rows = dataset().shuffle(10)\ntrain, held_out = rows.take(8), rows.skip(8)", {"leaky-split"}),
        ("train = dataset().unbatch().shuffle(320).skip(64).batch(32)", {"leaky-split"}),
        ("train = dataset().unbatch().shuffle(320).take(64).batch(32)", set()),
        (
            "import random\ntrain = dataset().map(lambda x, y: (-x if random.random() < 0.5 else x, y))",
            {"frozen-augmentation"},
        ),
        ("factor = np.random.uniform()\ntrain = dataset().map(lambda x, y: (x * factor, y))", set()),
    ],
    ids=["a split of batches", "the rest of a split", "a new sample in each epoch", "a random branch", "a fixed draw"],
)
def test_other_forms_of_these_faults_and_sound_code_that_resembles_them(pool, side, scripts, training, faults):
    assert scripts.examine(pool, side, scripts.write(f"{training}\ncompiled().fit(train)")).faults == faults
