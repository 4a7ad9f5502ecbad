"""Drawing where a sound comes from onto its picture."""

import numpy as np
from PIL import Image

from soundsight.media.types import Pixels
from soundsight.models.found import PRESENT, Found

# From the edge of the glow to its heart. It is never more than half opaque, so that the object shows through.
_STOPS = {
    0.25: (190, 20, 70, 0),
    0.45: (235, 45, 45, 95),
    0.65: (255, 125, 20, 127),
    0.85: (255, 195, 50, 115),
    1.00: (255, 240, 150, 100),
}
_GLOW = np.stack(
    [np.interp(np.linspace(0, 1, 256), [*_STOPS], channel) for channel in np.array([*_STOPS.values()]).T], 1
)
_FAINTEST, _SURE = 0.4, 0.75  # the glow's strength for a source that is barely present, and the score of a full glow


def paint(pixels: Pixels, found: Found) -> Pixels:
    """(height, width, 3) at any scale, with a warm glow on the source of the sound. Without a source, `pixels`."""
    if not found.present:
        return pixels
    picture = Image.fromarray(pixels)
    strength = np.interp(found.score, (PRESENT, _SURE), (_FAINTEST, 1))
    # Enlarging one byte a pixel and colouring it by a palette is far quicker than enlarging colours.
    relief = Image.fromarray((found.relief * 255).astype(np.uint8)).resize(picture.size, Image.Resampling.BILINEAR)
    relief.putpalette((_GLOW * (1, 1, 1, strength)).astype(np.uint8).tobytes(), "RGBA")
    glow = relief.convert("RGBA")
    picture.paste(glow, mask=glow)
    return np.array(picture)
