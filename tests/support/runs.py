"""Seeded runs that look like real ones. The figures are made up, and the verdicts are set here, not judged."""

import base64
import io
import random
import statistics
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from feedbench.model.findings import Finding, Remedy
from feedbench.model.metrics import METRICS, TIMES
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case, Exhibits, Hardware, Run, Sample, Software, Suite
from feedbench.model.verdict import Verdict

NO_GPU = "no NVIDIA driver was found"
GPU_ONLY = (
    *("h2d_count", "h2d_pinned_bytes", "h2d_pageable_bytes", "h2d_bytes_per_s", "kernel_busy_s"),
    *("overlap_fraction", "gpu_util_percent", "gpu_memory_bytes", "energy_j", "peak_device_bytes"),
)
HOSTILE = (
    "<script>alert(1)</script> $\\frac{$ | **b** [x](http://a.test) `c` @all #1 \x1b[31m\x00\u202e\udcff 日本語\nend"
)
# Per workload: the floor in seconds, examples, steps, payload, and each case's epoch as a multiple of the floor.
WORKLOADS = {
    "conv": (0.31, 256, 8, 99_221_504, {
        "plain/fit": 1.9, "cache_prefetch/fit": 1.33, "cache_prefetch_repeat/fit": 1.3, "float32/fit": 1.16,
        "prefetch_to_device/step": 1.1, "prefetch_to_device_then_repeat/step": 1.4, "resident/graph": 1.02,
    }),
    "bigbatch": (0.052, 400_000, 2, 35_200_000, {
        "cache_prefetch/graph": 1.2, "plain/graph": 14, "interleave_naive/graph": 4.9, "batch_first/graph": 1.6,
    }),
    "records": (0.11, 7_000, 219, 11_228_000, {
        "plain/fit": 8.5, "prefetch/fit": 6.6, "cache/fit": 4.1, "shuffle_before_cache/fit": 3.9,
        "steps_per_execution/fit": 2.0, "resident/graph": 1.05,
    }),
    "generator": (0.09, 8, 8, 256_000_000, {"from_generator/step": 3.2, "double_buffer/step": 3.0}),
    "images": (0.2, 512, 16, 308_281_344, {"host_decode/step": 7.5, "parallel_decode/step": 4.2}),
}  # fmt: skip


def started(day=0):
    return (datetime(2025, 1, 6, 2, 30, tzinfo=timezone.utc) + timedelta(days=day)).isoformat()


def software(tensorflow="2.22.0", keras="3.16.0"):
    environment = {"tensorflow": tensorflow, "keras": keras, "numpy": "2.3.1", "python": "3.11.7"}
    return Software(environment, packages=environment, commit="4f9c2a17be03d5586a1c9e7d20b3f4a8c6d1e905")


