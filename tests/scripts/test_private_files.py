"""A script sees its own changes to files, and nobody else does."""

import pytest

from feedbench.measure.prepared import prepare

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]

CHANGES = """
import os, shutil, sqlite3, subprocess
from pathlib import Path

results = Path({results!r})
assert len(list(results.rglob("*.index"))) == 1
with open(results / "train.log", "a") as file:
    file.write(", and more")
assert (results / "train.log").read_text() == "the earlier train.log, and more"
os.rename(results / "history.csv", results / "old.csv")
assert not (results / "history.csv").exists() and (results / "old.csv").read_text() == "the earlier history.csv"
shutil.rmtree(results / "backup")
tf.io.gfile.rmtree(str(results / "logs"))
assert not {{"backup", "logs"}} & set(os.listdir(results))
sqlite3.connect(results / "runs.db").execute("create table runs (loss)")
np.save(results / "predictions.npy", np.ones(3))
assert np.load(results / "predictions.npy").sum() == 3

saved = tf.Variable(7.0)
prefix = tf.train.Checkpoint(value=saved).save(str(results / "checkpoints/ckpt"))
saved.assign(0)
tf.train.Checkpoint(value=saved).restore(prefix)
assert float(saved) == 7

with tf.io.TFRecordWriter(str(results / "made.tfrecord")) as writer:
    writer.write(b"record")
assert len(list(tf.data.TFRecordDataset(str(results / "made.tfrecord")))) == 1
subprocess.run(["sh", "-c", 'echo gone > "$0"; rm -f "$1"', results / "model.keras", results / "model.weights.h5"])
compiled().fit(dataset())
"""


@pytest.mark.parametrize("absolute", [False, True], ids=["relative paths", "absolute paths"])
def test_each_kind_of_change_stays_private(pool, side, scripts, absolute):
    name = scripts.write(CHANGES.format(results=str(scripts.path / "results") if absolute else "results"))
    before = scripts.hashes()
    scan = prepare(pool, side, scripts.pipeline(name), seeded=True).scan
    if any("no Landlock" in note for note in scan.notes):
        pytest.skip("without Landlock, another program can change files")
    assert scripts.hashes() == before
