"""Users' kinds of input, counted by the stand-in itself, from TensorFlow's profile, and on a logical CPU."""

import pytest

from feedbench.measure.timing.timed_process import SamplingPlan
from feedbench.model.reading import CORRECTED_IN
from feedbench.model.runs import Case
from support.measuring import counted, pipeline, shipped, surveyed

SCALARS_PER_STEP = 64
MODELS = {
    "floats": "dense_model",
    "arrays": "dense_model",
    "py_dataset": "dense_model",
    "tokens": "tokens_model",
    "images": "images_model",
    "dicts": "dicts_model",
    "strings": "strings_model",
    "ragged": "ragged_model",
}


def users(kind, model=None, **options):
    model = model or MODELS.get(kind, "dense_model")
    return pipeline(
        f"gpu_inputs:{kind}", f"gpu_inputs:{model}", batch_size=256 if kind == "arrays" else None, **options
    )


def also_on_the_oldest(*values):
    return pytest.param(*values, marks=pytest.mark.versions)


def measure(machine, gpu, case):
    """The measured case, and the bytes that the stand-in counted in an epoch, and both ways in a model-only one."""
    measurement = surveyed(*gpu, case)
    measurement.count_copies()
    measurement.time(SamplingPlan(processes=1, turns=1))
    floors = sum(len(turn) for timer in measurement.timers for turn in timer.floors)
    floor_bytes = sum(call["h2d"] + call["d2h"] for call in machine.calls("floors")) / floors
    return measurement.fill(Case("case")), machine.calls("train")[0]["h2d"], floor_bytes


@pytest.mark.parametrize(
    "kind", ["floats", "arrays", "py_dataset", also_on_the_oldest("tokens"), "images", "dicts", "ragged"]
)
def test_the_three_counts_agree_and_the_model_alone_copies_nothing(machine, one_gpu, no_gpu, kind):
    given = users(kind, "gathering_model" if kind == "tokens" else None)

    case, steady_bytes, floor_bytes = measure(machine, one_gpu, given)
    scan, logical = counted(*no_gpu, given)

    assert case.value("h2d_bytes") == steady_bytes == pytest.approx(case.value("payload_bytes"), rel=0.01)
    assert steady_bytes == pytest.approx(logical["h2d_bytes"].value, abs=SCALARS_PER_STEP * scan.steps)
    assert case.value("on_device_fraction") == scan.on_device_fraction == 0
    assert floor_bytes < 0.01 * steady_bytes


@pytest.mark.parametrize(("kind", "named"), [("strings", "text"), ("tokens", "int32")])
def test_the_logical_count_says_so_where_the_model_computes_on_the_host(machine, one_gpu, no_gpu, kind, named):
    """Without XLA, the Embedding layer of Keras 3 compares and adds its int32 tokens, which only the host can do."""
    _, profiled = counted(*one_gpu, users(kind))
    without = surveyed(*no_gpu, users(kind))
    without.count_copies()

    assert profiled["h2d_bytes"].value == machine.calls("train")[0]["h2d"]
    assert profiled["h2d_bytes"].value > 2 * without.copies.readings["h2d_bytes"].value
    assert f"with a GPU, the H2D bytes may be higher: the batches hold {named}" in without.copies.notes[0]


@pytest.mark.parametrize(
    ("kind", "xla", "options"),
    [
        also_on_the_oldest("tokens", True, {}),
        ("images", "auto", {}),
        ("tokens", True, {"loop": "step"}),
        ("floats", True, {"loop": "graph"}),
        ("endless_floats", True, {"loop": "graph", "steps": 4}),
    ],
)
def test_under_xla_the_payload_is_copied_once_and_the_model_alone_copies_nothing(machine, one_gpu, kind, xla, options):
    case, steady_bytes, floor_bytes = measure(machine, one_gpu, users(kind, model_params={"xla": xla}, **options))

    assert machine.calls("train")[0]["xla_programs"] == 1
    assert case.value("h2d_bytes") == steady_bytes == pytest.approx(case.value("payload_bytes"), rel=0.01)
    assert floor_bytes < 0.01 * steady_bytes


@pytest.mark.parametrize("loop", ["step", "graph"])
def test_only_fit_turns_xla_on_by_itself(machine, one_gpu, loop):
    counted(*one_gpu, users("floats", loop=loop, model_params={"xla": "auto"}))

    assert machine.calls("train")[0]["xla_programs"] == 0


def test_a_ragged_batch_is_on_the_device_after_a_device_prefetch(one_gpu):
    assert surveyed(*one_gpu, users("ragged_ahead", "ragged_model")).prepared.scan.on_device_fraction == 1


def test_the_model_alone_copies_nothing_beside_resident_data(machine, one_gpu):
    case, _, floor_bytes = measure(machine, one_gpu, shipped("conv/resident/graph"))

    assert floor_bytes < 0.01 * case.value("payload_bytes")


def test_what_an_earlier_release_measured_wrongly_on_a_gpu_is_marked(machine, one_gpu):
    case, _, _ = measure(machine, one_gpu, users("batch_list", loop="step"))

    marked = {name for name, reading in case.readings.items() if getattr(reading, "since", None) == CORRECTED_IN}
    assert marked >= {"epoch_s", "floor_s", "gpu_util_percent", "on_device_fraction", "first_epoch_h2d_bytes"}
    assert "h2d_bytes" not in marked


@pytest.mark.versions
def test_numpy_batches_are_not_on_the_device(one_gpu):
    assert surveyed(*one_gpu, users("batch_list", loop="step")).prepared.scan.on_device_fraction == 0


@pytest.mark.versions
def test_an_uploaded_dataset_is_counted_on_a_gpu_and_announced_without_one(one_gpu, no_gpu):
    on_gpu, without = (surveyed(*where, users("plain_slices")) for where in (one_gpu, no_gpu))
    on_gpu.count_copies()
    without.count_copies()

    payload = on_gpu.prepared.scan.payloads_bytes[0]
    first, logical = (each.copies.readings["first_epoch_h2d_bytes"].value for each in (on_gpu, without))
    assert first - logical == pytest.approx(payload, rel=0.02)
    assert f"with a GPU, the first epoch would copy {payload:,} more bytes" in without.copies.notes[0]