def make_case(case_id="conv/cache_prefetch/fit", epoch_s=0.412, *, seed=0, gpus=0, processes=2, **fields):
    group = fields.pop("group", case_id.split("::")[0] if "::" in case_id else case_id.split("/")[0])
    floor_s, examples, steps, payload, _ = WORKLOADS.get(group, (epoch_s * 0.7, 1_000, 32, 4_000_000, {}))
    floor_s = min(floor_s, epoch_s)
    rng = random.Random(f"{case_id!a}{seed}")
    spread = rng.uniform(0.005, 0.04)
    epochs = [
        epoch_s * (1 + spread * (2 * index + 1 - processes) / max(processes - 1, 1)) for index in range(processes)
    ]
    first_s = epoch_s + rng.uniform(0.3, 0.6)
    h2d = 96 if "resident" in case_id else payload // 2 if "float32" in case_id else payload
    method = "cupti" if gpus else "logical-device"
    devices = [f"GPU:{index}" for index in range(gpus)]
    busy = 96 * floor_s / epoch_s
    readings = {
        "epoch_s": Measured(statistics.median(epochs), samples=tuple(epochs)),
        "first_epoch_s": Measured(first_s, samples=(first_s * 0.97, first_s * 1.03)),
        "floor_s": Measured(floor_s, samples=(floor_s * 0.99, floor_s * 1.01)),
        "stall_fraction": Measured(1 - floor_s / epoch_s),
        "examples": Measured(examples),
        "steps": Measured(steps),
        "examples_per_s": Measured(examples / epoch_s),
        "payload_bytes": Measured(payload),
        "h2d_bytes": Measured(h2d, method, per_device=tuple((device, h2d / gpus) for device in devices)),
        "first_epoch_h2d_bytes": Measured(payload, method),
        "d2h_bytes": Measured(4 * steps, method),
        "on_device_fraction": Measured(float("resident" in case_id or "to_device/" in case_id)),
        "peak_rss_bytes": Measured(2.1e8 + payload),
        **dict.fromkeys(GPU_ONLY, Unavailable(NO_GPU)),
    }
    exhibits = Exhibits()
    if gpus:
        values = (steps * 2, h2d * 0.9, h2d * 0.1, 1.1e10, floor_s, 0.12, busy, 2.4e9, 140 * epoch_s, 6.1e8)
        readings |= {name: Measured(value) for name, value in zip(GPU_ONLY, values, strict=True)}
        readings["gpu_util_percent"] = Measured(busy, "nvml", per_device=tuple((d, busy) for d in devices))
        step_s, kernel_s = epoch_s / 8, floor_s / 8
        exhibits = Exhibits(
            {d: tuple((t / 10, min(100, max(0, rng.gauss(busy, 4)))) for t in range(30)) for d in devices},
            {
                "kernels": tuple(((i + 1) * step_s - kernel_s, kernel_s * 0.96) for i in range(8)),
                "h2d": tuple((i * step_s, (step_s - kernel_s) * 0.6) for i in range(8)),
                "d2h": tuple(((i + 1) * step_s, 2e-6) for i in range(8)),
            },
        )
    samples = tuple(Sample(first_s, (epoch,) * 3, (floor_s,) * 3, (0.01,) * 3, (0.0,) * 3) for epoch in epochs)
    return replace(Case(case_id, group=group, readings=readings, samples=samples, exhibits=exhibits), **fields)


def make_run(*cases, day=0, gpus=0, **fields):
    hardware = Hardware("AMD EPYC 7763 64-Core Processor", 2, ("NVIDIA A100-SXM4-40GB",) * gpus)
    return replace(Run(Suite(devices=max(gpus, 1)), hardware, software(), started(day), cases), **fields)


def with_case(run, case_id, **fields):
    assert any(case.id == case_id for case in run.cases)
    return replace(run, cases=tuple(replace(case, **fields) if case.id == case_id else case for case in run.cases))


def timed(outcome, old, ratio, margin=0.05, **fields):
    verdict = Verdict(outcome, old, old * ratio, ratio, ratio - margin, ratio + margin, 0.1, "stored")
    return replace(verdict, **fields)


def unchanged(case):
    rng = random.Random(ascii(case.id))
    verdicts = {}
    for name in (name for name in METRICS if METRICS[name].rule and name in case.readings):
        value = case.value(name)
        if value is None:
            verdicts[name] = Verdict("not-measured", note=case.readings[name].reason)
        elif name in TIMES:
            ratio = rng.uniform(0.98, 1.02)
            verdicts[name] = timed("unchanged", value / ratio, ratio, rng.uniform(0.03, 0.09))
        else:
            verdicts[name] = Verdict("unchanged", value, value, 1.0, basis="exact")
    return replace(case, verdicts=verdicts)


