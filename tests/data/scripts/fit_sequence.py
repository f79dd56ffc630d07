import tensorflow as tf
from common import BATCH, ROWS, compiled, leave_a_trace, table

WORKERS = {"workers": 2, "use_multiprocessing": True}
KERAS_3 = hasattr(tf.keras.utils, "PyDataset")


class Batches(tf.keras.utils.Sequence):
    def __len__(self):
        return ROWS // BATCH

    def __getitem__(self, index):
        return tuple(part[index * BATCH : (index + 1) * BATCH] for part in table())


compiled().fit(Batches(**WORKERS if KERAS_3 else {}), epochs=2, **{} if KERAS_3 else WORKERS)
leave_a_trace("after")
