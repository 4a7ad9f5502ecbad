"""Heatmaps for a few seconds of a video at a time, under its own sound or another."""

import base64
import io
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from soundsight.analysis.paint import paint
from soundsight.analysis.trail import Trail, follow_recording
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media.display import fit
from soundsight.models.found import Found
from soundsight.models.network import EncoderOutput, join
from soundsight.models.tasks import MAPS_PER_SECOND
from soundsight.web.library import Library, MissingError
from soundsight.web.playback import divide

_STRETCH_SECONDS = 5.0


_SHORT_SIDE = 72


def stretches_of(video: Video) -> tuple[int, float]:
    return divide(video, _STRETCH_SECONDS)


@dataclass(frozen=True)
class Stretch:
    start: float
    end: float
    trail: Trail  # it reaches a little beyond both ends
    pictures: EncoderOutput  # a row for each of the trail's moments

    @torch.no_grad()
    def under(self, sound: EncoderOutput) -> Trail:
        """The trail of one steady `sound`. No picture is encoded again."""
        model = self.trail.model
        sound = sound.map(lambda part: part.to(model.device))
        cells, scores = model.scorer.maps(self.pictures, sound)[:, 0], model.scorer(self.pictures, sound)[:, 0]
        audible = np.ones(len(self.trail), bool)
        return replace(self.trail, cells=cells.cpu().numpy(), scores=scores.cpu().numpy(), audible=audible)


def follow_stretch(library: Library, video: Video, number: int) -> Stretch:
    model, (count, length) = library.model, stretches_of(video)
    model.require_maps()
    if not video.has_picture:
        raise SoundsightError(f"{video.name} has no picture, so it has no heatmap.")
    if not 0 <= number < count:
        raise MissingError(f"{video.name} has no stretch {number}. Give 0 to {count - 1}.")
    start, inputs = video.start + number * length, model.inputs
    # The moments at either end need the sound and the frames around them.
    margin = max(inputs.window, (inputs.frames - 1) / inputs.frame_rate) / 2
    first, last = max(start - margin, video.start), min(start + length + margin, video.end)
    with (
        library.clip(video) as clip,
        library.decoded(video, first, last, inputs.task.sampling(MAPS_PER_SECOND)) as part,
    ):
        if not len(part.frame_times):
            raise SoundsightError(f"{video.name} has no pictures from {first:.0f} s to {last:.0f} s.")
        seen: list[EncoderOutput] = []
        trail = follow_recording(part, model, clip.size, keep=seen)
    return Stretch(start, start + length, trail, join(seen))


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
