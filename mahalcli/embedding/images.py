"""An image file as the picture that a person sees. Pillow's `convert` clips, and drops alpha."""

import io
from typing import Any

import numpy as np

from mahalcli.errors import MahalError
from mahalcli.inputs import location

FULL_SCALES = 1, 255, 65535  # white, by the conventions of deep images
FAINTEST = 1 / 16  # of the full scale. An image that spans less is stretched to its own range
LIGHT = 200  # of 255. A drawing that is lighter would vanish on white


def read_image(path: str) -> Any:
    """Opens an image as RGB. Returns None if it is unreadable."""
    from PIL import Image, ImageOps

    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(location.read_bytes(path))))
        if image.mode.startswith(("I", "F")):
            image = Image.fromarray(_eight_bits(np.asarray(image, np.float64)))
        if "A" in image.mode.upper().replace("LAB", "") or "transparency" in image.info:
            image = image.convert("RGBA")
            grey, alpha = np.moveaxis(np.asarray(image.convert("LA"), np.float64), 2, 0)
            is_light = (grey * alpha).sum() > LIGHT * alpha.sum()
            ground = Image.new("RGBA", image.size, "black" if is_light else "white")
            image = Image.alpha_composite(ground, image)
        return image.convert("RGB")
    except (MahalError, MemoryError):  # a store that is out of reach says nothing of the image
        raise
    except Exception:  # each of Pillow's decoders has errors of its own
        return None


def _eight_bits(values: Any) -> Any:
    """Scales a deep image to 0-255. Raises ValueError where no value is finite."""
    finite = values[np.isfinite(values)]
    low, high = finite.min(), finite.max()
    full = next((scale for scale in FULL_SCALES if low >= 0 and high <= scale), None)
    if full and (high == low or high - low >= FAINTEST * full):
        low, high = 0, full
    levels = np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1) * 256
    return levels.clip(max=255).astype(np.uint8)
