"""A trail as the page draws it: for each moment its figures, and a transparent picture to lay over the video."""

import base64
import io

import numpy as np
from PIL import Image

from soundsight.analysis.paint import paint
from soundsight.analysis.trail import Trail
from soundsight.media.display import fit
from soundsight.models.found import Found

_SHORT_SIDE = 72


def describe_trail(trail: Trail, start: float, end: float) -> dict[str, object]:
    cuts = [*trail.shots.cuts.tolist(), False]
    moments = [
        {"time": round(time, 3), **found.as_json(), "cut": cut, "glow": _glow(found) if found.present else None}
        for (time, found), cut in zip(trail, cuts, strict=True)
    ]
    return {"start": start, "end": end, "size": trail.size, "moments": moments}


def _glow(found: Found) -> str:
    """What `paint` lays over a picture, as a PNG's data URL. Painted on black and on white, it shows its opacity."""
    width, height = fit(found.size, _SHORT_SIDE)
    on_black, on_white = (paint(np.full((height, width, 3), level, np.uint8), found) for level in (0, 255))
    opacity = 255 - (on_white - on_black)[..., :1]
    buffer = io.BytesIO()
    premultiplied = Image.frombytes("RGBa", (width, height), np.dstack([on_black, opacity]).tobytes())
    premultiplied.convert("RGBA").save(buffer, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
