"""Finds sound tracks whose clock has nothing to do with the picture's, as network cameras and their recorders write."""

import math
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from soundsight.media.demuxer import Demuxer, Skews

NEAR = 5.0  # seconds by which the starts, or the ends, of a picture and its sound may differ without suspicion
_FAR = 30.0  # seconds by which nobody shifts a whole track on purpose


@lru_cache(maxsize=256)
def find_skews(path: Path, version: tuple[int, ...], picture: int) -> Skews:
    """Return the seconds to add to each sound stream that is on another clock than the video stream `picture`.

    Such a sound lies wholly outside the picture, or is as long as it and far from it. One that merely begins late is
    left alone. This reads every packet, and is cached for each version of the file.
    """
    firsts: dict[int, float] = {}
    spans: dict[int, tuple[float, float]] = {}
    with closing(Demuxer(path)) as demuxer:
        sounds = [stream.index for stream in demuxer.container.streams.audio]
        for index, packet in demuxer.raw_packets():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
                tick = float(packet.time_base)
                low, high = spans.get(index, (math.inf, -math.inf))
                spans[index] = min(low, stamp * tick), max(high, (stamp + (packet.duration or 0)) * tick)
                firsts.setdefault(index, stamp * tick)
    skews = []
    for index in sounds:
        if index in spans and picture in spans:
            skew, (low, high), (start, end) = firsts[picture] - firsts[index], spans[index], spans[picture]
            is_outside = abs(skew) > NEAR and (low >= end or high <= start)
            if is_outside or (abs(skew) > _FAR and abs(high + skew - end) < NEAR):
                skews.append((index, skew))
    return tuple(skews)
