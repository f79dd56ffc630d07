"""Sound pipelines that resemble faulty ones, and faults in other forms than the known ones."""

import pytest

from support.diagnosed import examine, pipeline_in, why_not

pytestmark = pytest.mark.tensorflow


@pytest.fixture
def delivered(pool, side):
    return lambda name: examine(pool, side, pipeline_in("real_life.py", name, model=None))


@pytest.mark.parametrize("name", ["validation_split", "large_shuffle_buffer", "sharded_interleave", "ragged_words"])
def test_a_sound_pipeline_has_no_fault(delivered, name):
    sound = delivered(name)

    assert sound.faults == set()
    assert sound.found.unchecked == ()


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("numpy_noise_then_cache", "frozen-augmentation"),
        ("traced_for_each_batch", "retracing"),
        ("keeping_every_pass", "memory-leak"),
    ],
)
def test_a_fault_in_python_code_is_found_by_its_behaviour(delivered, name, fault):
    assert delivered(name).faults == {fault}


@pytest.mark.parametrize(
    ("name", "reason"), [("augmented_after_cache", "cached already"), ("numpy_noise", "differ from epoch to epoch")]
)
def test_augmentation_is_never_cached(delivered, name, reason):
    augmented = delivered(name)

    assert augmented.faults == set()
    assert reason in why_not(augmented.plans()["cache"])
