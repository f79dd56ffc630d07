import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(8000, 20)).astype("float32")
y = (np.sin(x[:, :5]).sum(1) + x[:, 5] * x[:, 6]).astype("float32")
ds = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(8000).batch(32).prefetch(tf.data.AUTOTUNE)
EPOCHS = 4


class WarmUpCosine(keras.callbacks.Callback):
    def __init__(self, peak, total, warm_up):
        super().__init__()
        self.peak, self.total, self.warm_up, self.step = peak, total, warm_up, 0

    def on_train_batch_begin(self, batch, logs=None):
        self.step += 1
        rate = min(self.step / self.warm_up, 0.5 * (1 + np.cos(np.pi * self.step / self.total)))
        self.model.optimizer.learning_rate.assign(self.peak * rate)


model = keras.Sequential([keras.Input((20,)), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(1)])
model.compile(optimizer="adam", loss="mse")
schedule = WarmUpCosine(0.01, EPOCHS * len(ds), 200)
history = model.fit(ds, epochs=EPOCHS, callbacks=[schedule], verbose=0)
print(
    "TRUTH schedule steps", schedule.step, "of", EPOCHS * len(ds), "loss by epoch", np.round(history.history["loss"], 3)
)
