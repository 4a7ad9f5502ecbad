"""Ways to decode less of a large video of which only a few small pictures are wanted."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal

import av

from soundsight.media.demuxer import TimedPacket

Marked = tuple[TimedPacket, Literal["yes", "no", "maybe"]]  # whether the frame is needed
_Held = deque[tuple[int, TimedPacket]]  # each with its cell

_LEAST_SHRINKING = 2.5  # scaling down by this much hides what the loop filter smooths
_FEWEST_FRAMES_PER_SAMPLE = 10
_HIGHEST_RATE = 2.0  # samples a second; more than this are wanted for their motion or their timing
_LONGEST_UNFILTERED = 300  # frames: errors add up until the next key frame
_MOST_HELD = 600  # packets
_IDR_UNITS = {"h264": lambda head: head & 31 == 5, "hevc": lambda head: head >> 1 & 63 in (19, 20)}
_PLACE_OF_LENGTH_SIZE = {"h264": 4, "hevc": 21}  # in the codec's header


def are_worthwhile(stream: Any, frame_rate: float, short_side: int) -> bool:
    codec = stream.codec_context
    is_sparse = frame_rate <= min(_HIGHEST_RATE, (stream.guessed_rate or 0) / _FEWEST_FRAMES_PER_SAMPLE)
    return is_sparse and codec.name in _IDR_UNITS and min(codec.width, codec.height) >= _LEAST_SHRINKING * short_side


def may_go_unfiltered(stream: Any) -> bool:
    """Whether this is H.264 with an index that shows its key frames to be close together."""
    entries = stream.index_entries
    if stream.codec_context.name != "h264" or not 0 < stream.frames <= len(entries):
        return False
    keys = [place for place, entry in enumerate(entries) if entry.is_keyframe]
    return all(end - key <= _LONGEST_UNFILTERED for key, end in itertools.pairwise([0, *keys, len(entries)]))


class Tails:
    """Finds the frames before each key frame that no sample needs.

    A key frame can stand for its cell of the grid, and the first frame decoded of the cell before can stand for that
    one. The frames between the two are then of no use.
    """

    def __init__(self, codec: Any, cell_of: Callable[[float], int], cells: range, last_cell: Callable[[], int]):
        """`cell_of` takes a time in the file. Only within `cells` may samples move."""
        self._cell_of, self._cells, self._last_cell = cell_of, cells, last_cell
        self._is_idr_unit = _IDR_UNITS[codec.name]
        # In MP4 and Matroska a length comes before each unit of a packet. Elsewhere a start code does.
        header, place = codec.extradata or b"", _PLACE_OF_LENGTH_SIZE[codec.name]
        self._length_size = (header[place] & 3) + 1 if len(header) > place and header[0] == 1 else 0

    def mark(self, packets: Iterator[TimedPacket]) -> Iterator[Marked]:
        held: _Held = deque()
        for timed in packets:
            cell = self._cell_of(timed.time)
            if timed.packet.is_keyframe and self._starts_afresh(timed.packet):
                yield from self._mark_tail(held, cell - 1, cell in self._cells)
                held.clear()
            held.append((cell, timed))
            while held[0][0] < cell - 2 or len(held) > _MOST_HELD:
                yield held.popleft()[1], "maybe"
        yield from self._mark_tail(held, self._last_cell(), True)

    def _mark_tail(self, held: _Held, last: int, may_move: bool) -> Iterator[Marked]:
        """`last` is the last cell that these packets must serve."""
        shown = [(place, cell) for place, (cell, timed) in enumerate(held) if not timed.packet.is_discard]
        serving = next((place for place, cell in shown if cell == last), None)
        if held and held[0][0] > last and held[0][1].packet.is_keyframe:  # two key frames in one cell
            serving = 0
        stop = len(held)
        if serving is not None and may_move and last in self._cells:
            stop = max([serving, *(place for place, cell in shown if cell < last)])
        for place, (_, timed) in enumerate(held):
            yield timed, "no" if place > stop else "yes" if place == serving else "maybe"

    def _starts_afresh(self, packet: av.Packet) -> bool:
        """Whether nothing from here on refers to an earlier frame. Files also flag lesser frames as key frames."""
        data, at = bytes(packet), self._length_size
        if not at:
            return any(unit and self._is_idr_unit(unit[0]) for unit in data.split(b"\0\0\1")[1:])
        while at < len(data):
            if self._is_idr_unit(data[at]):
                return True
            at += int.from_bytes(data[at - self._length_size : at]) + self._length_size
        return False
