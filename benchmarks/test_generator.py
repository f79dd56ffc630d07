"""The `generator` workload: a hand-written double buffer that does not overlap copy and compute."""

from feedbench.suite import CaseSpec, Workload

generator = Workload(
    "generator",
    smoke={"examples": 8, "batch": 1, "side": 100},
    quick={"examples": 12, "batch": 1, "side": 500},
    full={"examples": 32, "batch": 1, "side": 2000},
)


@generator.cases(
    CaseSpec("from_generator/step", "What do generating, copying and computing cost in a row?"),
    CaseSpec("prefetch/step", "Does a prefetch hide the generator, or the copy?"),
    CaseSpec("double_buffer/step", "The starting point: do two variables overlap copy and compute?"),
    CaseSpec("prefetch_to_device/step", "Does a device prefetch overlap them?"),
    CaseSpec("multi_device/step", "Does a MultiDeviceIterator?", replicas=True),
)
def test_generator(feed, case):
    case.measure(feed)
