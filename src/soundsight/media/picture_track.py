"""Decodes video frames in order and with their true times, skipping the frames that are not needed.

It also has the shortcuts that `Decoder` can allow when only a few small frames of a large video are wanted: leaving out
the loop filter, and skipping the frames just before a key frame.
"""

import bisect
import itertools
import math
import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal

import av

from soundsight.media.demuxer import Demuxer, TimedPacket
from soundsight.media.display import Display
from soundsight.media.errors import MAX_VIDEO_PIXELS, MediaError, check_pixels
from soundsight.media.headers import Headers
from soundsight.media.nal_units import CODECS, NalUnits
from soundsight.media.track import Track
from soundsight.media.types import Pixels

_USUAL_FRAME_RATE = 25.0
_REORDERING = 17  # packets: H.264 and HEVC move a frame by 16 places at most
_SKIPPING_CODECS = {"h264", "hevc", "mpeg2video"}
_DECODE_ORDER_FORMATS = {"avi", "asf"}  # these store no presentation times

_MarkedPacket = tuple[TimedPacket, Literal["yes", "no", "maybe"]]  # whether the frame is needed
_HeldPackets = deque[tuple[int, TimedPacket]]  # each with its cell

_LEAST_SHRINKING = 2.5  # scaling down by this much hides what the loop filter smooths
_FEWEST_FRAMES_PER_SAMPLE = 10
_HIGHEST_RATE = 2.0  # frames per second; at higher rates, motion and exact timing matter
_LONGEST_UNFILTERED = 300  # frames: errors add up until the next key frame
_MAX_HELD_PACKETS = 600  # packets


