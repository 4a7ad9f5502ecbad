"""Chooses which of a file's sound tracks to read, so that a silent or hissing one does not hide the sound.

Mono tracks that are alike are the inputs of one camera, and are read together as channels.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np

from soundsight.media.demuxer import Demuxer
from soundsight.media.errors import check_sound
from soundsight.media.sound_track import MonoTracks, SoundReader, SoundTrack

Group = tuple[int, ...]  # the indices of the streams that make one sound

_ROLES = av.stream.Disposition.comment | av.stream.Disposition.visual_impaired | av.stream.Disposition.dub
_HEAD_START = 30  # seconds for which each track is heard before the next gets its turn

_RATE, _WINDOW = 16_000, 1000
_BAND_EDGES = (8, 32, 64, 128, 256)  # in bins of 16 Hz, which leaves out rumble and mains hum
_EDGE = 4  # windows at either end of a track, where it may click
_RISE = 8.0  # of power in a band; steady noise stays below 4
_FAINT_BAND = 0.01  # a band with less than this share of the power flickers in lossy codecs
_LOUD = 0.05  # an RMS level that is no hiss, however steady it is
_FAR_LOUDER = 10.0  # in level


def group_streams(streams: Iterable[Any]) -> list[Group]:
    """Group sound streams, in the order of the first of each. Alike mono ones go together, and others stay alone."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for stream in streams:
        codec, language = stream.codec_context, stream.language or "und"
        kind = codec.name, codec.sample_rate, language, stream.disposition & _ROLES
        groups[kind if codec.channels == 1 else stream.index].append(stream.index)
    return [tuple(sorted(group)) for group in groups.values()]


def join(tracks: Sequence[SoundTrack]) -> SoundTrack | MonoTracks:
    """Return the tracks of one group as one sound."""
    check_sound(tracks[0].path, len(tracks), 0)
    return tracks[0] if len(tracks) == 1 else MonoTracks(tracks)


@lru_cache(maxsize=256)
def group_with_sound(path: Path, version: tuple[int, ...], groups: tuple[Group, ...]) -> Group:
    """Return the first of `groups` in which something is heard. It is cached for each `version` of the file.

    If all are steady to the end, it is the first that is not far quieter than another.
    """
    with ExitStack() as files:

        def sound_of(group: Group) -> Iterator[SoundReader]:
            tracks = (SoundTrack(files.enter_context(closing(Demuxer(path))), index) for index in group)
            return (track for track in tracks if track.begin() is not None)

        listeners: dict[Group, list[_Listener]] = {}
        while not listeners or not all(one.is_done for one in itertools.chain(*listeners.values())):
            for group in groups:
                if group not in listeners:
                    listeners[group] = [_Listener(sound) for sound in sound_of(group)]
                if any(one.hears_sound(_HEAD_START) for one in listeners[group]):
                    return group
    levels = {group: max((one.level for one in listeners[group]), default=0) for group in groups}
    return next(group for group in groups if _FAR_LOUDER * levels[group] >= max(levels.values()))


class _Listener:
    """Reads on through a track until it is more than steady noise.

    Attributes:
        level: The RMS level of its loudest second so far.
        is_done: Whether the track has ended.
    """

    def __init__(self, sound: SoundReader):
        sound.remove_bias()
        self.level, self.is_done = 0.0, False
        self._seconds = _band_powers(sound)
        self._floor, self._peak = np.full(len(_BAND_EDGES), math.inf), np.zeros(len(_BAND_EDGES))

    def hears_sound(self, seconds: int) -> bool:
        """Read up to `seconds` more, and return whether they hold a sound."""
        for _ in range(seconds):
            if (powers := next(self._seconds, None)) is None:
                self.is_done = True
                break
            if not self.level:  # hiss that begins late is no event
                powers = powers[np.cumsum(powers.any(1)) > 0]
            if len(powers):
                self.level = max(self.level, math.sqrt(powers.sum(1).mean()))
                self._floor = np.minimum(self._floor, np.median(powers, axis=0))
                self._peak = np.maximum(self._peak, powers.max(0))
                if self.level > _LOUD or (self._peak > _RISE * (self._floor + _FAINT_BAND * self._floor.sum())).any():
                    return True
        return False


def _band_powers(sound: SoundReader) -> Iterator[np.ndarray]:
    """Yield the power in each band, of shape (windows, bands), for about a second at a time."""
    taper = np.hanning(_WINDOW)
    waiting = np.zeros(0, np.float32)
    for block in itertools.chain(sound.blocks(_EDGE * _WINDOW, _RATE), [None]):
        if block is not None:
            waiting = np.concatenate([waiting, block.samples])
        # Half a second is held back, so that the last part is long enough for a median.
        count = len(waiting) // _WINDOW - (_EDGE if block is None else 3 * _EDGE)
        if count >= (1 if block is None else _RATE // _WINDOW):
            windows = np.lib.stride_tricks.sliding_window_view(waiting[: count * _WINDOW], _WINDOW)[:: _WINDOW // 2]
            waiting = waiting[count * _WINDOW - _WINDOW // 2 :]
            spectra = np.fft.rfft((windows - windows.mean(1, keepdims=True)) * taper)
            yield np.add.reduceat(np.abs(spectra) ** 2, _BAND_EDGES, axis=1) * 2 / (_WINDOW * (taper**2).sum())
