import argparse
import atexit
import logging
import shutil
import signal

import numpy as np
import tensorflow as tf
from common import BATCH, ROWS, compiled, dataset, leave_a_trace, table

callbacks = tf.keras.callbacks


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    scale = np.loadtxt(parser.parse_args().data, "float32")
    leave_a_trace("set-up")
    atexit.register(leave_a_trace, "after")
    signal.signal(signal.SIGTERM, lambda *_: leave_a_trace("after"))
    shutil.rmtree("results/logs")
    logging.basicConfig(filename="results/train.log", filemode="w", force=True)

    with tf.device("/CPU:0"):
        rows = tf.data.Dataset.from_tensor_slices(table()).cache().shuffle(ROWS)
    train = rows.map(lambda x, y: (x * scale, y)).batch(BATCH).prefetch(2)
    scale = None  # The map must keep the value that it was traced with.
    tf.keras.layers.Normalization().adapt(dataset().map(lambda x, y: x))
    for x, _ in train.take(1):
        print(x.shape)

    model = compiled()
    model.evaluate(dataset(64))
    rates = [0.1, 0.01]
    try:
        model.fit(
            train,
            epochs=2,
            validation_data=dataset(64),
            class_weight={0: 1.0, 1: 2.0},
            callbacks=[
                callbacks.ModelCheckpoint("results/model.keras"),
                callbacks.ModelCheckpoint("results/model.weights.h5", save_weights_only=True),
                callbacks.CSVLogger("results/history.csv", append=True),
                callbacks.BackupAndRestore("results/backup"),
                callbacks.EarlyStopping(min_delta=100),
                callbacks.LearningRateScheduler(lambda epoch: rates[epoch]),
                callbacks.RemoteMonitor("http://127.0.0.1:9"),
            ],
        )
    finally:
        leave_a_trace("after")
    model.predict(train)


if __name__ == "__main__":
    main()
