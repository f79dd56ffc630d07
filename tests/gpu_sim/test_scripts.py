"""Unmodified scripts on TensorFlow's CUDA build."""

import pytest

from support.fixing import Fixing
from support.training_scripts import PAYLOAD, STEPS, STYLES, ScriptFolder

SCALARS_PER_STEP = 256
_ALSO_ON_THE_OLDEST = ("fit_dataset.py", "gan.py")


@pytest.mark.parametrize(
    "style",
    [pytest.param(each, marks=[pytest.mark.versions] * (each.file in _ALSO_ON_THE_OLDEST)) for each in STYLES],
    ids=str,
)
def test_a_script_gets_the_readings_of_a_gpu(machine, one_gpu, tmp_path, style):
    scripts = ScriptFolder(tmp_path / "scripts", writable=[machine.folder])  # The stand-in keeps its state there.
    before = scripts.hashes()
    case = scripts.examine(*one_gpu, style.file, args=style.args, floor=True, copies=True).case

    copied = case.readings["h2d_bytes"]
    assert case.value("h2d_bytes") is not None and copied.method != "logical-device", copied
    # Each call of Keras 3's predict also uploads its arrays whole.
    expected = style.payload * (2 if style.kind == "predict" else 1)
    assert expected <= copied.value <= expected + STEPS * SCALARS_PER_STEP
    assert case.value("floor_s") > 0 and case.value("gpu_util_percent") is not None, case.readings
    assert case.value("on_device_fraction") == (None if style.file == "distributed.py" else 0)
    assert scripts.hashes() == before and scripts.traces("after") == 0


@pytest.mark.parametrize(
    "driver", [{"exclusive": True}, {"memory_mb": 1500, "context_mb": 800}], ids=["exclusive mode", "full memory"]
)
def test_a_job_that_leaves_no_room_on_its_gpu_gets_its_bytes_and_its_patch(machine, one_gpu, tmp_path, driver):
    one_gpu[0].describe(machine.side)
    machine.has(**driver)
    scripts = ScriptFolder(tmp_path / "scripts", writable=[machine.folder])
    script = scripts.write(
        'import os\nos.environ["CUDA_VISIBLE_DEVICES"] = "0"\n'
        "rows = dataset().map(lambda x, y: (tf.sin(x), y))\ncompiled().fit(rows, epochs=2)"
    )
    assert scripts.examine(*one_gpu, script, copies=True).case.value("h2d_bytes") >= PAYLOAD
    with one_gpu[0].sharing_a_worker():
        job = Fixing(*one_gpu, scripts.path, script, unsafe=True, writable=[machine.folder])
        assert ".cache()" in job.checked_diff("cache")


def test_a_script_sees_every_gpu_and_its_windows_overlap_the_host(machine, one_gpu, tmp_path):
    scripts = ScriptFolder(tmp_path / "scripts", writable=[machine.folder])
    script = scripts.write('assert len(tf.config.list_physical_devices("GPU")) == 3\ncompiled().fit(dataset())')
    assert scripts.examine(*one_gpu, script).measurement.timers[0].fewest_steps == 20
