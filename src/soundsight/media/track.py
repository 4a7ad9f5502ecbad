"""The base class of picture and sound tracks. It decodes past damaged packets, and checks where a seek landed."""

import itertools
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import av

from soundsight.media.containers import DECODER_OPTIONS
from soundsight.media.demuxer import Demuxer, TimedPacket

FrameT = TypeVar("FrameT", av.VideoFrame, av.AudioFrame)

_HARMLESS_FAILURES = 2  # a trailing tag or a splice costs a packet or two in files that play perfectly


class Track(Generic[FrameT]):
    """Decodes stream `index` of a file. Call `begin` first, and advance only the latest iterator from `frames`."""

    def __init__(self, demuxer: Demuxer, index: int):
        self.demuxer, self.index, self.path = demuxer, index, demuxer.path
        self.origin = 0.0  # the time in the file that is 0 on the clip's clock
        self._stretch = 1.0  # seconds on the clip's clock for each in the file
        self._options = dict(DECODER_OPTIONS)
        self._failures = 0
        self._tick = float(demuxer.container.streams[index].time_base or 0)
        self._unread: Iterator[tuple[float, FrameT]] | None = None
        self._first_time = 0.0
        self._decoding: Any = None  # the codec context that gave the latest frame

    def begin(self) -> FrameT | None:
        """Decode and return the first frame, whose time becomes 0. Returns None if nothing in the track decodes."""
        frames = self._timed_frames(self.demuxer.packets(self.index))
        first = next(frames, None)
        if first is None:
            return None
        self.origin = self._first_time = first[0]
        self._unread = itertools.chain([first], frames)
        return first[1]

    @property
    def problem(self) -> str | None:
        """A description of the damage found so far, or None."""
        is_damaged = self._failures > _HARMLESS_FAILURES
        return self.demuxer.problem or (f"{self._failures} damaged packets were left out" if is_damaged else None)

    def frames(self, start: float) -> Iterator[tuple[float, FrameT]]:
        """Return `(time, frame)` pairs on the clip's clock, from a frame at or before `start` if there is one."""
        frames = self._frames_from(start / self._stretch + self.origin)
        return ((self._on_clock(time), frame) for time, frame in frames)

    def _on_clock(self, time: float) -> float:
        return (time - self.origin) * self._stretch

    def _frames_from(self, start: float) -> Iterator[tuple[float, FrameT]]:
        unread, self._unread = self._unread, None
        for rewind in self._rewinds(start):
            unread = None
            frames = self._timed_frames(self.demuxer.packets(self.index, start, rewind))
            first = next(frames, None)
            if first is not None and first[0] <= start:
                return itertools.chain([first], frames)
        return unread or self._timed_frames(self.demuxer.packets(self.index))

    def _rewinds(self, start: float) -> Iterator[float]:
        """Yield growing distances to seek before `start`. There are none if `start` is near the beginning."""
        distance, rewind = start - self._first_time, 0.0
        while distance > 1:
            yield rewind
            if rewind > distance:
                return
            rewind = max(1.0, 4 * rewind)

    def _timed_frames(self, packets: Iterator[TimedPacket]) -> Iterator[tuple[float, FrameT]]:
        """Decode packets into `(time, frame)` pairs, with times on the file's timeline."""
        raise NotImplementedError

    @property
    def _codec(self) -> Any:
        return self.demuxer.container.streams[self.index].codec_context

    def _decode(self, packets: Iterator[av.Packet]) -> Iterator[FrameT]:
        def codec_of(packet: Any) -> Any:
            return packet.stream.codec_context

        # Each part of a spliced file has a decoder of its own.
        for codec, alike in itertools.groupby(packets, codec_of):
            self._decoding = codec
            yield from self._decode_with(codec, alike)
            if self.demuxer.parts and codec.is_open:
                codec.flush_buffers()  # frees its frames without waiting for garbage collection

    def _decode_with(self, codec: Any, packets: Iterator[av.Packet]) -> Iterator[FrameT]:
        if not codec.is_open:
            codec.options = dict(self._options)
        has_begun = False  # before that, failures only mean that decoding began between key frames
        for packet in itertools.chain(packets, [None]):
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                if not codec.is_open:
                    return
                self._failures += has_begun
                continue
            has_begun = has_begun or bool(frames)
            yield from frames
