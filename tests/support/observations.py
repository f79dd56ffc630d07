"""What an inspection finds in a sound pipeline of 100 batches, and a case with given readings."""

from feedbench.model.inspection import Batches, Column, Inspection, ModelProbe, Passes, Repeats
from feedbench.model.reading import Measured
from feedbench.model.runs import Case, Sample
from feedbench.model.stages import Node

FOUND = Inspection(
    kind="dataset",
    nodes=(Node("batch", None, 100), Node("tensor_slice", 0, 3200)),
    batches=Batches(100, (Column("x", "float32", 10**9, True, True),), 32, True, False, 1, True, 1, ""),
    passes=Passes(True, "none", Repeats(3200, 3200, 1, 1.0)),
    model=ModelProbe(jit=False, steps_per_execution=1, distributed=False, eager=False, keras=3, narrowed=()),
    free_bytes=8 * 10**9,
    free_device_bytes=8 * 10**9,
)


def case_with(epochs_s=(), **values):
    samples = tuple(Sample(1.0, (epoch_s,)) for epoch_s in epochs_s)
    return Case("a", readings={name: Measured(value) for name, value in values.items()}, samples=samples)
