"""A seeded model of a noisy machine, which makes the timings that the judge is given."""

import math
import random
import statistics

from feedbench.model.reading import Measured
from feedbench.model.runs import Case, Hardware, Run, Sample, Software, Suite

HARDWARE = Hardware("Simulated CPU", 2.0)
TRAINING_TIMES = ("epoch_s", "first_epoch_s", "floor_s")


class Machine:
    """Each figure is the standard deviation of a logarithm. The yardstick sees the moods, and not the rest."""

    def __init__(self, seed, run_mood=0.15, process_mood=0.12, drift=0.02, process=0.05, epoch=0.06, follows=1.0):
        """The work slows by the yardstick's slowdown to the power of `follows`."""
        self.follows = follows
        self.random = random.Random(seed)
        self.run_mood, self.process_mood = run_mood, process_mood
        self.drift, self.process, self.epoch = drift, process, epoch

    def noise(self, scatter):
        return math.exp(self.random.gauss(0, scatter))

    def night(self):
        """What all processes of one case share in one run."""
        return self.noise(self.run_mood), self.noise(self.drift)

    def sample(self, night, step=0.04, input=0.02, wait=0.0, epochs=4, mood=None):
        speed = night[0] * (mood or self.noise(self.process_mood))
        own = speed**self.follows * night[1] * self.noise(self.process)

        def timed(work, count=epochs):
            return tuple(work * own * self.noise(self.epoch) for _ in range(count))

        return Sample(
            first_epoch_s=timed(0.3 + step + input, 1)[0] + wait,
            epochs_s=tuple(seconds + wait for seconds in timed(step + input)),
            floors_s=timed(step),
            yardsticks_s=tuple(0.005 * speed * self.noise(self.epoch) for _ in range(epochs)),
            idle_s=(wait,) * epochs,
            first_yardstick_s=0.005 * speed * self.noise(self.epoch),
            first_idle_s=wait,
            yardstick="simulated",
        )

    def case(self, id="a", processes=6, **work):
        night = self.night()
        return case_of(id, [self.sample(night, **work) for _ in range(processes)])


def case_of(id, samples, **readings):
    times = {
        "epoch_s": statistics.median(seconds for sample in samples for seconds in sample.epochs_s),
        "first_epoch_s": statistics.median(sample.first_epoch_s for sample in samples),
        "floor_s": statistics.median(seconds for sample in samples for seconds in sample.floors_s),
    }
    counts = {"examples": 2048, "steps": 64, "payload_bytes": 532_480, "h2d_bytes": 532_480, "on_device_fraction": 0}
    values = {**times, **counts, "stall_fraction": max(0, 1 - times["floor_s"] / times["epoch_s"]), **readings}
    found = {name: Measured(value) if isinstance(value, int | float) else value for name, value in values.items()}
    return Case(id, group="test_a.py", test=f"test_a.py::{id}", readings=found, samples=tuple(samples))


def run_of(day, *cases, hardware=HARDWARE, suite=None, tensorflow="2.22.0", **fields):
    started = f"2026-{1 + day // 28:02}-{1 + day % 28:02}T02:00:00+00:00"
    return Run(suite or Suite(scale=2.0), hardware, Software({"tensorflow": tensorflow}), started, cases, **fields)
