"""Which epochs a cache helps, told by the records that each reads from its files."""

from itertools import pairwise

import pytest

from feedbench.process.protocol import TimingJob
from support.measuring import pipeline

pytestmark = pytest.mark.tensorflow


def records_read(pool, side, tally, strategy):
    """In the set-up, and then in each of three epochs."""
    records = pipeline("records_read:strategy", params={"name": strategy, "tally": str(tally)}, writable=[tally.parent])
    tally.touch()
    so_far = [0]
    with pool.job(side, TimingJob, records, endless=False) as worker:
        for _ in range(3):
            so_far.append(tally.stat().st_size)
            worker.job.epochs()
    return [after - before for before, after in pairwise([*so_far, tally.stat().st_size])]


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("no_cache", [0, 200, 200, 200]),
        ("cache", [0, 200, 0, 0]),
        ("file_cache", [0, 200, 0, 0]),
        ("cache_filled", [200, 0, 0, 0]),
    ],
)
def test_a_cache_helps_only_from_the_second_pass(pool, side, tmp_path, strategy, expected):
    assert records_read(pool, side, tmp_path / "tally", strategy) == expected


def test_a_cache_that_is_only_partly_read_never_helps(pool, side, tmp_path):
    _, *by_epoch = records_read(pool, side, tmp_path / "tally", "partly_read_cache")

    assert min(by_epoch) >= 100
