import glob
import time

import cv2
import keras
import numpy as np

images = sorted(glob.glob("data/seg_small/*_img.png"))


def read(path, flag):
    time.sleep(0.003)  # Stands for a network drive.
    return cv2.resize(cv2.imread(path, flag), (32, 32), interpolation=cv2.INTER_NEAREST)


def augment(array):
    return np.rot90(array, np.random.randint(4))


class Pairs(keras.utils.PyDataset):
    def __len__(self):
        return len(images) // 8

    def __getitem__(self, index):
        paths, seed = images[index * 8 : index * 8 + 8], np.random.randint(2**31)
        np.random.seed(seed)  # The same seed gives images and masks the same transforms.
        x = [augment(read(p, cv2.IMREAD_COLOR)) for p in paths]
        np.random.seed(seed)
        y = [augment(read(p.replace("_img", "_mask"), cv2.IMREAD_GRAYSCALE)) for p in paths]
        return np.float32(x) / 255, np.float32(y)[..., None]


class Model(keras.Sequential):
    def compute_metrics(self, x, y, y_pred, sample_weight=None):  # Only to print the truth.
        wrong.update_state(keras.ops.any((x[..., :1] > 0.5) != (y > 0.5), axis=(1, 2, 3)))
        return super().compute_metrics(x, y, y_pred, sample_weight)


wrong = keras.metrics.Sum()
train = Pairs()
model = Model([keras.Input((32, 32, 3)), keras.layers.Conv2D(1, 1, activation="sigmoid")])
model.compile("adam", "binary_crossentropy")
model.fit(train, epochs=2, verbose=0)
print("TRUTH masks that do not match their image:", int(wrong.result()), "of", 2 * len(images))
