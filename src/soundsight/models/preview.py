"""The picture by which a `Found` shows itself in a notebook."""

import io
import math
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from soundsight.media.types import Pixels

if TYPE_CHECKING:
    from soundsight.models.found import Found

_SIDE = 512  # pixels
_DIMMEST, _GREY, _MARK = 0.35, 200, (255, 200, 40)


def small_copy(picture: Pixels) -> Pixels:
    """Return a (height, width, 3) picture at a size that is cheap to keep with each result."""
    step = math.ceil(max(picture.shape) / _SIDE)
    return picture[::step, ::step].copy()


def draw(found: "Found") -> bytes:
    """Return a PNG of the picture with its score. If the source is in view, it is lit, boxed and ringed."""
    scale = _SIDE / max(found.size)
    size = max(round(found.size[0] * scale), 1), max(round(found.size[1] * scale), 1)
    picture = Image.fromarray(np.full((1, 1, 3), _GREY, np.uint8) if found.picture is None else found.picture)
    picture = picture.resize(size, Image.Resampling.BILINEAR)
    if found.box:
        light = np.array(Image.fromarray(found.relief).resize(size, Image.Resampling.BILINEAR))[..., None]
        picture = Image.fromarray((np.array(picture) * (_DIMMEST + (1 - _DIMMEST) * light)).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    if found.box:
        pen.rectangle([side * scale for side in found.box], outline=_MARK, width=2)
        pen.circle([(place + 0.5) * scale for place in found.peak], 6, outline=_MARK, width=2)
    caption = f"{'In view' if found.present else 'Not found'}, score {found.score:.2f}"
    pen.text((6, 4), caption, "white", font_size=16, stroke_width=2, stroke_fill="black")
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
