"""The code of each fix, measured exactly as printed. It uses `tf`, `model` and `dataset` (for arrays, `x` and `y`)."""

from feedbench.model.inspection import Batches, Change
from feedbench.model.pipeline import ARRAY_NAMES

PREFETCH = "dataset = dataset.prefetch(tf.data.AUTOTUNE)"
REPEAT = "dataset = dataset.repeat()"
LEAVE_EAGER_MODE = "model.run_eagerly = False"
XLA = "model.jit_compile = True"


def from_arrays(parts: int, batch_size: int) -> str:
    arrays = ", ".join(ARRAY_NAMES[:parts]) + ("," if parts == 1 else "")
    return f"""\
with tf.device("/CPU:0"):
    dataset = tf.data.Dataset.from_tensor_slices(({arrays})).batch({batch_size})"""


def from_sequence(signature: str, shuffled: bool) -> str:
    indices = "tf.random.shuffle(tf.range(len(source))).numpy()" if shuffled else "range(len(source))"
    return f"""\
def read_batches(source=dataset):
    for index in {indices}:
        yield source[index]
    source.on_epoch_end()

signature = {signature}
dataset = tf.data.Dataset.from_generator(read_batches, output_signature=signature)"""


def from_iterable(signature: str) -> str:
    return f"""\
signature = {signature}
dataset = tf.data.Dataset.from_generator(lambda source=dataset: iter(source), output_signature=signature)"""


def known_length(steps: int) -> str:
    return f"dataset = dataset.apply(tf.data.experimental.assert_cardinality({steps}))"


def take(steps: int) -> str:
    return f"dataset = dataset.take({steps})"


def cache(change: Change, batches: Batches, steps: int, examples: int) -> str:
    """Caches the data. Data that was shuffled is shuffled again after the cache."""
    if change == "order":
        whole = ", drop_remainder=True" if batches.static_rows else ""
        return f"dataset = dataset.unbatch().cache().shuffle({examples}).batch({batches.rows}{whole})"
    return "dataset = dataset.cache()" + (f".shuffle({steps})" if change == "batch-order" else "")


def device_prefetch(device: str) -> str:
    return f"""\
# This has to stay the last stage.
dataset = dataset.apply(tf.data.experimental.prefetch_to_device("{device}", 2))"""


def narrow(batches: Batches, names: tuple[str, ...]) -> str:
    places = [place for place, column in enumerate(batches.columns) if column.name in names]
    return f"""\
def narrow({"*" if batches.is_tuple else ""}batch):
    columns = tf.nest.flatten(batch)
    for index in {places}:
        columns[index] = tf.cast(columns[index], tf.float32)
    return tf.nest.pack_sequence_as(batch, columns)

dataset = dataset.map(narrow)"""


def steps_per_execution(count: int) -> str:
    return f"model.steps_per_execution = {count}  # Callbacks then see only one batch in {count}."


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
    return logs"""


def resident(change: Change, batches: Batches, examples: int, xla: bool) -> str:
    """Keeps the data on the device.

    `sparse_read` has GPU kernels that `tf.gather` lacks, but none for int32, which TensorFlow keeps on the host.
    """
    rows = batches.rows
    before_last = (examples - 1) // rows
    keep = "    return tf.Variable(tf.concat(parts, 0), trainable=False)"
    cast_back = ""
    if any(column.dtype == "int32" for column in batches.columns):
        keep = """\
    column = tf.concat(parts, 0)
    return tf.Variable(tf.cast(column, tf.int64) if column.dtype == tf.int32 else column, trainable=False)"""
        cast_back = """
    batch = tf.nest.map_structure(lambda part, spec: tf.cast(part, spec.dtype), batch, dataset.element_spec)"""
    order, whole = f"order = tf.range({examples}, dtype=tf.int64)", examples - examples % rows
    if change == "order":
        order = f"order = tf.random.shuffle(tf.range({examples}, dtype=tf.int64))"
    elif change == "batch-order":
        order += f"""
    batches = tf.random.shuffle(tf.reshape(order[:{whole}], [-1, {rows}]))
    order = tf.concat([tf.reshape(batches, [-1]), order[{whole}:]], 0)"""
    loop = f"""\
    batches = tf.reshape(order[:{before_last * rows}], [{before_last}, {rows}])
    for index in tf.range({before_last}):
        step(batches[index])
"""
    return f"""\
def keep(*parts):
{keep}

data = tf.nest.map_structure(keep, *dataset)

@tf.function
def step(rows):
    batch = tf.nest.map_structure(lambda column: column.sparse_read(rows), data){cast_back}
    return model.train_step(batch)

@tf.function{"(jit_compile=True)" if xla else ""}
def train(order):
{loop if before_last else ""}\
    return step(order[{before_last * rows}:])

def train_epoch():  # Call this once for each epoch, in place of fit. No callbacks run.
    model.reset_metrics()
    {order}
    return train(order)"""
