import keras

from .data import build

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(build(), epochs=2, verbose=0)
print("trained")
