"""A job's arguments, environment and output reach the terminal, and no file that feedbench writes."""

import json

import pytest

from support.repository import Repository

PASSWORD, VARIABLE, PRINTED, IN_A_FILE = "swordfish", "blue-marlin", "barracuda", "9fK2xQ7vLm4ZpR8tW3yB"
SCRIPT = """
    import argparse, os, pathlib, sys
    if sys.argv[1] == "raise":
        token = pathlib.Path(os.environ["HELD_IN"]).read_text()
        raise ValueError(f"boom with {sys.argv[2]!r}, {os.environ['COLOUR']} and {token}")
    print("logged in as", "barra" + "cuda")
    argparse.ArgumentParser().parse_args()
"""
TESTS = f"""
    def test_exit(feed): feed("train.py", args=["--db={PASSWORD}"])
    def test_raise(feed): feed("train.py", args=["raise", "{PASSWORD}"])
"""


def shown(text):
    return [secret for secret in (PASSWORD, VARIABLE, PRINTED, IN_A_FILE) if secret in text]


def files_of(folder):
    return "\n".join(path.read_text() for path in folder.rglob("*") if path.is_file())


@pytest.mark.tensorflow
def test_a_pull_request_shows_the_cause_only_in_the_terminal(tmp_path):
    repository, out = Repository(tmp_path / "project"), tmp_path / "out"
    repository.write("train.py", SCRIPT)
    repository.write("test_job.py", TESTS)
    repository.commit("start")
    repository.write("edited.txt", "")
    out.mkdir()
    (tmp_path / "token").write_text(IN_A_FILE)
    variables = {"COLOUR": VARIABLE, "HELD_IN": str(tmp_path / "token"), "GITHUB_STEP_SUMMARY": str(out / "job.md")}
    options = (f"--summary={out}/comment.md", f"--json={out}/run.json", f"--benchmark-json={out}/benchmarks.json")
    done = repository.feedbench("pull-request", "--base=main", *options, env=variables)
    assert done.returncode == 1, done.output
    assert repository.feedbench("report", out / "run.json", "-o", out / "page.html").returncode == 0

    assert shown(done.output) == [PASSWORD, VARIABLE, PRINTED, IN_A_FILE]
    assert "Its last output:" in done.output and f"unrecognized arguments: --db={PASSWORD}" in done.output
    assert shown(files_of(out)) == []
    for name in ("comment.md", "job.md", "run.json", "page.html"):
        assert all(cause in (out / name).read_text() for cause in ("exited with status 2", "ValueError: boom with"))


@pytest.mark.tensorflow
def test_diagnose_shows_the_last_output_of_a_script_that_exits(project):
    project.write("train.py", SCRIPT)
    done = project.feedbench("diagnose", "train.py", "--", f"--db={PASSWORD}")
    assert (done.returncode, shown(done.stderr)) == (2, [PASSWORD, PRINTED]), done.output
    assert "Its last output:" in done.stderr


@pytest.mark.tensorflow
def test_the_json_of_diagnose_has_no_value_of_a_parameter(project):
    project.write(
        "job.py",
        """
        import os, tensorflow as tf
        def rows(cache):
            return tf.data.Dataset.range(64).cache(f"{cache}.{os.environ['COLOUR']}").batch(8)
        """,
    )
    options = (f"--param=cache={PASSWORD}", "--step-time=1ms", "--no-remedies", "--json=out.json")
    done = project.feedbench("diagnose", "job.py:rows", *options, env={"COLOUR": VARIABLE})
    assert (done.returncode, shown(done.stdout)) == (0, [PASSWORD, VARIABLE]), done.output
    stored = json.dumps(project.document("out.json"))
    assert "the file cache <hidden>.<hidden> was left alone" in stored
    assert shown(stored) == []


NIGHT = f"""
    import os, pytest

    @pytest.mark.parametrize("word", ["{PASSWORD}"])
    def test_input(feed, word):
        feed("seeded.py:input", params={{os.environ["PARAMETER"]: word}})

    @pytest.mark.skipif("COLOUR" not in os.environ, reason="no colour")
    def test_own_failure(feed):
        print("{PRINTED}")
        raise ValueError(os.environ["COLOUR"])
"""


@pytest.mark.parametrize("options", [(), ("-n1",)], ids=["one process", "xdist"])
def test_the_store_holds_no_secret_and_an_earlier_baseline_still_matches(seeded, options):
    seeded.write("tests/test_feed.py", NIGHT)
    assert seeded.pytest("--benchmark-compare", env={"PARAMETER": "word"}).returncode == 0
    assert seeded.baseline_ids() == [f"tests/test_feed.py::test_input[{PASSWORD}]"]

    variables = {"PARAMETER": "password", "COLOUR": VARIABLE}
    done = seeded.feedbench("nightly", "--accept", "tests", *options, env=variables)
    assert shown(done.output) == [PASSWORD, VARIABLE, PRINTED], done.output
    assert shown(files_of(seeded.root / "reports")) == []
    measured, failed = seeded.cases().values()
    assert (measured["verdicts"]["h2d_bytes"]["outcome"], failed["reason"]) == ("unchanged", "<hidden>")
    assert seeded.baseline_ids() == [measured["id"]]
    assert "<failure" in (seeded.root / "reports/junit.xml").read_text()

    done = seeded.pytest("--benchmark-compare", "--feedbench-require=verdict", env={"PARAMETER": "password"})
    assert done.returncode == 0, done.output
    assert seeded.cases()[measured["id"]]["verdicts"]["h2d_bytes"]["outcome"] == "unchanged"


def test_the_command_in_a_note_is_stored_without_the_projects_own_options(tmp_path):
    repository = Repository(tmp_path / "project").use_seeded_sides()
    repository.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--db')")
    repository.commit("an option")
    assert repository.pytest("--benchmark-compare").returncode == 0
    done = repository.pytest("tests", f"--db={PASSWORD}", "--benchmark-compare", env={"SEEDED_CPU": "Other"})
    assert f"tests --db={PASSWORD} --feedbench-against=baseline" in done.output
    assert "tests --db=<hidden> --feedbench-against=baseline" in "".join(repository.document()["notes"])


def test_the_comment_of_a_job_that_cannot_be_done_has_no_secret(tmp_path):
    repository = Repository(tmp_path / "project").use_seeded_sides()
    done = repository.feedbench("pull-request", f"--base={VARIABLE}", "--summary=out.md", env={"COLOUR": VARIABLE})
    assert (done.returncode, shown(done.stderr)) == (2, [VARIABLE])
    assert "cannot fetch &lt;hidden&gt; from origin" in (repository.root / "out.md").read_text()
