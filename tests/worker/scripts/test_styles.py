"""Each way of training gets all readings from an unmodified script, and leaves the user's files as they were."""

import pytest

from support.training_scripts import ROWS, STEPS, STYLES

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_a_script_is_measured_and_changes_no_file(pool, side, scripts, style):
    before = scripts.hashes()
    found = scripts.examine(pool, side, style.file, args=style.args, floor=True, copies=True)
    case = found.case

    assert case.script.measured.kind == style.kind
    assert (case.value("steps"), case.value("examples"), case.value("payload_bytes")) == (STEPS, ROWS, style.payload)
    assert 0.9 * style.payload <= case.value("h2d_bytes") <= 1.2 * style.payload, case.readings["h2d_bytes"]
    assert case.value("floor_s") > 0 and 0 <= case.value("stall_fraction") < 1, case.readings["floor_s"]
    assert case.value("on_device_fraction") == (None if style.file == "distributed.py" else 0)
    assert tuple(name for name in ("validation", "callbacks") if case.value(f"{name}_s")) == style.extras
    assert sum(found.time.shares.values()) == pytest.approx(1, abs=0.05)
    assert found.faults == set()
    assert ("eager-mode" in found.advice) == (style.file == "eager_tape.py")
    assert {gap.check for gap in found.found.gaps} <= {"step_compute_s", "growth", "empty_epochs"}, found.found.gaps

    assert not [warning for warning in case.warnings if "upgrade feedbench" in warning]

    assert scripts.hashes() == before
    assert scripts.traces("after") == 0
    assert case.script.set_ups == 2 + (style.kind == "loop")  # The first start finds the loop.
