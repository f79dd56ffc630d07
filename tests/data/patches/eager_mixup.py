import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.rand(1280, 32).astype("float32")
ds = tf.data.Dataset.from_tensor_slices(x).shuffle(1280).batch(32).prefetch(tf.data.AUTOTUNE)


class VAE(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = keras.layers.Dense(8), keras.layers.Dense(32)
        self.beta = 0.0  # Annealed by a callback, which is why the model runs eagerly.

    def call(self, x):
        mean, log_var = tf.split(self.encoder(x), 2, axis=1)
        return self.decoder(mean + tf.exp(log_var / 2) * tf.random.normal(tf.shape(mean))), mean, log_var

    def train_step(self, x):
        noise = np.random.uniform(0.0, 0.3)  # A new noise level for each batch.
        with tf.GradientTape() as tape:
            out, mean, log_var = self(x + noise * tf.random.normal(tf.shape(x)))
            kl = -0.5 * tf.reduce_mean(1 + log_var - mean**2 - tf.exp(log_var))
            loss = tf.reduce_mean((out - x) ** 2) + self.beta * kl
        self.optimizer.apply_gradients(
            zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights, strict=False)
        )
        return {"loss": loss, "kl": kl, "beta": tf.constant(self.beta), "noise": tf.constant(noise, tf.float32)}


model = VAE()
model(x[:1])
model.compile(optimizer=keras.optimizers.Adam(0.01), run_eagerly=True)
anneal = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: setattr(model, "beta", epoch / 4))
history = model.fit(ds, epochs=5, callbacks=[anneal], verbose=0)
for name in ("beta", "noise", "kl"):
    print("TRUTH", name, "by epoch", np.round(history.history[name], 3))
