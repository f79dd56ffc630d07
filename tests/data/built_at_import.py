"""Models that exist before the model function is called."""

import habits

MODEL = habits.model()


def model():
    return MODEL


def compiled_again():
    MODEL.compile("adam", "mse")
    return MODEL
