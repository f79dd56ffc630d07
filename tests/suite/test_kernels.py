"""An op without a GPU kernel falls back to the host without a word, and takes the data with it."""

import pytest

from support.scripts import run_script

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def ways(side, tmp_path_factory):
    found = run_script("gpu_kernels.py", side, tmp_path_factory.mktemp("kernels"))
    return found or pytest.skip("tensorflow-cpu lists no GPU kernels; install tensorflow")


@pytest.mark.versions
@pytest.mark.parametrize(
    ("way", "telling_op"),
    [
        *((f"resident {dtype}", "ResourceGather") for dtype in ("float32", "float64", "uint8", "int32", "int64")),
        ("conv prefetch_to_device", "PrefetchDataset"),
        ("conv copy_to_device", "GeneratorDataset"),
        ("generator prefetch_to_device", "PrefetchDataset"),
        ("normalising", "Cast"),
    ],
)
def test_what_is_meant_for_the_device_has_gpu_kernels(ways, way, telling_op):
    assert telling_op in ways[way]["ops"]
    assert ways[way]["lacking"] == []


@pytest.mark.dali
@pytest.mark.parametrize("way", ["images", "files", "inputs", "iterator"])
def test_nothing_after_dali_pulls_its_batches_back_to_the_host(ways, way):
    if f"dali {way}" not in ways:
        pytest.skip("DALI is not installed: python -m feedbench.install_dali")
    assert ("Dali" if way == "iterator" else "DALIDataset") in ways[f"dali {way}"]["ops"]
    assert ways[f"dali {way}"]["lacking"] == []


@pytest.mark.parametrize(
    ("way", "op"), [("repeat", "RepeatDataset"), ("shuffle", "RandomShuffle"), ("type", "GatherV2")]
)
def test_a_missing_kernel_would_be_found(ways, way, op):
    assert op in ways[f"wrong: {way}"]["lacking"]
