"""Captures of work of known size, which proof/gpu_readers.py recorded on an NVIDIA H200 through JAX's profiler."""

from pathlib import Path

import pytest

from feedbench.profiler.activity import read_capture

MIB = 2**20


def activity(name):
    return read_capture(Path(__file__).parents[1] / "data" / "h200" / f"{name}.xplane.pb").activity("/device:GPU:0")


def test_copies_are_told_apart_by_direction_and_kind_of_memory():
    seen = activity("copies")
    assert (seen.h2d_count, seen.h2d_pageable_bytes, seen.h2d_pinned_bytes) == (6, 2 * 3 * MIB, 4 * 8 * MIB)
    assert (seen.h2d_bytes, seen.d2h_bytes, seen.d2d_bytes) == (38 * MIB, 5 * MIB, 2 * MIB)


def test_two_kernels_of_20_ms_at_once_are_busy_for_20_ms():
    seen = activity("copies")
    assert (seen.kernel_count, seen.kernel_busy_s) == (2, pytest.approx(0.02, abs=0.001))


def test_the_copies_and_kernels_of_a_cuda_graph_count():
    seen = activity("graph")
    assert (seen.h2d_bytes, seen.kernel_busy_s) == (5 * MIB, pytest.approx(5 * 3 * 0.002, abs=0.001))


def test_ten_xla_steps_copy_ten_batches_in_and_ten_losses_out():
    seen = activity("xla")
    assert (seen.h2d_bytes, seen.d2h_bytes) == (10 * 512 * 512 * 4, 10 * 4)
