"""Sound pipelines that resemble faulty ones, and faults in other forms than the known ones."""

import pytest

from feedbench.compare.settings import Settings
from feedbench.diagnose.in_tests import findings_of
from feedbench.model.findings import FAULTS
from feedbench.model.runs import Case
from support.diagnosed import DATA, examine, pipeline_in

pytestmark = [pytest.mark.tensorflow, pytest.mark.slow]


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
    assert reason in augmented.plans()["cache"].reason


def test_checks_that_cannot_run_leave_a_warning_and_the_case_as_it_was():
    case = findings_of(
        measurement=None, case=Case("mine", warnings=("earlier",)), settings=Settings(storage=DATA, project=DATA)
    )

    assert (case.status, case.findings, case.warnings[0]) == ("measured", (), "earlier")
    assert case.warnings[1].startswith("not checked: faults")
    assert set(case.unchecked) >= set(FAULTS)
