"""Cuts the hits of a search, or events, out of the footage, as video or sound files."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from soundsight import progress
from soundsight.data.video import Video, why_unavailable
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import (
    SAMPLE_RATE,
    Clip,
    Decoder,
    Frame,
    Sound,
    Source,
    VideoWriter,
    refuse_foreign_file,
    write_wav,
)
from soundsight.media.display import fit
from soundsight.media.errors import MediaError
from soundsight.media.frame_choice import ROUNDING
from soundsight.media.types import Pixels
from soundsight.media.unmixed import UnmixedSound
from soundsight.media.video_writer import aac_holds
from soundsight.media.writing import write_wav_blocks
from soundsight.search.events import Event
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index

LONGEST = 30.0  # seconds; a steady scene is one hit, however long it lasts
_FRAME_RATE_IF_UNKNOWN = 25.0
_HELD = 1.5  # frames; a picture that appeared longer ago is a held one
_LONGEST_STEM = 40  # characters, of up to four bytes each


def cut_clips(
    hits: Iterable[Hit], out: PathLike, *, index: Index | PathLike, longest: float = LONGEST, handles: float = 0.0
) -> list[Path]:
    """Write each hit into a folder as MP4, or as WAV if its video has no picture.

    A clip keeps the original's size, frame rate, channels and sample rate. If AAC cannot hold those, it is a MOV.

    Args:
        hits: The hits of a search, or events. The files are numbered in this order.
        out: The folder to write into.
        index: The index that was searched, or its folder.
        longest: The most seconds to cut. A longer hit is cut around its best moment.
        handles: The seconds to add before and after that, as far as the file goes.

    Returns:
        The files that were written. A hit is left out, with a note, if its video cannot be read or has changed since
        it was indexed.

    Raises:
        SoundsightError: `longest` is not positive, `handles` is negative, `out` is inside the footage or cannot be
            written, or a file that soundsight did not write would be replaced.
    """
    index, folder, hits = index if isinstance(index, Index) else open_index(index), Path(out), list(hits)
    check_clips(index, folder, longest, handles)
    videos, spans = [index.video(hit.name) for hit in hits], [clip_span(hit, longest) for hit in hits]
    paths = [
        folder / _file_name(rank, len(hits), hit, video, max(start - handles, 0))
        for rank, (hit, video, (start, _)) in enumerate(zip(hits, videos, spans, strict=True), 1)
    ]
    for path in paths:
        refuse_foreign_file(path)
    written: dict[Path, Hit] = {}
    with progress.track("Cutting", len(hits)) as advance:
        for hit, video, (start, end), path in zip(hits, videos, spans, paths, strict=True):
            if not (problem := why_unavailable(video)):
                try:
                    start, end = _with_handles(video, start, end, handles)
                    if video.has_picture and _needs_pcm(video.source, start):
                        path = path.with_suffix(".mov")
                    cut_clip(video.source, start, end, path)
                    written[path] = hit
                except MediaError as error:  # a fault in writing, such as a full disk, is no reason to go on
                    problem = str(error)
            if problem:
                progress.note(f"Left out {path.name}: {problem}")
            advance(1)
    if shortened := sum(hit.end - hit.start > longest for hit in written.values()):
        progress.note(f"Cut {progress.count(shortened, 'long hit')} to the best {longest:g} s. --longest sets that.")
    return list(written)


def clip_span(hit: Hit, longest: float = LONGEST) -> tuple[float, float]:
    """Return the start and end of the whole hit, or of the `longest` seconds of it around its best moment."""
    start = max(hit.start, min(hit.time - longest / 2, hit.end - longest))
    return start, min(hit.end, start + longest)


def check_handles(handles: float) -> None:
    """Raise `SoundsightError` unless `handles` is a number of seconds to add to both ends of a hit."""
    if not handles >= 0:
        raise SoundsightError(f"--handles is {handles:g}. Give a number of seconds, 0 or more.")


def check_clips(index: Index, out: PathLike, longest: float, handles: float) -> None:
    """Raise `SoundsightError` if `cut_clips` would refuse these arguments whatever the hits."""
    if not longest > 0:
        raise SoundsightError(f"--longest is {longest:g}. Give a number of seconds above 0.")
    check_handles(handles)
    if Path(out).is_file():
        raise SoundsightError(f"{out} is a file. Give --clips a folder.")
    index.refuse_output(out)


def cut_clip(
    source: Source, start: float, end: float, path: Path, short_side: int | None = None, max_fps: float = math.inf
) -> None:
    """Write `source` from `start` to `end` seconds as an MP4, or only its sound if `path` ends in .wav.

    The clip has the original's size, frame rate, channels and sample rate, and holds whole frames. With `short_side`
    it is a preview instead: of that many pixels and at most `max_fps`, mono, and cut exactly at the given times.
    Raises `MediaError` if the source cannot be read.
    """
    with Clip(source) as clip:
        if path.suffix != ".wav" and short_side:
            _write_preview(clip, start, end, path, short_side, max_fps)
        elif path.suffix != ".wav":
            _write_video(clip, start, end, path)
        elif short_side:
            write_wav(path, clip.sound(start, end), SAMPLE_RATE)
        else:
            with UnmixedSound(source, start) as sound:
                write_wav_blocks(path, sound.until(end - start), sound.sample_rate, sound.layout)


def _with_handles(video: Video, start: float, end: float, handles: float) -> tuple[float, float]:
    if handles and end + handles > video.end:  # a manifest's cut may end before its file does
        with Clip(video.source) as clip:
            return max(start - handles, 0), max(end, min(end + handles, clip.duration))
    return max(start - handles, 0), end + handles


def _needs_pcm(source: Source, start: float) -> bool:
    with Clip(source) as clip:
        if not clip.has_sound:
            return False
    with UnmixedSound(source, start) as sound:
        return not aac_holds(sound.layout, sound.sample_rate)


def _write_video(clip: Clip, start: float, end: float, path: Path) -> None:
    rate = clip.frame_rate or _FRAME_RATE_IF_UNKNOWN
    # A part of a frame at either end would change the clip's average rate, which is the one that programs report.
    if start - (appears := clip.frame_time(start)) < _HELD / rate and clip.frame_rate:
        start = appears
    count = max(round((end - start) * rate), 1)
    with ExitStack() as stack:
        sound = stack.enter_context(UnmixedSound(clip.source, start)) if clip.has_sound else None
        sample_rate, layout = (sound.sample_rate, sound.layout) if sound else (SAMPLE_RATE, None)
        video = stack.enter_context(VideoWriter(path, clip.size, rate, sample_rate, clip.has_sound, layout=layout))
        decoder = stack.enter_context(Decoder(clip.source, None, None, start=start, with_sound=False))
        for place, pixels in _placed(_first_frame(clip, start, clip.size), decoder, rate, count):
            video.add_frame(place / rate, pixels)
            for samples in sound.until(min(place + 1, count) / rate) if sound else ():
                video.add_sound(samples)


def _placed(first: Frame, pieces: Iterable[Frame | Sound], rate: float, count: int) -> Iterator[tuple[float, Pixels]]:
    """Yield the pictures that fill `count` frames from `first`, each with its time in frames."""
    shown, pixels = 0.0, first.pixels
    yield shown, pixels
    for frame in pieces:
        assert isinstance(frame, Frame)
        place = (frame.time - first.time) * rate
        if abs(place - round(place)) < 1.5 * ROUNDING * rate:  # both times may have been rounded
            place = round(place)
        if place >= count:
            break
        if place > shown:
            shown, pixels = place, frame.pixels
            yield shown, pixels
    # Sound often outlasts the picture a little. Repeating the last frame keeps the rate even.
    missing = range(math.ceil(shown + 0.5), count)
    for place in missing if len(missing) <= rate else missing[-1:]:
        yield place, pixels


def _write_preview(clip: Clip, start: float, end: float, path: Path, short_side: int, max_fps: float) -> None:
    size, frame_rate = fit(clip.size, short_side), min(clip.frame_rate or _FRAME_RATE_IF_UNKNOWN, max_fps)
    reduced_fps = max_fps if max_fps < (clip.frame_rate or math.inf) else None
    shown = _first_frame(clip, start, size)
    with (
        Decoder(clip.source, reduced_fps, short_side, SAMPLE_RATE, start, end) as decoder,
        VideoWriter(path, size, frame_rate, SAMPLE_RATE, clip.has_sound) as video,
    ):
        video.add_frame(0, shown.pixels)
        for piece in decoder:
            if not isinstance(piece, Frame):
                video.add_sound(piece.samples)
            elif piece.time > start + ROUNDING:
                shown = piece
                video.add_frame(shown.time - start, shown.pixels)
        if (last := end - 1 / frame_rate) > shown.time + 1 / frame_rate:  # the last picture is held
            video.add_frame(last - start, shown.pixels)


def _first_frame(clip: Clip, start: float, size: tuple[int, int]) -> Frame:
    """Return the picture on show at `start`, which may date from long before it."""
    return Frame(start, np.asarray(Image.fromarray(clip.frame_at(start)).resize(size, reducing_gap=2)))


def _file_name(rank: int, total: int, hit: Hit, video: Video, start: float) -> str:
    """Name a clip. The leading rank makes the names unique and sorted, and avoids those that Windows reserves."""
    label = f"{hit.label[: _LONGEST_STEM // 2]}-" if isinstance(hit, Event) else ""
    stem = re.sub(r"[^\w-]+", "_", label + video.path.stem)[:_LONGEST_STEM]
    return f"{rank:0{max(len(str(total)), 2)}}-{stem}-{start:.1f}s.{'mp4' if video.has_picture else 'wav'}"
