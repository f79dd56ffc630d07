"""A job with only tf.data's own autotuning added: parallel calls for each map, and a prefetch."""

from typing import Any

import jobs
import tensorflow as tf


def dataset(name: str) -> Any:
    plain_map = tf.data.Dataset.map
    tf.data.Dataset.map = lambda data, function, *_, **__: plain_map(data, function, tf.data.AUTOTUNE)
    try:
        built = getattr(jobs, name)()
    finally:
        tf.data.Dataset.map = plain_map
    return built.prefetch(tf.data.AUTOTUNE) if isinstance(built, tf.data.Dataset) else built
