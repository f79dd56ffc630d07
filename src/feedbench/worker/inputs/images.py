"""Draws the first images of an input as a grid, since no metric shows a wrong crop."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_ROWS, _COLUMNS, _TILE, _BORDER = 2, 4, 72, 1
IMAGES = _ROWS * _COLUMNS
_LEVELS = 16
"""Colour levels per channel. Every run stores the grid, and this cuts its size to a third."""


def grid_png(images: Sequence[Any]) -> str:
    with tf.device("/CPU:0"):
        tiles = tf.image.resize(np.stack(images), (_TILE, _TILE), antialias=True).numpy()
    # Normalised values are stretched back to the visible range, all by the same amount.
    levels = np.rint((tiles - tiles.min()) / (np.ptp(tiles) or 1) * (_LEVELS - 1))
    missing, border = IMAGES - len(tiles), (_BORDER, _BORDER)
    padded = np.pad(levels * (255 // (_LEVELS - 1)), ((0, missing), border, border, (0, 0)), constant_values=255)
    grid = np.vstack([np.hstack(list(row)) for row in np.split(padded.astype(np.uint8), _ROWS)])
    return base64.b64encode(tf.io.encode_png(grid, compression=9).numpy()).decode()
