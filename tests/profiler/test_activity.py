import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.model.errors import FeedbenchError
from feedbench.profiler.activity import read_capture
from support.captures import DROPPED, GPU_0, NO_PERMISSION, Event, copy, d2h, h2d, kernel, training, write

US = 10**6


@pytest.fixture
def read(tmp_path):
    return lambda *gpus, **options: read_capture(write(tmp_path / "a.xplane.pb", *gpus, **options))


@pytest.mark.parametrize("by_reference", [True, False])
def test_each_copy_counts_once_under_its_direction(read, by_reference):
    events = [h2d(0, 10, 4000), h2d(10, 10, 96, "pageable"), d2h(20, 1, 8), kernel(30, 70)]
    events += [copy("MemcpyD2D", 40, 1, 300, "device", 4), copy("MemcpyP2P", 50, 1, 50, "device", 4)]

    gpu = read(events, by_reference=by_reference).activity(GPU_0)

    assert (gpu.h2d_count, gpu.h2d_bytes, gpu.h2d_largest_bytes) == (2, 4096, 4000)
    assert (gpu.h2d_pinned_bytes, gpu.h2d_pageable_bytes) == (4000, 96)
    assert (gpu.d2h_bytes, gpu.d2d_bytes, gpu.p2p_bytes) == (8, 300, 50)
    assert (gpu.h2d_bytes_per_s, gpu.span_s) == (204.8e6, 100e-6)


def test_concurrent_kernels_and_copies_are_busy_once(read):
    kernels = [kernel(0, 100), kernel(50, 100, stream=5), kernel(60, 10, stream=6)]

    gpu = read([*kernels, h2d(140, 30, 1), h2d(145, 35, 1, stream=7)]).activity(GPU_0)

    assert (gpu.kernel_sum_ps, gpu.kernel_busy_ps, gpu.h2d_busy_ps) == (210 * US, 150 * US, 40 * US)
    assert gpu.overlap_fraction == 0.25


@pytest.mark.parametrize(("overlapped", "fraction"), [(True, 1), (False, 0)])
def test_overlap_tells_a_hidden_copy_from_one_that_the_gpu_waits_for(read, overlapped, fraction):
    assert read(training(5, 1000, overlapped=overlapped)).activity(GPU_0).overlap_fraction == fraction


def test_memsets_overhead_and_derived_lines_are_neither_kernels_nor_copies(read):
    others = [Event("Memset 3", 10, 10, 1, "Memset_details", "kind:device num_bytes:8"), Event("Flush", 20, 500, 1)]
    derived = [Event("matmul", 0, 10, 9), Event("MemcpyH2D", 0, 10, 9)]

    gpu = read([kernel(0, 10), *others, *derived]).activity(GPU_0)

    assert (gpu.kernel_count, gpu.kernel_busy_ps, gpu.h2d_count, gpu.span_ps) == (1, 10 * US, 0, 20 * US)


def test_a_cuda_graph_shown_as_one_event_is_busy_time(read):
    assert read([Event("CudaGraphExec:7", 0, 40, 1)]).activity(GPU_0).kernel_busy_ps == 40 * US


def test_without_copies_bytes_are_zero_but_overlap_and_bandwidth_are_absent(read):
    gpu = read([kernel(0, 10)]).activity(GPU_0)

    assert gpu.h2d_bytes == 0
    assert gpu.overlap_fraction.reason == gpu.h2d_bytes_per_s.reason == "nothing was copied to the device"


@pytest.mark.parametrize("source", [None, "unknown"])
def test_memory_of_unknown_kind_is_not_guessed(read, source):
    gpu = read([kernel(0, 10), h2d(0, 1, 5), h2d(1, 1, 7, source)]).activity(GPU_0)

    assert gpu.h2d_bytes == 12
    assert "does not say" in gpu.h2d_pinned_bytes.reason
    assert "does not say" in gpu.h2d_pageable_bytes.reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"warnings": [DROPPED, DROPPED]}, "dropped GPU events"),
        ({"errors": [NO_PERMISSION]}, "NVreg_RestrictProfilingToAdminUsers"),
        ({"errors": ["host: a new wording"]}, "a new wording"),
    ],
)
def test_a_profiler_that_reports_trouble_gives_no_figures(read, options, reason):
    assert reason in read(training(2, 100), **options).activity(GPU_0).reason


@pytest.mark.parametrize("gpus", [[], [[]], [[], []]])
def test_an_empty_capture_is_not_zero_bytes(read, gpus):
    assert "no GPU activity" in read(*gpus).activity(GPU_0).reason


def test_the_gpu_under_test_must_have_run_a_kernel(read):
    capture = read([h2d(0, 1, 8)], training(1, 100))

    assert "no kernel was recorded on /device:GPU:0" in capture.activity(GPU_0).reason
    assert capture.activity("/device:GPU:1").h2d_bytes == 100
    assert "has no /device:GPU:2" in capture.activity("/device:GPU:2").reason


@pytest.mark.parametrize("size", ["", "-1", "1e3", "9" * 5000], ids=["empty", "negative", "float", "huge"])
def test_a_copy_without_a_readable_size_is_refused(read, size):
    with pytest.raises(FeedbenchError, match="a copy without a size"):
        read([kernel(0, 1), h2d(0, 1, size)])


def test_gpus_are_in_numerical_order(read):
    assert list(read(*[[]] * 11).devices)[-2:] == ["/device:GPU:9", "/device:GPU:10"]


SPANS = st.tuples(st.integers(0, 80), st.integers(0, 20), st.integers(1, 4))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(SPANS, min_size=1), st.lists(st.tuples(SPANS, st.integers(0, 2**40))), st.booleans())
def test_sums_agree_with_counting_every_microsecond(tmp_path_factory, kernels, copies, by_reference):
    events = [kernel(*span) for span in kernels]
    events += [h2d(start, duration, size, stream=stream) for (start, duration, stream), size in copies]
    computing = {us for start, duration, _ in kernels for us in range(start, start + duration)}
    copying = {us for (start, duration, _), _ in copies for us in range(start, start + duration)}

    file = write(tmp_path_factory.getbasetemp() / "sums.xplane.pb", events, by_reference=by_reference)
    gpu = read_capture(file).activity(GPU_0)

    assert (gpu.h2d_count, gpu.h2d_bytes) == (len(copies), sum(size for _, size in copies))
    assert (gpu.kernel_busy_ps, gpu.h2d_busy_ps) == (len(computing) * US, len(copying) * US)
    assert gpu.h2d_overlap_kernel_ps == len(computing & copying) * US
