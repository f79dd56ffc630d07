import pytest

from support.measuring import measured, pipeline, surveyed

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


@pytest.mark.parametrize("name", ["file_cached", "snapshotted"])
def test_an_unfilled_cache_is_never_written(pool, side, tmp_path, name):
    cached = pipeline(f"input_kinds:{name}", params={"path": str(tmp_path / "cache")}, writable=[tmp_path])

    case = measured(pool, side, cached)

    assert case.value("examples") == 70
    assert list(tmp_path.iterdir()) == []
    assert any(f"{tmp_path / 'cache'} was left alone" in warning for warning in case.warnings)


def test_a_complete_cache_is_only_read(pool, side, tmp_path):
    path = str(tmp_path / "cache")
    surveyed(pool, side, pipeline("input_kinds:fills_own_cache", params={"path": path}, writable=[tmp_path]))
    before = contents(tmp_path)

    case = measured(
        pool, side, pipeline("input_kinds:file_cached", params={"path": path, "rows": 500}, writable=[tmp_path])
    )

    assert case.value("examples") == 70
    assert (
        surveyed(
            pool, side, pipeline("input_kinds:file_cached", params={"path": path}, writable=[tmp_path])
        ).prepared.scan.caches.filling
        == ()
    )
    assert contents(tmp_path) == before
    assert any(f"{path} is complete, so it was only read" in warning for warning in case.warnings)
