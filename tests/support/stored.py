"""Runs with invented numbers, for the tests of the store."""

from dataclasses import replace

from feedbench.model.findings import Finding, Remedy
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case, Exhibits, Hardware, Run, Sample, Software, Suite
from feedbench.model.verdict import Verdict

SUITE = Suite()
XEON = Hardware("Intel(R) Xeon(R) CPU @ 2.20GHz", 2.0)
EPYC = Hardware("AMD EPYC 7763 64-Core Processor", 4.0)


def case(id="conv/cache/fit", epoch_s=0.5, **fields):
    sample = Sample(2.0, (epoch_s, epoch_s * 2, epoch_s / 2))
    return Case(id, **{"group": "conv", "readings": {"epoch_s": Measured(epoch_s)}, "samples": (sample,), **fields})


def run(*cases, day=1, suite=SUITE, hardware=XEON, tensorflow="2.19.0", **fields):
    started = f"2026-01-{day:02}T02:00:00+00:00"
    return Run(suite, hardware, Software({"tensorflow": tensorflow}), started, cases or (case(),), **fields)


def format1_run():
    """Sets every field of format 1. It is what tests/data/format1 holds, so only renames may change it."""
    full = Case(
        "tests/test_größe.py::test_train[a b]",
        group="tests/test_größe.py",
        question="Does a cache help?",
        test="tests/test_größe.py",
        arguments="0123456789abcdef",
        readings={
            "epoch_s": Measured(0.412, samples=(0.41, 0.414)),
            "h2d_bytes": Measured(99221504, "cupti", per_device=(("GPU:0", 49610752), ("GPU:1", 49610752))),
            "stall_fraction": Measured(0.25),
            "gpu_util_percent": Unavailable("no NVIDIA driver"),
        },
        samples=(
            replace(
                Sample(1.9, (0.40, 0.42), (0.30, 0.31), (0.010, 0.011), (0.0, 0.05), 0.012, 0.2),
                yardstick="2/zlib-1.3/python-3.11",
                load=0.25,
                lingering_s=(0.0, 0.04),
            ),
            Sample(2.1, (0.414,)),
        ),
        checksum=(12.5, -3.0),
        unranked="delivers 4x the examples",
        limits={"epoch_s": 0.2},
        verdicts={
            "epoch_s": Verdict("regressed", 0.31, 0.412, 1.31, 1.22, 1.4, 0.2, "stored", "confirm it in turns"),
            "h2d_bytes": Verdict("unchanged", 99221504, 99221504, basis="exact"),
            "gpu_util_percent": Verdict("not-measured", note="no NVIDIA driver"),
        },
        cause="slower with the same bytes",
        findings=(Finding("wide-dtype", "batches are float64", "cast to float32", 0.1),),
        remedies=(
            Remedy("cache", "ds = ds.cache()", None, True, 1.5, 1.4, 1.6, 1000, 2000, 0.5, 3),
            Remedy("resident", reason="does not fit"),
        ),
        warnings=("the machine was busy",),
        exhibits=Exhibits({"GPU:0": ((0.0, 10.0), (0.1, 95.0))}, {"h2d": ((0.001, 0.002),)}, "iVBORw0KGgo="),
    )
    return Run(
        Suite("full", 2.0, 2, "tf219"),
        Hardware("Intel(R) Xeon(R) CPU @ 2.20GHz", 7.5, ("NVIDIA L4", "NVIDIA L4")),
        Software({"tensorflow": "2.19.0", "keras": "3.4.0"}, {"keras": "3.4.0"}, "0123456789" * 4, True, ("keras",)),
        "2026-01-31T02:00:00+00:00",
        (full, Case("conv/dali/fit", "skipped", "DALI is not installed"), Case("conv/x/fit", "failed", "killed")),
        label="0001_nightly",
        against="the baseline 0000_first",
        differences=("keras 3.3.3 -> 3.4.0",),
        notes=("times are corrected for the machine's speed",),
        covers=("tests/",),
        shard=(1, 1),
        failed_tests=("tests/test_größe.py",),
    )
