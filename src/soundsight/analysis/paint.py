"""Drawing where a sound comes from onto its picture."""

import numpy as np
from PIL import Image
from scipy import ndimage

from soundsight.media.types import Pixels
from soundsight.models.found import PRESENT, Found, Map

# Relief to red, green, blue and opacity. The glow stays near half opaque, so that the object shows through.
_STOPS = {
    0.10: (220, 10, 60, 0),
    0.40: (250, 45, 35, 100),
    0.70: (255, 125, 10, 145),
    1.00: (255, 225, 90, 150),
}
_LEVELS = np.linspace(0, 1, 256)
_GLOW = np.stack([np.interp(_LEVELS, list(_STOPS), channel) for channel in zip(*_STOPS.values(), strict=True)], 1)
_FAINTEST, _SURE = 0.5, 0.65  # the glow's strength for a source that is barely present, and the score of a full glow
_HALO = 1 / 20  # of the picture
_HIGHEST_FLOOR = 0.7


def paint(pixels: Pixels, found: Found) -> Pixels:
    """(height, width, 3) at any scale, with a warm glow on the source of the sound. Without a source, `pixels`."""
    if not found.present:
        return pixels
    picture = Image.fromarray(pixels)
    overlay = Image.fromarray(glow(found)).resize(picture.size, Image.Resampling.BILINEAR)
    picture.paste(overlay, mask=overlay)
    return np.array(picture)


def glow(found: Found) -> Pixels:
    """Small RGBA, to be stretched over the picture of a source that is present."""
    strength = np.interp(found.score, (PRESENT, _SURE), (_FAINTEST, 1))
    palette = (_GLOW * (1, 1, 1, strength)).astype(np.uint8)
    return palette.take((_bloom(found) * 255).astype(np.uint8), 0)


def _bloom(found: Found) -> Map:
    """The relief in 0..1, fit to be looked at: a broad map shows its higher half, and a small object gets a halo."""
    floor = min(float(np.median(found.relief)), _HIGHEST_FLOOR)
    relief = (found.relief - floor).clip(0) / (1 - floor)
    halo = ndimage.gaussian_filter(relief, np.multiply(relief.shape, _HALO))
    return np.maximum(relief, halo * (0.9 / halo.max()))
