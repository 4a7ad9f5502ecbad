"""Looks inside the packets of H.264 and HEVC, which are made of NAL units."""

from collections.abc import Iterator
from typing import Any

import av

CODECS = ("h264", "hevc")

_START_CODE = b"\0\0\1"
_PLACE_OF_LENGTH_SIZE = {"h264": 4, "hevc": 21}  # in the codec's header
_IDR = {"h264": (5,), "hevc": (19, 20)}
_PARAMETER_SETS = {"h264": (7, 8), "hevc": (32, 33, 34)}
_SEQUENCE_PARAMETER_SET = {"h264": 7, "hevc": 33}


class NalUnits:
    """Reads the packets that belong to the codec context `codec`."""

    def __init__(self, codec: Any):
        self._name = codec.name
        # In MP4 and Matroska a length comes before each unit of a packet. Elsewhere a start code does.
        header, place = codec.extradata or b"", _PLACE_OF_LENGTH_SIZE[codec.name]
        self._length_size = (header[place] & 3) + 1 if len(header) > place and header[0] == 1 else 0

    def is_idr(self, packet: av.Packet) -> bool:
        """Return whether no later frame refers to one before this. The key frame flag alone does not promise that."""
        return any(kind in _IDR[self._name] for kind, _ in self._units(packet))

    def parameter_sets(self, packet: av.Packet) -> bytes:
        """Return the units that describe the pictures from this packet on, or nothing if it relies on earlier ones."""
        found = [(kind, unit) for kind, unit in self._units(packet) if kind in _PARAMETER_SETS[self._name]]
        is_whole = any(kind == _SEQUENCE_PARAMETER_SET[self._name] for kind, _ in found)
        return b"".join(unit for _, unit in found) if is_whole else b""

    def _units(self, packet: av.Packet) -> Iterator[tuple[int, bytes]]:
        """Yield the type of each unit, and its bytes with their length or start code."""
        data, size = bytes(packet), self._length_size
        if not size:
            yield from ((self._kind(unit[0]), _START_CODE + unit) for unit in data.split(_START_CODE)[1:] if unit)
        at = 0
        while size and at + size < len(data):
            end = at + size + int.from_bytes(data[at : at + size])
            yield self._kind(data[at + size]), data[at:end]
            at = end

    def _kind(self, head: int) -> int:
        return head & 31 if self._name == "h264" else head >> 1 & 63
