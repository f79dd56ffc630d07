import numpy as np
import tensorflow as tf
from common import dataset, leave_a_trace, network

model, optimiser, batches = network(), tf.keras.optimizers.SGD(), dataset()
epoch = 0
while epoch < 2:
    for x, y in batches:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        gradients = tape.gradient(loss, model.trainable_weights)
        optimiser.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    np.save("results/predictions.npy", model.get_weights()[0])
    epoch += 1
leave_a_trace("after")
