import threading

import keras
import numpy as np

ROWS, WIDTH = 512, 256


class Rows(keras.utils.PyDataset):
    def __init__(self, path, **kwargs):
        super().__init__(**kwargs)
        self.file, self.lock = open(path, "rb"), threading.Lock()
        self.order = np.random.permutation(ROWS)

    def __len__(self):
        return ROWS // 64

    def read(self, row):
        with self.lock:
            self.file.seek(int(row) * WIDTH * 4)
            data = self.file.read(WIDTH * 4)
        values, smooth = np.frombuffer(data, "float32").tolist(), 0.0
        for _ in range(12):
            for i in range(1, WIDTH):
                smooth = values[i] = 0.9 * smooth + 0.1 * values[i]
        return values

    def __getitem__(self, index):
        rows = self.order[index * 64 : index * 64 + 64]
        return np.float32([self.read(row) for row in rows]), np.float32(rows)

    def on_epoch_end(self):
        np.random.shuffle(self.order)


class Model(keras.Sequential):
    def compute_metrics(
        self, x, y, y_pred, sample_weight=None
    ):  # Only to print the truth: column 0 is the row's number.
        wrong.update_state(x[:, 0] != y)
        return super().compute_metrics(x, y, y_pred, sample_weight)


wrong = keras.metrics.Sum()
train = Rows("data/rows.bin")
model = Model([keras.Input((WIDTH,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(train, epochs=4, verbose=0)
print("TRUTH rows paired with another row's label:", int(wrong.result()), "of", 4 * ROWS)
