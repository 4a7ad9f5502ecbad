"""Cuts the hits of a search out of the footage, as video or sound files."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from soundsight import progress
from soundsight.data.video import why_unavailable
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip, Decoder, Frame, Source, VideoWriter, refuse_foreign_file, write_wav
from soundsight.media.display import fit
from soundsight.media.frame_choice import ROUNDING
from soundsight.search.hits import Hit
from soundsight.search.index import Index, open_index

LONGEST = 30.0  # seconds; a steady scene is one hit, however long it lasts
_FRAME_RATE_IF_UNKNOWN = 25.0
_LONGEST_STEM = 40  # characters, of up to four bytes each


def cut_clips(hits: Iterable[Hit], out: PathLike, *, index: Index | PathLike, longest: float = LONGEST) -> list[Path]:
    """Write each hit into a folder as MP4, or as WAV if its video has no picture.

    Args:
        hits: The hits of a search. The files are numbered in this order.
        out: The folder to write into.
        index: The index that was searched, or its folder.
        longest: The most seconds to cut. A longer hit is cut around its best moment.

    Returns:
        The files that were written. A hit is left out, with a note, if its video cannot be read or has changed since
        it was indexed.

    Raises:
        SoundsightError: `longest` is not positive, `out` is inside the footage, or a file that soundsight did not write
            would be replaced.
    """
    if not longest > 0:
        raise SoundsightError(f"--longest is {longest:g}. Give a number of seconds above 0.")
    index, folder, hits = index if isinstance(index, Index) else open_index(index), Path(out), list(hits)
    index.refuse_output(folder)
    videos, spans = [index.video(hit.name) for hit in hits], [clip_span(hit, longest) for hit in hits]
    paths = [
        folder / _file_name(rank, len(hits), video.path, start, "mp4" if video.has_picture else "wav")
        for rank, (video, (start, _)) in enumerate(zip(videos, spans, strict=True), 1)
    ]
    for path in paths:
        refuse_foreign_file(path)
    written: dict[Path, Hit] = {}
    with progress.track("Cutting", len(hits)) as advance:
        for hit, video, span, path in zip(hits, videos, spans, paths, strict=True):
            try:
                if problem := why_unavailable(video):
                    raise SoundsightError(problem)
                cut_clip(video.source, *span, path)
                written[path] = hit
            except SoundsightError as error:
                progress.note(f"Left out {path.name}: {error}")
            advance(1)
    if shortened := sum(hit.end - hit.start > longest for hit in written.values()):
        progress.note(f"Cut {progress.count(shortened, 'long hit')} to the best {longest:g} s. --longest sets that.")
    return list(written)


def clip_span(hit: Hit, longest: float = LONGEST) -> tuple[float, float]:
    """Return the start and end of the whole hit, or of the `longest` seconds of it around its best moment."""
    start = max(hit.start, min(hit.time - longest / 2, hit.end - longest))
    return start, min(hit.end, start + longest)


def cut_clip(
    source: Source, start: float, end: float, path: Path, short_side: int | None = None, max_fps: float = math.inf
) -> None:
    """Write `source` from `start` to `end` seconds as an MP4, or only its sound if `path` ends in .wav.

    The picture is reduced to `short_side` pixels and at most `max_fps` frames a second. Raises `MediaError` if the
    source cannot be read.
    """
    with Clip(source) as clip:
        if path.suffix == ".wav":
            write_wav(path, clip.sound(start, end), SAMPLE_RATE)
        else:
            _write_video(clip, start, end, path, short_side, max_fps)


def _write_video(clip: Clip, start: float, end: float, path: Path, short_side: int | None, max_fps: float) -> None:
    size, frame_rate = fit(clip.size, short_side), min(clip.frame_rate or _FRAME_RATE_IF_UNKNOWN, max_fps)
    reduced_fps = max_fps if max_fps < (clip.frame_rate or math.inf) else None
    # The picture on show at the start may date from long before it, and the last may be held long after its time.
    shown = Frame(start, np.asarray(Image.fromarray(clip.frame_at(start)).resize(size, reducing_gap=2)))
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
        if (last := end - 1 / frame_rate) > shown.time + 1 / frame_rate:
            video.add_frame(last - start, shown.pixels)


def _file_name(rank: int, total: int, video: Path, start: float, suffix: str) -> str:
    """Name a clip. The leading rank makes the names unique and sorted, and avoids those that Windows reserves."""
    stem = re.sub(r"[^\w-]+", "_", video.stem)[:_LONGEST_STEM]
    return f"{rank:0{max(len(str(total)), 2)}}-{stem}-{start:.1f}s.{suffix}"
