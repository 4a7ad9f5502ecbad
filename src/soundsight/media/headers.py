"""Gives a video decoder the headers that it has missed by seeking.

A stream that changes size or profile says so once, and its later key frames need not repeat it. Decoded with the
headers of another part, they come out as noise of the wrong size.
"""

import bisect
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
from av.packet import PacketSideData

from soundsight.media.demuxer import Demuxer, Skews, TimedPacket
from soundsight.media.nal_units import CODECS, NalUnits

Header = bytes | PacketSideData  # parameter sets from within a packet, or those that FLV sends beside one


class Headers:
    """The headers of video stream `index`, whose first packet is `first`."""

    def __init__(self, demuxer: Demuxer, index: int, first: TimedPacket):
        self._demuxer, self._index, self._first_time = demuxer, index, first.time
        # Most files keep theirs in the container, and are spared the search.
        self._may_change = demuxer.format in ("flv", "mpegts") or bool(_parameter_sets(first.packet))

    def restore(self, timed: TimedPacket) -> TimedPacket:
        """Return the packet at which a seek landed, with the headers that are in force there."""
        (time, packet), demuxer = timed, self._demuxer
        may_lack_them = self._may_change and time > self._first_time and _codec(packet).name in CODECS
        if not may_lack_them or _parameter_sets(packet):
            return timed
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
        for time, packet in demuxer.packets(index):
            if packet.has_sidedata("new_extradata"):
                changes.append((time, packet.get_sidedata("new_extradata")))
            elif packet.is_keyframe and (sets := _parameter_sets(packet)) and not (changes and sets == changes[-1][1]):
                changes.append((time, sets))
    return changes


def _parameter_sets(packet: av.Packet) -> bytes:
    codec = _codec(packet)
    return NalUnits(codec).parameter_sets(packet) if codec.name in CODECS else b""


def _codec(packet: Any) -> Any:
    return packet.stream.codec_context
