"""One project has one store, from whichever folder pytest is started."""

import os

import pytest

TEST = 'import os\ndef test_bytes(feed): feed("seeded.py:input", params={"bytes": int(os.environ.get("BYTES", 1))})'
STARTS = {"top": (".", ["tests"]), "top without a path": (".", []), "inside": ("tests", [])}


@pytest.fixture
def repository(seeded):
    (seeded.root / "pytest.ini").unlink()
    seeded.write("tests/test_feed.py", TEST)
    assert seeded.run("git", "init").returncode == 0
    return seeded


def compare(project, start, *options, **variables):
    folder, paths = STARTS[start]
    return project.pytest(*paths, "--benchmark-compare", *options, cwd=project.root / folder, env=variables)


def stores(project):
    return sorted(os.path.relpath(path.parents[1], project.root) for path in project.root.rglob("baselines/*.json"))


@pytest.mark.parametrize(("first", "second"), [("top", "inside"), ("inside", "top")])
def test_a_new_store_is_at_the_top_of_the_repository(repository, first, second):
    assert compare(repository, first).returncode == 0
    assert compare(repository, second, BYTES="2").returncode == 1
    assert stores(repository) == ["reports"]


@pytest.mark.parametrize("place", ["reports", "tests/reports"])
def test_a_store_that_the_first_release_made_in_either_place_is_found(repository, place):
    repository.pytest()  # A run without a comparison leaves a store that has no baseline.
    assert compare(repository, "top", f"--benchmark-storage={place}").returncode == 0
    for start in STARTS:
        assert compare(repository, start, BYTES="2").returncode == 1, start
    assert repository.feedbench("accept").returncode == 0
    assert compare(repository, "inside", BYTES="2").returncode == 0
    assert repository.feedbench("report", cwd=repository.root / "tests").returncode == 0
    assert stores(repository) == [place]
    assert (repository.root / place / "report.html").exists()


@pytest.mark.parametrize(("first", "second"), [("top", "inside"), ("inside", "top")])
def test_a_folder_without_any_mark_of_a_project_has_one_store_too(seeded, first, second):
    (seeded.root / "pytest.ini").unlink()
    seeded.write("tests/test_feed.py", TEST)
    assert compare(seeded, first).returncode == 0
    assert compare(seeded, second, BYTES="2").returncode == 1
    assert len(stores(seeded)) == 1


def test_the_store_of_other_tests_is_not_taken(repository):
    repository.write("other/seeded.py", "")
    repository.write("other/test_other.py", TEST)
    assert repository.pytest("other", "--benchmark-compare", "--benchmark-storage=other/reports").returncode == 0
    assert compare(repository, "top").returncode == 0
    assert stores(repository) == ["other/reports", "reports"]


def test_a_choice_between_two_stores_is_left_to_the_user(repository):
    for name in ("a", "b"):
        repository.write(f"tests/{name}/seeded.py", "")
        repository.write(f"tests/{name}/test_{name}.py", TEST)
        repository.pytest(f"tests/{name}", "--benchmark-compare", f"--benchmark-storage=tests/{name}/reports")
    done = compare(repository, "top", BYTES="2")
    assert (done.returncode, "baselines in several stores" in done.output) == (4, True), done.output


def test_a_baseline_of_another_size_does_not_hide_the_store_of_this_size(repository):
    compare(repository, "top", "--benchmark-storage=tests/reports")
    compare(repository, "top", "--benchmark-storage=reports", "--feedbench-size=smoke")
    assert compare(repository, "top", BYTES="2").returncode == 1
