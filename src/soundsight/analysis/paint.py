"""Painting a heatmap onto a picture, as a warm glow on the source of the sound."""

import numpy as np
from PIL import Image
from scipy import ndimage

from soundsight.media.types import Pixels
from soundsight.models.found import PRESENCE_THRESHOLD, Found, Map

# Maps `Found.relief` to RGBA. The glow stays near half opaque, so that the object shows through.
_STOPS = {
    0.10: (220, 10, 60, 0),
    0.40: (250, 45, 35, 100),
    0.70: (255, 125, 10, 145),
    1.00: (255, 225, 90, 150),
}
_LEVELS = np.linspace(0, 1, 256)
_GLOW = np.stack([np.interp(_LEVELS, list(_STOPS), channel) for channel in zip(*_STOPS.values(), strict=True)], 1)
_FAINTEST, _SURE = 0.5, 0.65  # the glow's strength for a source that is barely present, and the score of a full glow
_HALO = 1 / 20  # the halo's blur, as a fraction of the picture
_HIGHEST_FLOOR = 0.7


def paint(pixels: Pixels, found: Found) -> Pixels:
    """Return the (height, width, 3) `pixels` with a glow on the source of the sound, or unchanged if there is none."""
    if not found.present:
        return pixels
    picture = Image.fromarray(pixels)
    overlay = Image.fromarray(glow(found)).resize(picture.size, Image.Resampling.BILINEAR)
    picture.paste(overlay, mask=overlay)
    return np.array(picture)


def glow(found: Found) -> Pixels:
    """Return a small (height, width, 4) RGBA glow to stretch over the picture. The source must be present."""
    strength = np.interp(found.score, (PRESENCE_THRESHOLD, _SURE), (_FAINTEST, 1))
    palette = (_GLOW * (1, 1, 1, strength)).astype(np.uint8)
    return palette.take((_bloom(found) * 255).astype(np.uint8), 0)


def _bloom(found: Found) -> Map:
    """Return the relief for display, in 0..1. A broad map keeps its higher half, and a small object gets a halo."""
    floor = min(float(np.median(found.relief)), _HIGHEST_FLOOR)
    relief = (found.relief - floor).clip(0) / (1 - floor)
    halo = ndimage.gaussian_filter(relief, np.multiply(relief.shape, _HALO))
    return np.maximum(relief, halo * (0.9 / halo.max()))