def measured_run(gpus=0, day=0):
    cases = [
        make_case(f"{group}/{name}", floor_s * multiple, gpus=gpus, seed=day)
        for group, (floor_s, *_, multiples) in WORKLOADS.items()
        for name, multiple in multiples.items()
    ]
    cases += [
        Case(f"images/dali_{place}/step", "skipped", "DALI is not installed", "images") for place in ("cpu", "gpu")
    ]
    run = make_run(*cases, day=day, gpus=gpus)
    run = with_case(run, "bigbatch/interleave_naive/graph", unranked="it delivers every example 4 times")
    run = with_case(run, "conv/resident/graph", question="Does keeping the data on the device end the copies?")
    undone = Finding(
        "device-prefetch-undone",
        "repeat follows prefetch_to_device, and 0% of batches arrive on the device",
        "Make prefetch_to_device the last step.",
        0.21,
    )
    return with_case(run, "conv/prefetch_to_device_then_repeat/step", findings=(undone,))


def first_run():
    return replace(measured_run(), notes=("This is the first run of its kind, so it was recorded as the baseline.",))


def all_unchanged(run):
    cases = tuple(unchanged(case) if case.status == "measured" else case for case in run.cases)
    return replace(run, cases=cases, against="baseline 0007_nightly")


def green_run(gpus=0, day=0):
    return replace(all_unchanged(measured_run(gpus, day)), label="0012_nightly")


def red_run(day=0):
    run = green_run(day=day)

    def judge(run, case_id, verdicts, epoch=None, **fields):
        case = next(case for case in run.cases if case.id == case_id)
        if epoch:
            outcome, ratio, margin = epoch
            verdicts = {**verdicts, "epoch_s": timed(outcome, case.value("epoch_s") / ratio, ratio, margin)}
        return with_case(run, case_id, verdicts={**case.verdicts, **verdicts}, **fields)

    doubled = {"h2d_bytes": Verdict("regressed", 49_610_752, 99_221_504, 2.0, limit=0.01, basis="exact")}
    cause = "twice the bytes cross to the device, and the floor is unchanged"
    run = judge(run, "conv/cache_prefetch/fit", doubled, ("regressed", 1.31, 0.09), cause=cause)
    run = judge(run, "records/plain/fit", {}, ("inconclusive", 1.12, 0.15), warnings=("the machine was busy",))
    run = judge(run, "records/resident/graph", {}, ("improved", 0.8, 0.04))
    other = Verdict("different-work", 8, 8, basis="exact", note="the checksum of the data changed")
    run = judge(run, "generator/from_generator/step", {"examples": other})
    missing = {"epoch_s": Verdict("missing", note="`feedbench accept --prune` drops it")}
    extra = (
        Case("records/file_cache/fit", "skipped", "not in this run", "records", verdicts=missing),
        make_case("records/parallel_reads/fit", 0.6, verdicts={"epoch_s": Verdict("new")}),
        Case("conv/numpy/fit", "failed", "the worker died\nTraceback:\n  File x\nMemoryError: 12 GB", "conv"),
    )
    return replace(run, cases=run.cases + extra, differences=("keras 3.15.1 -> 3.16.0", "numpy 2.2.6 -> 2.3.1"))


