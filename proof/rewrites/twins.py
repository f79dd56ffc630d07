"""The speed of a script's default and unsafe patch, beside the original, tf.data's autotuning and a tuned twin.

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
from statistics import fmean, stdev

from as_script import autotuned_script, script

from feedbench.compare.stats.estimate import Estimate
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
COLUMNS = (
    *("Job", "Autotuning", "Twin", "Default patch", "Unsafe patch", "Default patch over twin"),
    *("The default patch", "The unsafe patch"),
)


def patched(folder: Path, data: Path, source: str, *options: str) -> tuple[str, float]:
    """Leaves the patched script in the folder. Returns the name of the fix, and the seconds of the diagnosis."""
    write(folder, data, source)
    command = [sys.executable, "-m", "feedbench", "diagnose", "train.py", "--patch=fix.patch", "--json=out.json"]
    began = time.monotonic()
    with (folder / "output.txt").open("w") as log:
        subprocess.run([*command, *options], cwd=folder, stdout=log, stderr=log, check=True)
    seconds = time.monotonic() - began
    if (folder / "fix.patch").exists():
        subprocess.run(["git", "apply", "-p1", "fix.patch"], cwd=folder, check=True)
    remedies = json.loads((folder / "out.json").read_text())["cases"][0]["remedies"]
    return next((each["name"] for each in remedies if each["helps"] and each.get("is_patch")), "no patch"), seconds


def write(folder: Path, data: Path, source: str) -> None:
    """Each script has a folder of its own, since feedbench reads the files beside a script."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "train.py").write_text(source)
    for path in data.iterdir():
        (folder / path.name).symlink_to(path)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)


def log_times(pool: WorkerPool, folders: list[Path]) -> list[list[float]]:
    """Of an epoch of each script in each round. The scripts take turns."""
    side = Side("ours", sys.executable)
    pipelines = (replace(pipeline_from("train.py", base=folder), cwd=str(folder)) for folder in folders)
    sides = [Measurement(prepare(pool, side, pipeline, seeded=True)) for pipeline in pipelines]
    for number in range(ROUNDS):
        take_turns(sides, number, floors=False, seconds_per_side=0.5)
    return [list(levels(measurement.fill(Case("job")), "epoch_s")) for measurement in sides]


def speed(times: list[float], over: list[float]) -> Estimate:
    gains = [other - own for own, other in zip(times, over, strict=True)]
    return Estimate(fmean(gains), stdev(gains) / math.sqrt(len(gains)), len(gains) - 1)


def row(pool: WorkerPool, folder: Path, data: Path, job: str) -> list[str]:
    folders = [folder / name for name in ("original", "autotuned", "twin", "default", "unsafe")]
    model = MODELS[job]
    source = script(job, model)
    write(folders[0], data, source)
    write(folders[1], data, autotuned_script(job, model))
    write(folders[2], data, script(f"{job}_twin", f"{model}_twin"))
    patches = [patched(folders[3], data, source), patched(folders[4], data, source, "--unsafe-fixes")]
    original, *others = log_times(pool, folders)
    share = speed(others[2], over=others[1])
    low, high = share.interval(0.05)
    return [
        f"`{job}`",
        *(f"{speed(times, over=original).ratio:.2f}x" for times in others),
        f"{share.ratio:.0%} ({low:.0%} to {high:.0%})",
        *(f"{fix}, {seconds:.0f} s" for fix, seconds in patches),
    ]


def main(folder: Path, names: list[str]) -> None:
    if not (data := folder / "data").exists():
        data.mkdir(parents=True)
        subprocess.run([sys.executable, HERE / "make_data.py"], cwd=data, check=True, capture_output=True)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with WorkerPool() as pool:
        for job in names or MODELS:
            print(f"| {' | '.join(row(pool, folder / job, data, job))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
