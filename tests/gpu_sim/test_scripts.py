"""Unmodified scripts on TensorFlow's CUDA build."""

import pytest

from support.training_scripts import STEPS, STYLES, ScriptFolder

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
