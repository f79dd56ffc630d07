"""The jobs of tests/data/launch, each with the command that starts it."""

import functools
import os
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from support.project import ROOT

LAUNCH = ROOT / "tests" / "data" / "launch"
WORKER_PYTHON = os.environ.get("FEEDBENCH_TEST_PYTHON", sys.executable)
STEP = """
weights = tf.Variable(tf.ones((WIDTH, 1)))
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((x @ weights - y) ** 2)
    weights.assign_sub(0.01 * tape.gradient(loss, weights))
"""


@dataclass(frozen=True)
class Launch:
    command: str
    source: str
    epoch_steps: int
    all_steps: int
    folder: str = ""
    needs: str = "numpy"
    step_line: int = 0
    """Where a loop draws inside its step, `watch` names that step's call."""
    variables: dict = field(default_factory=lambda: {"PYTHONDONTWRITEBYTECODE": "1"})

    @property
    def words(self):
        return [WORKER_PYTHON if word == "python" else word for word in self.command.split()]

    @property
    def watched_at(self):
        return f"{self.source.rpartition(':')[0]}:{self.step_line}" if self.step_line else self.source

    def __str__(self):
        return self.command


LAUNCHES = (
    Launch("python -m src.training.train", "src/training/train.py:7", 8, 16, "module_namespace"),
    Launch("python -m proj.train", "proj/train.py:7", 8, 16, "module_shadow"),
    Launch("python steps_in_graph.py", "steps_in_graph.py:20", 80, 80, step_line=21),
    Launch("python jax_loop.py", "jax_loop.py:9", 16, 80, needs="jax"),
    Launch("python backend_jax.py", "backend_jax.py:10", 64, 192, needs="jax"),
    Launch("python own_settings.py", "own_settings.py:12", 64, 192, needs="tf_keras"),
    Launch("TF_USE_LEGACY_KERAS=1 python mirrored_keras2.py", "mirrored_keras2.py:7", 16, 48, needs="tf_keras"),
    Launch("python periodic_eval.py 4000 3", "periodic_eval.py:20", 4000, 4000),
)


@functools.cache
def _has(module):
    find = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return subprocess.run([WORKER_PYTHON, "-c", find], check=False).returncode == 0


def skip_without(module):
    if not _has(module):
        pytest.skip(f"needs {module}, from the extra test-habits")
