"""A store's recording in place of a file that is not on disk: footage that has moved, or was given as arrays."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from soundsight.data.recording import Recording
from soundsight.data.video import Video
from soundsight.media import Source
from soundsight.media.arrays import Arrays
from soundsight.models.inputs import nearest

LONGEST = 1800.0  # seconds; the sound is held in memory


@lru_cache(2)
def stand_in(video: Video, recording: Recording) -> Source:
    """For a video that has a picture."""
    samples = recording.sound(0, video.end)[None] if video.has_sound else None
    frames = _Frames(recording)
    return Source(video.path, fps=frames.rate, arrays=Arrays(frames, samples, recording.sample_rate))


class _Frames(Sequence):
    """The recording's pictures at a steady rate from time 0, decoded as they are asked for."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.rate = len(recording.frame_times) / (recording.end - recording.start)

    def __len__(self) -> int:
        return math.ceil(self._recording.end * self.rate - 1e-6)

    def __getitem__(self, number: Any) -> Any:
        time = (range(len(self))[number] + 0.5) / self.rate
        return self._recording.frame(int(nearest(self._recording.frame_times, time)))
