"""Watches a job whose input stalls and whose memory leaks only after 10 minutes, and checks the steps that are named.

python proof/watch/long_run.py
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

LEAKS_FROM, STALLS_FROM, STEPS = 20_000, 21_500, 23_500
"""A step takes at least 30 ms."""


def train() -> None:
    import numpy as np
    import tensorflow as tf

    kept = []

    def load(step: int) -> Any:
        time.sleep(0.03 if step < STALLS_FROM else 0.06)
        if step >= LEAKS_FROM:
            kept.append(np.ones(8_000))
        return np.ones((32, 8), "float32")

    def batch(step: Any) -> Any:
        x = tf.ensure_shape(tf.numpy_function(load, [step], tf.float32), [32, 8])
        return x, x[:, :1]

    model = tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(tf.data.Dataset.range(STEPS).map(batch).prefetch(2), verbose=0)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        watch = [sys.executable, "-m", "feedbench", "watch", "--json", "run.json"]
        subprocess.run([*watch, "--", sys.executable, str(Path(__file__).resolve()), "train"], cwd=folder, check=True)
        (case,) = json.loads(Path(folder, "run.json").read_text())["cases"]
        size = sum(path.stat().st_size for path in Path(folder, "reports").rglob("*-*.json*"))
    messages = {finding["code"]: finding["message"] for finding in case["findings"]}
    for code, true in (("slowed-down", STALLS_FROM), ("memory-leak", LEAKS_FROM)):
        named = re.match(r"from step ([\d,]+)", messages.get(code, ""))
        step = named and int(named[1].replace(",", ""))
        print(f"{code}: true step {true:,}, " + (f"named {step:,} ({step / true - 1:+.2%})" if step else "NOT NAMED"))
    print(f"{len(case['timeline'])} intervals, from a record of {size:,} bytes")


if __name__ == "__main__":
    train() if sys.argv[1:] else main()
