"""The images workload through tf.data."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from feedbench.process.worker_handle import WorkerError
from support.measuring import counted, shipped, surveyed

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]

PIXELS, LABEL_BYTES = 16 * 28 * 28 * 3, 16 * 8


@pytest.mark.parametrize(("strategy", "pixel_bytes"), [("fused", 4), ("uint8", 1)])
def test_uint8_sends_a_quarter_of_the_bytes(pool, side, strategy, pixel_bytes):
    _, copies = counted(pool, side, shipped(f"images/{strategy}/fit"))

    assert copies["h2d_bytes"].value == pytest.approx(PIXELS * pixel_bytes + LABEL_BYTES, rel=0.02)


def test_the_grid_shows_eight_different_images(pool, side):
    png = base64.b64decode(surveyed(pool, side, shipped("images/parallel/fit")).prepared.image_grid())
    grid = np.asarray(Image.open(io.BytesIO(png))) / 255

    tiles = grid.reshape(2, 74, 4, 74, 3).swapaxes(1, 2).reshape(8, 74, 74, 3)[:, 1:-1, 1:-1]
    assert len({tile.tobytes() for tile in tiles}) == 8
    assert tiles.std(axis=(1, 2)).min() > 0


def test_input_without_images_has_no_grid(pool, side):
    with pytest.raises(WorkerError, match="holds no images"):
        surveyed(pool, side, shipped("generator/prefetch/step")).prepared.image_grid()
