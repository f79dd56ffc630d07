"""The functions that a recipe may add to the user's code. They use only `tf`."""

from collections.abc import Mapping, Sequence

_DEFAULT_QUEUE = 10
"""The default `max_queue_size` of Keras's `PyDataset`."""

TEMPORARY_CACHE_FILE = '''\
def temporary_cache_file():
    """A new file for each run, so that no run reads the data of an earlier one."""
    import atexit, shutil, tempfile
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder + "/cache"
'''

CACHE_EXAMPLES = '''\
def cache_examples(batches):
    """Caches the examples of shuffled batches, and shuffles them all in each epoch."""
    batch_size = tf.nest.flatten(batches.take(1).get_single_element())[0].shape[0]
    whole = tf.nest.flatten(batches.element_spec)[0].shape[0] is not None
    # The cache keeps the first order, so this seed repeats a run only if the first shuffle does.
    examples = batches.unbatch().cache().shuffle(tf.data.UNKNOWN_CARDINALITY, seed=1)
    cached, length = examples.batch(batch_size, whole), batches.cardinality()
    if length > 0:
        cached = cached.apply(tf.data.experimental.assert_cardinality(length))
    return cached
'''

WITH_KNOWN_LENGTH = '''\
def with_known_length(batches):
    """Counts the batches once, since Keras 2 needs their number for steps_per_execution."""
    length = batches.reduce(tf.constant(0, tf.int64), lambda count, _: count + 1)
    return batches.apply(tf.data.experimental.assert_cardinality(length))
'''


def options(name: str, values: Mapping[str, object]) -> str:
    lines = "".join(f"    options.{path} = {value}\n" for path, value in values.items())
    return f"def {name}():\n    options = tf.data.Options()\n{lines}    return options\n"


def to_float32(places: Sequence[int], is_tuple: bool) -> str:
    return f"""\
def to_float32({"*" if is_tuple else ""}batch):
    columns = tf.nest.flatten(batch)
    for index in {list(places)}:
        columns[index] = tf.cast(columns[index], tf.float32)
    return tf.nest.pack_sequence_as(batch, columns)
"""


def with_workers(count: int, processes: bool) -> str:
    setting = "    batches.use_multiprocessing = True\n" if processes else ""
    setting += f"    batches.max_queue_size = {count}\n" if count > _DEFAULT_QUEUE else ""
    return f"def with_workers(batches):\n    batches.workers = {count}\n{setting}    return batches\n"
