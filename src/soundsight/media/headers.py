"""Gives a video decoder the headers that it has missed by seeking.

A stream that changes size or profile says so once, and its later key frames need not repeat it. Decoded with the
headers of another part, they come out as noise of the wrong size.
"""

import bisect
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import av
from av.packet import PacketSideData

from soundsight.media.demuxer import Demuxer, Skews, TimedPacket
from soundsight.media.nal_units import CODECS, NalUnits

Header = bytes | PacketSideData  # parameter sets from within a packet, or those that FLV sends beside one


class Headers:
    """The headers of video stream `index`, whose first packet is `first`."""

    def __init__(self, demuxer: Demuxer, index: int, first: TimedPacket):
        self._demuxer, self._index, self._first_time = demuxer, index, first.time
        codec = demuxer.container.streams[index].codec_context
        self._units = NalUnits(codec) if codec.name in CODECS else None
        # Most files keep theirs in the container, and are spared the search.
        self._may_change = demuxer.format == "flv" or bool(self._units and self._units.parameter_sets(first.packet))

    def restore(self, timed: TimedPacket) -> TimedPacket:
        """Return the packet at which a seek landed, with the headers that are in force there."""
        time, packet = timed
        if not (self._units and self._may_change) or time <= self._first_time or self._units.parameter_sets(packet):
            return timed
        demuxer = self._demuxer
        changes = _changes(demuxer.path, demuxer.version, demuxer.skews, self._index)
        if not (place := bisect.bisect_right(changes, time, key=lambda change: change[0])):
            return timed
        header = changes[place - 1][1]
        if isinstance(header, PacketSideData):
            packet.set_sidedata(header)
            return timed
        whole = av.Packet(packet.size + len(header))
        whole.update(header + bytes(packet))
        whole.pts, whole.dts, whole.duration, whole.is_keyframe = packet.pts, packet.dts, packet.duration, True
        whole.stream, whole.time_base = packet.stream, packet.time_base
        return TimedPacket(time, whole)


@lru_cache(maxsize=256)
def _changes(path: Path, version: tuple[int, ...], skews: Skews, index: int) -> list[tuple[float, Header]]:
    """Read every packet, and return each new header with its time. It is cached for each version of the file."""
    changes: list[tuple[float, Header]] = []
    with closing(Demuxer(path, skews)) as demuxer:
        units = NalUnits(demuxer.container.streams[index].codec_context)
        for time, packet in demuxer.packets(index):
            if packet.has_sidedata("new_extradata"):
                changes.append((time, packet.get_sidedata("new_extradata")))
            elif (
                packet.is_keyframe
                and (sets := units.parameter_sets(packet))
                and not (changes and sets == changes[-1][1])
            ):
                changes.append((time, sets))
    return changes
