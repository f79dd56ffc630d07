"""A check that did not run is never a pass."""

import shutil

import pytest

from support.diagnosed import DATA

pytestmark = pytest.mark.tensorflow

DISTRIBUTED = """
    import habits

    def model():
        with habits.tf.distribute.MirroredStrategy(["/CPU:0"]).scope():
            return habits.model()

    def data():
        return habits.data().take(4)
"""


@pytest.mark.parametrize(("code", "status"), [("wide-dtype", 1), ("frozen-shuffle", 0)])
def test_a_test_fails_where_the_finding_that_is_to_fail_it_cannot_be_checked(project, code, status):
    project.add_known_pipelines()
    project.write("test_wide.py", 'def test_wide(feed): feed("pipelines.py:float64")')
    done = project.pytest(f"--feedbench-fail-on={code}", "--feedbench-processes=1")
    assert done.returncode == status, done.output
    assert ("NOT CHECKED     test_wide.py::test_wide  wide-dtype: there is no model" in done.output) == bool(status)
    assert project.cases()["test_wide.py::test_wide"]["unchecked"]["wide-dtype"] == "there is no model"


def test_versus_makes_the_checks_that_are_to_fail_it(project):
    project.add_known_pipelines()
    project.write("test_frozen.py", 'def test_frozen(feed): feed("pipelines.py:shuffle_then_cache")')
    arguments = ("--", "test_frozen.py", "--feedbench-fail-on=frozen-shuffle")
    done = project.feedbench("versus", "env:A=1", "env:A=1", "--budget=1s", *arguments)
    assert done.returncode == 1, done.output
    assert "[env:A=1 (2)]  frozen-shuffle" in done.output


def test_a_run_of_built_in_cases_alone_cannot_pass_checks_that_it_never_makes(project):
    done = project.feedbench("run", "-k", "records/resident/", "--feedbench-size=smoke", "--feedbench-fail-on=faults")
    assert done.returncode == 1, done.output
    assert "no case was checked" in done.output


def test_diagnose_claims_neither_an_absence_of_faults_nor_a_split_that_it_did_not_see(project):
    shutil.copy(DATA / "habits.py", project.root)
    project.write("distributed.py", DISTRIBUTED)
    quick = ("--no-remedies", "--json=out.json")

    done = project.feedbench("diagnose", "distributed.py:data", "--model=distributed.py:model", *quick)
    assert done.returncode == 0, done.output
    assert "Bound by the step" in done.stdout
    assert "overhead 0%" not in done.stdout
    shares = project.document("out.json")["cases"][0]["diagnosis"]["shares"]
    assert (shares["overhead"], shares["compute"]) == (None, None)

    done = project.feedbench("diagnose", "distributed.py:data", "--fail-on=faults", *quick, env={"DTYPE": "float64"})
    assert done.returncode == 2, done.output
    assert "Faults: none found" not in done.stdout
    assert "Not checked for wide-dtype: there is no model" in done.stdout
