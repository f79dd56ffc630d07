"""The `records` workload: steps so short that a cache does not help."""

from feedbench.suite import CaseSpec, Workload

records = Workload(
    "records",
    smoke={"examples": 200, "batch": 32},
    quick={"examples": 800, "batch": 32},
    full={"examples": 28_000, "batch": 32},
)


@records.cases(
    CaseSpec("no_cache/fit", "What does reading and decoding every epoch cost?"),
    CaseSpec("prefetch/fit", "Does a prefetch hide it?"),
    CaseSpec("parallel_reads/fit", "Do ten parallel reads help?"),
    CaseSpec("batch_before_map/fit", "How much is saved by decoding a batch at a time?"),
    CaseSpec("cache/fit", "From which epoch does a cache help, with the shuffle after it?"),
    CaseSpec("cache_prefetch/fit", "The starting point: what is left once the input is cached and prefetched?"),
    CaseSpec("cache_filled/fit", "Does filling the cache beforehand speed up the first epoch?"),
    CaseSpec("file_cache/fit", "Is a cache on disk as good as one in memory?"),
    CaseSpec("shuffle_before_cache/fit", "Is a frozen order any faster?"),
    CaseSpec("partly_read_cache/fit", "Does a cache that is only partly read ever help?"),
    CaseSpec("steps_per_execution/fit", "How much of a step is Keras?", input="known_length", steps_per_execution=125),
    CaseSpec("cache_prefetch/step", "Is a hand-written loop cheaper than fit?"),
    CaseSpec("resident/fit", "How fast is fit, with its callbacks, on data that stays on the device?", xla=True),
    CaseSpec("resident/graph", "What is left with no input pipeline and no Python?"),
    CaseSpec("resident_xla/graph", "Does XLA add to that, and at what first epoch?", input="resident", xla=True),
)
def test_records(feed, case):
    case.measure(feed)
