"""Reads the packets of one stream from any point in a file, and corrects timestamps that restart or jump."""

import bisect
import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from soundsight.media.containers import is_short_riff, open_container, open_part
from soundsight.media.splices import find_parts

Skews = tuple[tuple[int, float], ...]  # stream indices, each with the seconds to add to its timestamps
_IndexedPacket = tuple[int, av.Packet]  # with the index of its stream, or of the one that it continues

_RESET = 0.5  # seconds that decoding order must step back to count as a restart
_STREAM_SKEW = 5.0  # seconds by which the streams of one file may differ at a splice

# A longer gap in every stream at once is a fault of the clock. Broadcast formats have such faults by design.
_LONGEST_GAP = 900.0
_LONGEST_BROADCAST_GAP = 30.0
_SETTLING = 1.5  # seconds after a seek in which a broadcast format may give packets the wrong times
_LONGEST_RECOVERY = 16.0  # seconds from a key frame to the first whole picture, in streams that refresh gradually
_MISSING_TAIL = 0.5  # seconds by which a whole file may fall short of its declared duration
_AVI_CHUNK_HEADER = 8  # bytes

_INDEXED = {"mov", "matroska"}
_COUNTED = {"avi", "wav", "w64", "aiff", "caf", "flac", "mp3", "gif"}  # times come from counting, so they cannot jump
_DURATION_DECLARED = _INDEXED | {"avi", "flv", "flac", "mxf"}  # elsewhere it is measured or guessed


@dataclass
class _Position:
    """How far one stream has been read, and the shift in seconds that currently corrects its timestamps."""

    end: float  # of everything seen so far, on the steady timeline
    shift: float
    earlier_shift: float = 0.0
    decode_time: float | None = None


class Clock:
    """Removes the jumps from a file's timestamps. Call `shift` for every packet of every stream, in file order.

    The first stream to jump decides the shift and the others adopt it, so that they stay in sync. A gap of more than
    `longest_gap` seconds counts as a jump.
    """

    def __init__(self, longest_gap: float):
        self.longest_gap = longest_gap
        self.has_jumped = False
        self._streams: dict[int, _Position] = {}
        self._end: float | None = None
        self._newest_shift = 0.0

    def shift(self, stream: int, time: float, decode_time: float | None, duration: float) -> float:
        """Return the seconds to add to a packet's timestamps, given its stream index and its times in seconds."""
        if self._end is None:
            self._end = time
        position = self._streams.setdefault(stream, _Position(self._end, self._newest_shift))

        before, position.decode_time = position.decode_time, decode_time
        restarted = before is not None and decode_time is not None and decode_time < before - _RESET
        far_behind = time + position.shift < position.end - self.longest_gap
        if far_behind and not restarted and abs(time + position.earlier_shift - position.end) < _STREAM_SKEW:
            return position.earlier_shift  # a B-frame from before a leap, stored after it
        if restarted or far_behind or time + position.shift > self._end + self.longest_gap:
            self._splice(position, time, self._end)

        position.end = max(position.end, time + position.shift + duration)
        self._end = max(self._end, position.end)
        return position.shift

    def _splice(self, position: _Position, time: float, end: float) -> None:
        others = (other.shift for other in self._streams.values() if other.shift != position.shift)
        fitting = (shift for shift in others if position.end - _STREAM_SKEW < time + shift < end + _STREAM_SKEW)
        self._newest_shift = next(fitting, end - time)
        position.earlier_shift, position.shift = position.shift, self._newest_shift
        self.has_jumped = True


class TimedPacket(NamedTuple):
    """A packet with its corrected presentation time in seconds."""

    time: float
    packet: av.Packet


