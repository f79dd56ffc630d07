import tensorflow as tf
from common import BATCH, ROWS, compiled, leave_a_trace, table

KERAS_3 = hasattr(tf.keras.utils, "PyDataset")
# With processes, Keras 2 waits 5 s at the end of each epoch.
WORKERS = {"workers": 2, "use_multiprocessing": KERAS_3}


class Batches(tf.keras.utils.Sequence):
    def __len__(self):
        return ROWS // BATCH

    def __getitem__(self, index):
        return tuple(part[index * BATCH : (index + 1) * BATCH] for part in table())


compiled().fit(Batches(**WORKERS if KERAS_3 else {}), epochs=2, **{} if KERAS_3 else WORKERS)
leave_a_trace("after")
