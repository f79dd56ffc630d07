import jax
import jax.numpy as jnp
import tensorflow as tf

ds = tf.data.Dataset.from_tensor_slices(tf.ones((512, 4))).batch(32)
step = jax.jit(lambda w, x: w - 0.01 * jax.grad(lambda w: jnp.mean((x @ w) ** 2))(w))
w = jnp.ones((4, 1))
for _epoch in range(5):
    for x in ds.as_numpy_iterator():
        w = step(w, x)
raise RuntimeError("all 5 epochs ran, and so did the code after training")