class Demuxer:
    """Reads one stream of a file at a time. Times are seconds on the file's timeline, as corrected by `Clock`.

    Attributes:
        skews: The streams that have clocks of their own, with the shift that brings each to the file's timeline.
        version: Values that change when the file does, for use as the key of a cache.
        format: FFmpeg's name for the container format.
        parts: The bytes of each part of a spliced file, and otherwise empty. `container` is then its longest part.
        is_broadcast: Whether the format is made to be cut and joined anywhere, as MPEG-TS is.
        has_timestamps: Whether the format stores timestamps.
        counts_time: Whether times come from counting frames or samples, so that they cannot jump.
        starts: For each stream index, the uncorrected time of the first packet that was read.
        ends: For each stream index, the time at which the packets read so far end.
        problem: Why the file could not be read to its end, or None.
    """

    def __init__(self, path: Path, skews: Skews = ()):
        self.path, self.skews = path, skews
        self.container = open_container(path)
        status = path.stat()
        self.version = (status.st_ino, status.st_size, status.st_mtime_ns)
        self.format = self.container.format.name.partition(",")[0]
        self.parts = find_parts(path, self.version) if self.format == "mpegts" else []
        self._file = path.open("rb") if self.parts else None
        if self._file:
            with suppress(av.FFmpegError):  # then the streams are those that the whole file begins with
                whole, self.container = self.container, open_part(self._file, max(self.parts, key=len))
                whole.close()
        flags = av.format.Flags(self.container.format.flags)
        self.has_timestamps = av.format.Flags.no_timestamps not in flags
        self.counts_time = self.format in _COUNTED
        self.is_broadcast = av.format.Flags.ts_discont in flags
        self._longest_gap = _LONGEST_BROADCAST_GAP if self.is_broadcast else _LONGEST_GAP
        self._clock: Clock | None = None
        self._is_unread = True
        self.starts: dict[int, float] = {}
        self.ends: dict[int, float] = {}
        self.problem: str | None = None

    def close(self) -> None:
        """Close the file."""
        self.container.close()
        if self._file:
            self._file.close()

    def reopen(self) -> None:
        """Go back to the beginning, with decoders that have seen nothing."""
        if not self._is_unread and not self.parts:  # parts are opened anew each time
            self.close()
            self.container, self._is_unread = open_container(self.path), True

    def packets(self, index: int, start: float | None = None, rewind: float = 0.0) -> Iterator[TimedPacket]:
        """Return the packets of stream `index`, from a key frame near `start`, or from the beginning if it is None.

        Seeking is not exact. Check where it landed, and if necessary try again with more seconds of `rewind`.
        """
        if start is not None and self._seek_before(start, rewind):
            self._clock = None
        else:
            self.reopen()
            self._clock = Clock(self._longest_gap)
        self._is_unread = False
        packets = self._read(index, self._clock)
        return packets if start is None else _from_key_frame(packets, start - min(rewind, _LONGEST_RECOVERY))

    def declared_end(self) -> float:
        """Return the time at which the file's header says that it ends."""
        return ((self.container.start_time or 0) + (self.container.duration or 0)) / av.time_base

    def _seek_before(self, time: float, rewind: float) -> bool:
        if self.skews or self.parts or not (self.counts_time or _never_jumps(self.path, self.version)):
            return False  # only a read from the beginning can correct the jumps
        if self.container.duration:
            time = min(time, self.declared_end())
        time -= rewind + (_SETTLING if self.is_broadcast else 0)
        return time > (self.container.start_time or 0) / av.time_base and self._seek(time)

    def _seek(self, time: float) -> bool:
        self._is_unread = False
        try:
            self.container.seek(round(time * av.time_base))
        except av.FFmpegError:
            return False
        return True

    def never_jumps(self) -> bool:
        """Return whether the timestamps need no correction. This reads every packet unless the index proves it."""
        if self.format in _INDEXED and self._has_unbroken_index():
            return True
        deque(self.packets(index=-1), maxlen=0)
        return self.has_timestamps and self._clock is not None and not self._clock.has_jumped

    def _has_unbroken_index(self) -> bool:
        # Matroska loads its index at the first seek.
        if not self.container.duration or not self._seek(self.declared_end()):
            return False
        stream = max(self.container.streams, key=lambda stream: len(stream.index_entries))
        entries = stream.index_entries
        if not stream.time_base or not len(entries):
            return False
        stride = round(self._longest_gap / float(stream.time_base))
        reached = entries[0].timestamp
        while True:
            following = entries[entries.search_timestamp(reached + stride, any_frame=True)].timestamp
            if following <= reached:
                return (reached + stride) * float(stream.time_base) >= self.declared_end()
            reached = following

    def _read(self, index: int, clock: Clock | None) -> Iterator[TimedPacket]:
        ticks = [float(stream.time_base or 0) for stream in self.container.streams]
        is_timed = [_runs_in_time(stream) for stream in self.container.streams]
        ends = self.ends = {}
        furthest, cut_short = 0.0, False
        skews, own_clocks = dict(self.skews), {stream: Clock(self._longest_gap) for stream, _ in self.skews}
        packets = self.raw_packets()
        for stream, packet in packets if clock or self.format != "avi" else self._timed_by_index(packets):
            pts, dts = packet.pts, packet.dts
            tick = ticks[stream]
            if pts is None and dts is None:
                pts = dts = packet.pts = packet.dts = round(ends.get(stream, 0) / tick) if tick else 0
            time = ((dts or 0) if pts is None else pts) * tick
            duration = (packet.duration or 0) * tick
            furthest, cut_short = max(furthest, time + duration), packet.is_corrupt
            if not is_timed[stream]:
                continue
            if not 0 <= duration < self._longest_gap:  # MP4 stores a leap as one very long packet
                duration = 0
            self.starts.setdefault(stream, time)
            shift = skews.get(stream, 0)
            if clock:
                shift += own_clocks.get(stream, clock).shift(
                    stream, time, None if dts is None else dts * tick, duration
                )
            if shift:
                time += shift
                packet.pts = None if pts is None else pts + round(shift / tick)
                packet.dts = None if dts is None else dts + round(shift / tick)
            if not packet.is_discard:
                ends[stream] = max(ends.get(stream, -math.inf), time + duration)
            if stream == index:
                yield TimedPacket(time, packet)
        self._check_length(furthest, cut_short)

    def raw_packets(self) -> Iterator[_IndexedPacket]:
        """Yield the packets of every stream from the current position, with their timestamps as they are."""
        if self._file:
            for part in self.parts:
                try:
                    yield from self._packets_of_part(open_part(self._file, part))
                except av.FFmpegError:
                    self.problem = "a part of the file is damaged, and was left out"
            return
        try:
            yield from ((packet.stream_index, packet) for packet in self.container.demux() if packet.size)
        except av.FFmpegError:
            self.problem = "the file is damaged part-way, and the rest cannot be read"

    def _packets_of_part(self, part: InputContainer) -> Iterator[_IndexedPacket]:
        """Let a part's streams continue the file's, by kind and in order. It stays open while its packets are held."""
        own, theirs = self.container.streams, part.streams
        pairs = [*zip(own.video, theirs.video, strict=False), *zip(own.audio, theirs.audio, strict=False)]
        indices = {later.index: stream.index for stream, later in pairs if later.codec_context is not None}
        for packet in part.demux():
            if packet.size and packet.stream_index in indices:
                yield indices[packet.stream_index], packet

    def _timed_by_index(self, packets: Iterator[_IndexedPacket]) -> Iterator[_IndexedPacket]:
        """Correct timestamps from the index. After a seek in an AVI file, FFmpeg can make them all late."""
        lateness: dict[int, int] = {}
        for stream, packet in packets:
            if self.container.streams[stream].type == "video" and packet.dts is not None:
                if stream not in lateness:
                    lateness[stream] = _ticks_behind_index(packet, self.container.streams[stream])
                late = lateness[stream]
                packet.pts, packet.dts = None if packet.pts is None else packet.pts - late, packet.dts - late
            yield stream, packet

    def _check_length(self, furthest: float, cut_short: bool) -> None:
        is_declared = self.format in _DURATION_DECLARED
        declared = (self.container.duration or 0) / av.time_base
        if is_declared and furthest < declared - _MISSING_TAIL:
            self.problem = f"the file is truncated: it ends after {furthest:.1f} s of {declared:.1f} s"
        elif (is_declared and cut_short) or (self.format in ("avi", "wav") and is_short_riff(self.path)):
            self.problem = f"the file is truncated: it ends after {furthest:.1f} s"


