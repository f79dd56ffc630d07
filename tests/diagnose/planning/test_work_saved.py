"""Each kind of patch applies, runs in real workers, saves work by count, and leaves nothing more of its kind to do."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from feedbench.diagnose.patch.patcher import Patcher
from feedbench.diagnose.planning.fix_context import FixContext
from feedbench.diagnose.planning.planner import Planner
from feedbench.diagnose.rewrites import moves
from feedbench.diagnose.rewrites.caching import cached
from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.diagnose.source.program import Program
from feedbench.measure.request import pipeline_from
from feedbench.process.protocol import InspectionJob, RewriteJob
from support.diagnosed import DATA, examine

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]


class Job:
    def __init__(self, pool, side, folder, name):
        self._pool, self._side, self._folder = pool, side, folder
        shutil.copy(DATA / "counted_work.py", folder)
        self._pipeline = replace(
            pipeline_from(f"counted_work.py:{name}", base=folder, writable=[folder]), cwd=str(folder)
        )
        self._examine()

    def _examine(self):
        self.examined = examine(self._pool, self._side, self._pipeline)
        self.planner = Planner(self.examined.case, self.examined.found, FixContext(self._pipeline, "step"))

    def offered(self, move):
        planner = self.planner
        try:
            return list(move(planner.chain, planner.original, *[planner.room] * (move is cached)))
        except Refusal:
            return []

    def patch(self, move):
        rewrite, patcher = self.offered(move)[-1], Patcher(self.planner.chain, Program(self._folder))
        with self._pool.job(self._side, RewriteJob, self._pipeline) as worker:
            proof = worker.job.prove(rewrite.recipe)
        assert proof.problem is None and proof.examples >= 16
        diff, examples = patcher.diff(patcher.texts(rewrite.recipe)), self.examined.case.value("examples")
        assert "feedbench" not in diff
        subprocess.run(["git", "apply", "-"], input=diff, text=True, cwd=self._folder, check=True)
        self._examine()
        assert (self.examined.case.value("examples"), self.examined.faults) == (examples, set())
        assert self.offered(move) == []

    def calls(self):
        """For each call in an epoch after the first, the number of calls that were running."""
        with self.examined.measurement.fresh_timer() as timer:
            timer.first_epoch()
            (self._folder / "calls").write_text("")
            timer.worker.job.keep_training(None)
        return list(map(int, (self._folder / "calls").read_text().split()))


@pytest.fixture
def job(pool, side, tmp_path):
    return lambda name: Job(pool, side, tmp_path, name)


@pytest.mark.parametrize(
    ("name", "move", "calls"), [("sharded_last", moves.select_first, 16), ("augmented", cached, 0)]
)
def test_fewer_examples_are_loaded(job, name, move, calls):
    job = job(name)
    assert len(job.calls()) == 64
    job.patch(move)
    assert len(job.calls()) == calls


def test_a_loader_that_waits_runs_in_many_threads(job):
    job = job("serial")
    assert max(job.calls()) == 1
    job.patch(moves.more_threads)
    assert len(calls := job.calls()) == 64 and max(calls) > 2


def test_a_map_is_called_once_for_each_batch(job):
    job = job("by_example")
    job.patch(moves.batch_first)
    assert [stage.calls for stage in job.examined.found.stages if "Map" in stage.name] == [pytest.approx(8, abs=2)]


def test_the_records_of_files_that_are_too_long_to_count_are_estimated(pool, side, tmp_path):
    (tmp_path / "lines.txt").write_text(("x" * 99 + "\n") * 50_000)
    (tmp_path / "long.py").write_text(
        "import tensorflow as tf\ndef lines(): return tf.data.TextLineDataset(['lines.txt'] * 2)"
    )
    pipeline = replace(pipeline_from("long.py:lines", base=tmp_path), cwd=str(tmp_path))
    with pool.job(side, InspectionJob, pipeline) as worker:
        assert worker.job.chain(seconds=0.0).head_elements == pytest.approx(100_000, rel=0.02)
