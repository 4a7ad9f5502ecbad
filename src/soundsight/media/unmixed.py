"""Reads a stretch of a recording's sound with its own channels and at its own rate."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack

import numpy as np

from soundsight.media.errors import MediaError
from soundsight.media.source import Source
from soundsight.media.tracks import Tracks
from soundsight.media.types import Samples


class UnmixedSound(AbstractContextManager["UnmixedSound"]):
    """The sound of `source` from `start` seconds on. A source without sound raises `MediaError`.

    Attributes:
        sample_rate: Its rate in hertz.
        layout: FFmpeg's name for its channels, such as "stereo", "5.1" or "4 channels".
    """

    def __init__(self, source: Source, start: float):
        with ExitStack() as files:
            sound = files.enter_context(Tracks(source)).sound
            if sound is None:
                raise MediaError(source.path, "it has no sound", "Give a sound file, or a video with sound.")
            self._runs = sound.unmixed(start)
            first = next(self._runs)
            self._files = files.pop_all()
        self.sample_rate, channels = first.rate, len(first.samples)
        self.layout = {1: "mono", 2: "stereo"}.get(channels) or first.layout or f"{channels} channels"
        self._waiting, self._given = first.samples, 0

    def __exit__(self, *exception: object) -> None:
        self._files.close()

    def until(self, seconds: float) -> Iterator[Samples]:
        """Yield the next blocks of shape (channels, n), up to `seconds` after the start. Zeros follow its end."""
        while (wanted := round(seconds * self.sample_rate) - self._given) > 0:
            if not self._waiting.size:
                run = next(self._runs, None)
                self._waiting = run.samples if run else np.zeros((len(self._waiting), self.sample_rate), np.float32)
            block, self._waiting = self._waiting[:, :wanted], self._waiting[:, wanted:]
            self._given += block.shape[1]
            yield block
