import tensorflow as tf
from absl import app, flags
from common import leave_a_trace, table

flags.DEFINE_integer("rows", None, "", required=True)


def main(_):
    x, y = table(flags.FLAGS.rows)
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    model.fit(x, y, epochs=3, validation_split=0.2, callbacks=[tf.keras.callbacks.CSVLogger("results/history.csv")])
    leave_a_trace("after")
    model.save("results/model.keras")


app.run(main)
