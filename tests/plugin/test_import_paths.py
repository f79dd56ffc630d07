"""Which of this process's folders a worker imports from."""

import sys

from feedbench.measure.request import pipeline_from


def test_a_worker_gets_the_projects_folders_and_none_of_an_environment(tmp_path, monkeypatch):
    project = tmp_path / "project"
    folders = ("python", "venv/bin", "venv/lib/python3.11", "other/lib/site-packages", "../elsewhere")
    for name in (".git", "tests", *folders):
        (project / name).mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str((project / name).resolve()) for name in folders])
        patch.setattr(sys, "prefix", str(project / "venv"))
        patch.setattr(sys, "base_prefix", str(tmp_path))  # As with /usr and /usr/src/app.
        found = pipeline_from("module:function", base=project / "tests").import_paths
    assert found == tuple(map(str, (project / "tests", project, project / "python")))
