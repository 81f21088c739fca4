import numpy as np
import pytest
from PIL import Image

from mahalcli.embedding.images import read_image

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


@pytest.mark.parametrize(
    "values",
    [
        RAMP.astype("f4"),
        (255 * RAMP).astype("f4"),
        (2000 * RAMP - 1000).astype("f4"),
        (1e-4 * RAMP).astype("f4"),
        (2**30 * RAMP).astype("i4"),
        (65535 * RAMP).astype("i4"),
        (65535 * RAMP).astype("u2"),
        (1023 * RAMP).astype("u2"),
    ],
)
def test_a_deep_image_keeps_its_shades(values):
    Image.fromarray(values).save("a.tiff")
    np.testing.assert_allclose(np.asarray(read_image("a.tiff"))[:, :, 0], 255 * RAMP, atol=1.5)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_stays_visible(mode, ink):
    pixels = np.full((8, 8, 4), ink, np.uint8)
    pixels[:, :, 3] = 255 * (RAMP > 0.5)
    Image.fromarray(pixels).convert(mode).save("a.png")
    expected = np.where(RAMP > 0.5, ink, 255 - ink)
    np.testing.assert_allclose(np.asarray(read_image("a.png"))[:, :, 0], expected, atol=2)
