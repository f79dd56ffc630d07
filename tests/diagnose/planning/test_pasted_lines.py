"""Every remedy's lines, pasted into a plain script, run and feed the model what the original did."""

import json
import subprocess

import pytest

from support.diagnosed import DATA, examine, pipeline_in, why_not

pytestmark = pytest.mark.tensorflow

# Every remedy, and then each form of its lines that another kind of input calls for.
INPUTS = {
    "shuffled_features": ({}, {"prefetch", "steps_per_execution", "XLA", "resident data with XLA"}),
    "endless_float64": ({"steps": 7}, {"device prefetch", "narrower dtype", "resident data"}),
    "arrays": ({"batch_size": 16}, {"resident data"}),
    "sequence": ({}, {"cache", "device prefetch", "resident data"}),
    "list_of_batches": ({"loop": "step"}, {"XLA", "resident data"}),
}
RESHUFFLED = {"shuffled_features", "arrays", "sequence"}


@pytest.fixture(scope="module")
def seen(pool, side, tmp_path_factory):
    """For each input and remedy, four epochs of (examples, a sum that ignores their order, one that follows it)."""
    trials = []
    for name, (options, remedies) in INPUTS.items():
        plans = examine(pool, side, pipeline_in("real_life.py", name, "recorder", **options)).plans(gpu="/CPU:1")
        lines = {"original": ""} | {remedy: plans[remedy].lines for remedy in remedies}
        assert [why_not(plans[remedy]) for remedy in remedies] == [None] * len(remedies)
        trials += [{"input": name, "remedy": key, "lines": lines[key], "steps": options.get("steps")} for key in lines]
    given, taken = (tmp_path_factory.mktemp("pasted") / "file.json" for _ in range(2))
    given.write_text(json.dumps(trials))
    command = [side.python, DATA / "paste_and_train.py", given, taken]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    found = {name: {} for name in INPUTS}
    for trial, epochs in zip(trials, json.loads(taken.read_text()), strict=True):
        found[trial["input"]][trial["remedy"]] = epochs
    return found


@pytest.mark.parametrize("name", INPUTS)
def test_the_model_sees_the_same_examples(seen, name):
    total = seen[name]["original"][0][1]

    for remedy, epochs in seen[name].items():
        assert [epoch[:2] for epoch in epochs] == [[100, pytest.approx(total, rel=1e-5)]] * 4, remedy


@pytest.mark.parametrize("name", INPUTS)
def test_an_order_that_was_fixed_stays_and_one_that_was_shuffled_is_not_frozen(seen, name):
    trail = seen[name]["original"][0][2]

    for remedy, epochs in seen[name].items():
        trails = [epoch[2] for epoch in epochs]
        if (name, remedy) == ("arrays", "original"):
            continue  # fit is documented to reshuffle arrays, but Keras 3.16 draws the same order in every epoch.
        if name in RESHUFFLED:
            assert len(set(trails)) > 1, remedy
        else:
            assert trails == [pytest.approx(trail, rel=1e-5)] * len(trails), remedy
