import csv
import io
import json

import pytest

from feedbench.report.chart import chart_entries
from feedbench.report.csv_export import csv_text
from support import runs


def rows(run):
    return list(csv.DictReader(io.StringIO(csv_text(run))))


def test_a_row_holds_the_reading_and_its_verdict():
    found = {(row["case"], row["reading"]): row for row in rows(runs.red_run())}

    h2d, busy = (found["conv/cache_prefetch/fit", name] for name in ("h2d_bytes", "gpu_util_percent"))
    assert [h2d[field] for field in ("value", "unit", "method", "outcome", "old", "ratio")] == [
        *("99221504", "bytes", "logical-device", "regressed", "49610752", "2.0")
    ]
    assert (busy["value"], busy["reason"]) == ("", runs.NO_GPU)
    assert found["records/file_cache/fit", "epoch_s"]["outcome"] == "missing"
    assert found["images/dali_cpu/step", ""]["reason"] == "DALI is not installed"


def test_each_of_several_devices_has_a_row():
    h2d = [row for row in rows(runs.make_run(runs.make_case(gpus=2))) if row["reading"] == "h2d_bytes"]

    assert {row["device"]: float(row["value"]) for row in h2d} == {"": 99221504, "GPU:0": 49610752, "GPU:1": 49610752}


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "a;=1", 'a;"=1', "\uff1d1"])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_cell_is_a_formula(text, delimiter):
    cells = [
        cell for row in csv.reader(io.StringIO(csv_text(runs.hostile_run(text))), delimiter=delimiter) for cell in row
    ]

    assert any(text.strip()[-1] in cell and "'" in cell for cell in cells)
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@", "\uff1d"))]


def test_a_less_busy_gpu_charts_as_worse():
    def idle(epoch_s):
        entries = chart_entries(runs.make_run(runs.make_case("conv/a/fit", epoch_s, gpus=1)))
        return next(entry["value"] for entry in entries if entry["name"] == "conv/a/fit: GPU idle")

    assert (idle(0.31), idle(0.62)) == pytest.approx((4, 52))


def test_the_chart_has_no_point_for_an_absent_reading_and_names_the_h2d_method():
    entries = chart_entries(runs.make_run(runs.make_case("conv/a/fit", 0.5)))

    assert [(entry["name"].split(": ")[1], entry["unit"]) for entry in entries] == [
        *(("epoch", "s"), ("first epoch", "s"), ("H2D (logical-device)", "bytes"), ("peak memory", "bytes"))
    ]
    assert entries[0]["value"] == pytest.approx(0.5)


@pytest.mark.parametrize("run", [runs.sides_run(), runs.hostile_run()])
def test_chart_names_are_distinct_and_stay_in_their_cell(run):
    names = [entry["name"] for entry in json.loads(json.dumps(chart_entries(run), allow_nan=False))]

    assert len(set(names)) == len(names) > 0
    assert not set("".join(names)) & set("`|\n")
