import sys

from feedbench.worker.jobs.packages import installed


def test_packages_that_came_from_no_index_are_named(tmp_path, monkeypatch):
    for where, files in {
        "site-packages/From_Index": {"INSTALLER": "pip\n"},
        "site-packages/editable": {"INSTALLER": "uv", "direct_url.json": "{}"},
        "site-packages/built": {"INSTALLER": "conda", "direct_url.json": "{}"},
        "checkout/developed": {},
    }.items():
        folder = tmp_path / f"{where}-1.0.dist-info"
        folder.mkdir(parents=True)
        for name, text in {"METADATA": f"Name: {where.split('/')[1]}\nVersion: 1.0\n", **files}.items():
            (folder / name).write_text(text)
    monkeypatch.setattr(sys, "path", [*map(str, tmp_path.iterdir()), *sys.path])

    packages, local = installed()

    ours = ["built", "developed", "editable", "from-index"]
    assert [packages[name] for name in ours] == ["1.0"] * 4
    assert [name for name in ours if name in local] == ["developed", "editable"]
