import keras
import numpy as np

rng = np.random.default_rng(0)
USERS, ITEMS = 200, 500
positives = np.stack([rng.integers(0, USERS, 4096), rng.integers(0, ITEMS, 4096)], 1)


class Interactions(keras.utils.PyDataset):
    """Positive pairs, with new negative samples in each epoch."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.draws = 0
        self.on_epoch_begin()

    def on_epoch_begin(self):
        self.draws += 1
        self.negatives = np.random.randint(0, ITEMS, len(positives))

    def __len__(self):
        return len(positives) // 32

    def __getitem__(self, index):
        rows = range(index * 32, index * 32 + 32)
        pairs = [positives[i] for i in rows] + [(positives[i, 0], self.negatives[i]) for i in rows]
        x = np.stack([np.concatenate([np.arange(USERS) == u, np.arange(ITEMS) == i]) for u, i in pairs]).astype(
            "float32"
        )
        return x, np.repeat([1.0, 0.0], 32).astype("float32")


dataset = source = Interactions()
model = keras.Sequential(
    [
        keras.Input((USERS + ITEMS,)),
        keras.layers.Dense(16, activation="relu"),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy")
history = model.fit(dataset, epochs=6, verbose=0)
print("TRUTH draws of negatives in 6 epochs:", source.draws, "loss", np.round(history.history["loss"], 3))