@lru_cache(maxsize=256)
def _never_jumps(path: Path, version: tuple[int, ...]) -> bool:
    """Cache `Demuxer.never_jumps` for each version of a file, since it may read the whole file."""
    with closing(Demuxer(path)) as demuxer:
        return demuxer.never_jumps()


def _ticks_behind_index(packet: av.Packet, stream: av.stream.Stream) -> int:
    entries, chunk = stream.index_entries, (packet.pos or 0) - _AVI_CHUNK_HEADER
    place = bisect.bisect_left(range(len(entries)), chunk, key=lambda number: entries[number].pos)
    is_listed = place < len(entries) and entries[place].pos == chunk
    return (packet.dts or 0) - entries[place].timestamp if is_listed else 0


def is_artwork(stream: av.stream.Stream) -> bool:
    """Return whether a stream holds cover art or thumbnails, as opposed to video."""
    return bool(stream.disposition & (av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails))


def _runs_in_time(stream: av.stream.Stream) -> bool:
    return stream.type in ("video", "audio") and bool(stream.time_base) and not is_artwork(stream)


def _from_key_frame(packets: Iterator[TimedPacket], start: float) -> Iterator[TimedPacket]:
    """Drop what comes before the last key frame up to `start`, or before the first one if they are all later."""
    group: list[TimedPacket] = []
    for timed in packets:
        if timed.packet.is_keyframe and (timed.time <= start or not group):
            group = [timed]
        elif group:
            group.append(timed)
        if group and timed.time > start:
            break
    yield from group
    group.clear()
    yield from packets
