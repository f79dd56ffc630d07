import gzip
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.model.errors import FeedbenchError
from feedbench.profiler import xplane
from feedbench.profiler.activity import read_capture
from feedbench.profiler.timeline import write_chrome_trace
from feedbench.report.trace import trace_document, trace_text
from support.captures import GPU_0, build, training, write

WHOLE = build(training(3, 4096)).SerializeToString(deterministic=True)


def test_a_folder_stands_for_its_newest_capture(tmp_path):
    for name, modified_s in [("a", 20), ("b", 30), ("c", 10)]:
        os.utime(write(tmp_path / "plugins" / "profile" / name / "host.xplane.pb"), (modified_s, modified_s))

    assert xplane.find(tmp_path).parent.name == "b"


def test_what_is_no_file_is_refused_without_reading(tmp_path):
    os.mkfifo(tmp_path / "pipe.xplane.pb")

    for name, problem in [("absent", "does not exist"), ("pipe.xplane.pb", "neither a file"), (".", "holds no")]:
        with pytest.raises(FeedbenchError, match=problem):
            xplane.load(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(WHOLE[:-7], "cut short", id="truncated"),
        pytest.param(gzip.compress(WHOLE, mtime=0), "not a TensorFlow profile", id="gzip"),
        pytest.param(b'{"traceEvents": []}', "not a TensorFlow profile", id="json"),
        pytest.param(b"\x89PNG\r\n\x1a\n", "not a TensorFlow profile", id="png"),
        pytest.param(b"\x0a\x0a\x0a\x01x\x12\x05Const", "describes no host or device", id="graph-def"),
        pytest.param(WHOLE * 2, "lists a GPU twice", id="joined"),
    ],
)
def test_a_broken_or_foreign_file_is_refused_by_name(tmp_path, content, problem):
    (file := tmp_path / "odd.xplane.pb").write_bytes(content)

    with pytest.raises(FeedbenchError, match=f"odd.xplane.pb .*{problem}"):
        read_capture(file)


def test_no_cut_gives_a_smaller_figure(tmp_path):
    file, figures = tmp_path / "cut.xplane.pb", set()
    for size in range(len(WHOLE) + 1):
        file.write_bytes(WHOLE[:size])
        try:
            figures.add(trace_document(read_capture(file))["total"]["h2d_bytes"])
        except FeedbenchError:
            figures.add("refused")

    assert figures == {"refused", None, 3 * 4096}


def test_a_file_past_the_limit_is_refused_by_its_size(tmp_path):
    with (file := tmp_path / "huge.xplane.pb").open("wb") as sparse:
        sparse.truncate(xplane.MAX_BYTES + 2**20)

    with pytest.raises(FeedbenchError, match=rf"read up to {xplane.MAX_BYTES // 2**20} MiB\. Profile fewer steps"):
        xplane.load(file)


def test_a_file_at_the_limit_is_read(tmp_path, monkeypatch):
    (file := tmp_path / "a.xplane.pb").write_bytes(WHOLE)
    monkeypatch.setattr(xplane, "MAX_BYTES", len(WHOLE))

    assert read_capture(file).activity(GPU_0).h2d_count == 3


@pytest.mark.parametrize("reference", [99, 2**64 - 1])
def test_a_dangling_reference_has_no_value(reference):
    plane = build(training(1, 8)).planes[1]
    stat = plane.lines[0].events[0].stats[0]
    stat.ref_value = reference

    assert xplane.stat_value(plane, stat) is None


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(WHOLE) - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_damaged_bytes_give_a_report_or_a_clear_error(tmp_path_factory, damage):
    content = bytearray(WHOLE)
    for index, value in damage:
        content[index] = value
    (file := tmp_path_factory.getbasetemp() / "damaged.xplane.pb").write_bytes(content)

    try:
        capture = read_capture(file)
    except FeedbenchError as error:
        assert file.name in str(error)
        return
    write_chrome_trace(file, file.with_suffix(".json"))
    assert "traceEvents" in json.loads(file.with_suffix(".json").read_text())
    assert trace_text(capture).replace("\n", "").isprintable()
    for figures in trace_document(capture)["devices"].values():
        assert 0 <= (figures["overlap_fraction"] or 0) <= 1


@pytest.mark.tensorflow
@pytest.mark.versions
def test_a_capture_from_tensorflow_reads_as_with_its_own_schema(tmp_path):
    code = """
import pathlib, sys, tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace
with tf.profiler.experimental.Profile(sys.argv[1]), tf.device("CPU:0"):
    tf.matmul(tf.ones((8, 8)), tf.ones((8, 8)))
space = XSpace.FromString(next(pathlib.Path(sys.argv[1]).rglob("*.xplane.pb")).read_bytes())
print([(p.event_metadata[e.metadata_id].name, e.duration_ps) for p in space.planes for l in p.lines for e in l.events])
"""
    theirs = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)

    events = [(plane, event) for plane in xplane.load(tmp_path).planes for line in plane.lines for event in line.events]
    assert str([(plane.event_metadata[event.metadata_id].name, event.duration_ps) for plane, event in events]) in theirs
    assert "MatMul" in theirs
