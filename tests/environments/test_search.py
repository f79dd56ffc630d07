import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.compare.bisection import Found, first_bad


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.data())
def test_the_change_is_bracketed_as_tightly_as_the_skips_allow(data):
    last = data.draw(st.integers(1, 60))
    change = data.draw(st.integers(1, last))
    skips = data.draw(st.sets(st.integers(0, last))) - {0, last}
    asked = []

    def probe(candidate):
        asked.append(candidate)
        return "skip" if candidate in skips else "bad" if candidate >= change else "good"

    found = first_bad(range(last + 1), probe)

    good = max(set(range(change)) - skips)
    bad = min(set(range(change, last + 1)) - skips)
    assert found == Found(good, bad, tuple(range(good + 1, bad)))
    assert len(asked) == len(set(asked) - {0, last})
    assert len(set(asked) - skips) <= math.ceil(math.log2(last))


def test_one_candidate_is_refused():
    with pytest.raises(ValueError, match="a good and a bad end"):
        first_bad(["2.15"], lambda _: "good")


def test_an_unknown_answer_is_not_taken_for_a_skip():
    with pytest.raises(ValueError, match="not 'fine'"):
        first_bad("abc", lambda _: "fine")
