"""Heatmaps for the web page, computed for one stretch of about five seconds of a video at a time."""

import base64
import io
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from soundsight.analysis.paint import paint
from soundsight.analysis.trail import Trail, locate_in_recording
from soundsight.data.recording import temporary_recording
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import SAMPLE_RATE, Clip, to_mono
from soundsight.media.display import fit
from soundsight.media.types import Samples
from soundsight.models.found import Found
from soundsight.models.network import EncoderOutput, join
from soundsight.models.queries import as_windows
from soundsight.models.tasks import MAPS_PER_SECOND
from soundsight.web.library import Library, MissingError
from soundsight.web.playback import divide

_STRETCH_SECONDS = 5.0
_QUIET = 0.03  # of a sound's overall level, which is 30 dB below it

_OVERLAY_SHORT_SIDE = 72


def stretches_of(video: Video) -> tuple[int, float]:
    """Return the number of equal stretches that the video is divided into, and their length in seconds."""
    return divide(video, _STRETCH_SECONDS)


@dataclass(frozen=True)
class Stretch:
    """The heatmaps of a video from `start` to `end`, in seconds.

    Attributes:
        trail: The heatmaps for the video's own sound. They reach a little beyond both ends.
        pictures: The picture encoder's output, with a row for each of the trail's moments.
    """

    start: float
    end: float
    trail: Trail
    pictures: EncoderOutput

    def as_json(self, sound: EncoderOutput | None = None) -> dict[str, object]:
        """Return each moment's score and overlay, for the video's own sound or for the encoder output `sound`."""
        return self._describe(self.trail if sound is None else self._trail_for(sound))

    def as_json_under(self, samples: Samples, origin: float) -> dict[str, object]:
        """Do the same for a sound at `SAMPLE_RATE` that begins at the time `origin` and is played in a loop."""
        model, times = self.trail.model, (self.trail.times - origin) % (len(samples) / SAMPLE_RATE)
        samples = to_mono(samples, SAMPLE_RATE, rate := model.inputs.sample_rate)
        windows = [as_windows(samples, model.inputs, rate, time) for time in times.tolist()]
        cells, scores = model.map_pairs(self.pictures, model.encode_sounds(windows))
        levels = np.array([np.atleast_2d(own[0])[0].std() for own in windows])
        audible = levels > _QUIET * samples.std()
        return self._describe(replace(self.trail, cells=cells, scores=scores, audible=audible, contacts=()))

    def _describe(self, trail: Trail) -> dict[str, object]:
        cuts = [*trail.shots.cuts.tolist(), False]
        moments = [
            {"time": round(time, 3), **found.as_json(), "cut": cut, "glow": _overlay(found) if found.present else None}
            for (time, found), cut in zip(trail, cuts, strict=True)
        ]
        return {"start": self.start, "end": self.end, "size": trail.size, "moments": moments}

    @torch.no_grad()
    def _trail_for(self, sound: EncoderOutput) -> Trail:
        """Return the heatmaps for one constant `sound`, without encoding the pictures again."""
        model = self.trail.model
        sound = sound.map(lambda part: part.to(model.device))
        cells, scores = model.scorer.maps(self.pictures, sound)[:, 0], model.scorer(self.pictures, sound)[:, 0]
        audible = np.ones(len(self.trail), bool)
        return replace(self.trail, cells=cells.cpu().numpy(), scores=scores.cpu().numpy(), audible=audible, contacts=())


def locate_in_stretch(library: Library, video: Video, number: int) -> Stretch:
    """Compute the heatmaps of the video's stretch `number`, counted from 0.

    Raises:
        MissingError: There is no such stretch, or the video's file is missing.
        SoundsightError: The model makes no heatmaps, or the stretch has no pictures.
    """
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
    source = library.source(video)
    with Clip(source) as clip, temporary_recording(source, first, last, inputs.task.sampling(MAPS_PER_SECOND)) as part:
        if not len(part.frame_times):
            raise SoundsightError(f"{video.name} has no pictures from {first:.0f} s to {last:.0f} s.")
        pictures: list[EncoderOutput] = []
        trail = locate_in_recording(part, model, clip.size, keep=pictures)
    return Stretch(start, start + length, trail, join(pictures))


def _overlay(found: Found) -> str:
    """Return the heatmap as the data URL of a transparent PNG to lay over the video.

    `paint` gives only opaque pictures, so the opacity is recovered by painting on black and on white.
    """
    width, height = fit(found.size, _OVERLAY_SHORT_SIDE)
    on_black, on_white = (paint(np.full((height, width, 3), level, np.uint8), found) for level in (0, 255))
    opacity = 255 - (on_white - on_black)[..., :1]
    buffer = io.BytesIO()
    premultiplied = Image.frombytes("RGBa", (width, height), np.dstack([on_black, opacity]).tobytes())
    premultiplied.convert("RGBA").save(buffer, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
