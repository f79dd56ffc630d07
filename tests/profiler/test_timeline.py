import json

import pytest

from feedbench.model.errors import FeedbenchError
from feedbench.profiler.timeline import timeline, write_chrome_trace
from support.captures import GPU_0, d2h, h2d, kernel, write


def exported(tmp_path, events):
    write_chrome_trace(write(tmp_path / "a.xplane.pb", events), tmp_path / "out" / "trace.json")
    return json.loads((tmp_path / "out" / "trace.json").read_text())["traceEvents"]


def test_a_timeline_counts_from_the_first_activity(tmp_path):
    file = write(tmp_path / "a.xplane.pb", [kernel(110, 20), h2d(100, 10, 1), d2h(130, 5, 1)])

    assert timeline(file, GPU_0) == {"kernels": [[10e-6, 20e-6]], "h2d": [[0, 10e-6]], "d2h": [[30e-6, 5e-6]]}
    assert timeline(file, "/device:GPU:1") == {"kernels": [], "h2d": [], "d2h": []}


def test_all_rows_of_a_timeline_stop_together(tmp_path):
    events = [*(kernel(10 * step, 5) for step in range(10)), h2d(15, 1, 1), h2d(75, 1, 1)]

    rows = timeline(write(tmp_path / "a.xplane.pb", events), GPU_0, most=3)

    assert (len(rows["kernels"]), rows["h2d"]) == (3, [[15e-6, 1e-6]])


def test_a_chrome_trace_has_device_and_host_events_on_one_clock(tmp_path):
    events = exported(tmp_path, [h2d(0, 2.5, 64), kernel(10.001, 5, name='gemm<"a">')])

    planes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    slices = {(planes[event["pid"]], event["name"]): event for event in events if event["ph"] == "X"}
    copy, gemm = slices[GPU_0, "MemcpyH2D"], slices[GPU_0, 'gemm<"a">']
    assert gemm["ts"] - copy["ts"] == pytest.approx(10.001)
    assert (copy["dur"], gemm["dur"]) == (2.5, 5)
    assert "size:64" in copy["args"]["memcpy_details"]
    assert slices["/host:CPU", "MemcpyH2D"]["ts"] == copy["ts"]


def test_events_that_partly_overlap_get_threads_of_their_own(tmp_path):
    events = exported(tmp_path, [kernel(0, 10, name="a"), kernel(2, 3, name="inside"), kernel(8, 10, name="across")])

    threads = {event["name"]: event["tid"] for event in events if event["ph"] == "X"}
    assert threads["a"] == threads["inside"] != threads["across"]
    assert {event["tid"] for event in events if event["name"] == "thread_name"} == set(threads.values())


def test_a_chrome_trace_never_replaces_its_capture(tmp_path):
    file = write(tmp_path / "a.xplane.pb", [kernel(0, 1)])

    with pytest.raises(FeedbenchError, match="the profile itself"):
        write_chrome_trace(tmp_path, file)
