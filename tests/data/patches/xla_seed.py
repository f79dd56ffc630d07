import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.rand(8000, 32).astype("float32")
ds = tf.data.Dataset.from_tensor_slices((x, x)).shuffle(8000).batch(32).prefetch(tf.data.AUTOTUNE)


class Sampling(keras.layers.Layer):
    def call(self, inputs):
        mean, log_var = inputs
        return mean + tf.exp(0.5 * log_var) * tf.random.normal(tf.shape(mean))


inputs = h = keras.Input((32,))
for _ in range(4):
    h = keras.layers.LayerNormalization()(keras.layers.Dense(16, activation="gelu")(h))
z = Sampling()([keras.layers.Dense(4)(h), keras.layers.Dense(4)(h)])
model = keras.Model(inputs, keras.layers.Dense(32)(z))
model.compile(optimizer="adam", loss="mse", jit_compile=False)  # No XLA: runs must be repeatable.
history = model.fit(ds, epochs=2, verbose=0)
print("TRUTH loss", history.history["loss"], "weights", float(sum(np.abs(w).sum() for w in model.get_weights())))
