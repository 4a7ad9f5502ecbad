"""The recording format: one clip's frames and sound in one Arrow file, written as a stream and read at random."""

import json
import math
import mmap
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL.Image import DecompressionBombError
from pydantic import BaseModel, ConfigDict, Field

from soundsight import folders
from soundsight.data.checkpoints import Checkpoints
from soundsight.data.entry import Entry
from soundsight.data.video import Video
from soundsight.media import Decoder, Frame, MediaError, Sound, Source, decode_jpeg, encode_jpeg, to_mono
from soundsight.media.revisions import READER_VERSION
from soundsight.media.types import Times

# A row is a frame (`data` is a JPEG; no gain) or one second of sound (`data` times `gain` gives the samples).
_SCHEMA = pa.schema([("time", pa.float64()), ("gain", pa.float32()), ("rms", pa.float32()), ("data", pa.binary())])
_PCM = np.dtype("<i2")
_BYTES_PER_BATCH = 8_000_000
_ROWS_PER_BATCH = 4096
_RUN_UP = 4  # seconds, and as many frames, that are decoded again after a checkpoint, so that the same ones are chosen
_SILENCE = 2.0**-24  # half the smallest step of 24-bit sound; lossy codecs give zeros back as far less than this
_LOUD_PERCENTILE = 95
_FAR_QUIETER = 10 ** (-35 / 20)  # than the recording's loud seconds
_RESAMPLING_MARGIN = 0.02  # seconds read beyond a window, so that the filter's edge effects fall outside it


