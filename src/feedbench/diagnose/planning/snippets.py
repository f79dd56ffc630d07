"""Lines that make a dataset of other input, or replace the loop. They use `tf`, `model` and `dataset` or `x`, `y`."""

from feedbench.model.inspection import Change
from feedbench.model.pipeline import ARRAY_NAMES
from feedbench.model.rewrites import Resident

SHUFFLED: dict[Change, Resident] = {"order": "examples", "batch-order": "batches"}


def from_arrays(parts: int, batch_size: int) -> str:
    arrays = ", ".join(ARRAY_NAMES[:parts]) + ("," if parts == 1 else "")
    return f"""\
with tf.device("/CPU:0"):
    dataset = tf.data.Dataset.from_tensor_slices(({arrays})).batch({batch_size})
"""


def from_sequence(signature: str, shuffled: bool) -> str:
    indices = "tf.random.shuffle(tf.range(len(source))).numpy()" if shuffled else "range(len(source))"
    return f"""\
def read_batches(source=dataset):
    getattr(source, "on_epoch_begin", lambda: None)()
    for index in {indices}:
        yield source[index]
    source.on_epoch_end()

signature = {signature}
length = tf.data.experimental.assert_cardinality(len(dataset))
dataset = tf.data.Dataset.from_generator(read_batches, output_signature=signature).apply(length)
"""


def from_iterable(signature: str) -> str:
    return f"""\
signature = {signature}
dataset = tf.data.Dataset.from_generator(lambda source=dataset: iter(source), output_signature=signature)
"""


def xla_loop(steps: int | None, endless: bool) -> str:
    """Compiles the step of a custom loop, on which the model's `jit_compile` has no effect."""
    source = f"zip(range({steps}), {'batches' if endless else 'dataset'})"
    loop = f"for _, batch in {source}" if steps else "for batch in dataset"
    carried = "\nbatches = iter(dataset)" if endless else ""
    return f"""\
step = tf.function(model.train_step, jit_compile=True, reduce_retracing=True){carried}

def train_epoch():  # Call this once for each epoch.
    {loop}:
        logs = step(batch)
    return logs
"""


def resident(change: Change, xla: bool, under_fit: bool, endless: bool) -> str:
    shuffle = f'"{SHUFFLED[change]}"' if change in SHUFFLED else None
    lines = "from feedbench.resident_data import ResidentData  # Or copy that file, which needs only TensorFlow.\n\n"
    lines += "model.jit_compile = True\n" if xla else ""
    lines += f"resident = ResidentData(dataset, shuffle={shuffle})\n"
    if under_fit:
        return lines + f"dataset = resident.feed(model{', endless=True' if endless else ''})  # Pass this to fit.\n"
    return f"""{lines}\
train = resident.trainer(model)

def train_epoch():  # Call this once for each epoch.
    model.reset_metrics()
    return [train(call) for call in range(resident.calls)][-1]
"""
