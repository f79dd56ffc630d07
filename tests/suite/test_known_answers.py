"""What the shipped cases are there to show, in counts and bytes at the smoke size."""

import pytest

from feedbench.model.runs import Suite
from feedbench.process.worker_handle import WorkerError
from support.measuring import built_in_cases, counted, measured, shipped, surveyed, trained

pytestmark = pytest.mark.tensorflow

CONV_BYTES = 40 * (10 * 10 * 8 + 8 * 8 * 8) * 8
GENERATOR_BYTES = 8 * 100 * 100 * 8
WORKLOADS = ("conv", "bigbatch", "records", "generator")
OTHER_WORK = {"bigbatch/interleave/graph", "records/partly_read_cache/fit"}


@pytest.mark.versions
def test_conv_copies_its_cached_data_in_every_epoch(pool, side):
    case = measured(pool, side, shipped("conv/cache_prefetch_repeat/fit"), copies=True)

    assert (case.value("examples"), case.value("steps"), case.value("payload_bytes")) == (40, 3, CONV_BYTES)
    assert case.value("h2d_bytes") == pytest.approx(CONV_BYTES, rel=0.01)
    assert case.value("on_device_fraction") == 0
    assert case.value("floor_s") > 0


@pytest.mark.parametrize(
    ("case_id", "data_bytes"), [("conv/resident/graph", CONV_BYTES / 2), ("records/resident_xla/graph", 200 * 401 * 4)]
)
def test_resident_data_is_copied_once_and_then_under_one_percent_of_it(pool, side, case_id, data_bytes):
    survey, copies = counted(pool, side, shipped(case_id))

    assert survey.on_device_fraction == 1
    assert copies["first_epoch_h2d_bytes"].value == pytest.approx(data_bytes, rel=0.05)
    assert copies["h2d_bytes"].value < 0.01 * data_bytes


@pytest.mark.versions
@pytest.mark.parametrize("case_id", ["bigbatch/resident/graph", "bigbatch/cache_prefetch/graph"])
def test_a_graph_loop_trains_on_the_short_last_batch_and_has_a_floor(pool, side, case_id):
    case = measured(pool, side, shipped(case_id))

    assert (case.value("examples"), case.value("steps")) == (1000, 3)
    assert case.value("floor_s") > 0


@pytest.mark.parametrize("strategy", ["prefetch_to_device", "copy_to_device"])
def test_a_repeat_after_a_copy_to_the_device_puts_the_batches_back_on_the_host(pool, side, strategy):
    assert surveyed(pool, side, shipped(f"conv/{strategy}/fit")).prepared.scan.on_device_fraction == 1
    assert surveyed(pool, side, shipped(f"conv/{strategy}_repeat/fit")).prepared.scan.on_device_fraction == 0


def test_fit_feeds_device_tensors_from_the_host(pool, side):
    survey, copies = counted(pool, side, shipped("conv/device_tensors/fit"))

    assert survey.on_device_fraction == 0
    assert copies["h2d_bytes"].value == pytest.approx(CONV_BYTES / 2, rel=0.01)


@pytest.mark.versions
@pytest.mark.parametrize("strategy", ["double_buffer", "prefetch_to_device"])
def test_a_generators_arrays_cross_once_and_ahead_of_their_step(pool, side, strategy):
    survey, copies = counted(pool, side, shipped(f"generator/{strategy}/step"))

    assert survey.on_device_fraction == 1
    assert copies["h2d_bytes"].value == pytest.approx(GENERATOR_BYTES, rel=0.01)


def test_the_naive_interleave_is_four_times_the_work(pool, side):
    assert trained(pool, side, shipped("bigbatch/interleave/graph")) == [(10, 4000)] * 2
    assert trained(pool, side, shipped("bigbatch/sharded_interleave/graph")) == [(3, 1000)] * 2


@pytest.mark.versions
def test_several_steps_per_execution_train_on_every_example(pool, side):
    assert trained(pool, side, shipped("records/steps_per_execution/fit")) == [(7, 200)] * 2


@pytest.mark.parametrize("workload", WORKLOADS)
def test_strategies_deliver_their_workloads_data_unless_they_are_there_to_show_other_work(pool, side, workload):
    inputs = {shipped(name).input: name for name, case in built_in_cases(workload).items() if not case.case.needs}
    sums = {name: surveyed(pool, side, shipped(name)).prepared.scan.checksum for name in inputs.values()}

    plain = next(iter(sums.values()))
    assert plain
    assert {name for name in sums if sums[name] != pytest.approx(plain, rel=1e-9)} == OTHER_WORK & set(sums)


@pytest.mark.parametrize(
    ("case_id", "what"),
    [
        ("conv/cache/fit", "conv in memory"),
        ("bigbatch/no_cache/graph", "bigbatch in memory"),
        ("records/cache/fit", "records in memory"),
        ("records/resident/graph", "records in memory"),
        ("records/no_cache/fit", "on disk"),
    ],
)
def test_a_scale_too_large_for_memory_or_disk_is_refused(pool, side, case_id, what):
    with pytest.raises(WorkerError, match=f"{what} needs .* GB is free. Lower --feedbench-scale"):
        surveyed(pool, side, shipped(case_id, scale=1e11))


def test_the_full_size_is_that_of_the_original_problems():
    def size(case_id):
        return built_in_cases(case_id.split("/")[0])[case_id].request(Suite("full")).pipeline.params["size"]

    assert size("conv/cache/fit") == {"examples": 1024, "batch": 32, "side": 56, "channels": 64}
    assert size("records/cache/fit") == {"examples": 28_000, "batch": 32}
