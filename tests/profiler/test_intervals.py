from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.profiler.spans import length, shared_length, union

INTERVALS = st.lists(st.tuples(st.integers(-20, 60), st.integers(0, 15)).map(lambda pair: (pair[0], sum(pair))))
SEEDED = settings(derandomize=True, deadline=None, database=None)


def moments(intervals):
    return {moment for start, end in intervals for moment in range(start, end)}


@SEEDED
@given(INTERVALS)
def test_a_union_covers_each_moment_once(intervals):
    merged = union(intervals)

    assert moments(merged) == moments(intervals)
    assert length(merged) == len(moments(intervals))
    assert all(start < end for start, end in merged)
    assert all(end < start for (_, end), (start, _) in pairwise(merged))


@SEEDED
@given(INTERVALS, INTERVALS)
def test_shared_length_counts_the_moments_in_both(first, second):
    assert shared_length(union(first), union(second)) == len(moments(first) & moments(second))
