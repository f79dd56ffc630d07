"""Cases that need DALI or a GPU, where the environment lacks them."""

import pytest

from feedbench.measure.request import Request
from feedbench.measure.runner import INSTALL_DALI, MeasureOptions, Runner
from feedbench.model.pipeline import Pipeline, Target
from feedbench.model.runs import Case
from support.project import ROOT

pytestmark = pytest.mark.tensorflow

CASES = "conv/dali/fit", "images/dali_gpu/fit"
ANY_CASE = Request(
    Case("any"),
    Pipeline(Target("feedbench.worker.jobs.known_work", "known_input"), params={"batches": 2, "batch_bytes": 4096}),
)


@pytest.fixture
def run(project, pool, side):
    if "dali" in pool.describe(side).environment:
        pytest.skip("DALI is installed here")

    def run(*options):
        chosen = [ROOT / "benchmarks", "-k", " or ".join(CASES), f"--feedbench-python={side.python}"]
        files = ["--benchmark-storage=store", "--feedbench-json=run.json"]
        done = project.pytest(*chosen, *files, *options, env={"CUDA_VISIBLE_DEVICES": "-1"})
        return done, *(project.cases("run.json")[case] for case in CASES)

    return run


def test_they_are_skipped_with_the_reason_and_the_way_to_get_it(run):
    done, on_host, on_gpu = run()

    assert done.returncode == 0, done.output
    assert on_host["status"] == on_gpu["status"] == "skipped"
    assert INSTALL_DALI in on_host["reason"]
    assert "needs an NVIDIA GPU" in on_gpu["reason"]
    assert INSTALL_DALI in on_gpu["reason"]
    assert "Skipped: conv/dali/fit: needs DALI" in done.stdout


def test_required_dali_fails_them_instead(run):
    done, on_host, on_gpu = run("--feedbench-require=dali")

    assert done.returncode == 1, done.output
    assert on_host["status"] == on_gpu["status"] == "failed"
    assert "--feedbench-require: it needs DALI" in done.stdout
    assert "Traceback" not in done.output


@pytest.fixture
def requiring_a_gpu(pool, tmp_path):
    return Runner(pool, MeasureOptions(project=tmp_path, require=frozenset({"gpu"})), print)


def test_a_required_gpu_fails_even_a_case_that_could_do_without(requiring_a_gpu, pool, side):
    if pool.describe(side).gpus:
        pytest.skip("TensorFlow sees a GPU here")
    requiring_a_gpu.pool = pool

    case = requiring_a_gpu.check_requirements(ANY_CASE, side)

    assert case.status == "failed"
    assert "needs an NVIDIA GPU" in case.reason