def gpu_run(gpus=2):
    from PIL import Image

    png = io.BytesIO()
    shades = ((x // 32 * 3 + y // 32 * 5) % 7 * 28 + (x + y) % 32 for y in range(64) for x in range(256))
    Image.frombytes("L", (256, 64), bytes(shades)).save(png, "png")
    run = green_run(gpus)
    case = next(case for case in run.cases if case.id == "images/parallel_decode/step")
    exhibits = replace(case.exhibits, images_png=base64.b64encode(png.getvalue()).decode())
    return with_case(run, case.id, exhibits=exhibits)


def sides_run(labels=("2.15", "2.22")):
    cases = []
    for index, side in enumerate(labels):
        for case_id, epoch_s, ratio in (("records/cache/fit", 0.45, 1.4), ("conv/resident/graph", 0.32, 1.01)):
            verdict = timed("regressed" if ratio > 1.1 else "unchanged", epoch_s, ratio, limit=0.05, basis="turns")
            verdicts = {"epoch_s": verdict} if index else {}
            cases.append(make_case(case_id, verdict.new if index else epoch_s, side=side, verdicts=verdicts))
        dali = Case("images/dali_cpu/step", "skipped", "DALI is not installed", "images", side=side)
        cases.append(dali if index else make_case(dali.id, 0.7, side=side))
    others = {side: software(f"2.{15 + index}.0") for index, side in enumerate(labels)}
    return make_run(*cases, against=labels[0], others=others, differences=(f"{labels[-1]}: keras 2.15.0 -> 3.16.0",))


def diagnosed_run():
    findings = (
        Finding("input-bound", "62% of each epoch is spent waiting for input", "Cache after the decode.", 0.62),
        Finding("wide-dtype", "batches are float64 and the model takes float32", "Cast before the cache."),
    )
    remedies = (
        Remedy("cache", "dataset = dataset.cache()", None, True, 2.4, 2.2, 2.7, 4_000_000, 4_100_000, 0.3, 2),
        Remedy("prefetch", "dataset = dataset.prefetch(tf.data.AUTOTUNE)", None, False, 1.02, 0.96, 1.08),
        Remedy("resident", reason="the data does not fit on the device"),
    )
    return make_run(make_case("pipelines.py:train_input", 1.2, group="", findings=findings, remedies=remedies))


def hostile_run(text=HOSTILE):
    """Every field that users can fill holds `text`."""
    case = make_case(f"{text}::{text}", gpus=2, group=text)
    case = replace(
        case,
        question=text,
        cause=text,
        warnings=(text,),
        readings={
            **case.readings,
            "stall_fraction": Unavailable(text),
            "h2d_bytes": Measured(8, text, per_device=((text, 4), ("b", 4))),
            text: Measured(1),
        },
        verdicts={"epoch_s": timed("regressed", 0.3, 1.4, note=text), text: Verdict("not-measured", note=text)},
        findings=(Finding("wide-dtype", text, text),),
        remedies=(Remedy(text, text, speedup=1.0), Remedy(text, reason=text)),
        exhibits=replace(case.exhibits, util_series={text: ((0, 1), (1, 2))}, images_png=text),
    )
    others = (make_case(text, group=text, unranked=text), Case(f"{text}2", "failed", text, text))
    return make_run(
        *(case, *others),
        **{"label": text, "against": text, "differences": (text,), "notes": (text,), "suite": Suite(track=text)},
        **{"hardware": Hardware(text, 2, (text,)), "software": Software({text: text}, commit=text)},
    )


def nightly_history(days=365, cases=None, gpus=0):
    """Oldest first. Every seventh case slows by 30% after two thirds of the days. Returns the runs and the steps."""
    shipped = [case for case in measured_run(gpus).cases if case.status == "measured"]
    extra = range(max(0, (cases or 0) - len(shipped)))
    models = [
        *shipped,
        *(make_case(f"tests/test_{n // 10}.py::test_input[{n}]", 0.2 + n / 50, gpus=gpus) for n in extra),
    ][:cases]
    rng, step_day, runs = random.Random(1), days * 2 // 3, []
    for day in range(days):
        tonight = []
        for index, case in enumerate(models):
            level = 1 / 1.3 if index % 7 == 2 and day < step_day else 1
            epoch = Measured(case.value("epoch_s") * level * rng.lognormvariate(0, 0.03))
            floor = Measured(case.value("floor_s") * level * rng.lognormvariate(0, 0.01))
            samples = tuple(replace(one, epochs_s=(epoch.value,) * 3) for one in case.samples)
            tonight.append(
                replace(case, readings={**case.readings, "epoch_s": epoch, "floor_s": floor}, samples=samples)
            )
        runs.append(make_run(*tonight, day=day, gpus=gpus, label=f"{day + 1:04}_nightly"))
    return runs, {case.id: [(started(step_day), 1.3)] for case in models[2::7]}
