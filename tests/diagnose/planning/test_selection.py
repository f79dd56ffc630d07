import pytest

from feedbench.diagnose.planning.selection import selection_of
from feedbench.model.errors import FeedbenchError


def test_fixes_are_chosen_by_name_and_a_wrong_name_is_an_error():
    chosen = selection_of(["Cache, steps_per_execution"], unsafe=False)
    assert chosen.allows("cache on disk", "steps_per_execution") and not chosen.allows("cache", "XLA")
    with pytest.raises(FeedbenchError, match=r"no fix 'prefech'\. Did you mean prefetch\?"):
        selection_of(["prefech"], unsafe=False)
