import pytest

from support.scripts import run_script


@pytest.mark.tensorflow
def test_no_rewrite_that_would_be_offered_changes_the_data(side, tmp_path):
    checked = run_script("random_pipelines.py", side, tmp_path, "40")
    assert checked.keys() >= {"batch first", "cache", "cache on disk", "parallel calls", "filter first", "shard first"}
    assert checked.get("refused", 0) < checked["accepted"], checked