class PictureTrack(Track[av.VideoFrame]):
    """A video stream of a file.

    Args:
        demuxer: The open file.
        index: The index of the stream.
        sparse: The frame rate and short side at which the video will be sampled, if shortcuts are allowed.

    Attributes:
        size: The width and height of the first frame as displayed. It is set by `begin`.
        crop: The pixels that the container hides at the top, bottom, left and right.
        frame_rate: Frames per second, or None if the file does not say.
        interval: The usual seconds between frames.
        is_needed: A caller may replace this function. It takes the times of a frame's two neighbours, and returns False
            if the frame may be skipped.
    """

    size: tuple[int, int]

    def __init__(self, demuxer: Demuxer, index: int, sparse: tuple[float, int] | None = None):
        super().__init__(demuxer, index)
        stream: Any = demuxer.container.streams[index]
        check_pixels(demuxer.path, stream.codec_context.width, stream.codec_context.height, MAX_VIDEO_PIXELS)
        rate = stream.guessed_rate or stream.average_rate
        self.frame_rate = float(rate) if rate else None
        self.interval = self._own_interval = 1 / (self.frame_rate or _USUAL_FRAME_RATE)
        self.is_needed: Callable[[float, float], bool] = lambda before, after: True
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self.crop = struct.unpack("<4I", stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))[:16])
        self._displays: dict[tuple[int, float], Display] = {}  # by rotation and coded pixel aspect
        self._coded_sizes: set[tuple[int, int]] = set()
        self._headers: Headers | None = None
        self._has_true_times = demuxer.has_timestamps and demuxer.format not in _DECODE_ORDER_FORMATS
        self._may_skip = False
        self._decoder_delay: float | None = None
        self._latest = -math.inf
        self._takes_shortcuts = sparse is not None and _shortcuts_pay_off(stream, *sparse)
        self._tail_skipper: _TailSkipper | None = None
        if self._takes_shortcuts and _can_skip_loop_filter(stream):
            self._options["skip_loop_filter"] = "nokey"

    def begin(self) -> av.VideoFrame | None:
        """Decode and return the first frame, and take the size and rotation from it. Returns None if there is none."""
        first = super().begin()
        if first is not None:
            self.size = self.size_of(first)
            # The two fields of an interlaced frame can be two packets, and must be decoded together.
            is_progressive = not first.interlaced_frame
            self._may_skip = is_progressive and self._has_true_times and self._codec.name in _SKIPPING_CODECS
        return first

    def retime(self, frame_rate: float) -> None:
        """Override the file's frame rate. Raises `MediaError` if the frames are unevenly spaced."""
        stream: Any = self.demuxer.container.streams[self.index]
        stated = 1 / self._own_interval
        is_even = not self.demuxer.has_timestamps or math.isclose(stream.average_rate or stated, stated, rel_tol=0.02)
        if not is_even and not math.isclose(frame_rate, stated, rel_tol=0.002):
            raise MediaError(self.path, "its frames are unevenly timed, so fps cannot apply", "Leave fps out.")
        self._stretch = stated / frame_rate
        self.frame_rate, self.interval = frame_rate, 1 / frame_rate

    def allow_moves(self, cell_of: Callable[[float], int], cells: range, last_cell: Callable[[], int]) -> None:
        """Let any frame in a cell of the sampling grid represent that cell, if shortcuts are allowed.

        Args:
            cell_of: Gives the cell of a time on the clip's clock.
            cells: The cells in which a different frame may be chosen.
            last_cell: Gives the last cell of the video, once that has been read to its end.
        """
        if self._takes_shortcuts and self._may_skip:
            self._tail_skipper = _TailSkipper(self._codec, lambda time: cell_of(self._on_clock(time)), cells, last_cell)

    def display_of(self, frame: av.VideoFrame) -> Display:
        """Return what converts `frame` to pixels."""
        return frame.opaque if isinstance(frame.opaque, Display) else next(iter(self._displays.values()))

    def size_of(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the width and height of `frame` as displayed."""
        return self.display_of(frame).size_of(frame)

    def pixels(self, frame: av.VideoFrame, size: tuple[int, int]) -> Pixels:
        """Return `frame` scaled to `size` (width, height), as RGB of shape (height, width, 3)."""
        return self.display_of(frame).pixels(frame, size)

    @property
    def own_end(self) -> float:
        """The time at which the frames read so far end."""
        return self._on_clock(max(self._latest + self._own_interval, self.demuxer.ends.get(self.index, -math.inf)))

    @property
    def end(self) -> float:
        """The same as `own_end`, except that the last frame lasts until the file's other streams end."""
        others = (end - self.origin for index, end in self.demuxer.ends.items() if index != self.index)
        return max([self.own_end, *others])

    def find_end(self) -> float:
        """Return `end` for the whole file. This reads its last packets, because headers are often wrong."""
        self._unread = None
        end = self.demuxer.declared_end()
        for rewind in [*self._rewinds(end), None]:
            packets = self.demuxer.packets(self.index, None if rewind is None else end, rewind or 0)
            self._latest = max((time for time, packet in packets if not packet.is_discard), default=-math.inf)
            if self._latest > -math.inf:
                break
        return self.end

    def _frames_from(self, start: float) -> Iterator[tuple[float, av.VideoFrame]]:
        if len(self._coded_sizes) > 1:  # the decoder may have replaced the container's headers with a later part's
            self._unread = None
            self.demuxer.reopen()
        return super()._frames_from(start)

    def _timed_frames(self, packets: Iterator[TimedPacket]) -> Iterator[tuple[float, av.VideoFrame]]:
        first = next(packets, None)
        if first is None:
            return
        self._headers = self._headers or Headers(self.demuxer, self.index, first)
        first, latest = self._headers.restore(first), -math.inf
        for frame in self._framed(self._decode(self._skip_unneeded(itertools.chain([first], packets)))):
            stamp = frame.pts if self._has_true_times else frame.dts
            if stamp is None:
                time = max(first.time, latest + self._own_interval)
            elif self._has_true_times:
                time = stamp * self._tick
            else:
                # `dts` is that of the packet that pushed the frame out, which is late by a fixed number of frames.
                if self._decoder_delay is None:
                    self._decoder_delay = (stamp - (first.packet.dts or 0)) * self._tick
                time = stamp * self._tick - self._decoder_delay
            if time > latest:
                latest, self._latest = time, max(self._latest, time)
                yield time, frame

    def _framed(self, frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """Crop each frame, and tag it with its `Display` if the rotation or pixel aspect has changed at a key frame."""
        top, bottom, left, right = self.crop
        changed = None
        for number, frame in enumerate(frames):
            if frame.key_frame or not number:
                self._coded_sizes.add((frame.width, frame.height))
                display = self._display_from(frame)
                changed = None if display is next(iter(self._displays.values())) else display
            if changed:
                frame.opaque = changed
            if any(self.crop) and top + bottom < frame.height and left + right < frame.width:
                frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = self.crop
                frame.apply_cropping(unaligned=True)
            yield frame

    def _display_from(self, key_frame: av.VideoFrame) -> Display:
        coded = float(self._decoding.sample_aspect_ratio or 0)
        if (key := (_rotation(key_frame), coded)) not in self._displays:
            # The container's pixel aspect overrides the first part's. Broadcast formats state none of their own.
            is_first = coded == next(iter(self._displays), key)[1]
            aspect = self._pixel_aspect if is_first and not self.demuxer.is_broadcast else coded
            self._displays[key] = Display(self.path, key_frame, aspect or 1)
        return self._displays[key]

    def _marked(self, packets: Iterator[TimedPacket]) -> Iterator[_MarkedPacket]:
        for timed in packets:  # the first frame is decoded before anyone can allow moves
            if self._tail_skipper:
                yield from self._tail_skipper.mark(itertools.chain([timed], packets))
            else:
                yield timed, "maybe"

    def _skip_unneeded(self, packets: Iterator[TimedPacket]) -> Iterator[av.Packet]:
        """Tell the codec whether it may skip each packet. All are still yielded, so that damage is detected."""
        codec, marked = self._codec, self._marked(packets)
        waiting: deque[_MarkedPacket] = deque()
        times: list[float] = []  # sorted: of the packets just before and just after the one being decoded
        while True:
            for timed, need in itertools.islice(marked, _REORDERING - len(waiting)):
                waiting.append((timed, need))
                if not timed.packet.is_discard:
                    bisect.insort(times, timed.time)
            if not waiting:
                return
            (time, packet), need = waiting.popleft()
            if need == "no":
                codec.skip_frame = "ALL"
                self._latest = self._latest if packet.is_discard else max(self._latest, time)
            elif self._may_skip:
                place = bisect.bisect_left(times, time)
                is_inner = need == "maybe" and 0 < place < len(times) - 1
                skip = is_inner and not self.is_needed(*map(self._on_clock, times[place - 1 : place + 2 : 2]))
                codec.skip_frame = "NONREF" if skip else "DEFAULT"
            del times[: -3 * _REORDERING]
            yield packet


def _rotation(frame: av.VideoFrame) -> int:
    try:
        return frame.rotation
    except ValueError:  # a damaged matrix has no angle
        return 0


def _shortcuts_pay_off(stream: Any, frame_rate: float, short_side: int) -> bool:
    """Return whether the video is sampled sparsely enough, and scaled down far enough, for shortcuts."""
    codec = stream.codec_context
    is_sparse = frame_rate <= min(_HIGHEST_RATE, (stream.guessed_rate or 0) / _FEWEST_FRAMES_PER_SAMPLE)
    return is_sparse and codec.name in CODECS and min(codec.width, codec.height) >= _LEAST_SHRINKING * short_side


def _can_skip_loop_filter(stream: Any) -> bool:
    """Return whether this is H.264 whose index shows that its key frames are close together."""
    entries = stream.index_entries
    if stream.codec_context.name != "h264" or not 0 < stream.frames <= len(entries):
        return False
    keys = [place for place, entry in enumerate(entries) if entry.is_keyframe]
    return all(end - key <= _LONGEST_UNFILTERED for key, end in itertools.pairwise([0, *keys, len(entries)]))


class _TailSkipper:
    """Marks the frames at the end of each group of pictures that need not be decoded.

    A key frame can represent its cell of the sampling grid, and the first decoded frame of the previous cell can
    represent that cell. The frames between the two are not needed. The arguments are those of
    `PictureTrack.allow_moves`, except that `cell_of` takes a time on the file's timeline.
    """

    def __init__(self, codec: Any, cell_of: Callable[[float], int], cells: range, last_cell: Callable[[], int]):
        self._cell_of, self._cells, self._last_cell = cell_of, cells, last_cell
        self._units = NalUnits(codec)

    def mark(self, packets: Iterator[TimedPacket]) -> Iterator[_MarkedPacket]:
        """Yield each packet with "yes", "no" or "maybe", to say whether its frame is needed."""
        held: _HeldPackets = deque()
        for timed in packets:
            cell = self._cell_of(timed.time)
            if timed.packet.is_keyframe and self._units.is_idr(timed.packet):
                yield from self._mark_tail(held, cell - 1, cell in self._cells)
                held.clear()
            held.append((cell, timed))
            while held[0][0] < cell - 2 or len(held) > _MAX_HELD_PACKETS:
                yield held.popleft()[1], "maybe"
        yield from self._mark_tail(held, self._last_cell(), True)

    def _mark_tail(self, held: _HeldPackets, last: int, may_move: bool) -> Iterator[_MarkedPacket]:
        """Mark the packets before a key frame. `last` is the last cell for which they must supply a frame."""
        shown = [(place, cell) for place, (cell, timed) in enumerate(held) if not timed.packet.is_discard]
        serving = next((place for place, cell in shown if cell == last), None)
        if held and held[0][0] > last and held[0][1].packet.is_keyframe:  # two key frames in one cell
            serving = 0
        stop = len(held)
        if serving is not None and may_move and last in self._cells:
            stop = max([serving, *(place for place, cell in shown if cell < last)])
        for place, (_, timed) in enumerate(held):
            yield timed, "no" if place > stop else "yes" if place == serving else "maybe"
