"""Heatmaps for a few seconds of a video at a time, under its own sound or another."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from soundsight.analysis.trail import MAPS_PER_SECOND, Trail, follow_recording
from soundsight.app.web.errors import MissingError
from soundsight.app.web.library import Library
from soundsight.app.web.previews import divide
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.models.network import Code, join

_STRETCH_SECONDS = 5.0


def stretches_of(video: Video) -> tuple[int, float]:
    return divide(video, _STRETCH_SECONDS)


@dataclass(frozen=True)
class Stretch:
    start: float
    end: float
    trail: Trail  # it reaches a little beyond both ends
    pictures: Code  # a row for each of the trail's moments

    @torch.no_grad()
    def under(self, sound: Code) -> Trail:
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
    with library.clip(video) as clip, library.decoded(video, first, last, inputs.sampling(MAPS_PER_SECOND)) as part:
        if not len(part.frame_times):
            raise SoundsightError(f"{video.name} has no pictures from {first:.0f} s to {last:.0f} s.")
        seen: list[Code] = []
        trail = follow_recording(part, model, clip.size, keep=seen)
    return Stretch(start, start + length, trail, join(seen))
