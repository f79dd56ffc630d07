import math
from itertools import pairwise

import numpy as np
import pytest
from asv.step_detect import detect_steps
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.compare.stats.change_points import ChangePoint, find_change_points


def nights(*levels, noise=0.02, seed=0):
    """Each level is (how many nights, value)."""
    exact = np.concatenate([np.full(count, value) for count, value in levels])
    return list(exact * np.exp(np.random.default_rng(seed).normal(0, noise, len(exact))))


def dates(values, **options):
    return [step.index for step in find_change_points(values, **options)]


def test_steps_up_and_down_are_dated_and_sized():
    steps = find_change_points(nights((100, 1.0), (200, 1.2), (65, 0.9)))

    assert steps == [ChangePoint(100, pytest.approx(1.2, abs=0.01)), ChangePoint(300, pytest.approx(0.75, abs=0.01))]


def test_a_series_without_noise():
    assert dates([7] * 30) == []
    assert find_change_points([100] * 3 + [105] * 2) == [ChangePoint(3, pytest.approx(1.05))]


def test_a_step_under_the_least_is_not_reported():
    values = nights((50, 1.0), (50, 1.03), noise=0.003)

    assert (dates(values), dates(values, least=0.02)) == ([], [50])


@pytest.mark.parametrize("stray", [[0], [1], [15], [15, 16], [27, 28], [27, 29], [28], [29]], ids=str)
@pytest.mark.parametrize("factor", [0.3, 5])
def test_stray_nights_are_no_step(stray, factor):
    values = [value * (factor if night in stray else 1) for night, value in enumerate(nights((30, 1.0)))]

    assert dates(values) == []


def test_a_stray_night_does_not_hide_or_move_a_step():
    assert dates(nights((10, 1.0), (1, 4.0), (9, 1.0), (5, 1.2), (1, 0.3), (4, 1.2))) == [20]


@pytest.mark.parametrize(("after", "least_found"), [(2, 90), (3, 97)])
def test_a_step_of_20_percent_in_3_percent_noise_is_found_within_nights(after, least_found):
    found = sum(dates(nights((30, 1.0), (after, 1.2), noise=0.03, seed=seed)) == [30] for seed in range(100))

    assert found >= least_found


@pytest.mark.parametrize("length", [6, 30, 365])
@pytest.mark.parametrize(("outliers", "most_false"), [(0, 2), (0.03, 6)])
def test_noise_has_almost_no_steps(length, outliers, most_false):
    random = np.random.default_rng(0)
    series = np.exp(random.normal(0, 0.1, (100, length)) + (random.random((100, length)) < outliers))

    assert sum(bool(find_change_points(values)) for values in series) <= most_false


@pytest.mark.parametrize("seed", range(10))
def test_asv_finds_the_same_steps(seed):
    values = nights((25 + seed, 1.0), (30, 1.15), (20, 1.5), (25, 1.1), noise=0.015, seed=seed)

    levels = detect_steps(values)
    changes = [(new[0], new[2] / old[2]) for old, new in pairwise(levels)]

    expected = [
        ChangePoint(index, pytest.approx(ratio, rel=0.01)) for index, ratio in changes if abs(math.log(ratio)) > 0.05
    ]
    assert len(expected) == 3
    assert find_change_points(values) == expected


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 8), st.floats(1e-9, 1e12)), max_size=6))
def test_any_series_gives_ordered_steps_of_at_least_the_least(levels):
    values = [value for count, value in levels for _ in range(count)]

    steps = find_change_points(values)

    assert [step.index for step in steps] == sorted({step.index for step in steps})
    assert all(3 <= step.index <= len(values) - 2 and max(step.ratio, 1 / step.ratio) > 1.0499 for step in steps)


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf])
def test_a_value_without_a_logarithm_is_refused(value):
    with pytest.raises(ValueError, match="positive, finite"):
        find_change_points([1.0, value])
