"""Each built-in case, counted three ways: by the stand-in itself, from TensorFlow's profile, and on a logical CPU."""

import json

import pytest

from feedbench.model.reading import Unavailable
from feedbench.model.runs import Suite
from feedbench.suite import built_in_cases
from support.measuring import counted, shipped
from support.project import ROOT

CASES = {case.id: case for case in built_in_cases()}
CANNOT_RUN = dict.fromkeys(
    (name for name, case in CASES.items() if "dali" in case.case.needs),
    "DALI links its own CUDA runtime, which refuses the stand-in with cudaErrorInsufficientDriver",
)
ALSO_ON_THE_OLDEST = {"conv/cache_prefetch/fit", "conv/prefetch_to_device/fit", "conv/mirrored/fit"}
SCALARS_PER_STEP = 128
LOGICAL = {
    case["id"]: {name: reading["value"] for name, reading in case["readings"].items()}
    for case in json.loads((ROOT / "reports" / "reference" / "smoke.json").read_text())["cases"]
    if "h2d_bytes" in case["readings"]
}
"""The counts on a logical CPU. `tox -e versions` measures each of them again."""


def counted_without_a_gpu(no_gpu, pipeline):
    scan, readings = counted(*no_gpu, pipeline)
    return {"h2d_bytes": readings["h2d_bytes"].value, "on_device_fraction": scan.on_device_fraction}


def parameter(name):
    marks = [pytest.mark.skip(reason=CANNOT_RUN[name])] if name in CANNOT_RUN else []
    return pytest.param(name, marks=[*marks, *[pytest.mark.versions] * (name in ALSO_ON_THE_OLDEST)])


@pytest.mark.parametrize("name", list(map(parameter, CASES)))
def test_the_three_counts_agree(machine, one_gpu, no_gpu, name):
    pipeline = CASES[name].request(Suite("smoke")).pipeline

    scan, profiled = counted(*one_gpu, pipeline)
    logical = LOGICAL[name] if name in LOGICAL else counted_without_a_gpu(no_gpu, pipeline)

    assert not isinstance(profiled["h2d_bytes"], Unavailable), profiled["h2d_bytes"].reason
    (first,), (steady,) = machine.calls("first_epoch"), machine.calls("train")
    assert (profiled["h2d_bytes"].method, profiled["h2d_bytes"].value) == ("cupti", steady["h2d"])
    assert profiled["first_epoch_h2d_bytes"].value == first["h2d"]
    assert profiled["h2d_bytes"].value == pytest.approx(logical["h2d_bytes"], abs=SCALARS_PER_STEP * scan.steps)
    assert scan.on_device_fraction == logical["on_device_fraction"]


@pytest.mark.versions
def test_the_order_of_resident_data_stays_on_the_gpu(one_gpu):
    """Grappler leaves a small graph as it is, so the size `smoke` does not show this."""
    scan, readings = counted(*one_gpu, shipped("bigbatch/resident/graph", scale=15))

    assert max(readings["h2d_bytes"].value, readings["d2h_bytes"].value) < SCALARS_PER_STEP * scan.steps


@pytest.mark.versions
def test_fit_on_resident_data_copies_next_to_nothing(one_gpu):
    scan, readings = counted(*one_gpu, shipped("records/resident/fit", scale=10))

    assert readings["h2d_bytes"].value < 0.002 * scan.payloads_bytes[0]


@pytest.mark.parametrize("name", ["conv/cache/fit", "bigbatch/sharded_interleave/graph"])
def test_a_host_strategy_does_not_upload_its_dataset(one_gpu, name):
    _, readings = counted(*one_gpu, shipped(name, scale=6))

    assert readings["first_epoch_h2d_bytes"].value < 1.1 * readings["h2d_bytes"].value