class Sampling(BaseModel):
    """How densely a store samples its footage.

    Attributes:
        frame_rate: The frames kept in each second.
        short_side: The most pixels on the shorter side of a frame.
        sample_rate: The rate of the mono sound, in hertz.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    frame_rate: float = Field(default=1.0, gt=0)
    short_side: int = Field(default=256, gt=0)
    sample_rate: int = Field(default=16000, gt=0)

    def __str__(self) -> str:
        return f"{self.frame_rate:g} frames/s at {self.short_side} px with {self.sample_rate} Hz sound"

    def covers(self, need: "Sampling") -> bool:
        """Return whether this is at least as dense as `need` in frame rate, frame size and sample rate."""
        return all(value >= getattr(need, name) for name, value in self)


class Recording:
    """A memory-mapped recording file. A damaged file raises `SoundsightError`.

    Times are seconds on the original clip's clock, even if only a part of the clip was recorded.

    Attributes:
        start: The time at which the recorded part begins.
        end: The time at which it ends.
        sample_rate: The rate of the stored sound, in hertz.
        frame_times: The time of each frame, in increasing order.
        loudness: The RMS level of each whole second, counted from time 0.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:  # Arrow's own memory_map takes UTF-8 paths only
                reader = pa.ipc.open_file(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
            metadata = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1).custom_metadata
            facts = json.loads((metadata or {})["soundsight"])
            self.start: float = facts["start"]
            self.end: float = facts["end"]
            self.sample_rate: int = facts["sample_rate"]
            self._index(reader.read_all())
        except (OSError, ValueError, LookupError, OverflowError, MemoryError, pa.ArrowException) as error:
            raise folders.damaged(path, "store", error) from None

    def _index(self, table: pa.Table) -> None:
        if table.schema != _SCHEMA:
            raise ValueError("its columns are not those of a recording")
        table.validate(full=True)  # a damaged offset would otherwise read outside the map
        self._data = table["data"]
        times, self._gains = table["time"].to_numpy(), table["gain"].to_numpy()
        is_frame = np.isnan(self._gains)
        self._frame_rows = np.flatnonzero(is_frame)
        self.frame_times: NDArray[np.float64] = times[is_frame]

        sound_rows = np.flatnonzero(~is_frame & (times >= 0) & (times < self.end))
        seconds = times[sound_rows].astype(np.int64)
        self._sound_rows = np.full(math.ceil(self.end), -1)
        self._sound_rows[seconds] = sound_rows
        self.loudness: NDArray[np.float32] = np.zeros(math.ceil(self.end), np.float32)
        self.loudness[seconds] = table["rms"].to_numpy()[sound_rows]

    def jpeg(self, index: int) -> bytes:
        """Return the frame at `frame_times[index]` as the bytes of a JPEG file."""
        return self._data[self._frame_rows[index]].as_py()

    def frame(self, index: int) -> NDArray[np.uint8]:
        """Return the frame at `frame_times[index]` as RGB of shape (height, width, 3)."""
        try:
            return decode_jpeg(self.jpeg(index))
        except (OSError, DecompressionBombError) as error:
            raise folders.damaged(self.path, "store", error) from None

    def sound(self, start: float, end: float, sample_rate: int | None = None) -> NDArray[np.float32]:
        """Return exactly `round((end - start) * rate)` mono samples, with zeros beyond either end of the recording.

        The rate is `sample_rate`, or the stored rate if that is None.
        """
        rate = sample_rate or self.sample_rate
        first, length = round(start * rate), max(round((end - start) * rate), 0)
        if rate == self.sample_rate:
            return self._samples(first, length)
        # Begin at a moment where both rates have a sample, so that the window is not shifted by a fraction of one.
        ticks_per_second = math.gcd(rate, self.sample_rate)
        step, own_step = rate // ticks_per_second, self.sample_rate // ticks_per_second
        first_tick = math.floor((start - _RESAMPLING_MARGIN) * ticks_per_second)
        ticks = math.ceil((max(start, end) + _RESAMPLING_MARGIN) * ticks_per_second) - first_tick
        wide = to_mono(self._samples(first_tick * own_step, ticks * own_step), self.sample_rate, rate)
        window = wide[first - first_tick * step :][:length].copy()
        window[: max(round(self.start * rate) - first, 0)] = 0
        window[max(round(self.end * rate) - first, 0) :] = 0
        return window

    def is_quiet(self, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether each time is in a second that is far quieter than the recording's loud ones.

        Models ignore level, so they would otherwise treat the hiss of a pause like any other sound.
        """
        levels = self.loudness
        loud = np.percentile(levels[levels > 0], _LOUD_PERCENTILE) if levels.any() else 0
        return levels[times.astype(int).clip(max=len(levels) - 1)] < _FAR_QUIETER * loud

    def _samples(self, first: int, length: int) -> NDArray[np.float32]:
        rate, last = self.sample_rate, first + length
        samples = np.zeros(length, np.float32)
        for second in range(max(first // rate, 0), min(-(-last // rate), len(self._sound_rows))):
            if (row := self._sound_rows[second]) >= 0:
                block = self._data[row].as_buffer()
                if block.size != rate * _PCM.itemsize:
                    raise folders.damaged(self.path, "store", f"second {second} has the wrong length")
                origin = second * rate
                low, high = max(first, origin), min(last, origin + rate)
                pcm = np.frombuffer(block, _PCM)[low - origin : high - origin]
                np.multiply(pcm, self._gains[row], out=samples[low - first : high - first])
        return samples


def nearest(times: Times, wanted: Times | float) -> NDArray[np.intp]:
    """Return the index in the sorted `times` that is closest to each `wanted` time, in the shape of `wanted`."""
    after = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    return np.where(wanted - times[before] <= times[after] - wanted, before, after)


def open_decoder(entry: Entry, sampling: Sampling) -> Decoder:
    """Return a decoder for `entry` with the settings that every recording is made with."""
    density = sampling.frame_rate, sampling.short_side, sampling.sample_rate
    return Decoder(entry.source, *density, entry.start, entry.end, remove_bias=True, shortcuts=True)


def write_recording(
    entry: Entry,
    sampling: Sampling,
    path: Path,
    report: Callable[[float], None] = lambda seconds: None,
    resumable: bool = False,
) -> Video:
    """Decode `entry` into the file `path`, which appears only when complete, and return its catalogue row.

    `report` is called with the seconds done so far. If `resumable`, each batch of rows is also saved as a checkpoint
    beside `path`, and decoding carries on from any that are there. Raises `MediaError` if nothing can be decoded.
    """
    rate = sampling.sample_rate
    checkpoints = Checkpoints(path.parent, entry, str(sampling), READER_VERSION) if resumable else None
    with folders.atomic(path) as partial, partial.open("wb") as file:
        writer = _RecordingWriter(file, rate, checkpoints)
        for _ in writer.restore():
            report(writer.restored_until - entry.start)
        start = max(math.floor(writer.restored_until - _RUN_UP * (1 + 1 / sampling.frame_rate)), entry.start)
        with open_decoder(replace(entry, start=start), sampling) as decoder:
            for piece in decoder:
                if isinstance(piece, Frame):
                    writer.add_frame(piece)
                else:
                    writer.add_sound(piece)
                writer.problem = writer.problem or decoder.problem
                report(piece_time(piece, rate) - entry.start)
            end, problem = decoder.duration, decoder.problem or writer.problem
        if not (writer.frame_count or writer.sample_count) or end <= entry.start:
            raise MediaError(entry.path, f"there is nothing to decode from {entry.start:g} s on")
        writer.finish(entry.start, end)
    row = Video.unread(entry, "partial" if problem else "ok", problem)
    has_sound, silent = writer.audible, decoder.has_sound and not writer.audible
    return replace(row, start=entry.start, end=end, frame_count=writer.frame_count, has_sound=has_sound, silent=silent)


def piece_time(piece: Frame | Sound, sample_rate: int) -> float:
    """Return the time in seconds that decoding has reached when it yields `piece`."""
    return piece.time if isinstance(piece, Frame) else piece.end / sample_rate


class _RecordingWriter:
    """Writes a recording, holding at most one batch of rows and one second of sound in memory."""

    def __init__(self, file: BinaryIO, sample_rate: int, checkpoints: Checkpoints | None) -> None:
        self.problem: str | None = None  # damage that was found before the latest checkpoint is saved with it
        self._checkpoints = checkpoints
        self._last_restored_frame, self._restored_samples = -math.inf, 0
        self.frame_count = self.sample_count = 0
        self.audible = False
        self._arrow = pa.ipc.new_file(file, _SCHEMA)
        self._rate = sample_rate
        self._rows: list[dict[str, float | bytes]] = []
        self._bytes = 0
        self._second = 0
        self._block = np.zeros(sample_rate, np.float32)
        self._filled = slice(0, 0)

    @property
    def restored_until(self) -> float:
        """A time before which the checkpoints held everything. A frame comes only after the sound that precedes it."""
        return self._last_restored_frame if self._last_restored_frame >= 0 else self._restored_samples / self._rate

    def restore(self) -> Iterator[None]:
        """Write the checkpoints' batches, and yield after each. What they hold is left out if it is added again."""
        for data in self._checkpoints.load() if self._checkpoints else ():
            batch, metadata = pa.ipc.open_stream(data).read_next_batch_with_custom_metadata()
            self._arrow.write_batch(batch)
            self.problem = json.loads(metadata["problem"])
            times, is_frame = batch["time"].to_numpy(), batch["gain"].is_null().to_numpy(zero_copy_only=False)
            self.frame_count += int(is_frame.sum())
            self._last_restored_frame = float(times[is_frame].max(initial=self._last_restored_frame))
            if not is_frame.all():
                self.audible, self._restored_samples = True, (int(times[~is_frame].max()) + 1) * self._rate
            yield

    def add_frame(self, frame: Frame) -> None:
        if frame.time > self._last_restored_frame:
            self.frame_count += 1
            self._add_row(frame.time, encode_jpeg(frame.pixels))

    def add_sound(self, sound: Sound) -> None:
        position, samples = sound.start, sound.samples
        self.sample_count += len(samples)
        if (known := self._restored_samples - position) > 0:
            position, samples = position + known, samples[known:]
        while len(samples):
            second, within = divmod(position, self._rate)
            if second != self._second:
                self._end_block()
                self._second = second
            taken = min(len(samples), self._rate - within)
            self._block[within : within + taken] = samples[:taken]
            self._filled = slice(self._filled.start if self._filled.stop else within, within + taken)
            position, samples = position + taken, samples[taken:]

    def finish(self, start: float, end: float) -> None:
        self._end_block()
        # The end is known only now, too late for the schema's metadata.
        self._write_batch({"soundsight": json.dumps({"start": start, "end": end, "sample_rate": self._rate})})
        self._arrow.close()

    def _end_block(self) -> None:
        block = self._block
        if (peak := float(np.abs(block).max())) > _SILENCE:
            self.audible = True
            gain = peak / np.iinfo(_PCM).max
            rms = float(block[self._filled].std(dtype=np.float64))  # about the mean: a DC offset is not sound
            self._add_row(self._second, np.rint(block / gain).astype(_PCM).tobytes(), gain=gain, rms=rms)
        block[:] = 0
        self._filled = slice(0, 0)

    def _add_row(self, time: float, data: bytes, **levels: float) -> None:
        self._rows.append({"time": time, "data": data, **levels})
        self._bytes += len(data)
        if self._bytes >= _BYTES_PER_BATCH or len(self._rows) >= _ROWS_PER_BATCH:
            self._write_batch()

    def _write_batch(self, metadata: dict[str, str] | None = None) -> None:
        batch = pa.RecordBatch.from_pylist(self._rows, _SCHEMA)
        self._arrow.write_batch(batch, custom_metadata=metadata)
        if self._checkpoints and metadata is None:  # only the last batch has any
            with pa.ipc.new_stream(saved := pa.BufferOutputStream(), _SCHEMA) as stream:
                stream.write_batch(batch, custom_metadata={"problem": json.dumps(self.problem)})
            self._checkpoints.save(saved.getvalue().to_pybytes())
        self._rows, self._bytes = [], 0


@contextmanager
def scratch_recording() -> Iterator[Path]:
    """Yield a temporary path for one recording. It is deleted after the block, unless Windows still has it mapped."""
    with tempfile.TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as folder:
        yield Path(folder, "recording.arrow")


@contextmanager
def temporary_recording(source: Source, start: float, end: float, sampling: Sampling) -> Iterator[Recording]:
    """Decode `source` from `start` to `end` seconds into a temporary recording that lasts for the block."""
    with scratch_recording() as path:
        write_recording(Entry(source.path.name, source, start=start, end=end), sampling, path)
        yield Recording(path)
