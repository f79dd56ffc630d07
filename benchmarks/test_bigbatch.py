"""The `bigbatch` workload: an interleave that makes the pipeline slower."""

from feedbench.suite import CaseSpec, Workload

bigbatch = Workload(
    "bigbatch",
    smoke={"examples": 1000, "batch": 400},
    quick={"examples": 15_000, "batch": 5_000},
    full={"examples": 1_000_000, "batch": 200_000},
)


@bigbatch.cases(
    CaseSpec("no_cache/graph", "What does it cost to build huge batches row by row?"),
    CaseSpec("cache_prefetch/graph", "The starting point: how much of ReduceDataset is a wait for input?"),
    CaseSpec("cache_prefetch/step", "Does the loop matter when steps are few and long?"),
    CaseSpec("interleave/graph", "Is the interleave slower, or is it more work?"),
    CaseSpec("sharded_interleave/graph", "Does a correct interleave gain anything once the data is cached?"),
    CaseSpec("resident/graph", "Does shuffling on the device pay with so few steps?"),
)
def test_bigbatch(feed, case):
    case.measure(feed)
