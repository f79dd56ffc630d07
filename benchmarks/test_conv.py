"""The `conv` workload: the same data is copied to the device on every step."""

from feedbench.suite import CaseSpec, Workload

conv = Workload(
    "conv",
    smoke={"examples": 40, "batch": 16, "side": 10, "channels": 8},
    quick={"examples": 256, "batch": 32, "side": 20, "channels": 8},
    full={"examples": 1024, "batch": 32, "side": 56, "channels": 64},
)
DALI = {"endless": True, "needs": ("dali",)}


@conv.cases(
    CaseSpec("no_cache/fit", "What does the plain pipeline cost?"),
    CaseSpec("prefetch/fit", "Does a prefetch hide the batching?"),
    CaseSpec("cache/fit", "Does a cache help data that is in memory already?"),
    CaseSpec("cache_prefetch/fit", "Do epochs of one fit, with no repeat, stop the copies?"),
    CaseSpec("cache_prefetch_repeat/fit", "The starting point: is cached data still copied every step?", endless=True),
    CaseSpec("float32/fit", "Does float32 halve the bytes?"),
    CaseSpec("numpy_arrays/fit", "Is it cheaper to hand fit the arrays?", arrays=True),
    CaseSpec("device_tensors/fit", "Do tensors on the device stay there when fit slices them?", arrays=True),
    CaseSpec("from_generator/fit", "What does a Python generator add?"),
    CaseSpec("prefetch_to_device/fit", "Are batches on the device before their step?"),
    CaseSpec("prefetch_to_device_repeat/fit", "Does a repeat undo the device prefetch?", endless=True),
    CaseSpec("copy_to_device/fit", "Is the copy enough without a buffer after it?"),
    CaseSpec("copy_to_device_repeat/fit", "Does a repeat undo the copy too?", endless=True),
    CaseSpec("multi_device/step", "Does a MultiDeviceIterator keep every device fed?", replicas=True),
    CaseSpec(
        "mirrored/fit",
        "What does MirroredStrategy copy?",
        input="cache_prefetch_repeat",
        model="mirrored_model",
        endless=True,
    ),
    CaseSpec("dali/fit", "The remedy: does DALI feed .npy files faster?", "conv_dali:from_files", **DALI),
    CaseSpec("dali_inputs/fit", "Does DALI help data that is not in files?", "conv_dali:with_inputs", **DALI),
    CaseSpec("resident/fit", "Can fit train from data that stays on the device?"),
    CaseSpec("resident/graph", "Does data that lives on the device need any copy?"),
    # On a CPU, XLA's convolution inside a loop is so slow that the full size would take hours.
    CaseSpec(
        "resident_xla/graph", "Does XLA add to that, and at what first epoch?", "resident", xla=True, needs=("gpu",)
    ),
)
def test_conv(feed, case):
    case.measure(feed)
