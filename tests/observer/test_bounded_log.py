import json
from itertools import pairwise

from feedbench.observer.bounded_log import MOST_SAMPLES, BoundedLog


def test_a_week_fits_in_a_bounded_file_with_evenly_spread_samples(tmp_path):
    log, week_s = BoundedLog(str(tmp_path / "log")), 7 * 86400
    for second in range(week_s):
        log.offer(second, second)
    kept = list(map(json.loads, (tmp_path / "log").read_text().splitlines()))
    assert MOST_SAMPLES / 2 <= len(kept) <= MOST_SAMPLES and kept[0] == 0
    assert max(later - sooner for sooner, later in pairwise([*kept, week_s])) < 2.5 * week_s / len(kept)
