"""What is said about a timeline, on seeded numbers."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.watching import findings, timeline


def named_step(message):
    return int(re.match(r"(?:from|after) step ([\d,]+)", message)[1].replace(",", ""))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(2000, 15000), st.floats(1.6, 10), st.integers(0, 99))
def test_a_stall_is_named_with_its_step_and_its_stage(first, ratio, seed):
    found, _ = findings(timeline(lambda step: 0.01 * (ratio if step >= first else 1), seed=seed))
    assert list(found) == ["slowed-down"]
    assert named_step(found["slowed-down"]) == pytest.approx(first, rel=0.02)
    assert "the stage Map(decode) at train.py:3" in found["slowed-down"]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(2000, 13000), st.floats(3e4, 1e6), st.integers(0, 99))
def test_a_leak_is_named_with_its_step(first, size, seed):
    found, _ = findings(timeline(lambda _: 0.01, lambda step: 1e9 + size * max(0, step - first), seed=seed))
    assert list(found) == ["memory-leak"]
    assert named_step(found["memory-leak"]) == pytest.approx(first, rel=0.05)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("step_s", "held"),
    [
        (lambda _: 0.01, lambda _: 1e9),
        (lambda step: 0.03 if step < 2000 else 0.01, lambda step: 1e9 + 1e6 * min(step, 2000)),
        (lambda _: 0.01, lambda step: 1e9 + 5e8 * (step > 15000)),
        (lambda _: 0.01, lambda step: 1e9 + 1e5 * (step % 2000)),
    ],
    ids=["steady", "a cache that has filled", "one late allocation", "memory that each epoch frees"],
)
def test_a_sound_job_has_no_finding(step_s, held, seed):
    assert findings(timeline(step_s, held, seed=seed)) == ({}, {})


def test_a_stall_that_has_ended_says_so():
    found, _ = findings(timeline(lambda step: 0.05 if 5000 <= step < 6000 else 0.01))
    assert re.search(r"until step (5,9|6,0)\d\d", found["slowed-down"])


def test_steps_that_slow_down_little_by_little_are_found():
    assert "slowed-down" in findings(timeline(lambda step: 0.01 + 2e-6 * step))[0]


def test_a_job_that_stands_still_is_found():
    steady = timeline(lambda _: 0.01)
    stuck = tuple(replace(steady[-1], t_s=201 + second, steps=0, seconds=1, wait_s=1) for second in range(30))
    message = findings(steady + stuck)[0]["slowed-down"]
    assert named_step(message) == sum(each.steps for each in steady) and "30 s, waiting for a batch" in message


def test_a_buffer_that_fills_is_no_leak():
    found, _ = findings(timeline(lambda _: 0.01, lambda step: 1e9 + 1e5 * step, lambda step: 9e4 * step))
    assert list(found) == ["buffer-memory"] and "MemoryCache at train.py:5" in found["buffer-memory"]


def test_growth_beside_a_cache_that_cannot_be_read_is_neither():
    found, unchecked = findings(timeline(lambda _: 0.01, lambda step: 1e9 + 1e5 * step), may_hide_a_cache=True)
    assert not found and "could not be read" in unchecked["memory-leak"]


def test_a_short_phase_is_not_called_free_of_leaks():
    assert list(findings(timeline(lambda _: 0.01, intervals=3))[1]) == ["memory-leak"]


def test_growth_for_less_than_a_minute_may_be_a_warm_up():
    found, unchecked = findings(timeline(lambda _: 0.01, lambda step: 1e9 + 1e5 * step, intervals=30))
    assert not found and "too short to tell a leak from a warm-up" in unchecked["memory-leak"]


def test_traces_in_every_step_are_retracing():
    assert "retracing" in findings(timeline(lambda _: 0.1, traces=10))[0]
