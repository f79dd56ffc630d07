"""The speed of each patch beside the original job, tf.data's autotuning and a tuned twin.

python proof/rewrites/twins.py FOLDER [JOB...]
"""

import json
import math
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from feedbench.compare.stats.log_times import levels
from feedbench.measure.interleaving import take_turns
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.measure.request import pipeline_from
from feedbench.model.runs import Case
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool

HERE = Path(__file__).resolve().parent
MODELS = {
    **dict.fromkeys(("jpeg_files", "image_directory", "image_records"), "image_model"),
    **dict.fromkeys(("table_records", "csv_lines", "csv_features"), "table_model"),
    "text_lines": "text_model",
    **dict.fromkeys(("python_loader", "py_dataset"), "table_model"),
}
ROUNDS = 4


def patch(folder: Path, job: str) -> tuple[str, float]:
    """Leaves the patched jobs in patched.py. Returns the name of the fix, and the seconds of the diagnosis."""
    shutil.copy(HERE / "jobs.py", folder)
    diff, document = folder / f"{job}.patch", folder / f"{job}.json"
    for earlier in (diff, folder / "patched.py"):
        earlier.unlink(missing_ok=True)
    options = (f"--model=jobs.py:{MODELS[job]}", f"--patch={diff}", "--unsafe-fixes", f"--json={document}")
    began = time.monotonic()
    with (folder / f"{job}.txt").open("w") as log:
        command = [sys.executable, "-m", "feedbench", "diagnose", f"jobs.py:{job}", *options]
        subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=True)
    seconds = time.monotonic() - began
    if diff.exists():
        subprocess.run(["git", "apply", diff], cwd=folder, check=True)
    shutil.move(folder / "jobs.py", folder / "patched.py")
    shutil.copy(HERE / "jobs.py", folder)
    remedies = json.loads(document.read_text())["cases"][0]["remedies"]
    return next((each["name"] for each in remedies if each["helps"] and each.get("ran_as_patch")), "no patch"), seconds


def speedups(pool: WorkerPool, folder: Path, job: str) -> list[float]:
    """Of autotuning, the twin and the patch, measured interleaved with the original."""
    model = MODELS[job]
    pipelines = (
        pipeline_from(f"jobs.py:{job}", base=folder, model=f"jobs.py:{model}"),
        pipeline_from("autotuned.py:dataset", base=folder, model=f"jobs.py:{model}", params={"name": job}),
        pipeline_from(f"jobs.py:{job}_twin", base=folder, model=f"jobs.py:{model}_twin"),
        pipeline_from(f"patched.py:{job}", base=folder, model=f"patched.py:{model}"),
    )
    side = Side("ours", sys.executable)
    sides = [Measurement(prepare(pool, side, replace(each, cwd=str(folder)), seeded=True)) for each in pipelines]
    for number in range(ROUNDS):
        take_turns(sides, number, floors=False, seconds_per_side=0.5)
    original, *others = (fmean(levels(each.fill(Case(job)), "epoch_s")) for each in sides)
    return [math.exp(original - each) for each in others]


def main(folder: Path, names: list[str]) -> None:
    if not (folder / "reviews.txt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, HERE / "make_data.py"], cwd=folder, check=True, capture_output=True)
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    shutil.copy(HERE / "autotuned.py", folder)
    print(
        "| Job | Autotuning | Twin | Patch | Share of the twin's speed | Diagnosis | The patch |\n" + "|---" * 7 + "|"
    )
    with WorkerPool() as pool:
        for job in names or MODELS:
            fix, seconds = patch(folder, job)
            autotuned, twin, patched = speedups(pool, folder, job)
            figures = f"{autotuned:.2f}x | {twin:.2f}x | {patched:.2f}x | {patched / twin:.0%} | {seconds:.0f} s"
            print(f"| `{job}` | {figures} | {fix} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
